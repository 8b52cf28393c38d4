"""Stock MultiKueue, and other dispatchers."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import Plan, SetClaim
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, running, seen, worker_actions

MIRROR, COPY = o.as_stock_makes_it(s.ADOPTED), o.as_stock_makes_it(s.RUNNING_COPY)
COMMITTED_BY_STOCK = o.admitted(o.committed(s.RESERVED, "a"))


def test_a_job_that_stock_committed_is_claimed_and_goes_on_running():
    assert decide(running(COMMITTED_BY_STOCK, MIRROR, COPY)) == Plan.of(SetClaim(s.CLAIM))
    assert decide(running(s.COMMITTED, MIRROR, COPY)) == Plan()


def test_a_copy_that_stock_had_yet_to_commit_is_claimed_and_committed():
    assert decide(running(s.NOMINATED, MIRROR, COPY, job=s.NEW_JOB)) == Plan.of(SetClaim(s.CLAIM))
    assert names(decide(running(s.CLAIMED, MIRROR, COPY, job=s.NEW_JOB)).steps) == ["Commit"]


def test_stocks_waiting_mirror_is_kept():
    assert (
        worker_actions(decide(seen(s.NOMINATED, on("a", o.as_stock_makes_it(s.mirror_on("a"))))))
        == {}
    )


def test_stocks_copy_of_an_evicted_job_is_removed():
    plan = decide(running(o.evicted(COMMITTED_BY_STOCK), MIRROR, COPY))

    assert names(plan.steps) == ["SetJobStatus"]
    assert worker_actions(plan) == {
        "a": ["ConfirmManager", "Delete Workload on a", "Delete Job on a"]
    }


def test_our_claim_gives_way_to_where_stock_has_since_dispatched_the_job():
    moved = o.committed(o.reserved(o.evicted(s.COMMITTED)), "b")

    plan = decide(seen(moved, on("b", MIRROR, COPY), job=s.RUNNING_JOB))

    assert plan == Plan.of(SetClaim(replace(s.CLAIM, cluster="b", attempt=1)))


def test_stocks_copy_is_not_a_stray_under_a_second_name_of_its_worker():
    assert decide(running(s.COMMITTED, MIRROR, COPY, on("b", MIRROR, COPY))) == Plan()


def test_beside_stock_its_objects_are_left_alone_and_ours_are_removed():
    ours = on("b", s.mirror_on("b"))

    plan = decide(running(COMMITTED_BY_STOCK, MIRROR, COPY, ours, check=None))

    assert (plan.steps, worker_actions(plan)) == ((), {"b": ["Delete Workload on b"]})


def test_another_dispatchers_claim_is_waited_for_until_it_is_released():
    theirs = replace(s.CLAIM, cluster="b", origin="theirs")

    waiting = decide(seen(o.with_claim(s.NOMINATED, theirs)))
    free = decide(seen(o.with_claim(s.NOMINATED, replace(theirs, stands=False))))

    assert (names(waiting.steps), worker_actions(waiting)) == (["SetCheck"], {})
    assert "origin theirs to release its claim on b" in waiting.steps[0].message
    assert worker_actions(free) == {"a": ["Create Workload on a"]}


def test_a_job_that_runs_under_another_origin_is_not_sent_out_when_its_queue_changes_checks():
    swapped = o.with_check(COMMITTED_BY_STOCK, "Pending")

    plan = decide(seen(swapped, job=s.RUNNING_JOB))

    [waiting] = plan.steps
    assert 'Another dispatcher sent the job to "a"' in waiting.message
    assert not plan.awaits_placement
    assert decide(running(swapped, MIRROR, COPY)) == Plan.of(SetClaim(s.CLAIM))


def renamed(workload=s.COMMITTED, copy=s.RUNNING_COPY):
    """Cluster "a" is gone, and "b" leads to the same worker."""
    return seen(workload, on("a", silent_for=1), on("b", s.ADOPTED, copy), job=s.RUNNING_JOB)


def test_a_job_on_a_renamed_cluster_runs_on_and_reports_its_result():
    assert decide(renamed()) == Plan()
    assert names(decide(renamed(copy=s.FINISHED_COPY)).steps) == ["SetJobStatus"]


def test_once_evicted_its_claim_takes_the_new_name():
    assert decide(renamed(o.evicted(s.COMMITTED))) == Plan.of(
        SetClaim(replace(s.CLAIM, cluster="b"))
    )
