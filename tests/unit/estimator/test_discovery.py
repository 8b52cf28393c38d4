import pytest

from dispatcher.estimator.discovery import cluster_of, service_key, targets_of
from dispatcher.estimator.errors import NoEstimate
from dispatcher.kube.resources import ObjectKey
from dispatcher.settings.configuration import EstimatorSettings

KEY = ObjectKey("ns", "e-a")
LONG, SHORT = "e-a.ns.svc.cluster.local", "e-a.ns.svc"
MAPPED = [{"port": 9, "targetPort": 1}, {"port": 80, "targetPort": 81}]
NAMED = [{"port": 80, "targetPort": "grpc"}]
EXTERNAL = {"type": "ExternalName", "externalName": "far.example."}


def test_the_default_service_is_where_karmada_has_it():
    key = service_key(EstimatorSettings(), "a-b")

    assert key == ("karmada-system", "karmada-scheduler-estimator-a-b")
    assert cluster_of(EstimatorSettings(), key) == "a-b"
    assert cluster_of(EstimatorSettings(service_namespace="other"), key) is None
    assert cluster_of(EstimatorSettings(service_prefix="other"), key) is None


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (None, {LONG: f"{LONG}:80", SHORT: f"{SHORT}:80"}),
        ({"clusterIP": "10.0.0.1", "ports": MAPPED}, {LONG: "10.0.0.1:80", SHORT: "10.0.0.1:80"}),
        ({"clusterIP": "fd00::1", "ports": NAMED}, {LONG: "[fd00::1]:80", SHORT: "[fd00::1]:80"}),
        ({"clusterIP": "None", "ports": MAPPED}, {LONG: f"{LONG}:81", SHORT: f"{SHORT}:81"}),
        ({"clusterIP": "None", "ports": NAMED}, {LONG: f"{LONG}:80", SHORT: f"{SHORT}:80"}),
        (EXTERNAL | {"ports": MAPPED}, {"far.example": "far.example.:81"}),
        (EXTERNAL, {"far.example": "far.example.:80"}),
    ],
)
def test_each_kind_of_service_gives_addresses_and_the_names_to_verify(spec, expected):
    targets = targets_of(KEY, spec and {"spec": spec}, 80)

    assert [(each.name, str(each.address)) for each in targets] == list(expected.items())


@pytest.mark.parametrize(
    ("ports", "cause"),
    [(NAMED, "must be a number"), ([{"port": 80, "protocol": "UDP"}], "has no port 80")],
)
def test_a_service_that_leads_nowhere_says_why(ports, cause):
    with pytest.raises(NoEstimate, match=cause):
        targets_of(KEY, {"spec": EXTERNAL | {"ports": ports}}, 80)
