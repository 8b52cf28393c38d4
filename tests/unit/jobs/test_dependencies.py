import pytest

from dispatcher.jobs.dependencies import (
    MAX_DEPENDENCIES,
    DependencyRules,
    can_become,
    has_same_data,
    is_current,
    may_be_sent,
    references,
)
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.settings.configuration import Configuration
from dispatcher_adapters import BatchJob


def rules(mode="Mirror", **dependencies):
    return DependencyRules(
        Configuration.model_validate({"mode": mode, "dependencies": dependencies})
    )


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


@pytest.mark.parametrize(
    "volume",
    [
        {"csi": {"nodePublishSecretRef": {"name": "keys"}}},
        {"azureFile": {"secretName": "keys"}},
        *(
            {driver: {"secretRef": {"name": "keys"}}}
            for driver in ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos")
        ),
    ],
)
def test_a_volume_drivers_secret_is_found(volume):
    assert list(map(str, references([{"volumes": [volume]}], "team"))) == ["Secret team/keys"]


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
        ({}, "True", ["settings"]),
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


@pytest.mark.parametrize(
    "ca", ["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"]
)
def test_the_clusters_ca_and_the_dispatchers_own_namespace_are_never_sent(ca):
    always = rules(configMaps="Always", secrets="Always")

    assert always.wanted_by(BatchJob(), job(namespace="kueue-system")) == []
    with_ca = job(config_map=ca)
    assert names_of(always.wanted_by(BatchJob(), with_ca)) == ["registry"]


@pytest.mark.parametrize(
    ("settings", "submitted", "words"),
    [
        ({}, job(), []),
        ({"configMaps": "Always"}, job(), []),
        ({"secrets": "OptIn"}, job("true"), []),
        ({"secrets": "OptIn"}, job("true", config_map="kube-root-ca.crt"), []),
        ({}, job("true"), ["dependencies.secrets is Never: Secret team/registry."]),
        ({"configMaps": "Never"}, job("true"), ["ConfigMap team/settings", "Secret team/registry"]),
        ({}, job("true", "kueue-system"), ["own namespace: ConfigMap kueue-system/settings, Sec"]),
        ({}, job("ture"), ["'ture' counts as"]),
    ],
)
def test_a_job_is_told_what_it_asks_for_and_does_not_get(settings, submitted, words):
    warnings = rules(**settings).warnings(BatchJob(), submitted)

    assert all(each in warning for each, warning in zip(words, warnings, strict=True))


def test_the_limit_counts_only_what_would_be_sent():
    def naming(count, opt_in="true"):
        made = job(opt_in)
        volumes = [{"configMap": {"name": f"c{n}"}} for n in range(count - 1)]
        made["spec"]["template"]["spec"]["volumes"] = volumes
        return BatchJob(), made

    assert len(rules().wanted_by(*naming(MAX_DEPENDENCIES))) == MAX_DEPENDENCIES
    assert not rules().refusal(*naming(MAX_DEPENDENCIES))
    assert not rules().refusal(*naming(5000, opt_in=None))
    assert "the limit is 100" in rules().refusal(*naming(MAX_DEPENDENCIES + 1))
    assert rules().wanted_by(*naming(5000)) == []
    [warning, _] = rules(configMaps="Never").warnings(*naming(5000))
    assert "team/c4 and 4995 more" in warning


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (secret("2", "namesake", immutable=True, binaryData={}), True),
        (secret(data={"key": "b3RoZXI="}), False),
        (secret(data={"key": "dmFsdWU=", "more": ""}), False),
        (secret(binaryData={"more": ""}), False),
        (secret(type="kubernetes.io/tls"), False),
    ],
)
def test_data_are_the_same_if_a_pod_could_not_tell(other, is_same):
    assert has_same_data(secret(), other) is is_same


def test_a_sent_dependency_has_the_content_and_none_of_the_sources_metadata():
    source = secret(immutable=True)
    source["metadata"] |= {
        "labels": {"from": "home"},
        "annotations": {"from": "home"},
        "finalizers": ["home"],
        "ownerReferences": [{"name": "home"}],
    }

    sent = rules().to_send(source, "east", "uid")

    assert sent | {"metadata": None} == source | {"metadata": None}
    assert "home" not in repr(sent)
    assert rules().has_our_origin(sent)
    assert not rules().has_our_origin(source)


