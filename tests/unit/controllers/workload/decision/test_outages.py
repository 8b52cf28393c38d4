"""When a worker that is out of sight is given up, and what the job's owner is told meanwhile."""

import math
from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.ended import decide_without_workload
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    Plan,
    SetClaim,
    SetJobStatus,
)
from dispatcher.fleet.outage import Outage
from dispatcher.kueue import names
from dispatcher.kueue.records import Wait, WaitReason
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import on, returned, seen

EVICTED = o.evicted(s.COMMITTED)
RELEASE = SetClaim(replace(s.CLAIM, stands=False))
WAITING_JOB = o.with_metadata(o.new_job(waits=True), uid="job")
AT_MOST_ONCE = o.with_spec(s.RUNNING_JOB, podReplacementPolicy="Failed")
UNAUTHORIZED = Outage("Unauthorized", "the token has expired", since=0)
DEAD = Outage("Dead", "it was declared dead", since=s.NOW, is_dead=True)


def cut_off(seconds=None, workload=s.COMMITTED, copy=s.RUNNING_COPY, *, outage=None, **more):
    remote = on("a", s.ADOPTED, copy, silent_for=seconds, outage=outage)
    return seen(workload, remote, **{"job": s.RUNNING_JOB} | more)


def check_written_in(observed):
    (write,) = decide(observed).steps
    return write


def without_workload(*remotes, **more):
    observed = seen(None, *remotes, **{"job": s.RUNNING_JOB} | more)
    return decide_without_workload(observed, observed.job)


def test_a_brief_outage_costs_no_write():
    assert decide(cut_off(1)) == Plan(wake_at=s.NOW + 4)


def test_the_timeout_runs_from_the_workers_last_answer():
    early = decide(cut_off(100))

    assert ([each.state for each in early.steps], early.wake_at) == (["Ready"], s.NOW + 800)
    assert check_written_in(cut_off(s.TIMEOUT)).state == "Retry"


def test_a_worker_that_answers_is_never_given_up_and_the_check_says_what_is_wrong():
    plan = decide(cut_off(outage=UNAUTHORIZED))

    assert ([each.state for each in plan.steps], plan.wake_at) == (["Ready"], math.inf)
    assert "the token has expired" in plan.steps[0].message
    assert "dead" not in plan.steps[0].message


@pytest.mark.parametrize("workload", [s.COMMITTED, o.reserved(EVICTED)], ids=["running", "evicted"])
def test_an_outage_is_stored_as_a_reason_code_beside_its_message(workload):
    write = check_written_in(cut_off(100, workload, job=s.NEW_JOB))

    assert write.wait == Wait(WaitReason.WORKER_UNREACHABLE, o.CHECK)


def test_no_timeout_is_promised_where_the_worker_was_never_seen_at_its_address():
    outage = Outage("ClientConnectionFailed", "refused", since=0, is_at_new_address=True)

    said = check_written_in(cut_off(outage=outage)).message

    assert said.endswith("Waiting until it returns, or an operator declares it dead")


def test_the_check_stops_saying_so_once_the_worker_is_back():
    said = check_written_in(cut_off(outage=UNAUTHORIZED))

    back = s.running(o.with_check(s.COMMITTED, said.state, said.message))

    assert check_written_in(back).message == 'The workload was admitted on "a"'


def test_a_job_that_no_other_worker_could_hold_stays_and_is_looked_at_again():
    plan = decide(cut_off(1e6, has_alternative=False))

    assert [each.state for each in plan.steps] == ["Ready"]
    assert "another worker could hold the job" in plan.steps[0].message
    assert s.NOW < plan.wake_at < math.inf


def test_an_evicted_jobs_claim_is_released_only_when_its_worker_is_lost():
    def steps_after(seconds, **more):
        return decide(cut_off(seconds, EVICTED, job=s.NEW_JOB, **more)).steps

    assert steps_after(100) == steps_after(s.TIMEOUT, has_alternative=False) == ()
    assert steps_after(s.TIMEOUT) == (ConfirmManager(), RELEASE)


@pytest.mark.parametrize("ended", [s.FINISHED_COPY, o.with_verdict(s.RUNNING_COPY)])
def test_a_returned_result_is_taken_instead_of_starting_the_replacement(ended):
    withdrawal = decide(seen(s.CLAIMED, on("a", s.admitted_on("a")), returned(ended)))
    release = decide(seen(s.CLAIMED, returned(ended)))
    adoption = decide(seen(o.with_claim(s.NOMINATED, RELEASE.claim), returned(ended)))

    assert s.names(withdrawal.steps) == ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]
    assert release.steps[-1] == RELEASE
    assert not withdrawal.worker_actions
    assert not release.worker_actions
    assert adoption == Plan.of(SetClaim(replace(s.CLAIM, cluster="b")))


