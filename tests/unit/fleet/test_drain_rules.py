import pytest

from dispatcher.fleet.drain_rules import own_check, why_it_stays
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from tests.unit.controllers.workload.decision.objects import with_metadata, with_status
from tests.unit.tools.membership.test_workloads import QUEUED, RESERVED, annotated, claimed

POD = {"kind": "Pod", "metadata": {}}


def check_of(workload, our_checks, mode="Mirror"):
    return own_check("oslo", workload, our_checks, Configuration(mode=mode))


def test_only_our_own_check_is_written():
    assert check_of(Workload(claimed()), ["ours"]).name == "ours"
    assert not check_of(Workload(claimed()), ["another"])
    assert not check_of(Workload(claimed(origin="another")), ["ours"])
    assert not check_of(Workload(claimed()), ["ours"], mode="Nominate")


def test_a_job_that_runs_without_a_claim_is_multikueues_though_the_check_has_our_name():
    running = with_status(RESERVED, clusterName="oslo")
    second_replica = with_metadata(running, annotations={api.REPLICA_INDEX: "1"})
    waiting = with_status(RESERVED, admissionChecks=[{"name": "ours", "state": "Pending"}])

    assert not check_of(Workload(running), ["ours"])
    assert check_of(Workload(second_replica), ["ours"])
    assert check_of(Workload(waiting), ["ours"])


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
