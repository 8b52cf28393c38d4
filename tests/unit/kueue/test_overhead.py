"""Which Workloads get a zero overhead, and that a worker never sees it."""

import pytest

from dispatcher.kueue.overhead import without_zero_overhead, zero_overhead

GPU = "nvidia.com/gpu"
NOTHING = {"containers": [{"name": "main"}]}


def spec_of(*pods, count=1):
    return {"podSets": [{"count": count, "template": {"spec": pod}} for pod in pods]}


def covering(*groups):
    return {"spec": {"resourceGroups": [{"coveredResources": list(each)} for each in groups]}}


def asking(field="containers", **resources):
    return NOTHING | {field: [{"resources": resources}]}


@pytest.mark.parametrize(
    ("pod", "queue", "resource"),
    [
        (NOTHING, covering([GPU], ["memory", "cpu"]), "cpu"),
        (NOTHING, covering([GPU]), GPU),
        (asking(requests={"cpu": "1"}), covering([GPU]), GPU),
        (asking(limits={GPU: "0"}), covering(["memory"]), "memory"),
    ],
)
def test_a_workload_that_would_get_no_flavor_gets_a_zero_that_is_covered(pod, queue, resource):
    assert zero_overhead(spec_of(pod), [queue]) == {resource: "0"}


@pytest.mark.parametrize(
    "spec",
    [
        spec_of(asking(limits={"cpu": "1"})),
        spec_of(asking("initContainers", requests={"cpu": "0"})),
        spec_of(NOTHING | {"resources": {"requests": {"cpu": "1"}}}),
        spec_of(NOTHING | {"overhead": {"cpu": "0"}}),
        spec_of(NOTHING, asking(requests={"cpu": "1"})),
        spec_of(asking(requests={"cpu": "1"}), count=0),
    ],
)
def test_one_covered_request_anywhere_is_enough(spec):
    assert zero_overhead(spec, [covering(["cpu"])]) == {}


def test_a_queue_that_counts_pods_or_covers_nothing_needs_none():
    assert zero_overhead(spec_of(NOTHING), [covering(["cpu", "pods"])]) == {}
    assert zero_overhead(spec_of(NOTHING), [covering()]) == {}


def test_a_workload_whose_queue_is_not_known_yet_gets_no_flavor_that_it_may_not_need():
    queues = covering([GPU]), covering(["cpu"], [GPU])

    assert zero_overhead(spec_of(NOTHING), queues) == {"cpu": "0"}
    assert zero_overhead(spec_of(asking(requests={"cpu": "1"})), queues) == {}


def test_only_the_zero_is_removed_for_a_worker():
    real = {"memory": "120Mi"}
    spec = spec_of(NOTHING | {"overhead": {"cpu": "0"}}, NOTHING | {"overhead": real | {GPU: "0"}})

    assert without_zero_overhead(spec) == spec_of(NOTHING, NOTHING | {"overhead": real})
    assert spec["podSets"][0]["template"]["spec"]["overhead"] == {"cpu": "0"}
