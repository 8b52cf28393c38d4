"""Which annotations placement reads, and which it holds a job for."""

from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.state import ManagerJob
from dispatcher.controllers.workload.placement_request import request_from
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.kube.meta import merged
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Shape
from dispatcher_adapters import Pod
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.test_groups import GOING, pod

ON_A, ON_B = ({names.CLUSTERS: name} for name in "ab")
PINNED_TEMPLATE = {"metadata": {"annotations": ON_A}, "spec": {"containers": []}}
STALE = o.with_spec(s.RESERVED, podSets=[{"name": "main", "template": PINNED_TEMPLATE}])
MODES = pytest.mark.parametrize("grow_only", [False, True])


def placed(observed, grow_only=False):
    return request_from(MagicMock(), observed, RetryState(), grow_only).job


def group(*members):
    return replace(s.seen(s.RESERVED), job=ManagerJob(Pod(), members, Shape.POD_GROUP))


@MODES
@pytest.mark.parametrize("annotations", [{}, ON_B])
def test_a_corrected_job_is_not_held_for_the_template_that_its_workload_kept(
    annotations, grow_only
):
    corrected = o.with_metadata(s.NEW_JOB, annotations=annotations)

    assert not placed(s.seen(STALE, job=corrected), grow_only).problem


@pytest.mark.parametrize("job", [None, merged(s.NEW_JOB, {"spec": {"template": PINNED_TEMPLATE}})])
def test_a_key_on_a_template_holds_the_job_even_if_only_its_workload_is_seen(job):
    assert "no effect on a template" in placed(s.seen(STALE, job=job), grow_only=True).problem


@MODES
@pytest.mark.parametrize(("one", "two"), [({}, ON_B), (ON_A, {}), (ON_A, ON_B)])
def test_a_group_whose_members_ask_for_different_placements_is_held(one, two, grow_only):
    observed = group(pod("one", annotations=one), pod("two", annotations=two))
    cause = f"Pods one and two differ in annotation {names.CLUSTERS}"

    plan = decide(observed)

    assert cause in placed(observed, grow_only).problem
    assert cause in plan.steps[0].message
    assert not plan.awaits_placement


def test_a_member_that_is_leaving_has_no_say():
    found = placed(group(pod("old", annotations=ON_A, **GOING), pod("new", annotations=ON_B)))

    assert (found.problem, found.annotations) == ("", ON_B)


def test_members_may_differ_in_other_keys():
    assert not placed(group(pod("one"), pod("two", annotations={names.PROPAGATE: "no"}))).problem


@pytest.mark.parametrize(
    ("own", "kueues", "used", "expected"),
    [
        (None, None, None, None),
        (60, None, None, 60),
        (None, 100, None, 100),
        (60, 100, 30, 60),
        (60, 100, 70, 30),
        (None, 100, 130, 0),
        (2**63 - 1, None, None, None),
    ],
)
def test_the_time_limit_is_the_lesser_of_the_jobs_and_what_kueue_has_left(
    own, kueues, used, expected
):
    workload = o.with_spec(s.RESERVED, maximumExecutionTimeSeconds=kueues)
    workload = o.with_status(workload, accumulatedPastExecutionTimeSeconds=used)
    job = o.with_spec(s.NEW_JOB, activeDeadlineSeconds=own)

    assert placed(s.seen(workload, job=job)).time_limit == expected


def test_a_pods_deadline_does_not_bound_its_group():
    member = o.with_spec(pod("one"), activeDeadlineSeconds=60)
    of_group = o.with_metadata(s.RESERVED, annotations={api.IS_GROUP_WORKLOAD: "true"})

    assert placed(s.seen(s.RESERVED, job=member, adapter=Pod())).time_limit == 60
    assert placed(s.seen(of_group, job=member, adapter=Pod())).time_limit is None
