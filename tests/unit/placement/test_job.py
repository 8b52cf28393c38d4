import pytest

from dispatcher.kube.taints import BadTaint, parse_taints, parse_tolerations
from dispatcher.placement import Job, PodSet, Taint, Toleration
from tests.unit.placement.objects import job, pod_set, workload


def cpu(amount, **more):
    return {"resources": {"requests": {"cpu": amount}}, **more}


def sidecar(amount):
    return cpu(amount, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "milli"),
    [
        ({"containers": [cpu(1), cpu("500m")]}, 1500),
        ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 2000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 1}}}]}, 1000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 0}}}]}, 0),
        ({"containers": [cpu(1)], "initContainers": [cpu(3), cpu(2)]}, 3000),
        ({"containers": [cpu(1)], "initContainers": [sidecar(2)]}, 3000),
        ({"containers": [cpu(1)], "initContainers": [sidecar(1), cpu(4)]}, 5000),
        ({"containers": [cpu(1)], "initContainers": [cpu(4), sidecar(1)]}, 4000),
        ({"containers": [cpu(1)], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [cpu(1)], **cpu(3)}, 3000),
        ({"containers": [{}], "resources": {"limits": {"cpu": 3}}}, 3000),
    ],
)
def test_a_pod_requests_what_kubernetes_would_charge(spec, milli):
    assert PodSet("main", 1, {"spec": spec}).requests.get("cpu", 0) == milli


def test_a_job_requests_the_sum_of_its_pods():
    assert job(pod_sets=[pod_set(count=3), pod_set({"cpu": 2})]).requests == {"cpu": 5000}


def test_the_jobs_own_metadata_stands_before_the_workloads():
    view = Job.from_workload(workload("job-x-1"), metadata={"name": "x", "labels": {"a": "b"}})
    assert (view.name, view.key.name, view.labels) == ("x", "job-x-1", {"a": "b"})


def test_jobs_share_a_shape_only_if_quota_treats_them_alike():
    assert job("a").shape == job("b", priority=5).shape
    assert job().shape != job(cpu=2).shape
    assert job().shape != job(pod_sets=[pod_set(nodeSelector={"zone": "a"})]).shape


def test_a_bad_quantity_is_the_jobs_problem():
    assert "'lots' is not a quantity" in job(cpu="lots").problem


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        ("gpu", True),
        ("gpu=a100", True),
        ("spot, gpu:NoSchedule", True),
        ("gpu=t4", False),
        ("gpu:NoExecute", False),
        ("", False),
    ],
)
def test_tolerations_are_spelled_as_taints_are(toleration, tolerated):
    (taint,) = parse_taints("gpu=a100:NoSchedule")
    assert taint.is_tolerated(parse_tolerations(toleration)) == tolerated


def test_a_pods_toleration_without_an_operator_needs_an_equal_value():
    taint = Taint("gpu", "a100", "NoSchedule")
    assert not taint.is_tolerated([Toleration.from_json({"key": "gpu"})])
    assert taint.is_tolerated([Toleration.from_json({"operator": "Exists"})])


@pytest.mark.parametrize("text", ["gpu", "gpu:Never", "a b:NoSchedule", "a:NoSchedule," * 400])
def test_a_malformed_taint_is_refused(text):
    with pytest.raises(BadTaint):
        parse_taints(text)
