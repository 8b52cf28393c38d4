"""What an earlier claim or a deleted Workload has left, or may yet leave, on a worker."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import ConfirmWorker, Nominate, Plan, SetClaim
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, running, seen, worker_actions

SUCCESSOR = o.nominated(o.with_metadata(s.RESERVED, uid="successor"), "b")
ADMITS_SUCCESSOR = on("b", s.admitted_on("b", SUCCESSOR))
RELEASED = o.with_claim(s.RESERVED, replace(s.CLAIM, stands=False))
ADMITS = on("b", s.admitted_on("b"))


def test_a_deleted_jobs_objects_are_removed():
    plan = decide(running(None, job=None))

    assert worker_actions(plan) == {
        "a": ["ConfirmManager", "Delete Workload on a", "Delete Job on a"]
    }


def test_a_job_that_outlives_its_workload_shows_no_activity_before_its_copy_goes():
    assert names(decide(running(None)).steps) == [
        "ConfirmManager",
        "ConfirmWorker",
        "Delete Workload on a",
        "SetJobStatus",
        "Delete Job on a",
    ]


def test_its_result_is_saved_and_removal_follows_without_an_event():
    plan = decide(running(None, copy=s.FINISHED_COPY))

    assert (names(plan.steps), worker_actions(plan)) == (["ConfirmManager", "SetJobStatus"], {})
    assert plan.wake_at <= s.NOW + 1


def test_it_stays_active_until_its_worker_is_lost_while_other_workers_are_emptied():
    silent = on("a", s.ADOPTED, s.RUNNING_COPY, silent_for=100)

    plan = decide(seen(None, silent, ADMITS, job=s.RUNNING_JOB))

    assert (plan.steps, plan.wake_at) == ((), s.NOW + s.TIMEOUT - 100)
    assert worker_actions(plan) == {"b": ["Delete Workload on b"]}


def test_a_namesake_of_the_job_does_not_get_its_result():
    namesake = o.with_metadata(s.NEW_JOB, uid="another")

    assert decide(running(None, copy=s.FINISHED_COPY, job=namesake)).steps == ()


@pytest.mark.parametrize(
    ("leftover", "removal"),
    [
        (on("a", None, s.RUNNING_COPY), ["ConfirmManager", "Delete Job on a"]),
        (on("a", s.ADOPTED), ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]),
        (on("a", s.admitted_on("a")), ["Delete Workload on a"]),
    ],
    ids=["copy", "adopted mirror", "mirror"],
)
def test_a_successor_is_not_claimed_while_its_predecessor_may_run(leftover, removal):
    plan = decide(seen(SUCCESSOR, leftover, ADMITS_SUCCESSOR))

    assert names(plan.steps) == ["SetCheck"]
    assert worker_actions(plan)["a"] == removal


def test_a_successor_is_claimed_once_that_worker_is_lost():
    def after(seconds):
        return decide(seen(SUCCESSOR, on("a", s.ADOPTED, silent_for=seconds), ADMITS_SUCCESSOR))

    assert after(100).wake_at == s.NOW + s.TIMEOUT - 100
    assert "SetClaim" in names(after(s.TIMEOUT).steps)


@pytest.mark.parametrize("silent_for", [None, 100])
def test_a_predecessors_result_is_adopted(silent_for):
    plan = decide(seen(SUCCESSOR, on("a", s.ADOPTED, s.FINISHED_COPY, silent_for=silent_for)))

    assert plan == Plan.of(SetClaim(s.CLAIM))


def test_a_predecessors_result_is_saved_even_before_kueue_gives_the_successor_its_checks():
    new = o.with_metadata(s.RESERVED, uid="successor") | {"status": {}}

    plan = decide(seen(new, on("a", s.ADOPTED, s.FINISHED_COPY)))

    assert (names(plan.steps), plan.worker_actions) == (["ConfirmManager", "SetJobStatus"], {})


def test_before_a_claim_elsewhere_the_last_claims_worker_is_dropped_emptied_and_confirmed():
    both, only_b = o.nominated(RELEASED, "a", "b"), o.nominated(RELEASED, "b")

    dropping = decide(seen(both, on("a", s.mirror_on("a")), ADMITS))
    emptying = decide(seen(only_b, on("a", s.mirror_on("a")), ADMITS))
    claiming = decide(seen(only_b, ADMITS))

    assert dropping.steps == (Nominate(("b",), ""),)
    assert (names(emptying.steps), worker_actions(emptying)) == (
        ["SetCheck"],
        {"a": ["Delete Workload on a"]},
    )
    assert claiming.steps[0] == ConfirmWorker("a")
    assert names(claiming.steps[1:]) == ["PreBind", "SetClaim", "Create Job on b"]


def test_an_active_job_is_not_shown_idle_before_every_worker_has_been_heard():
    evicted = o.evicted(s.RESERVED)

    early = decide(seen(evicted, job=s.RUNNING_JOB, fleet_is_settled=False))

    assert early.steps == ()
    assert early.wake_at <= s.NOW + 1
    assert names(decide(seen(evicted, job=s.RUNNING_JOB)).steps) == ["SetJobStatus"]
