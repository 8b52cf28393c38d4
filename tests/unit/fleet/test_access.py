import pytest

from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.kube.cache import Cache
from dispatcher.settings.configuration import Configuration


def rest_config_of_profile(server):
    command = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}
    providers = {"accessProviders": [{"name": "ours", "execConfig": command}]}
    configuration = Configuration.model_validate({"clusterProfile": providers})
    metadata = {"namespace": "kueue-system", "name": "east", "uid": "1", "resourceVersion": "1"}
    offer = {"name": "ours", "cluster": {"server": server}}
    profiles = Cache()
    profiles.record({"metadata": metadata, "status": {"accessProviders": [offer]}})
    return WorkerAccess(configuration, Cache(), profiles).rest_config(
        Source("ClusterProfile", "east")
    )


def test_a_cluster_profile_must_name_an_https_server():
    assert rest_config_of_profile("https://east.example").server == "https://east.example"

    with pytest.raises(Unusable, match="in the clear") as refusal:
        rest_config_of_profile("http://east.example")

    assert refusal.value.reason == "BadRestConfig"
