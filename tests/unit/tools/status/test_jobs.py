"""Each stage of a job's life, in words."""

from dataclasses import replace

import pytest

from dispatcher.jobs.adapter import Outcome
from dispatcher.kueue import api, names
from dispatcher.kueue.messages import WORKER_LOST
from dispatcher.kueue.placement_record import (
    NomineeState,
    NomineeStatus,
    PlacementRecord,
    QueueEntry,
    Refusal,
    RefusalCode,
)
from dispatcher.kueue.records import PreemptionTurn, Wait, WaitReason
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status.job_status import job_status_without_workload
from dispatcher.tools.status.jobs import (
    RefusalView,
    ScoreView,
    details_of,
    view_of,
    view_without_workload,
)
from tests.support.fleet_model import (
    RECORD,
    checked,
    claimed,
    in_placement,
    in_queue,
    nominated,
    queued,
    running,
    waiting,
    with_record,
)
from tests.unit.placement.objects import pod_set

NEW = queued()
RUNNING = running(NEW)
EVICTED = status.preempted(RUNNING, "Preempted by urgent")
RELEASED = claimed(status.released(EVICTED, Workload(EVICTED).eviction), stands=False)
LOST = '"east" is unreachable and may hold a copy. Waiting until it returns'
FLAVORLESS = status.reserved(NEW, {"clusterQueue": "q"})
LOCAL = status.reserved(
    NEW, {"clusterQueue": "q", "podSetAssignments": [{"flavors": {"cpu": "f"}}]}
)
NO_CPU = "b", NomineeState.NO_ROOM, "no room for cpu", ("cpu",)
REFUSALS = (
    Refusal(RefusalCode.UNRESOLVABLE, "KindServed", "does not serve Job", ("a", "b"), 2),
    Refusal(RefusalCode.UNSCHEDULABLE, "cost", "too dear", ("c",), 1),
)
CLOSED_TIER = Refusal(RefusalCode.UNSCHEDULABLE, "Tiers", "its tier opens later", ("cloud",), 1)
NO_TIER = replace(CLOSED_TIER, code=RefusalCode.UNRESOLVABLE, message="is in no tier")
AT_THE_HEAD = PlacementRecord((NomineeStatus(*NO_CPU),), queued=QueueEntry((0,), 0, ("a", "b"), 2))
SLICE = queued(annotations={api.ELASTIC_JOB: "true", api.REPLACEMENT_FOR: "team/old"})


def deactivated(workload, message, cause=""):
    inactive = {**workload, "spec": {**workload["spec"], "active": False}}
    return status.evicted(inactive, "Deactivated", message, cause)


def with_turn(workload, worker):
    return with_record(workload, PreemptionTurn(worker, 0).as_condition(Workload(workload)))


