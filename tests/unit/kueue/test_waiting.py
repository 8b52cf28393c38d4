import pytest

from dispatcher.kueue.waiting import could_ever_fit, is_preempting
from dispatcher.kueue.workload import Workload

POD_SET = "couldn't assign flavors to pod set main: "
FULL = "insufficient unused quota for cpu in flavor {}, 1 more needed"
SMALL = "insufficient quota for memory in flavor {}, request (9) > maximum capacity (4)"


@pytest.mark.parametrize(
    ("refusal", "expected"),
    [
        (POD_SET + FULL.format("a"), True),
        (POD_SET + SMALL.format("a"), False),
        (POD_SET + f"{SMALL.format('a')}, {FULL.format('b')}", True),
        (POD_SET + f"{SMALL.format('a')}, {FULL.format('a')}", False),
        (f"{POD_SET}{FULL.format('a')}; {POD_SET}{SMALL.format('b')}", False),
        (POD_SET + "resource gpu unavailable in ClusterQueue", False),
        (POD_SET + f"flavor a doesn't match node affinity, {FULL.format('b')}", True),
        (POD_SET + 'flavor a doesn\'t match node affinity, topology "t" allows only 1', None),
        ("workload namespace doesn't match ClusterQueue selector", False),
        ("ClusterQueue main is inactive", None),
    ],
)
def test_a_refusal_is_for_good_only_if_no_flavor_of_some_pod_set_is_merely_full(refusal, expected):
    assert could_ever_fit(refusal) is expected


def without_quota(reason, message):
    condition = {"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}
    return Workload({"metadata": {}, "status": {"conditions": [condition]}})


@pytest.mark.parametrize("message", ["reworded", FULL.format("a"), SMALL.format("a")])
@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        ("WaitingForQuota WaitingForPreemptedWorkloads WaitingForPodsReady Waiting", True),
        ("ExceedsMaxQuota NoMatchingFlavor Misconfigured DRAResourcesUnresolved", False),
        ("TopologyPlacementFailed Suspended AdmissionGated Deactivated OnHold", None),
        ("PendingEvaluation Inadmissible OfALaterKueue", None),
    ],
)
def test_a_reason_decides_whatever_the_message_says(reasons, message, expected):
    assert {could_ever_fit(message, reason) for reason in reasons.split()} == {expected}


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        ("WaitingForPreemptedWorkloads", "will fit after these preemptions complete", True),
        ("Pending", "no quota. Pending the preemption of 1 workload(s)", True),
        ("WaitingForQuota", "Pending the preemption", False),
        ("Pending", "no quota", False),
    ],
)
def test_preemption_is_known_by_its_reason_or_else_by_the_message(reason, message, expected):
    assert is_preempting(without_quota(reason, message)) is expected


def test_a_workload_that_awaits_evaluation_has_not_been_refused():
    assert without_quota("PendingEvaluation", "in the queue").why_no_quota is None
    assert without_quota("WaitingForQuota", "full").why_no_quota == "full"
