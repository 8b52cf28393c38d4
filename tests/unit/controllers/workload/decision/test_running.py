"""A claimed job: edits, evictions and its end."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.copies import START_TIMEOUT_SECONDS
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Finish,
    Plan,
    ReportEdits,
    SetClaim,
    SetJobStatus,
)
from dispatcher.controllers.workload.decision.reporting import report_fault
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher_adapters import BatchJob
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, running, seen, worker_actions

EVICTED = o.evicted(s.COMMITTED)
RELEASE = SetClaim(replace(s.CLAIM, stands=False))


class Resizable(BatchJob):
    def edits_to_forward(self, job, copy):
        wanted = job["spec"].get("parallelism")
        return (
            {"spec": {"parallelism": wanted}} if wanted != copy["spec"].get("parallelism") else None
        )


class WithFixedDeadline(BatchJob):
    def edits_not_forwarded(self, job, copy):
        return ["spec.deadline"] if job["spec"].get("deadline") else []


class WithoutOutcome(BatchJob):
    def outcome(self, job):
        return None

    def status_from(self, job, copy):
        return copy["status"]

    def status_without_copy(self, job):
        return o.with_status(job, active=None)["status"]


def test_a_claim_from_the_cache_is_confirmed_before_a_copy_is_made_under_it():
    plan = decide(seen(s.CLAIMED, on("a", s.admitted_on("a"))))

    assert names(plan.steps) == ["ConfirmManager", "Create Job on a"]


def test_a_worker_that_refused_the_copy_is_vacated():
    plan = decide(seen(s.CLAIMED, on("a", s.admitted_on("a")), excluded={"a": "it refused"}))

    assert names(plan.steps) == ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]


def test_a_running_job_stays_on_a_cluster_that_is_dropped_from_the_config():
    assert decide(running(candidates=("b",))) == Plan()


def test_priority_and_edits_are_forwarded_as_worker_actions():
    job = o.with_spec(s.RUNNING_JOB, parallelism=3)

    plan = decide(running(o.with_spec(s.COMMITTED, priority=7), job=job, adapter=Resizable()))

    assert (plan.steps, worker_actions(plan)) == (
        (),
        {"a": ["Patch Workload on a", "Patch Job on a"]},
    )
    assert plan.worker_actions["a"][1].patch == {"spec": {"parallelism": 3}}


@pytest.mark.parametrize(
    ("mirror", "copy", "cause", "backs_off"),
    [
        (o.evicted(s.ADOPTED, "no room"), s.RUNNING_COPY, "the job was evicted: no room", False),
        (None, s.RUNNING_COPY, "the mirror was deleted", False),
        (s.ADOPTED, None, "the job's copy was deleted", False),
        (o.finished(s.ADOPTED, "OutOfSync"), s.RUNNING_COPY, "finished as OutOfSync", True),
    ],
)
def test_trouble_on_the_worker_is_confirmed_and_retried(mirror, copy, cause, backs_off):
    confirmation, *back_offs, retry = decide(running(s.COMMITTED, mirror, copy)).steps

    assert confirmation == ConfirmWorker("a")
    assert names(back_offs) == (["AvoidWorker"] if backs_off else [])
    assert retry.state == CheckState.RETRY
    assert cause in retry.message


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("DeactivationTarget", "MaximumExecutionTimeExceeded"),
        ("Evicted", "DeactivatedDueToMaximumExecutionTimeExceeded"),
    ],
)
def test_a_job_that_is_out_of_time_on_its_worker_is_left_for_the_manager_to_stop(condition, reason):
    workload = o.with_spec(s.COMMITTED, maximumExecutionTimeSeconds=60)
    mirror = o.with_condition(o.with_spec(s.ADOPTED, active=False), condition, reason=reason)
    admitted_at = Workload(workload).admitted_at

    early, late = (decide(running(workload, mirror, unix_time=admitted_at + t)) for t in (59, 90))

    assert early == Plan(wake_at=s.NOW + 31)
    assert late.steps[-1].state == CheckState.RETRY


@pytest.mark.parametrize("workload", [EVICTED, o.reserved(EVICTED)], ids=["seen", "slept through"])
def test_an_eviction_empties_the_worker_and_the_copy_outlasts_the_jobs_activity(workload):
    assert names(decide(running(workload)).steps) == [
        "ConfirmManager",
        "ConfirmWorker",
        "Delete Workload on a",
        "SetJobStatus",
        "Delete Job on a",
    ]


def test_the_claim_is_released_once_the_worker_confirms_that_it_is_empty():
    assert decide(seen(EVICTED)) == Plan.of(ConfirmWorker("a"), ConfirmManager(), RELEASE)


def test_a_copy_that_finalizers_hold_keeps_the_claim_but_not_the_quota():
    lingering = on("a", None, o.with_metadata(s.RUNNING_COPY, deletionTimestamp=o.LONG_AGO))

    assert names(decide(seen(EVICTED, lingering, job=s.RUNNING_JOB)).steps) == ["SetJobStatus"]
    assert decide(seen(EVICTED, lingering)) == Plan()


def test_a_copy_is_removed_though_our_check_has_gone():
    assert "Delete Job on a" in names(decide(running(EVICTED, check=None)).steps)


def test_a_returning_workers_copy_is_removed_though_it_has_finished():
    plan = decide(running(s.COMMITTED, s.ADOPTED, s.RUNNING_COPY, s.returned(s.FINISHED_COPY)))

    assert plan.steps == ()
    assert worker_actions(plan) == {
        "b": ["ConfirmManager", "Delete Workload on b", "Delete Job on b"]
    }


def test_a_job_that_is_bound_to_end_is_concluded_before_its_copy_goes():
    (write,) = decide(running(EVICTED, copy=o.with_verdict(s.RUNNING_COPY))).steps

    assert BatchJob().outcome({"status": write.status}).succeeded


def test_a_lagging_copy_does_not_take_a_verdict_back():
    assert decide(running(job=o.with_verdict(s.RUNNING_JOB))) == Plan()


def test_an_ended_job_whose_finished_was_erased_is_finished_again():
    job = o.concluded(o.with_verdict(s.RUNNING_JOB, succeeded=False))

    assert decide(seen(o.reserved(EVICTED), job=job)) == Plan.of(Finish("Failed", ""))


def test_without_an_outcome_the_mirror_tells_of_the_end_and_the_status_goes_first():
    mirror = o.finished(s.ADOPTED, "Failed", "out of memory")

    plan = decide(running(s.COMMITTED, mirror, s.FINISHED_COPY, adapter=WithoutOutcome()))

    status = SetJobStatus(s.RUNNING_JOB, s.FINISHED_COPY["status"])
    assert plan == Plan.of(ConfirmWorker("a"), status, Finish("Failed", "out of memory"))


def test_a_job_whose_finished_copy_has_vanished_is_not_left_active():
    _, write, finish = decide(running(s.COMMITTED, o.finished(s.ADOPTED), None)).steps

    assert "active" not in write.status
    assert finish == Finish("Succeeded", "")


def test_a_missing_adapter_leaves_a_running_copy_alone():
    assert decide(running(has_adapter=False, job=None)) == Plan()


def test_a_job_that_one_worker_failed_to_start_is_tried_elsewhere():
    mirror = o.finished(s.ADOPTED, "FailedToStart", "conflicting node selector")

    _, back_off, retry = decide(running(s.COMMITTED, mirror)).steps

    assert (back_off.cluster, retry.state) == ("a", "Retry")
    assert "conflicting node selector" in retry.message


def test_a_fault_shows_on_a_running_jobs_check_until_it_is_over():
    [report] = report_fault(running(), "no such field").steps
    [retraction] = decide(running(o.with_check(s.COMMITTED, report.state, report.message))).steps

    assert (report.state, retraction.state) == ("Ready", "Ready")
    assert (report.wait.reason, retraction.wait) == ("Fault", None)
    assert "no such field" in report.message
    assert retraction.message == 'The workload was admitted on "a"'


def test_it_stays_while_an_edit_has_yet_to_reach_the_worker():
    [report] = report_fault(running(), "patch is forbidden").steps
    reported = o.with_check(s.COMMITTED, report.state, report.message)

    assert decide(running(o.with_spec(reported, priority=5))).steps == ()


def test_no_status_is_written_just_as_kueue_is_about_to_resume_the_job():
    committed = o.committed(s.CLAIMED, "a")

    assert decide(running(committed, job=s.NEW_JOB)) == Plan()
    assert names(decide(running(o.admitted(committed), job=s.NEW_JOB)).steps) == ["SetJobStatus"]


def test_an_edit_that_cannot_be_forwarded_is_reported_on_the_job():
    job = o.with_spec(s.RUNNING_JOB, deadline=5)

    plan = decide(running(job=job, adapter=WithFixedDeadline()))

    assert plan == Plan.of(ReportEdits(job, "a", "spec.deadline"))


def test_a_copy_that_its_worker_leaves_suspended_moves_on_after_a_bound():
    def after(seconds, copy):
        moment = Workload(s.COMMITTED).admitted_at + seconds
        return decide(running(copy=copy, job=o.unsuspended(s.NEW_JOB), unix_time=moment))

    confirmation, back_off, retry = after(START_TIMEOUT_SECONDS, s.copy_on("a")).steps

    assert (confirmation, back_off.cluster, retry.state) == (ConfirmWorker("a"), "a", "Retry")
    assert "left it suspended" in retry.message
    assert after(10, s.copy_on("a")) == Plan(wake_at=s.NOW + START_TIMEOUT_SECONDS - 10)
    assert after(1e6, o.unsuspended(s.copy_on("a"))) == Plan()


def test_the_bound_runs_from_the_creation_of_a_copy_that_came_late():
    late = o.with_metadata(s.copy_on("a"), creationTimestamp="2025-01-01T01:00:00Z")
    moment = Workload(s.COMMITTED).admitted_at + 3600

    plan = decide(running(copy=late, job=o.unsuspended(s.NEW_JOB), unix_time=moment))

    assert plan == Plan(wake_at=s.NOW + START_TIMEOUT_SECONDS)


@pytest.mark.parametrize(("policy", "waits"), [("Failed", True), ("TerminatingOrFailed", False)])
def test_a_job_that_runs_at_most_once_keeps_its_claim_until_its_pods_have_gone(policy, waits):
    job = o.with_spec(s.RUNNING_JOB, podReplacementPolicy=policy)

    assert decide(running(EVICTED, job=job)).steps[-1].waits_for_pods == waits


@pytest.mark.parametrize(
    ("remote", "text", "cause"),
    [
        (on("a", silent_for=s.TIMEOUT), "Admitting remote lost", "the worker is lost"),
        (on("a"), "Admitting remote no longer exists", "the mirror was deleted"),
    ],
)
def test_a_retry_begins_with_multikueues_text_and_ends_with_the_cause(remote, text, cause):
    retry = decide(seen(s.COMMITTED, remote)).steps[-1]

    assert retry.message == f'{text}, Previously: "Ready". Dispatching again: on "a", {cause}'


def test_the_longer_ready_message_of_an_earlier_release_costs_no_write():
    message = 'The workload was admitted on "a". Nominated a (has room).'

    assert decide(running(o.with_check(s.COMMITTED, "Ready", message))) == Plan()
