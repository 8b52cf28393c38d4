"""The examples in docs/placement.md and docs/plugins.md work, and the weights are the code's."""

import re
from pathlib import Path

import yaml

from dispatcher.placement import Point, Snapshot
from dispatcher.placement.plugins import BUILT_IN, DEFAULT_WEIGHTS
from dispatcher.placement.plugins.pods_fit import PodsFit
from tests.unit.placement.objects import add_worker, cluster_queue, fleet, job, order, rank

DOCS = Path(__file__).parents[3] / "docs"
PLACEMENT = (DOCS / "placement.md").read_text()
PLUGINS = (DOCS / "plugins.md").read_text()


def example(page, language):
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_example_profile_fills_workers_in_order():
    (profile,) = yaml.safe_load(example(PLACEMENT, "yaml"))["placement"]["profiles"]
    snapshot = fleet(full=cluster_queue(4, 4), busy=cluster_queue(4, 3), cloud=cluster_queue(99))
    assert order(rank(snapshot, **profile)) == ["busy", "cloud", "full"]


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
    scoring = [plugin for plugin in BUILT_IN if Point.SCORE in plugin().extension_points()]

    assert [plugin.name for plugin in BUILT_IN if f"`{plugin.name}`" not in PLACEMENT] == []
    assert dict(re.findall(r"^\| `(\w+)` .* (\w+) \|$", PLACEMENT, re.MULTILINE)) == {
        plugin.name: str(defaults.get(plugin, "off")) for plugin in scoring
    }
