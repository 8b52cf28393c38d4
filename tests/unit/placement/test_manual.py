"""The examples in docs/placement.md and docs/plugins.md work, and the weights are the code's."""

import re
from pathlib import Path

import yaml

from dispatcher.placement import Plugin, Snapshot
from dispatcher.placement.plugins import BUILT_IN, DEFAULT_WEIGHTS
from dispatcher.placement.plugins.pods_fit import PodsFit
from tests.unit.placement.driver import FULL, ROOMY, Driver
from tests.unit.placement.objects import add_worker, job, order, rank

DOCS = Path(__file__).parents[3] / "docs"
PLACEMENT = (DOCS / "placement.md").read_text()
PLUGINS = (DOCS / "plugins.md").read_text()


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def scores(plugin):
    return (plugin.score, plugin.score_all) != (Plugin.score, Plugin.score_all)


def test_the_example_profile_keeps_a_job_from_the_cloud_for_ten_minutes():
    (profile,) = yaml.safe_load(example(PLACEMENT, "yaml"))["placement"]["profiles"]
    driver = Driver({"home": FULL, "cloud": ROOMY}, **profile)
    for name in driver.clusters:
        driver.set_cluster(name, labels={"site": name})
    driver.submit()
    driver.wait(599)
    assert driver.nominations() == ("home",)
    driver.wait(1)
    assert "cloud" in driver.nominations()


def test_the_example_plugin_filters_and_scores():
    defined = {}
    exec(example(PLUGINS, "python"), defined)
    snapshot = Snapshot()
    for name, labels in {"far": {}, "spot": {"spot": "true"}, "near": {"region": "eu"}}.items():
        add_worker(snapshot, name, labels=labels)
    gold = job(labels={"tier": "gold", "data-region": "eu"})
    assert order(rank(snapshot, defined["NearData"](), of=gold)) == ["near", "far"]


def test_every_built_in_plugin_is_named_and_each_that_scores_has_its_weight():
    defaults = DEFAULT_WEIGHTS | {PodsFit: PodsFit.WEIGHT}
    scoring = [plugin for plugin in BUILT_IN if scores(plugin)]

    assert [plugin.name for plugin in BUILT_IN if f"`{plugin.name}`" not in PLACEMENT] == []
    assert dict(re.findall(r"^\| `(\w+)` .* (\w+) \|$", PLACEMENT, re.MULTILINE)) == {
        plugin.name: str(defaults.get(plugin, "off")) for plugin in scoring
    }
