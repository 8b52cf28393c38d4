"""What placement is told of a job that runs."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.state import ManagerJob
from dispatcher.controllers.workload.running import running_job
from dispatcher.kube.meta import timestamp, unix_time
from dispatcher.kueue.workload import Shape, Workload
from dispatcher.placement import RunningJob
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

ADMITTED_AT = unix_time(o.LONG_AGO)
TO_STOP = 32


def mirror(pods=4, admitted=4, done=0, grace=None, **spec):
    """Each Pod takes 2 cpu."""
    template = {"spec": {"terminationGracePeriodSeconds": grace}}
    assignment = {
        "name": "main",
        "count": admitted,
        "flavors": {"cpu": "spot"},
        "resourceUsage": {"cpu": str(2 * admitted)},
    }
    pod_sets = [{"name": "main", "count": pods, "template": template}]
    return o.with_status(
        o.with_spec(s.ADOPTED, podSets=pod_sets, priority=7, **spec),
        admission={"clusterQueue": "main", "podSetAssignments": [assignment]},
        reclaimablePods=[{"name": "main", "count": done}],
    )


def told(observed):
    return running_job(observed, observed.workload)


def limited(job, seconds, started_after=0):
    job = o.with_status(job, startTime=timestamp(ADMITTED_AT + started_after))
    return o.with_spec(job, activeDeadlineSeconds=seconds)


def test_it_holds_what_its_mirror_was_admitted_with_and_equal_jobs_share_that():
    first, second = (told(s.running(mirror=mirror())) for _ in range(2))

    assert first == RunningJob("a", "main", {("spot", "cpu"): 8000}, 7, ADMITTED_AT, None)
    assert first.usage is second.usage


@pytest.mark.parametrize(
    ("size", "cpu"),
    [({"done": 1}, 6), ({"admitted": 2}, 4), ({"admitted": 2, "done": 1}, 4), ({"pods": 1}, 2)],
    ids=["reclaimed", "admitted in part", "both", "shrunk"],
)
def test_only_the_pods_that_kueue_still_counts_hold_quota(size, cpu):
    assert told(s.running(mirror=mirror(**size))).usage == {("spot", "cpu"): cpu * 1000}


@pytest.mark.parametrize("gone", [None, o.finished(mirror()), o.without_quota(mirror())])
def test_it_holds_nothing_without_an_admitted_mirror(gone):
    assert told(s.running(mirror=gone)) is None


def test_a_job_that_waits_to_grow_holds_its_last_slices_quota():
    observed = s.running(mirror=o.without_quota(mirror(pods=9)))
    observed.remotes["a"].former_mirror = Workload(mirror())

    assert told(observed).usage == {("spot", "cpu"): 8000}


RETRIED = o.with_status(
    o.with_spec(s.COMMITTED, maximumExecutionTimeSeconds=100),
    accumulatedPastExecutionTimeSeconds=60,
)
WITH_A_MINUTE = limited(s.RUNNING_COPY, 60)


@pytest.mark.parametrize(
    ("observed", "seconds"),
    [
        (s.running(s.COMMITTED, mirror(), WITH_A_MINUTE), 60 + TO_STOP),
        (s.running(s.COMMITTED, mirror(grace=300), WITH_A_MINUTE), 362),
        (s.running(s.COMMITTED, mirror(grace=0), limited(s.RUNNING_COPY, 60, 20)), 82),
        (s.running(s.COMMITTED, mirror(), o.with_status(WITH_A_MINUTE, startTime=7)), 60 + TO_STOP),
        (s.running(s.COMMITTED, mirror(), job=limited(s.RUNNING_JOB, 60)), None),
        (s.running(s.COMMITTED, mirror(), None, job=limited(s.RUNNING_JOB, 60)), 60 + TO_STOP),
        (s.running(s.COMMITTED, mirror(maximumExecutionTimeSeconds=100), job=None), 100 + TO_STOP),
        (s.running(RETRIED, mirror(maximumExecutionTimeSeconds=100), WITH_A_MINUTE), 40 + TO_STOP),
        (s.running(s.COMMITTED, mirror(), limited(s.RUNNING_COPY, 2**63 - 1)), None),
    ],
    ids=[
        "its deadline",
        "a long grace period",
        "a late start",
        "an odd start time",
        "an edit that has not reached the copy",
        "Nominate mode",
        "Kueue's limit",
        "what earlier attempts have left",
        "an endless deadline",
    ],
)
def test_it_ends_by_its_first_limit_and_the_time_to_stop(observed, seconds):
    assert told(observed).ends_by == (seconds and ADMITTED_AT + seconds)


def test_a_members_deadline_does_not_end_a_pod_group():
    observed = s.running(s.COMMITTED, mirror(), WITH_A_MINUTE)
    group = ManagerJob(observed.job.adapter, observed.job.members, Shape.POD_GROUP)

    assert told(replace(observed, job=group)).ends_by is None
