"""Which of the Workloads that name a job may act for it."""

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.precedence import siblings_among, why_not_its_workload
from dispatcher.controllers.workload.decision.state import ForeignJob, ManagerJob
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher_adapters import BatchJob, LeaderWorkerSet, StatefulSet
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

ELASTIC = {api.ELASTIC_JOB: "true"}
JOB = ManagerJob(BatchJob(), (s.NEW_JOB,))
ELASTIC_JOB = ManagerJob(BatchJob(), (o.with_metadata(s.NEW_JOB, annotations=ELASTIC),))


def workload(name, *, controlled=False, year=2025, annotations=None, base=s.RESERVED):
    [owner] = base["metadata"]["ownerReferences"]
    metadata = {"name": name, "creationTimestamp": f"{year}-01-01T00:00:00Z"}
    metadata |= {"ownerReferences": [owner | {"controller": controlled}]}
    return Workload(o.with_metadata(base, annotations=annotations, **metadata))


def acting(job, *workloads):
    return [
        each.key.name
        for each in workloads
        if not why_not_its_workload(each, job, [w for w in workloads if w is not each])
    ]


@pytest.mark.parametrize("job", [JOB, ELASTIC_JOB])
@pytest.mark.parametrize("annotations", [None, ELASTIC, {api.IS_GROUP_WORKLOAD: "true"}])
def test_a_workload_that_a_job_does_not_control_never_acts_for_it(job, annotations):
    own, other = workload("own", controlled=True), workload("a", year=2020, annotations=annotations)

    assert acting(job, own, other) == ["own"]
    assert acting(job, other) == []
    assert siblings_among([other], job) == []


def test_slices_act_together_only_for_a_job_that_is_elastic():
    slices = [workload(name, controlled=True, annotations=ELASTIC) for name in "ab"]

    assert acting(ELASTIC_JOB, *slices) == ["a", "b"]
    assert acting(JOB, *slices) == ["a"]


def test_where_kueue_sets_no_controller_the_claimed_one_acts_or_else_the_oldest():
    job, old = ManagerJob(StatefulSet(), (s.NEW_JOB,)), workload("old", year=2020)

    assert acting(job, workload("new"), old) == ["old"]
    assert acting(job, workload("new", controlled=True), old) == ["old"]
    assert acting(job, workload("claimed", base=s.COMMITTED), old) == ["claimed"]


@pytest.mark.parametrize("over", [o.finished(s.RESERVED), o.with_spec(s.RESERVED, active=False)])
def test_one_that_has_finished_or_was_rejected_is_no_rival(over):
    old = workload("old", year=2020, base=over)

    assert "new" in acting(ManagerJob(StatefulSet(), (s.NEW_JOB,)), workload("new"), old)


def test_each_replica_has_one_workload():
    job = ManagerJob(LeaderWorkerSet(), (s.NEW_JOB,))
    first, second, rival = (
        workload(name, year=year, annotations={api.REPLICA_INDEX: index})
        for name, year, index in [("first", 2024, "0"), ("second", 2024, "1"), ("a", 2025, "0")]
    )

    assert acting(job, first, second, rival) == ["first", "second"]
    assert siblings_among([rival, first], job)[0] is first


@pytest.mark.parametrize(("is_controller", "state"), [(False, "Rejected"), (True, "Pending")])
def test_one_that_may_not_act_is_rejected_unless_kueue_may_yet_keep_it(is_controller, state):
    foreign = ForeignJob("it has another", is_controller)

    plan = decide(s.seen(s.NOMINATED, s.on("a", s.mirror_on("a")), job=None, foreign_job=foreign))

    assert [(each.state, each.message) for each in plan.steps] == [(state, "it has another")]
    assert s.worker_actions(plan) == {"a": ["Delete Workload on a"]}
