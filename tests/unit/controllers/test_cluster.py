"""The condition Active says what MultiKueue v0.19.2 says, and the outage's says the rest."""

import base64

import pytest

from dispatcher.controllers.cluster import as_multikueue
from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.kube.cache import Cache
from dispatcher.kueue.checks import why_no_config
from dispatcher.settings.configuration import Configuration
from tests.unit.fleet.test_access import COMMAND, kubeconfig

PROVIDERS = {"clusterProfile": {"accessProviders": [{"name": "ours", "execConfig": COMMAND}]}}


def said_of(source, data=None, **settings):
    secrets = Cache()
    if data is not None:
        metadata = {"namespace": "kueue-system", "name": "east", "uid": "1", "resourceVersion": "1"}
        secrets.record({"metadata": metadata, "data": data})
    with pytest.raises(Unusable) as refusal:
        WorkerAccess(Configuration.model_validate(settings), secrets, Cache()).rest_config(source)
    reason, message = as_multikueue(refusal.value)
    lead, _, cause = message.partition(": ")
    assert lead == "load client config failed"
    return reason, cause


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"user": {"tokenFile": "absent", "exec": COMMAND}}, "tokenFile is not allowed"),
        ({"user": {"exec": COMMAND}}, "exec plugins are not allowed"),
        ({"user": {"auth-provider": {"name": "oidc"}}}, "auth providers are not allowed"),
        ({"user": {"username": "admin"}}, "basic auth is not allowed"),
        ({"cluster": {"server": ""}}, "server URL is required for cluster used"),
        ({"cluster": {"server": "https://under_score.example"}}, "untrusted server endpoint"),
        (
            {"unused_cluster": {"insecure-skip-tls-verify": True}},
            "insecure TLS verification is not allowed for cluster unused",
        ),
        (
            {"cluster": {"certificate-authority": "absent"}},
            "certificate-authority file paths are not allowed, "
            "use certificate-authority-data for cluster used",
        ),
    ],
)
def test_an_insecure_kubeconfig(sections, cause):
    data = {"kubeconfig": base64.b64encode(kubeconfig(**sections)).decode()}

    assert said_of(Source("Secret", "east"), data) == ("InsecureKubeConfig", cause)


def test_a_secret_that_is_missing_or_empty():
    source = Source("Secret", "east")

    assert said_of(source) == ("BadKubeConfig", 'Secret "east" not found')
    assert said_of(source, {}) == ("BadKubeConfig", 'key "kubeconfig" not found in secret "east"')


def test_a_file_that_is_missing_or_outside_the_folder(tmp_path):
    folder, rule = tmp_path / "allowed", "kubeconfig path is not under the allowed prefix"
    causes = {
        f"{folder}/east": f"open {folder}/east: no such file or directory",
        f"{folder}/../east": f'{rule}: "{tmp_path}/east" is not under "{folder}"',
        "east": f"{rule}: path must be absolute",
    }

    for path, cause in causes.items():
        assert said_of(Source("Path", path), kubeconfigDir=str(folder)) == ("BadKubeConfig", cause)


def test_a_cluster_profile_that_is_missing_or_has_no_provider():
    source = Source("ClusterProfile", "east")
    missing = 'ClusterProfile.multicluster.x-k8s.io "east" not found'

    assert said_of(source) == ("BadClusterProfile", "no access provider configured")
    assert said_of(source, **PROVIDERS) == ("BadClusterProfile", missing)


@pytest.mark.parametrize(
    "cause",
    ["Unauthorized", "Forbidden", "ServerNotReady", "UntrustedCertificate", "KueueAPINotServed"],
)
def test_any_failure_to_watch_a_worker(cause):
    assert as_multikueue(Unusable(cause, "why")) == ("ClientConnectionFailed", "why")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        (None, "missing parameters reference"),
        (
            {"apiGroup": "other", "kind": "Other"},
            'wrong group "other", expecting "kueue.x-k8s.io": bad parameters reference',
        ),
        (
            {"apiGroup": "kueue.x-k8s.io", "kind": "Other"},
            'wrong kind "Other", expecting "MultiKueueConfig": bad parameters reference',
        ),
    ],
)
def test_a_check_that_names_no_config(parameters, cause):
    assert why_no_config({"spec": {"parameters": parameters}}) == cause
