from dataclasses import replace

import pytest

from dispatcher.kueue import names, status
from dispatcher.kueue.messages import admitted_on
from dispatcher.kueue.placement_record import (
    MAX_TEXT,
    ClusterScore,
    NomineeState,
    NomineeStatus,
    PlacementRecord,
    Refusal,
    RefusalCode,
)
from dispatcher.kueue.records import (
    BadClaim,
    Claim,
    MoveCause,
    PreemptionTurn,
    Wait,
    WaitReason,
    moved_from,
    moves_condition,
    placement_condition,
    placement_of,
)
from dispatcher.kueue.workload import Workload

THEN = "2020-01-01T00:00:00Z"
RECORD = PlacementRecord(
    nominees=(NomineeStatus("a", NomineeState.REFUSED, 'no "room" }\u00e9', ("cpu",)),),
    scores=(ClusterScore("a", {"Cost": 7}, "no room for cpu"),),
    refusals=(Refusal(RefusalCode.UNRESOLVABLE, "Cost", "too dear", ("b", "c"), 2),),
    ignored={"Flaky": "boom"},
)
WAIT = Wait(WaitReason.PLACING, "ours", RECORD)


def workload(*conditions, attempt=2, state="Pending"):
    return Workload(
        {
            "metadata": {"namespace": "ns", "name": "w", "resourceVersion": "7"},
            "status": {
                "conditions": list(conditions),
                "admissionChecks": [{"name": "ours", "state": state, "message": "why"}],
                "schedulingStats": {"evictions": [{"count": attempt}]},
            },
        }
    )


def stored(kind, message, reason="Placing"):
    condition = {"type": kind, "status": "True", "reason": reason, "message": message}
    return workload(condition | {"lastTransitionTime": THEN})


def test_the_released_formats_are_written_as_before():
    conditions = [
        Claim("a", 2, "o").as_condition(workload()),
        Claim("a", 1, "o", stands=False).as_condition(workload()),
        PreemptionTurn("a", 0).as_condition(workload()),
        moves_condition(workload(), ["a"], "b", MoveCause.UNSCHEDULABLE),
        moves_condition(workload(), ["a", "b"], None, MoveCause.INHERITED),
    ]

    assert [(each["status"], each["reason"], each["message"]) for each in conditions] == [
        ("True", "Claimed", "cluster=a attempt=2 origin=o"),
        ("False", "Released", "cluster=a attempt=1 origin=o"),
        ("True", "Granted", "cluster=a attempt=2"),
        ("True", "Unschedulable", "from=a,b attempt=2"),
        ("True", "Inherited", "from=a,b"),
    ]


@pytest.mark.parametrize("suffix", ["", " later=field"])
@pytest.mark.parametrize(
    ("read", "kind", "message", "expected"),
    [
        (Claim.on, "Claimed", "cluster=a attempt=1 origin=o", Claim("a", 1, "o")),
        (
            PreemptionTurn.on,
            "PreemptionTurn",
            "cluster=a attempt=2",
            PreemptionTurn("a", 1577836800),
        ),
        (PreemptionTurn.on, "PreemptionTurn", "cluster=a attempt=1", None),
        (moved_from, "Descheduled", "from=a,b attempt=1", ("a", "b")),
        (moved_from, "Descheduled", "from=a,b attempt=2", ("a",)),
        (moved_from, "Descheduled", "from=a,b", ("a", "b")),
    ],
)
def test_the_released_formats_are_read_as_before(read, kind, message, expected, suffix):
    assert read(stored(f"multicluster-dispatcher.dev/{kind}", message + suffix)) == expected


def test_an_unreadable_claim_is_never_taken_for_none():
    with pytest.raises(BadClaim, match="unreadable"):
        Claim.on(stored(names.CLAIMED, "mine"))


@pytest.mark.parametrize(
    "condition", [WAIT.as_condition(workload()), placement_condition(workload(), RECORD)]
)
def test_a_placement_record_reads_back_in_its_own_attempt_only(condition):
    assert placement_of(workload(condition)) == RECORD
    assert placement_of(workload(condition, attempt=3)) is None


def test_a_wait_counts_only_while_the_check_is_in_a_state_that_it_describes():
    placing = WAIT.as_condition(workload())
    fault = Wait(WaitReason.FAULT, "ours").as_condition(workload())

    assert Wait.on(workload(placing)) == WAIT
    assert WAIT.message_on(workload(placing)) == "why"
    assert Wait.on(workload(placing, state="Ready")) is None
    assert Wait.on(workload(fault, state="Ready")) == Wait(WaitReason.FAULT, "ours")
    assert Wait.on(workload(fault, state="Retry")) is None
    committed_by_multikueue = workload(fault, state="Ready").json
    committed_by_multikueue["status"]["admissionChecks"][0]["message"] = admitted_on("a")
    assert Wait.on(Workload(committed_by_multikueue)) is None
    assert Wait.on(stored(names.WAITING, "check=theirs attempt=2")) is None
    assert Wait.on(stored(names.WAITING, "check=ours attempt=2", reason="Later")) is None


@pytest.mark.parametrize(
    "placement",
    [
        "Nominated a (has room).",
        "{not json}",
        '{"nominees": 3}',
        '{"nominees": [{"cluster": "a", "state": "Later", "message": ""}]}',
        '{"scores": [{"cluster": "a", "plugins": {"Cost": "7"}}]}',
    ],
)
def test_a_malformed_placement_record_reads_as_none(placement):
    assert placement_of(stored(names.PLACEMENT, f"attempt=2 placement={placement}")) is None
    assert (
        placement_of(stored(names.WAITING, f"check=ours attempt=2 placement={placement}")) is None
    )


def test_a_field_from_a_later_release_is_ignored():
    found = placement_of(stored(names.PLACEMENT, 'attempt=2 placement={"failure":"x","later":1}'))

    assert found == PlacementRecord(failure="x")


def test_the_record_of_a_large_fleet_is_stored_in_part():
    clusters, text = [f"worker{n}" for n in range(100)], "x" * MAX_TEXT
    large = PlacementRecord(
        nominees=tuple(NomineeStatus(each, NomineeState.REFUSED, text) for each in clusters),
        scores=tuple(ClusterScore(each, {"Cost": 7}, text) for each in clusters),
        ignored=dict.fromkeys(clusters, text),
    )

    found = placement_of(workload(placement_condition(workload(), large.admitted_on("worker50"))))

    assert [each.cluster for each in found.nominees] == ["worker50", "worker0", "worker1"]
    assert [each.cluster for each in found.scores] == ["worker50", "worker0", "worker1"]


def test_a_record_that_is_too_large_to_store_does_not_stop_the_claim():
    huge = replace(RECORD, scores=(ClusterScore("a", {f"plugin{n}": 1 for n in range(5000)}),))

    written = status.set_claim(workload(), Claim("a", 2, "o"), huge).body["status"]

    assert [each["type"] for each in written["conditions"]] == [names.CLAIMED]
    assert (
        Wait.on(workload(replace(WAIT, placement=huge).as_condition(workload()))).placement is None
    )
