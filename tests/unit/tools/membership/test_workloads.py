import pytest

from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import DEFAULT_ORIGIN, Configuration
from dispatcher.tools.membership.workloads import WorkerWorkloads
from tests.unit.controllers.workload.decision.objects import (
    with_condition,
    with_status,
)

MIRRORING = WorkerWorkloads("oslo", Configuration())
NOMINATING = WorkerWorkloads("oslo", Configuration(mode="Nominate"))
QUEUED = {"metadata": {}, "status": {"admissionChecks": [{"name": "ours", "state": "Ready"}]}}
RESERVED = with_condition(QUEUED, "QuotaReserved")


def claimed(cluster="oslo", origin=DEFAULT_ORIGIN, *, stands=True):
    condition = Claim(cluster, 0, origin, stands).as_condition(Workload(QUEUED))
    return with_status(QUEUED, conditions=[condition])


def annotated(key, value):
    return {"kind": "Job", "metadata": {"name": "a", "annotations": {key: value}}}


@pytest.mark.parametrize(
    ("workload", "is_there"),
    [
        (claimed(), True),
        (claimed("ohio"), False),
        (claimed(stands=False), False),
        (with_condition(claimed(), "Finished"), False),
        (with_status(RESERVED, clusterName="oslo"), True),
        (with_status(RESERVED, nominatedClusterNames=["oslo"]), True),
        (RESERVED, False),
    ],
)
def test_a_workload_is_on_a_worker_by_its_claim_its_cluster_name_or_a_mirror(workload, is_there):
    assert MIRRORING.includes(Workload(workload)) is is_there


def test_a_nomination_that_cannot_be_withdrawn_is_not_waited_for():
    assert not NOMINATING.includes(Workload(with_status(RESERVED, nominatedClusterNames=["oslo"])))
