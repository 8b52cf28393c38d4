import pytest

from dispatcher import ConfigurationError
from dispatcher.kube.meta import merged
from dispatcher.kueue import api, names
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import DEFAULT_ORIGIN, Configuration
from dispatcher.tools.membership.cordon import CORDON, cordon_patch
from dispatcher.tools.membership.workloads import WorkerWorkloads, why_it_stays
from tests.unit.controllers.workload.decision.objects import (
    with_condition,
    with_metadata,
    with_status,
)

MIRRORING = WorkerWorkloads("oslo", Configuration())
NOMINATING = WorkerWorkloads("oslo", Configuration(mode="Nominate"))
QUEUED = {"metadata": {}, "status": {"admissionChecks": [{"name": "ours", "state": "Ready"}]}}
RESERVED = with_condition(QUEUED, "QuotaReserved")
POD = {"kind": "Pod", "metadata": {}}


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


def test_only_our_own_check_is_written():
    assert MIRRORING.own_check(Workload(claimed()), ["ours"]).name == "ours"
    assert not MIRRORING.own_check(Workload(claimed()), ["another"])
    assert not MIRRORING.own_check(Workload(claimed(origin="another")), ["ours"])
    assert not NOMINATING.own_check(Workload(claimed()), ["ours"])


def test_a_job_that_runs_without_a_claim_is_multikueues_though_the_check_has_our_name():
    running = with_status(RESERVED, clusterName="oslo")
    second_replica = with_metadata(running, annotations={api.REPLICA_INDEX: "1"})
    waiting = with_status(RESERVED, admissionChecks=[{"name": "ours", "state": "Pending"}])

    assert not MIRRORING.own_check(Workload(running), ["ours"])
    assert MIRRORING.own_check(Workload(second_replica), ["ours"])
    assert MIRRORING.own_check(Workload(waiting), ["ours"])


@pytest.mark.parametrize(
    ("workload", "job", "cause"),
    [
        (QUEUED, POD, "deletes a bare Pod"),
        (with_metadata(QUEUED, annotations={api.IS_GROUP_WORKLOAD: "true"}), POD, "of a group"),
        (QUEUED, annotated(names.DESCHEDULE, "false"), "is annotated"),
        (QUEUED, annotated(names.DESCHEDULE, "False"), "is annotated"),
        (QUEUED, annotated(names.DESCHEDULE, "never"), "'never' counts as"),
        (QUEUED, annotated(names.DESCHEDULE + "r", "false"), "could not start again"),
    ],
)
def test_what_an_eviction_would_harm_stays(workload, job, cause):
    assert cause in why_it_stays(Workload(workload), job)


def test_a_pod_that_its_controller_replaces_is_moved():
    pod = with_metadata(POD, ownerReferences=[{"kind": "ReplicaSet", "controller": True}])

    assert why_it_stays(Workload(QUEUED), pod) is None


@pytest.mark.parametrize(
    ("key", "value"), [(names.TOLERATIONS, names.CORDONED), (names.DESCHEDULE, "True")]
)
def test_a_job_that_tolerates_the_cordon_or_consents_is_moved(key, value):
    assert why_it_stays(Workload(QUEUED), annotated(key, value)) is None


def test_a_cordon_leaves_other_taints_alone():
    cluster = annotated(names.TAINTS, "gpu=a100:NoSchedule")

    cordoned = merged(cluster, cordon_patch(cluster, True))

    assert cordoned == annotated(names.TAINTS, f"gpu=a100:NoSchedule,{CORDON}")
    assert cordon_patch(cordoned, True) == cordon_patch(cluster, False) == {}
    assert merged(cordoned, cordon_patch(cordoned, False)) == cluster
    by_hand = annotated(names.TAINTS, f"gpu=a100:NoSchedule,{names.CORDONED}=upgrade:NoExecute")
    assert merged(by_hand, cordon_patch(by_hand, False)) == cluster
    with pytest.raises(ConfigurationError, match="needs an effect"):
        cordon_patch(annotated(names.TAINTS, "gpu"), True)
