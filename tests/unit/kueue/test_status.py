import pytest

from dispatcher.kueue import status
from dispatcher.kueue.names import WAITING
from dispatcher.kueue.records import Claim, Wait, WaitReason
from dispatcher.kueue.status import owned_status
from dispatcher.kueue.workload import CheckState, Workload

THEN = "2020-01-01T00:00:00Z"
OURS = {"name": "ours", "state": "Pending", "message": "", "lastTransitionTime": THEN}
OTHER = {"name": "other", "state": "Ready", "message": "fine", "lastTransitionTime": THEN}
RESERVED = {"type": "QuotaReserved", "status": "True"}
ASSIGNMENTS = [
    {"name": "driver", "delayedTopologyRequest": "Pending"},
    {"name": "workers", "delayedTopologyRequest": "Pending"},
]


def whole(obj):
    return {".": {}, **{f"f:{field}": {} for field in obj}}


def workload(**more_status):
    kueues = {
        "f:admission": {
            "f:podSetAssignments": {f'k:{{"name":"{a["name"]}"}}': whole(a) for a in ASSIGNMENTS}
        },
        "f:admissionChecks": {
            'k:{"name":"ours"}': whole(OURS),
            'k:{"name":"other"}': {".": {}, "f:state": {}},
        },
        "f:conditions": {'k:{"type":"QuotaReserved"}': whole(RESERVED)},
        "f:fromALaterKueue": {'v:"kept"': {}},
        "f:nominatedClusterNames": {},
    }
    managers = [
        {
            "manager": "kueue-admission",
            "operation": "Update",
            "subresource": "status",
            "fieldsV1": {"f:status": {"f:reclaimablePods": {}}},
        },
        {
            "manager": "kueue-admission",
            "operation": "Apply",
            "subresource": "status",
            "fieldsV1": {"f:status": kueues},
        },
    ]
    return Workload(
        {
            "metadata": {
                "namespace": "ns",
                "name": "w",
                "resourceVersion": "7",
                "managedFields": managers,
            },
            "status": {
                "admission": {"podSetAssignments": ASSIGNMENTS},
                "admissionChecks": [OURS, OTHER],
                "conditions": [RESERVED, {"type": "Elses", "status": "True"}],
                "fromALaterKueue": ["kept", "someone else's"],
                "nominatedClusterNames": ["a", "b"],
                "reclaimablePods": [{"name": "main", "count": 1}],
                **more_status,
            },
        }
    )


def test_the_echo_is_exactly_what_the_manager_applied_even_fields_unknown_to_us():
    assert owned_status(workload().json, "kueue-admission") == {
        "admission": {"podSetAssignments": ASSIGNMENTS},
        "admissionChecks": [OURS, {"name": "other", "state": "Ready"}],
        "conditions": [RESERVED],
        "fromALaterKueue": ["kept"],
        "nominatedClusterNames": ["a", "b"],
    }


def test_a_manager_that_never_applied_has_nothing_to_echo():
    assert owned_status(workload().json, "nobody") == {}


def test_a_write_is_the_echo_plus_the_change_and_names_its_version():
    apply = status.nominate(workload(), "ours", ["c"], "why")

    echo = owned_status(workload().json, "kueue-admission")
    checks = [{**OURS, "message": "why"}, echo["admissionChecks"][1]]
    assert apply.manager == "kueue-admission"
    assert apply.body["metadata"] == {"namespace": "ns", "name": "w", "resourceVersion": "7"}
    assert apply.body["status"] == {
        **echo,
        "admissionChecks": checks,
        "nominatedClusterNames": ["c"],
    }


def test_a_commit_names_the_cluster_and_readies_only_the_pod_sets_that_have_a_topology():
    written = status.commit(workload(), "ours", "a", {"workers"}).body["status"]

    assert (written["clusterName"], written["nominatedClusterNames"]) == ("a", [])
    assert written["admissionChecks"][0]["state"] == "Ready"
    assert written["admissionChecks"][0]["message"] == 'The workload was admitted on "a"'
    assert written["admissionChecks"][0]["lastTransitionTime"] > THEN
    assignments = written["admission"]["podSetAssignments"]
    assert [each["delayedTopologyRequest"] for each in assignments] == ["Pending", "Ready"]


def test_a_message_of_any_length_and_script_fits_the_api():
    apply = status.set_check(workload(), "ours", CheckState.RETRY, "\N{GRINNING FACE}" * 50_000)

    assert len(apply.body["status"]["admissionChecks"][0]["message"].encode()) <= 32_768


@pytest.mark.parametrize("stands", [True, False])
def test_a_claim_is_written_alone_under_our_own_manager_and_reads_back(stands):
    claim = Claim("worker.eu-1", 3, "acme", stands)

    apply = status.set_claim(workload(), claim)

    assert apply.manager == "multicluster-dispatcher"
    assert list(apply.body["status"]) == ["conditions"]
    assert Claim.on(workload(**apply.body["status"])) == claim


def test_a_wait_is_written_with_its_message_and_removed_by_the_next_write():
    wait = Wait(WaitReason.HELD, "ours")
    written = status.set_check(workload(), "ours", CheckState.PENDING, "why", wait).body["status"]
    waiting = workload(**written)
    owned = waiting.json["metadata"]["managedFields"][1]["fieldsV1"]["f:status"]["f:conditions"]
    owned[f'k:{{"type":"{WAITING}"}}'] = whole(written["conditions"][-1])

    assert Wait.on(waiting) == wait
    assert status.commit(waiting, "ours", "a", ()).body["status"]["conditions"] == [RESERVED]
