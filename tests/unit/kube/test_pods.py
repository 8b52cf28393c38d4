import pytest

from dispatcher.kube.pods import pod_requests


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
    assert pod_requests(spec).get("cpu", 0) == milli
