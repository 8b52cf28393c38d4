import pytest

from dispatcher.fleet.lookup import FoundJob
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.logs.locate import locate_job

JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "uid": "1"}}
BY_A_CHECK = {"type": "Evicted", "status": "True", "reason": api.DEACTIVATED_BY_CHECK}


def workload(*conditions, pod="pod", active=True, **status):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod}
    metadata = {"namespace": "team", "name": pod, "ownerReferences": [owner]}
    status["conditions"] = conditions
    return Workload({"metadata": metadata, "spec": {"active": active}, "status": status})


def claim(stands):
    message = "cluster=a attempt=0 origin=multikueue"
    return {"type": names.CLAIMED, "status": str(stands), "message": message}


def test_an_evicted_job_is_where_its_claim_says():
    [found] = locate_job(FoundJob(JOB, [workload(claim(True))]), "train")

    assert (found.cluster, found.originals[0].name, found.has_finished) == ("a", "train", False)


def test_a_deployments_pods_may_be_on_several_workers():
    workloads = [workload(pod=pod, clusterName=at) for pod, at in ("xb", "ya", "zb")]

    locations = locate_job(FoundJob(JOB | {"kind": "Deployment"}, workloads), "web")

    assert [(each.cluster, [o.name for o in each.originals]) for each in locations] == [
        ("a", ["y"]),
        ("b", ["x", "z"]),
    ]


@pytest.mark.parametrize(
    ("workloads", "words"),
    [
        ([], "has no Workload"),
        ([workload(claim(False))], "is waiting.*: dispatcher explain train -n team$"),
        ([workload(admissionChecks=[{"name": "a", "state": "Rejected"}])], "was rejected"),
        ([workload(BY_A_CHECK, active=False)], "was rejected"),
        ([workload(BY_A_CHECK)], "is waiting"),
        ([workload(active=False)], "is deactivated"),
        ([workload({"type": "Admitted", "status": "True"})], "on the manager itself"),
        ([workload({"type": "Finished", "status": "True"})], "ended before"),
    ],
)
def test_a_job_that_is_on_no_worker_is_told_why(workloads, words):
    with pytest.raises(ConfigurationError, match=words):
        locate_job(FoundJob(JOB, workloads), "train")
