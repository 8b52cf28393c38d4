import pytest

from dispatcher import Outcome
from dispatcher.kueue.binding import bound_condition, unserved_scheduler
from dispatcher_adapters import Pod
from dispatcher_adapters.gates import REMOTE, gates_of

adapter = Pod()

ADMISSION = "kueue.x-k8s.io/admission"


def pod(*gates, deleted=False, **status):
    metadata = {"deletionTimestamp": "2020-01-01T00:00:00Z"} if deleted else {}
    spec = {"schedulingGates": [{"name": gate} for gate in gates], "priority": 5}
    return {"metadata": metadata, "spec": spec, "status": status}


def test_only_a_pod_that_kueue_manages_is_gated():
    assert gates_of(adapter.held(pod(ADMISSION))["spec"]) == [ADMISSION, REMOTE]
    assert adapter.held(pod()) == pod()
    assert "Register the dispatcher's webhook" in adapter.why_not_held(pod(ADMISSION), ())


def test_a_copy_waits_for_the_workers_kueue_and_the_users_own_gates():
    copy = adapter.copy_of(pod("acme.example/data", REMOTE))

    assert copy["spec"] == {"schedulingGates": [{"name": "acme.example/data"}, {"name": ADMISSION}]}


def test_what_belongs_to_one_cluster_stays_there():
    ours = pod(phase="Pending", qosClass="Burstable")
    theirs = pod(phase="Running", qosClass="Guaranteed", nominatedNodeName="n", podIP="10.0.0.1")
    theirs["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "theirs"}]

    assert adapter.status_from(ours, theirs) == {
        "phase": "Running",
        "qosClass": "Burstable",
        "podIP": "10.0.0.1",
    }


def test_a_copy_that_is_deleted_does_not_fail_a_pod_that_can_still_go_elsewhere():
    killed = pod(deleted=True, phase="Failed")

    assert adapter.outcome(killed) is None
    assert adapter.status_from(pod(ADMISSION, phase="Pending"), killed) == {"phase": "Pending"}
    assert adapter.status_from(pod(phase="Running"), killed) == {"phase": "Failed"}
    assert adapter.outcome(pod(deleted=True, phase="Succeeded")) == Outcome(succeeded=True)


@pytest.mark.parametrize(
    "status", [{"phase": "Running"}, {"phase": "Pending", "containerStatuses": [{"name": "a"}]}]
)
def test_without_its_copy_a_pod_is_pending_again(status):
    assert adapter.status_without_copy(pod(**status)) == {"phase": "Pending"}


def bindable(*gates, **status):
    job = pod(*gates, **status)
    return job | {"spec": job["spec"] | {"schedulerName": unserved_scheduler(job)}}


def test_a_pod_without_its_gate_is_held_only_if_its_status_says_that_it_was_bound():
    assert adapter.why_not_held(bindable(conditions=[bound_condition("j")]), ()) is None
    assert adapter.why_not_held(bindable(), ())


def test_a_pod_stays_bound_whatever_becomes_of_its_copy_and_a_copy_cannot_bind_it():
    mark = bound_condition("j")
    ours = bindable(phase="Running", conditions=[mark])
    theirs = pod(phase="Running", conditions=[bound_condition("forged")])

    assert adapter.status_from(ours, theirs)["conditions"] == [mark]
    assert adapter.status_without_copy(ours) == {"phase": "Pending", "conditions": [mark]}
    assert adapter.status_from(bindable(REMOTE), theirs) == {"phase": "Running"}


def test_a_pod_that_may_be_bound_gets_no_address_for_a_service_to_route_to():
    theirs = pod(phase="Running", podIP="10.0.0.1", podIPs=[{"ip": "10.0.0.1"}])

    assert adapter.status_from(bindable(REMOTE), theirs) == {"phase": "Running"}
