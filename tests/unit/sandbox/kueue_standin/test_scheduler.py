import pytest

from dispatcher.kube.meta import condition_of
from dispatcher.sandbox import manifests
from dispatcher.sandbox.kueue_standin import slices, status
from dispatcher.sandbox.kueue_standin.quota import requests_of
from dispatcher.sandbox.kueue_standin.scheduler import FlavorAssigner, schedule
from tests.support.manifests import workload_for


def queue(cpu="4", **spec):
    result = manifests.cluster_queue("q", {"cpu": cpu, "memory": "1Ti"})
    return FlavorAssigner({**result, "spec": result["spec"] | spec})


def pending(name, cpu, priority=0, age=0):
    workload = workload_for(manifests.job(name, "default", "q", cpu=cpu), name)
    workload["spec"]["priority"] = priority
    created = f"2025-01-01T00:00:{59 - age:02}Z"
    workload["metadata"] |= {"creationTimestamp": created, "resourceVersion": "1"}
    return workload


def holder(*args, **options):
    return schedule(queue("100"), [pending(*args, **options)], []).reserved


def names(*workloads):
    return [each["metadata"]["name"] for each in workloads]


def test_priority_goes_first_and_then_age():
    line = [pending("old", "1", age=9), pending("new", "1", 1), pending("first", "1", 1, age=1)]
    assert names(schedule(queue(), line, []).reserved) == ["first"]


def test_a_workload_that_does_not_fit_holds_up_only_a_strict_queue():
    line = [pending("large", "5", age=1), pending("small", "1")]

    assert names(schedule(queue(), line, []).reserved) == ["small"]
    strict = schedule(queue(queueingStrategy="StrictFIFO"), line, [])
    assert (strict.reserved, names(*strict.waiting)) == (None, ["large"])


def test_the_next_flavor_takes_what_the_first_cannot():
    two_flavors = queue()
    [group] = two_flavors.queue["spec"]["resourceGroups"]
    group["flavors"].append({**group["flavors"][0], "name": "spare"})

    reserved = schedule(two_flavors, [pending("next", "2")], [holder("held", "3")]).reserved

    [assignment] = reserved["status"]["admission"]["podSetAssignments"]
    assert assignment["flavors"] == {"cpu": "spare", "memory": "spare"}


def test_preemption_takes_just_enough_of_the_lowest_and_newest():
    holders = [holder("mid", "2", 5), holder("low-old", "1", age=5), holder("low-new", "1")]

    cycle = schedule(queue(), [pending("high", "1", 9)], holders)

    assert names(*cycle.preempted) == ["low-new"]
    [waiting] = cycle.waiting
    assert "Pending the preemption of 1" in condition_of(waiting, "QuotaReserved")["message"]


def test_a_closed_gate_holds_back_preemption_but_not_admission():
    gated = pending("high", "2", 9)
    gated["spec"]["preemptionGates"] = [{"name": "gate"}]
    opened = status.with_fields(gated, preemptionGates=[{"name": "gate", "position": "Open"}])

    cycle = schedule(queue(), [gated], [holder("low", "4")])

    assert cycle.preempted == []
    assert status.has(cycle.waiting[0], "BlockedOnPreemptionGates")
    assert names(schedule(queue(), [gated], []).reserved) == ["high"]
    assert names(*schedule(queue(), [opened], [holder("low", "4")]).preempted) == ["low"]


def test_preemption_waits_for_a_victim_that_is_leaving():
    holders = [status.preempted(holder("leaving", "2", 5), ""), holder("low", "2")]
    assert schedule(queue(), [pending("high", "2", 9)], holders).preempted == []


def test_nothing_is_preempted_unless_that_makes_room():
    holders = [holder("equal", "3", 9), holder("low", "1")]
    assert schedule(queue(), [pending("high", "2", 9)], holders).preempted == []


def test_a_replacement_slice_takes_its_predecessors_quota_and_cluster():
    old = slices.as_slice(status.with_fields(holder("old", "3"), clusterName="a"), None)

    new = schedule(queue(), [slices.as_slice(pending("new", "4"), old)], [old]).reserved

    assert new["status"]["clusterName"] == "a"
    [replaced] = slices.replaced_among([old, new])
    assert names(replaced) == ["old"]
    assert condition_of(replaced, "Finished")["reason"] == "WorkloadSliceReplaced"


def test_a_slice_that_shrinks_frees_quota():
    held = holder("held", "3")
    assert schedule(queue(), [pending("next", "2")], [held]).reserved is None
    assert schedule(queue(), [pending("next", "2")], [slices.resized(held, {"main": 0})]).reserved


@pytest.mark.parametrize(
    ("cpu", "complaint"),
    [("2", "insufficient unused quota"), ("5", "insufficient quota"), ("lots", "not a quantity")],
)
def test_a_waiting_workload_is_told_why(cpu, complaint):
    [waiting] = schedule(queue(), [pending("waits", cpu)], [holder("held", "3")]).waiting
    assert complaint in condition_of(waiting, "QuotaReserved")["message"]


def test_requests_count_limits_sidecars_and_the_largest_init_container():
    spec = {
        "initContainers": [
            {"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}},
            {"resources": {"requests": {"cpu": "4"}}},
        ],
        "containers": [{"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "9", "gpu": 1}}}],
    }
    assert requests_of({"count": 2, "template": {"spec": spec}}) == {"cpu": 10_000, "gpu": 2000}