STAGES = {
    "unseen": (NEW, "Waiting NoQuota", "waits for quota on the manager."),
    "no quota": (status.without_quota(NEW, "Pending", "no cpu"), "Waiting NoQuota", ": no cpu."),
    "other checks": (checked(NEW, budget="Pending"), "Waiting OtherChecks", "dispatch, budget"),
    "unanswered": (checked(NEW, budget="Ready"), "Waiting Pending", "dispatch has yet to answer"),
    "a fault": (
        waiting(NEW, WaitReason.FAULT, "Cannot dispatch: bug"),
        "Waiting Pending",
        "Cannot dispatch: bug.",
    ),
    "bad annotations": (
        waiting(NEW, WaitReason.HELD, "Its clusters are misspelt"),
        "Waiting Held",
        "Its clusters are misspelt.",
    ),
    "held": (
        in_placement(NEW, PlacementRecord(held_for="for its gang")),
        "Waiting Held",
        "holds it: for its gang.",
    ),
    "a plugin failed": (
        in_placement(NEW, PlacementRecord(failure="cost failed: out of fuel")),
        "Waiting Held",
        "holds it: cost failed: out of fuel.",
    ),
    "ineligible": (
        in_placement(NEW, PlacementRecord(refusals=REFUSALS)),
        "Waiting NoEligibleWorker",
        "eligible. a, b: does not serve Job. c: cost: too dear.",
    ),
    "nominated": (in_placement(NEW, RECORD), "Waiting Nominated", "offered to east"),
    "preempting": (
        nominated(NEW, ("a", NomineeState.PREEMPTING, "has its turn to preempt"), NO_CPU),
        "Waiting Preempting",
        "It is preempting other jobs on a.",
    ),
    "given its turn since the record was written": (
        with_turn(nominated(NEW, ("a", NomineeState.NO_ROOM, "no room for cpu", ("cpu",))), "a"),
        "Waiting Preempting",
        "on a.",
    ),
    "refused after its turn": (
        with_turn(nominated(NEW, ("a", NomineeState.REFUSED, "no quota")), "a"),
        "Waiting Refused",
        "No worker has taken it yet: on a, no quota.",
    ),
    "preempting on the manager": (
        status.without_quota(NEW, "Pending", "no cpu. Pending the preemption of 1 workload(s)"),
        "Waiting Preempting",
        "on the manager.",
    ),
    **{
        f"in no queue, as {reason}": (
            status.without_quota(NEW, reason, "LocalQueue q doesn't exist"),
            "Waiting Inadmissible",
            "Kueue cannot queue it: LocalQueue q doesn't exist.",
        )
        for reason in ("Inadmissible", "Misconfigured", "Suspended")
    },
    "awaiting the preemption turn": (
        nominated(NEW, ("a", NomineeState.AWAITS_TURN, "needs preemption"), NO_CPU),
        "Waiting Nominated",
        "offered to a,",
    ),
    "awaiting a worker's checks": (
        nominated(NEW, ("a", NomineeState.AWAITS_CHECKS, "has quota, and waits for nodes")),
        "Waiting Nominated",
        "offered to a,",
    ),
    "refused": (
        nominated(NEW, NO_CPU, ("c", NomineeState.REFUSED, "any words", ("memory", "cpu"))),
        "Waiting Refused",
        "It waits for free cpu and memory on b or c.",
    ),
    "queued": (in_queue(NEW, 0), "Waiting Queued", "It waits for free cpu on east."),
    "queued for many": (
        in_queue(NEW, 0, clusters=("a", "b", "c", "d"), total=9),
        "Waiting Queued",
        "It waits for free cpu on a, b, c or 6 more.",
    ),
    "at the head of the queue": (
        in_placement(NEW, AT_THE_HEAD),
        "Waiting Refused",
        "It waits for free cpu on a or b.",
    ),
    "queued before a tier opens": (
        in_queue(NEW, 0, refusals=(CLOSED_TIER,)),
        "Waiting Queued",
        "its tier opens later.",
    ),
    "left only a later tier": (
        in_placement(NEW, PlacementRecord(refusals=(CLOSED_TIER, *RECORD.refusals))),
        "Waiting AwaitsTier",
        "its tier opens later. c: unreachable.",
    ),
    "in no tier": (
        in_placement(NEW, PlacementRecord(refusals=(NO_TIER,))),
        "Waiting NoEligibleWorker",
        "is in no tier.",
    ),
    "claimed, with placement's message": (
        claimed(in_placement(NEW, RECORD)),
        "Starting Starting east",
        "being started there.",
    ),
    "claimed": (claimed(checked(NEW)), "Starting Starting east", "being started"),
    "running": (RUNNING, "Running Running east", "It runs on east."),
    "not followed": (
        waiting(RUNNING, WaitReason.FAULT, "Cannot follow the running job: bug", "Ready"),
        "Running Impaired east",
        "It runs on east. Cannot follow",
    ),
    "on hold": (status.without_quota(NEW, "OnHold", "Scaled"), "Stopped OnHold", "quota: Scaled."),
    "on hold, with its copy": (
        status.without_quota(claimed(NEW), "OnHold", "Scaled"),
        "Stopped OnHold east",
        "on hold",
    ),
    "local": (LOCAL, "Running NotDispatched", "manager"),
    "without a flavor": (FLAVORLESS, "Waiting NotDispatched", "it requests nothing"),
    "unauthorized": (
        waiting(RUNNING, WaitReason.WORKER_UNREACHABLE, "Any words (401)", "Ready"),
        "Running WorkerUnreachable east",
        "(401)",
    ),
    "handed back": (
        checked(RUNNING, 'Dispatching again: on "east", the worker is lost', "Retry"),
        "Waiting Evicted",
        "the worker is lost",
    ),
    "evicted": (EVICTED, "Waiting Evicted east", "evicted from east: Preempted by urgent."),
    "evicted by its check": (
        status.evicted(RUNNING, "AdmissionCheck", f"{WORKER_LOST.message}. Any words: more"),
        "Waiting Evicted east",
        "It was evicted from east. Any words: more.",
    ),
    "released": (RELEASED, "Waiting Evicted", "It was evicted: Preempted by urgent."),
    "back in line": (
        status.reserved(RELEASED, {"clusterQueue": "q"}),
        "Waiting Pending",
        "yet to answer",
    ),
    "claim held": (
        waiting(EVICTED, WaitReason.WORKER_UNREACHABLE, LOST),
        "Waiting ClaimHeld east",
        '"east" is unreachable',
    ),
    "rejected": (checked(NEW, "No adapter", "Rejected"), "Stopped Rejected", "No adapter."),
    "rejected and reset": (
        deactivated(checked(NEW, "", "Rejected"), "No adapter", "AdmissionCheck"),
        "Stopped Rejected",
        "No adapter.",
    ),
    "deactivated": (deactivated(RUNNING, "By hand"), "Stopped Deactivated east", "copy on east"),
    "deactivated by hand": (
        deactivated(NEW, "The workload is deactivated"),
        "Stopped Deactivated",
        "It was deactivated.",
    ),
    "deactivated by Kueue": (
        deactivated(NEW, "The workload is deactivated due to exceeding the time", "Time"),
        "Stopped Deactivated",
        "It was deactivated: exceeding the time.",
    ),
    "bad claim": (
        status.with_condition(NEW, names.CLAIMED, True, "Claimed", "?"),
        "Stopped BadClaim",
        "unreadable",
    ),
    "succeeded": (status.finished(RUNNING, "Succeeded", ""), "Succeeded Succeeded east", "on east"),
    "failed": (status.finished(RUNNING, "Failed", "Oops"), "Failed Failed east", "east: Oops."),
    "growth without quota": (SLICE, "Waiting NoQuota", "Its growth waits"),
    "growth without room": (
        claimed(waiting(SLICE, WaitReason.OTHER, 'Waiting to grow on "east": no cpu')),
        "Running Growing east",
        'at its old size. Waiting to grow on "east": no cpu.',
    ),
}


