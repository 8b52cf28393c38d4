import pytest
import yaml

from dispatcher.fleet.access import Source, Unusable, WorkerAccess, safe_rest_config
from dispatcher.kube.cache import Cache
from dispatcher.kube.credentials import Credentials
from dispatcher.kube.errors import BadCredentials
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


COMMAND = {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}


def kubeconfig(cluster=(), user=(), unused_cluster=(), unused_user=()):
    document = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "used", "user": "used"}}],
        "clusters": [
            {"name": "used", "cluster": {"server": "https://worker.example", **dict(cluster)}},
            {"name": "unused", "cluster": {"server": "https://x.example", **dict(unused_cluster)}},
        ],
        "users": [
            {"name": "used", "user": {"token": "secret", **dict(user)}},
            {"name": "unused", "user": dict(unused_user)},
        ],
    }
    return yaml.safe_dump(document).encode()


@pytest.mark.parametrize(
    "server", ["https://Worker.example:6443", "https://127.0.0.1", "https://[::1]:6443"]
)
def test_an_embedded_token_is_accepted(server):
    rest_config = safe_rest_config(kubeconfig({"server": server}, unused_user={"exec": COMMAND}))

    assert (rest_config.server, rest_config.credentials) == (server, Credentials("secret"))


def test_impersonation_is_accepted():
    rest_config = safe_rest_config(kubeconfig(user={"as": "dispatcher"}))

    assert rest_config.impersonation == (("Impersonate-User", "dispatcher"),)


@pytest.mark.parametrize(
    ("section", "field", "value"),
    [
        ("user", "exec", COMMAND),
        ("user", "auth-provider", {"name": "oidc"}),
        ("user", "username", "admin"),
        ("user", "password", "secret"),
        ("user", "tokenFile", "/token"),
        ("user", "client-certificate", "/certificate"),
        ("user", "client-key", "/key"),
        ("cluster", "certificate-authority", "/ca"),
        ("cluster", "insecure-skip-tls-verify", True),
        ("unused_user", "tokenFile", "/token"),
        ("unused_cluster", "certificate-authority", "/ca"),
        ("unused_cluster", "insecure-skip-tls-verify", True),
    ],
)
def test_a_field_that_runs_reads_or_trusts_is_refused_by_name(section, field, value):
    with pytest.raises(BadCredentials, match=f"may not use {field};"):
        safe_rest_config(kubeconfig(**{section: {field: value}}))


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ("", "has no server"),
        ("https://under_score.example", "neither an IP address nor a DNS name"),
        ("http://worker.example", "in the clear"),
        ("https://me:secret@worker.example", "not an address"),
    ],
)
def test_an_unsafe_server_is_refused_without_quoting_a_secret(server, cause):
    with pytest.raises(BadCredentials, match=cause) as refusal:
        safe_rest_config(kubeconfig({"server": server}))

    assert "secret" not in str(refusal.value)