def test_an_update_is_conditional_and_keeps_what_the_worker_added():
    there = rules().to_send(secret(data={"old": ""}), "east", "uid")
    there["metadata"] |= {"resourceVersion": "70", "finalizers": ["worker"]}

    updated = rules().to_send(secret("2"), "east", "uid", there)

    assert updated["metadata"].items() >= {("resourceVersion", "70")}
    assert updated["metadata"]["finalizers"] == ["worker"]
    assert updated["data"] == secret()["data"]


def test_a_sent_dependency_is_current_for_one_version_of_one_object():
    sent = rules().to_send(secret(), "east", "uid")

    assert is_current(sent, secret())
    assert not is_current(sent, secret("2"))
    assert not is_current(sent, secret(uid="namesake"))


@pytest.mark.parametrize(
    ("sent", "source", "can"),
    [
        (secret(), secret(data={}, immutable=True), True),
        (secret(), secret(type="kubernetes.io/tls"), False),
        (secret(immutable=True), secret("2", immutable=True), True),
        (secret(immutable=True), secret(data={}, immutable=True), False),
        (secret(immutable=True), secret(), False),
    ],
)
def test_a_sent_dependency_is_made_anew_only_if_it_cannot_be_updated(sent, source, can):
    assert can_become(sent, source) is can


def test_a_secret_made_for_a_service_account_stays_whatever_its_type():
    def pull_secret(**annotations):
        return {"type": "kubernetes.io/dockercfg", "metadata": {"annotations": annotations}}

    assert may_be_sent(pull_secret())
    assert not may_be_sent(pull_secret(**{"kubernetes.io/service-account.name": "robot"}))


def test_what_an_adapter_names_outside_the_pods_passes_the_same_checks():
    class WithWorkspaces(BatchJob):
        def dependencies(self, job):
            config_maps = ["settings", "scripts", "../other", "kube-root-ca.crt"]
            named = [{"kind": "ConfigMap", "name": name} for name in config_maps]
            return [*named, {"kind": "Secret", "name": "token"}]

    adapter, opted_in = WithWorkspaces(), job(opt_in="true")

    wanted = rules().wanted_by(adapter, opted_in)
    assert list(map(str, wanted)) == ["ConfigMap team/settings", "ConfigMap team/scripts"]
    [warning] = rules().warnings(adapter, opted_in)
    assert "Secret team/token" in warning


def accounts_sent(setting, *, opts_in="", namespace="team", **spec):
    """`opts_in` is the job or the Namespace."""
    annotations = {names.PROPAGATE: "true"} if opts_in == "Namespace" else {}
    namespaces = {ObjectKey("", namespace): {"metadata": {"annotations": annotations}}}
    dependencies = {"serviceAccounts": setting, "secrets": "OptIn"}
    configuration = Configuration.model_validate({"dependencies": dependencies})
    the_job = job("true" if opts_in == "job" else None, namespace)
    the_job["spec"]["template"]["spec"] |= spec or {"serviceAccountName": "trainer"}
    return names_of(DependencyRules(configuration, namespaces).wanted_by(BatchJob(), the_job))


def test_a_namespace_opts_in_accounts_alone_and_a_job_all_but_those():
    assert accounts_sent("OptIn", opts_in="Namespace") == ["trainer"]
    assert accounts_sent("OptIn", opts_in="job") == ["settings", "registry"]
    assert accounts_sent("Never", opts_in="Namespace") == accounts_sent("OptIn") == []


def test_which_accounts_are_sent():
    assert accounts_sent("Always") == accounts_sent("Always", serviceAccount="trainer")
    assert accounts_sent("Always") == ["trainer"]
    for name in "default", "", "../x", 7:
        assert accounts_sent("Always", serviceAccountName=name) == []
    for namespace in "kube-system", "kueue-system":
        assert accounts_sent("Always", namespace=namespace) == []


def test_an_update_of_an_account_keeps_what_its_worker_added():
    original = {**secret(), "secrets": [{"name": "the manager's"}]}
    there = {"metadata": {"annotations": {"iam": "role"}}, "secrets": [{"name": "the worker's"}]}

    sent = rules().to_send(original, "east", "us", there)

    assert (sent["secrets"], sent["metadata"]["annotations"]["iam"]) == (there["secrets"], "role")