@pytest.mark.parametrize(("workload", "summary", "words"), STAGES.values(), ids=STAGES)
def test_each_stage_has_its_state_reason_and_message(workload, summary, words):
    job = view_of(Workload(workload))

    assert f"{job.state} {job.reason} {job.worker}".strip() == summary
    assert words in job.message


def test_only_what_is_wrong_is_a_warning():
    warned = {name for name, (each, *_) in STAGES.items() if view_of(Workload(each)).warning}

    assert {"ineligible", "a fault", "unauthorized", "rejected", "failed", "claim held"} <= warned
    assert warned.isdisjoint({"no quota", "refused", "preempting", "running", "released", "local"})
    assert warned.isdisjoint({"queued", "at the head of the queue", "left only a later tier"})


def test_a_worker_that_answers_is_not_called_unreachable():
    reported = view_of(Workload(STAGES["unauthorized"][0]), {"east"})
    not_yet_reported = view_of(Workload(RUNNING), {"east"})

    assert reported.message == "It was last seen on east. Any words (401)."
    assert not reported.pods
    assert not_yet_reported.message == "It was last seen on east. Worker east is inactive."


def test_the_advice_for_a_job_that_no_worker_can_take_is_what_to_change():
    refusals = (replace(REFUSALS[0], remedy="Do this"), replace(REFUSALS[1], remedy="Or that?"))

    job = view_of(Workload(in_placement(NEW, PlacementRecord(refusals=refusals))))

    assert job.advice == "Do this. Or that?"


@pytest.mark.parametrize(
    ("cause", "is_hopeless"),
    [
        ("insufficient quota for cpu in flavor f, request (20) > maximum capacity (16)", True),
        ("insufficient unused quota for cpu in flavor f, 1 more needed", False),
    ],
)
def test_a_job_that_is_too_large_for_the_manager_is_told_not_to_wait(cause, is_hopeless):
    job = view_of(Workload(status.without_quota(NEW, "Pending", cause)))

    assert ("even when idle" in job.advice, job.warning) == (is_hopeless, is_hopeless)


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("LocalQueue q doesn't exist", "Correct its label"),
        ("ClusterQueue q is inactive", "none of its workers is active"),
    ],
)
def test_only_a_missing_queue_is_blamed_on_the_jobs_label(cause, advice):
    assert advice in view_of(Workload(status.without_quota(NEW, "Inadmissible", cause))).advice


