import pytest

from dispatcher.controllers.dependencies.references import references
from dispatcher.controllers.dependencies.rules import Rules, can_become, is_current, may_travel
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS
from dispatcher.kueue import names
from dispatcher.settings.configuration import Configuration
from dispatcher_adapters import BatchJob


def rules(mode="Mirror", **dependencies):
    return Rules(Configuration.model_validate({"mode": mode, "dependencies": dependencies}))


def job(opt_in=None, namespace="team", config_map="settings"):
    spec = {
        "containers": [{"envFrom": [{"configMapRef": {"name": config_map}}]}],
        "imagePullSecrets": [{"name": "registry"}],
    }
    annotations = {names.PROPAGATE: opt_in} if opt_in else {}
    metadata = {"namespace": namespace, "name": "train", "annotations": annotations}
    return {"metadata": metadata, "spec": {"template": {"spec": spec}}}


def secret(version="1", uid="first", **fields):
    metadata = {"namespace": "team", "name": "s", "uid": uid, "resourceVersion": version}
    content = {"type": "Opaque", "data": {"key": "dmFsdWU="}, **fields}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **content}


def names_of(dependencies):
    return [each.key.name for each in dependencies]


def test_every_way_to_name_one_is_found_once():
    def container(tag):
        return {
            "env": [
                {"name": "A", "value": "plain"},
                {"name": "B", "valueFrom": {"configMapKeyRef": {"name": f"{tag}-env"}}},
                {"name": "C", "valueFrom": {"secretKeyRef": {"name": f"{tag}-env"}}},
            ],
            "envFrom": [{field: {"name": f"{tag}-all"}} for field in ("configMapRef", "secretRef")],
        }

    sources = [{"configMap": {"name": "projected"}}, {"secret": {"name": "projected"}}]
    spec = {
        "volumes": [
            {"name": "a", "configMap": {"name": "volume", "optional": True}},
            {"name": "b", "secret": {"secretName": "volume"}},
            {"name": "c", "projected": {"sources": [*sources, {"serviceAccountToken": {}}]}},
        ],
        "initContainers": [container("init")],
        "containers": [container("main")],
        "imagePullSecrets": [{"name": "registry"}],
    }

    found = references([spec, spec], "team")

    of_both = ["volume", "projected", "init-env", "init-all", "main-env", "main-all"]
    expected = [f"{kind} team/{name}" for kind in ("ConfigMap", "Secret") for name in of_both]
    assert sorted(map(str, found)) == sorted([*expected, "Secret team/registry"])


@pytest.mark.parametrize("name", ["", "..", "other/secret", "x" * 254, None, 7, ["a"], {"a": "b"}])
def test_what_cannot_be_a_name_names_nothing(name):
    spec = {"imagePullSecrets": [{"name": name}, None], "volumes": "none", "containers": None}

    assert references([spec], "team") == []


@pytest.mark.parametrize(
    ("settings", "opt_in", "wanted"),
    [
        ({}, None, []),
        ({}, "false", []),
        ({}, "true", ["settings"]),
        ({"secrets": "OptIn"}, None, []),
        ({"secrets": "OptIn"}, "true", ["settings", "registry"]),
        ({"secrets": "Always"}, None, ["registry"]),
        ({"configMaps": "Always"}, None, ["settings"]),
        ({"configMaps": "Never"}, "true", []),
        ({"mode": "Nominate", "configMaps": "Always"}, "true", []),
    ],
)
def test_the_settings_and_the_job_decide_what_is_sent(settings, opt_in, wanted):
    assert names_of(rules(**settings).wanted_by(BatchJob(), job(opt_in))) == wanted


def test_the_clusters_ca_and_the_dispatchers_own_namespace_never_travel():
    always = rules(configMaps="Always", secrets="Always")

    assert always.wanted_by(BatchJob(), job(namespace="kueue-system")) == []
    with_ca = job(config_map="kube-root-ca.crt")
    assert names_of(always.wanted_by(BatchJob(), with_ca)) == ["registry"]


def test_only_what_the_operator_asked_for_must_be_granted_at_start():
    assert rules().required_kinds == []
    assert rules(configMaps="Always", secrets="OptIn").required_kinds == [CONFIG_MAPS, SECRETS]


def test_a_replica_has_the_content_and_none_of_the_sources_metadata():
    source = secret(immutable=True)
    source["metadata"] |= {
        "labels": {"from": "manager"},
        "annotations": {"from": "manager"},
        "finalizers": ["manager"],
        "ownerReferences": [{"name": "manager"}],
    }

    replica = rules().replica_of(source, "east")

    assert replica | {"metadata": None} == source | {"metadata": None}
    assert "manager" not in repr(replica)
    assert rules().is_ours(replica)
    assert not rules().is_ours(source)


def test_an_update_is_conditional_and_keeps_what_the_worker_added():
    there = rules().replica_of(secret(data={"old": ""}), "east")
    there["metadata"] |= {"resourceVersion": "70", "finalizers": ["worker"]}

    updated = rules().replica_of(secret("2"), "east", there)

    assert updated["metadata"].items() >= {("resourceVersion", "70")}
    assert updated["metadata"]["finalizers"] == ["worker"]
    assert updated["data"] == secret()["data"]


def test_a_replica_is_current_for_one_version_of_one_object():
    replica = rules().replica_of(secret(), "east")

    assert is_current(replica, secret())
    assert not is_current(replica, secret("2"))
    assert not is_current(replica, secret(uid="namesake"))


@pytest.mark.parametrize(
    ("replica", "source", "can"),
    [
        (secret(), secret(data={}, immutable=True), True),
        (secret(), secret(type="kubernetes.io/tls"), False),
        (secret(immutable=True), secret("2", immutable=True), True),
        (secret(immutable=True), secret(data={}, immutable=True), False),
        (secret(immutable=True), secret(), False),
    ],
)
def test_a_replica_is_made_anew_only_if_it_cannot_be_updated(replica, source, can):
    assert can_become(replica, source) is can


def test_a_secret_made_for_a_service_account_stays_whatever_its_type():
    def pull_secret(**annotations):
        return {"type": "kubernetes.io/dockercfg", "metadata": {"annotations": annotations}}

    assert may_travel(pull_secret())
    assert not may_travel(pull_secret(**{"kubernetes.io/service-account.name": "robot"}))
