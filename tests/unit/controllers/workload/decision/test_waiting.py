"""Jobs that are not dispatched: not yet, or never."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import AvoidWorker, Plan, SetCheck
from dispatcher.kueue import names as keys
from dispatcher.kueue.placement_record import ClusterScore
from dispatcher.kueue.records import WaitReason
from dispatcher.kueue.workload import CheckState
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, seen, worker_actions

ORPHAN = o.with_metadata(s.RESERVED, ownerReferences=None)


@pytest.mark.parametrize(
    ("observed", "cause"),
    [
        (seen(s.RESERVED, job=o.with_spec(s.NEW_JOB, managedBy=None)), "managedBy is not set"),
        (seen(s.RESERVED, has_adapter=False, job=None), "No adapter is enabled for Job (batch/v1)"),
        (seen(ORPHAN, has_adapter=False, job=None), "has no owner"),
        (seen(s.RESERVED, namespace_refusal="team is not selected"), "team is not selected"),
    ],
)
def test_what_cannot_be_dispatched_is_rejected_with_the_cause(observed, cause):
    (step,) = decide(observed).steps

    assert step.state == CheckState.REJECTED
    assert cause in (step.note or step.message)


def test_a_rejection_is_not_repeated():
    rejected = o.with_check(s.RESERVED, "Rejected")

    assert decide(seen(rejected, namespace_refusal="no")) == Plan()
    assert decide(seen(rejected, has_adapter=False, job=None)) == Plan()


def test_a_job_that_is_not_in_the_cache_yet_is_waited_for():
    assert decide(seen(s.NOMINATED, job=None)) == Plan()


def test_no_mirror_is_made_until_the_other_checks_are_ready():
    pending, ready = (
        o.with_check(s.NOMINATED, state, name="budget") for state in ("Pending", "Ready")
    )

    assert decide(seen(pending)) == Plan()
    assert worker_actions(decide(seen(ready))) == {"a": ["Create Workload on a"]}


def test_a_misspelt_on_worker_lost_holds_the_job_and_says_so():
    job = o.with_metadata(s.NEW_JOB, annotations={keys.ON_WORKER_LOST: "wait"})

    plan = decide(seen(s.NOMINATED, job=job))

    [step] = plan.steps
    assert (step.state, plan.worker_actions) == (CheckState.PENDING, {})
    assert step.wait.reason is WaitReason.HELD
    assert step.message.endswith(f"{keys.ON_WORKER_LOST} must be Retry or Wait, not 'wait'")


def test_a_ready_check_that_names_no_cluster_is_retried():
    (step,) = decide(seen(o.with_check(s.RESERVED, "Ready"))).steps

    assert step.state == CheckState.RETRY


def test_a_new_message_waits_for_the_quiet_time_to_end():
    proposal = s.proposing("a", why="is full")

    quiet = decide(seen(s.NOMINATED, proposal=proposal, quiet_until=s.NOW + 3))
    later = decide(seen(s.NOMINATED, proposal=proposal, quiet_until=s.NOW))

    assert (quiet.steps, quiet.wake_at) == ((), s.NOW + 3)
    assert later.steps == (
        SetCheck(CheckState.PENDING, "Nominated a (is full).", wait=s.wait_with(proposal)),
    )


def test_new_nominations_do_not_wait_for_it():
    plan = decide(seen(s.NOMINATED, proposal=s.proposing("b"), quiet_until=s.NOW + 3))

    assert [step.clusters for step in plan.steps] == [("b",)]


@pytest.mark.parametrize("why", ["is full", "long " * 5000], ids=["short", "too long to store"])
def test_a_message_is_written_once(why):
    proposal = s.proposing("a", why=why)

    assert decide(seen(s.waiting_with(s.NOMINATED, proposal), proposal=proposal)).steps == ()


def test_a_record_that_kueues_apply_has_removed_is_written_again():
    proposal = s.proposing("a")
    workload = o.nominated(s.RESERVED, "a", message=proposal.message)

    [step] = decide(seen(workload, proposal=proposal)).steps

    assert step.wait == s.wait_with(proposal)


@pytest.mark.parametrize("closing", [{"candidates": ("b",)}, {"excluded": {"a": "it refused"}}])
def test_a_worker_that_is_closed_to_the_job_is_emptied_though_it_admits(closing):
    plan = decide(seen(s.NOMINATED, on("a", s.admitted_on("a")), **closing))

    assert (plan.steps, worker_actions(plan)) == ((), {"a": ["Delete Workload on a"]})


def test_a_worker_that_broke_the_mirror_is_backed_off_from():
    plan = decide(seen(s.NOMINATED, on("a", o.with_spec(s.mirror_on("a"), active=False))))

    assert plan.worker_actions == {"a": (AvoidWorker("a", "the mirror was deactivated"),)}


def test_a_mirror_that_is_preempted_before_it_has_a_copy_is_made_afresh():
    plan = decide(seen(s.NOMINATED, on("a", o.evicted(s.admitted_on("a")))))

    assert (plan.steps, worker_actions(plan)) == ((), {"a": ["Delete Workload on a"]})


def test_an_earlier_attempts_mirror_is_replaced_though_it_is_admitted():
    second = o.nominated(o.reserved(o.evicted(s.RESERVED)), "a")

    plan = decide(seen(second, on("a", s.admitted_on("a"))))

    assert (plan.steps, worker_actions(plan)) == ((), {"a": ["Delete Workload on a"]})


def test_a_waiting_mirror_follows_the_priority():
    plan = decide(seen(o.with_spec(s.NOMINATED, priority=7), on("a", s.mirror_on("a"))))

    assert names(plan.worker_actions["a"]) == ["Patch Workload on a"]
    assert plan.worker_actions["a"][0].patch["spec"]["priority"] == 7


def test_what_a_worker_defaults_in_a_mirror_is_left_alone():
    mirror = o.with_spec(s.mirror_on("a"), active=True, newField=1)

    assert worker_actions(decide(seen(s.NOMINATED, on("a", mirror)))) == {}


def test_a_queued_job_gets_its_record_once_and_again_when_only_its_sort_key_changes():
    first, moved = s.queueing(reserved_on="a"), s.queueing(reserved_on="a", order=(0, 2))
    stored = s.waiting_with(s.RESERVED, first)

    def writing(proposal):
        return (SetCheck(CheckState.PENDING, first.message, wait=s.wait_with(proposal)),)

    assert decide(seen(s.RESERVED, proposal=first)).steps == writing(first)
    assert decide(seen(stored, proposal=first)).steps == ()
    assert decide(seen(stored, proposal=moved)).steps == writing(moved)


def test_scores_that_have_drifted_are_written_only_with_other_news():
    def scored(points, **news):
        head = s.queueing("a", **news)
        scores = (ClusterScore("a", {"Backlog": points}),)
        return replace(head, record=replace(head.record, scores=scores))

    stored, news = s.waiting_with(s.NOMINATED, scored(100)), scored(50, reserved_on="a")

    assert decide(seen(stored, proposal=scored(50))).steps == ()
    assert [each.message for each in decide(seen(stored, proposal=news)).steps] == [news.message]


def test_a_record_that_is_too_large_to_store_is_not_written_again_and_again():
    huge = s.queueing(order=(10**18,) * 1000)

    assert decide(seen(s.waiting_with(s.RESERVED, huge), proposal=huge)).steps == ()
