"""`retainFinished`."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import Plan
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import on, seen, worker_actions

FINISHED, MIRROR = o.finished(s.COMMITTED), o.finished(s.ADOPTED)
REMOVAL = {"a": ["Delete Workload on a", "Delete Job on a"]}


def decided(
    seconds_later, mirror=MIRROR, copy=s.FINISHED_COPY, retention=60, workload=FINISHED, **remote
):
    job = {**s.RUNNING_JOB, "status": s.FINISHED_COPY["status"]}
    policy = replace(s.POLICY, retain_finished=retention)
    unix_time = Workload(FINISHED).finished_at + seconds_later
    home = replace(on("a", mirror, copy), **remote)
    return decide(seen(workload, home, job=job, policy=policy, unix_time=unix_time))


def test_it_is_timed_from_the_workloads_end_whenever_we_started():
    assert decided(45) == Plan(wake_at=s.NOW + 15)
    assert worker_actions(decided(60)) == REMOVAL


def test_failed_pods_stay_until_the_record_has_their_failure_but_not_forever():
    assert decided(1, retention=0, has_unrecorded_failure=True) == Plan(wake_at=s.NOW + 1)
    assert worker_actions(decided(600, retention=0, has_unrecorded_failure=True)) == REMOVAL


def test_a_mirror_that_could_hold_quota_is_not_retained():
    assert worker_actions(decided(0, mirror=s.ADOPTED)) == {"a": ["Delete Workload on a"]}


@pytest.mark.parametrize(
    "case",
    [{"mirror": s.ADOPTED, "copy": s.RUNNING_COPY}, {"retention": 0}],
    ids=["a copy that still runs", "with no retention, though our clock is behind"],
)
def test_nothing_is_retained(case):
    assert worker_actions(decided(-5, **case)) == REMOVAL


def test_nothing_is_retained_on_a_worker_that_leaves_the_fleet():
    assert worker_actions(decided(0, is_leaving=True)) == REMOVAL


def test_a_copy_outlasts_a_finished_workload_that_kueue_has_deleted():
    assert decided(45, workload=None) == Plan(wake_at=s.NOW + 15)
    assert worker_actions(decided(60, workload=None)) == REMOVAL
