"""What one placement decision costs. Run it with `python -m benchmarks.decision`.

Each figure is the median CPU time of a call. The cases take turns, so that all meet the same load.
Every decision is for a new job, and comes after one cluster's usage has changed, as it does when
jobs are being placed.
"""

import statistics
import time
from collections import defaultdict
from itertools import count

from dispatcher.placement import CycleState
from dispatcher.wasm import WasmFactory
from tests.support import guests
from tests.support.placing import fleet, give_quota, handle_of, job, verdicts

CLUSTERS = 100
ROUNDS, DECISIONS_PER_TURN = 20, 25
COST = {"maxPrice": 2.8}  # refuses a tenth of the fleet
POD = {"containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "500m"}}}]}


def make_fleet():
    snapshot = fleet(**{f"worker-{n}": labels_of(n) for n in range(CLUSTERS)})
    for n, worker in enumerate(snapshot.workers.values()):
        give_quota(worker, cpu=100 + n, used=n)
    return snapshot


def labels_of(n):
    return {
        "price": f"{1 + n / 50:.2f}",
        "region": f"r{n % 5}",
        f"dataset.example.com/d{n % 4}": "",
    }


def new_job(n):
    return job(f"job-{n}", spec=POD, annotations={"example.com/datasets": "d1,d2"})


def whole_decision(plugins):
    handle = handle_of(plugins, defaults=True)

    def prepare(snapshot, the_job):
        def decide():
            ranking = handle.rank(CycleState(snapshot), the_job)
            assert ranking.candidates, ranking.failure

        return decide

    return prepare


def plugin_alone(plugin):
    """The plugin's hooks as the framework calls them, without the framework's own work."""

    def prepare(snapshot, the_job):
        clusters, state = snapshot.clusters(the_job), CycleState(snapshot)
        has_pre_filter = "preFilter" in plugin.extension_points()
        assert the_job.requests  # the framework has worked these out by then

        def decide():
            if has_pre_filter:
                plugin.pre_filter(state, the_job, clusters)
            refusals = plugin.filter_all(state, the_job, clusters)
            left = [each for each, refusal in zip(clusters, refusals, strict=True) if not refusal]
            plugin.pre_score(state, the_job, left)
            plugin.score_all(state, the_job, left)

        return decide

    return prepare


def measure(cases):
    """Median milliseconds, by case."""
    samples, numbers = defaultdict(list), count()
    fleets = {name: make_fleet() for name in cases}
    for _ in range(ROUNDS):
        for name, prepare in cases.items():
            for _ in range(DECISIONS_PER_TURN):
                n = next(numbers)
                the_job = new_job(n)
                decide = prepare(fleets[name], the_job)
                started = time.thread_time()
                decide()
                samples[name].append(time.thread_time() - started)
                fleets[name].assume(the_job, f"worker-{n % CLUSTERS}")
    return {name: statistics.median(each) * 1000 for name, each in samples.items()}


def main():
    factory = WasmFactory()

    def load(module, config=""):
        return factory("plugin", {"guestPath": str(module), "guestConfig": config})

    def two_plugins(language):
        cost, locality = (guests.example(language, name) for name in ("cost", "data-locality"))
        return {"Cost": load(cost, COST), "DataLocality": load(locality)}

    native = load(guests.example("rust", "cost"), COST)
    per_node = load(guests.own("rust", "per-node-cost"), COST)
    assert verdicts(native, make_fleet()) == verdicts(per_node, make_fleet())

    medians = measure(
        {
            "Default plugins": whole_decision({}),
            "Default plugins and two in Rust": whole_decision(two_plugins("rust")),
            "Default plugins and two in Go": whole_decision(two_plugins("go")),
            "Cost alone, native ABI": plugin_alone(native),
            "Cost alone, kube-scheduler ABI": plugin_alone(per_node),
        }
    )
    print(f"One decision over {CLUSTERS} clusters")
    for name, milliseconds in medians.items():
        print(f"  {name:<34}{milliseconds:6.2f} ms")
    ratio = medians["Cost alone, kube-scheduler ABI"] / medians["Cost alone, native ABI"]
    print(f"The native ABI is {ratio:.0f} times as fast")


if __name__ == "__main__":
    main()