def test_only_a_job_that_has_run_is_told_that_it_starts_from_the_beginning():
    never_ran = status.preempted(checked(NEW), "Preempted by urgent")

    assert "from the beginning" in view_of(Workload(RELEASED)).advice
    assert "from the beginning" not in view_of(Workload(never_ran)).advice


@pytest.mark.parametrize("workload", [LOCAL, FLAVORLESS])
def test_a_held_job_that_was_admitted_without_our_check_is_not_said_to_run(workload):
    job = view_of(Workload(workload), is_held=True)

    assert (job.state, job.reason) == ("Stopped", "Stranded")
    assert "Create it again" in job.advice


def test_details_come_from_the_placement_record():
    record = replace(RECORD, other_refusals=2, ignored={"carbon": "no data"})

    details = details_of(Workload(in_placement(NEW, record)), [])

    assert details.answers == {"east": "has room"}
    assert details.scores == [
        ScoreView("east", 950, {"LeastAllocated": 50, "cost": 900}, ""),
        ScoreView("west", 300, {"LeastAllocated": 0, "cost": 300}, "no room for cpu"),
    ]
    assert details.refusals == [
        RefusalView("unreachable", 1, ["c"]),
        RefusalView("other reasons", 2, []),
    ]
    assert details.ignored == "carbon failed: no data"


PROSE = "Nominated east (no room for cpu). Scores: east 50 (cost 50). Ruled out: x (1 cluster: c)."
FIRST_WAIT = Wait(WaitReason.PLACING, "dispatch", RECORD).as_condition(Workload(NEW))
WITHOUT_A_RECORD = {
    "waiting": (checked(NEW, PROSE), "Pending"),
    "running": (
        status.with_fields(
            checked(NEW, f'Admitted on "east". {PROSE}', "Ready"), clusterName="east"
        ),
        "Running",
    ),
    "of an earlier attempt": (with_record(checked(RELEASED), FIRST_WAIT), "Pending"),
    "malformed": (
        with_record(
            checked(NEW, PROSE), FIRST_WAIT | {"message": FIRST_WAIT["message"][:-2] + "}"}
        ),
        "Pending",
    ),
}


@pytest.mark.parametrize(("workload", "reason"), WITHOUT_A_RECORD.values(), ids=WITHOUT_A_RECORD)
def test_without_a_current_record_nothing_is_said_of_placement(workload, reason):
    details = details_of(Workload(workload), [])

    assert view_of(Workload(workload)).reason == reason
    assert (details.scores, details.refusals) == ([], [])


def test_a_workers_health_adds_to_what_the_workload_says():
    assert view_of(Workload(RUNNING), {"east"}).reason == "WorkerUnreachable"
    assert view_of(Workload(EVICTED), {"east"}).reason == "ClaimHeld"
    assert view_of(Workload(RUNNING), {"west"}).reason == "Running"


@pytest.mark.parametrize(
    ("labels", "outcome", "reason"),
    [
        ({api.QUEUE_NAME: "q"}, None, "NoWorkload"),
        ({}, None, "NoQueue"),
        ({api.QUEUE_NAME: "q"}, Outcome(succeeded=False), "Failed"),
    ],
)
def test_a_job_without_a_workload(labels, outcome, reason):
    job = {"apiVersion": "batch/v1", "kind": "Job", **queued(labels=labels)}

    assert view_without_workload(job, job_status_without_workload(job, outcome)).reason == reason


def test_a_deployment_that_is_scaled_to_zero_does_not_wait_for_kueue():
    job = {**queued(labels={api.QUEUE_NAME: "q"}), "kind": "Deployment", "spec": {"replicas": 0}}

    assert job_status_without_workload(job, None).reason == "OnHold"


def test_groups_replicas_and_slices_are_named_after_their_job():
    group = queued(
        "ring",
        kind="Pod",
        owner="ring-0",
        annotations={api.IS_GROUP_WORKLOAD: "true"},
        pod_sets=[pod_set({"cpu": "500m"}, count=3)],
    )
    replica = queued("x", kind="LeaderWorkerSet", owner="llm", annotations={api.REPLICA_INDEX: "1"})

    views = [view_of(Workload(each)) for each in (group, replica, SLICE, running(SLICE))]

    assert [(each.kind, each.name, each.part) for each in views] == [
        ("Pod group", "ring", "3 Pods"),
        ("LeaderWorkerSet", "llm", "replica 1"),
        ("Job", "train", "growth"),
        ("Job", "train", ""),
    ]
    assert views[0].requests == {"cpu": 1.5}