@pytest.mark.parametrize("workload", [s.CLAIMED, EVICTED])
@pytest.mark.parametrize(("copy", "is_kept"), [(s.FINISHED_COPY, True), (s.RUNNING_COPY, False)])
def test_only_a_result_is_kept_while_the_replacement_cannot_be_seen(workload, copy, is_kept):
    plan = decide(seen(workload, on("a", s.admitted_on("a"), silent_for=1), returned(copy)))

    assert ("b" not in plan.worker_actions) == is_kept


def test_a_replacement_that_has_started_goes_on_though_a_result_returns():
    plan = decide(seen(s.CLAIMED, on("a", s.ADOPTED, s.RUNNING_COPY), returned(s.FINISHED_COPY)))

    assert s.names(plan.steps) == ["Commit"]


def test_a_result_does_not_count_once_a_replacement_has_run_though_that_is_evicted():
    plan = decide(s.running(EVICTED, s.ADOPTED, s.RUNNING_COPY, returned(s.FINISHED_COPY)))

    assert "Delete Job on b" in s.worker_actions(plan)["b"]


def test_with_wait_the_claim_outlasts_any_outage_but_the_quota_does_not():
    assert check_written_in(cut_off(1e9, job=WAITING_JOB)).state == "Ready"
    assert decide(cut_off(1e9, EVICTED, job=WAITING_JOB)) == Plan(wake_at=math.inf)
    (write,) = decide(cut_off(1e9, EVICTED, job=o.with_pods(WAITING_JOB))).steps
    assert "active" not in write.status


def test_a_job_that_kubernetes_runs_at_most_once_waits_unless_it_says_otherwise():
    retrying = o.with_metadata(AT_MOST_ONCE, annotations={names.ON_WORKER_LOST: "Retry"})

    assert check_written_in(cut_off(1e9, job=AT_MOST_ONCE)).state == "Ready"
    assert check_written_in(cut_off(1e9, job=retrying)).state == "Retry"


def test_a_worker_that_is_declared_dead_releases_any_job_at_once():
    more = {"outage": DEAD, "has_alternative": False}

    assert check_written_in(cut_off(job=AT_MOST_ONCE, **more)).state == "Retry"
    assert decide(cut_off(None, EVICTED, job=WAITING_JOB, **more)).steps[-1] == RELEASE


def test_a_result_that_was_seen_just_before_an_outage_is_saved():
    plan = decide(cut_off(1, copy=s.FINISHED_COPY))

    assert plan == Plan.of(SetJobStatus(s.RUNNING_JOB, s.FINISHED_COPY["status"]))


@pytest.mark.parametrize("remote", [on("a"), on("a", silent_for=s.TIMEOUT), on("a", outage=DEAD)])
def test_a_job_that_nothing_leads_to_is_shown_idle_once_each_worker_is_back_or_lost(remote):
    (write,) = without_workload(remote).steps

    assert "active" not in write.status


def test_until_then_its_owner_is_told_which_worker_may_run_it():
    plan = without_workload(on("a", silent_for=100))

    assert (s.names(plan.steps), plan.wake_at) == (["ReportMissingWorkload"], s.NOW + 800)
    assert '"a" is unreachable' in plan.steps[0].message


def test_it_stays_active_while_a_copy_is_in_sight():
    assert without_workload(on("a", None, s.RUNNING_COPY)).steps == ()


def test_a_job_that_has_left_a_lost_worker_keeps_its_place_while_that_is_probed_afresh():
    released = o.with_claim(o.reserved(EVICTED), RELEASE.claim)
    waiting = o.nominated(released, "b")
    mirrored = on("b", s.mirror_on("b", waiting))
    lost = seen(waiting, on("a", s.ADOPTED, s.RUNNING_COPY, silent_for=s.TIMEOUT), mirrored)

    def plan_during(**changes):
        outage = replace(lost.remotes["a"].outage, silent_since=math.inf, **changes)
        probed = on("a", s.ADOPTED, s.RUNNING_COPY, outage=outage)
        return decide(seen(waiting, probed, mirrored, given_up=lost.lost_workers()))

    assert plan_during() == Plan(awaits_placement=True)
    assert not plan_during(since=s.NOW).awaits_placement  # it has been back since
