import re
from pathlib import Path

import yaml

from dispatcher.placement import Snapshot
from dispatcher.placement.plugins import BUILT_IN, DEFAULT_WEIGHTS
from dispatcher.placement.plugins.pods_fit import PodsFit
from tests.unit.placement.objects import add_worker, cluster_queue, fleet, job, order, rank

MANUAL = (Path(__file__).parents[3] / "docs/placement.md").read_text()


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_the_example_profile_fills_workers_in_order():
    (profile,) = yaml.safe_load(example("yaml"))["placement"]["profiles"]
    snapshot = fleet(full=cluster_queue(4, 4), busy=cluster_queue(4, 3), cloud=cluster_queue(99))
    assert order(rank(snapshot, **profile)) == ["busy", "cloud", "full"]


def test_the_example_plugin_filters_and_scores():
    defined = {}
    exec(example("python"), defined)
    snapshot = Snapshot()
    for name, labels in {"far": {}, "spot": {"spot": "true"}, "near": {"region": "eu"}}.items():
        add_worker(snapshot, name, labels=labels)
    gold = job(labels={"tier": "gold", "data-region": "eu"})
    assert order(rank(snapshot, defined["NearData"](), of=gold)) == ["near", "far"]


def test_every_built_in_plugin_is_listed_with_its_weight():
    for plugin in BUILT_IN:
        row = re.search(rf"^\| `{plugin.name}` .*?(?:weight (\d+) \|)?$", MANUAL, re.MULTILINE)
        assert int(row[1] or 1) == (DEFAULT_WEIGHTS | {PodsFit: PodsFit.WEIGHT}).get(plugin, 1)
