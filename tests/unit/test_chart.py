"""What the chart renders, held against the code that runs under it."""

import json
import re
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from dispatcher import with_config
from dispatcher.app import permissions
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import helm_values
from dispatcher.cli.main import app
from dispatcher.estimator.discovery import service_key
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.selectors import Selector
from dispatcher.kueue.node_names import name_prefix, role_name
from dispatcher.settings.shipped_adapters import shipped_names
from dispatcher.wasm.cache import CACHE_BYTES
from dispatcher.wasm.limits import MIB, MODULE_BYTES
from dispatcher.wasm.oci.credentials import config_file
from tests.support.chart import CHART, NAME, NO_KEYS, Refused, all_of, helm, own_rules, render, the
from tests.support.roles import allowed
from tests.support.webhook import NAME_LABEL, webhook_rules
from tests.unit.settings.headers import KUEUE, OURS, SCHEDULER

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
PROVIDER = {
    "name": "cloud",
    "execConfig": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sign-in"},
}
EVERYTHING = {
    "namespace": "credentials",
    "leaderElection": {"resourceNamespace": "locks"},
    "dependencies": {
        "configMaps": "Always",
        "secrets": "OptIn",
        "namespaces": "OptIn",
        "serviceAccounts": "Always",
    },
    "placement": {"dra": True},
    "clusterProfile": {"accessProviders": [PROVIDER]},
    "estimator": {"enabled": True},
    "quotaAutomation": True,
}
ESTIMATORS = {
    "clusters": [{"name": "oslo"}, {"name": "lima", "kubeconfigSecret": "reader"}],
    "tls": {"serverSecret": "serving", "clientSecret": "calling"},
}
SAVED = "adapters: {enabled: [batch/job]}\nnamespace: other\nplacement: {dra: 'Yes'}\n"
CUSTOM = """
adapters:
  enabled: []
  custom:
  - {name: Cactus.v1.a.example, plural: cacti, copyStatus: []}
  - {name: Bake.v1.a.example, plural: bakes, podSets: '[]', succeededWhen: {condition: Done}}
  - {use: spark, name: SparkApplication.v1.sparkoperator.k8s.io}
"""
VALUES = {
    "defaults": {},
    "everything": {"config": EVERYTHING},
    "nominate": {"config": EVERYTHING | {"mode": "Nominate"}},
    "estimators": {
        "estimators": ESTIMATORS,
        "config": {"quotaAutomation": "on"},
        "webhook": {"enabled": False},
    },
    "least": {
        "config": {
            "adapters": {"enabled": ["deployment"]},
            "dependencies": {"configMaps": "Never"},
            "leaderElection": {"leaderElect": False},
        },
        "configFile": OURS + "leaderElection: {leaderElect: true, resourceNamespace: locks}",
        "webhook": {"enabled": False},
        "metrics": {"enabled": False},
        "replicas": 1,
    },
    "remote pods": {"config": {"remotePods": {"enabled": True, "bindAddress": ":1"}}},
    "own authority": {"config": {"remotePods": {"enabled": "yes", "clientCaFile": "/ca.crt"}}},
    "shipped": {"config": {"adapters": {"custom": [{"use": each} for each in shipped_names()]}}},
    "custom": {"configFile": OURS + CUSTOM},
    "no pods": {"config": {"adapters": {"enabled": ["statefulset"]}}},
    "a file": {"configFile": "\ufeff# Ours\r\n---\r\n" + (OURS + SAVED).replace("\n", "\r\n")},
}


def rendered(**values):
    return render(**{"webhook": NO_KEYS} | values)


def pod_of(objects, name=NAME):
    [deployment] = [
        each for each in all_of(objects, "Deployment") if ObjectKey.of(each).name == name
    ]
    return deployment["spec"]["template"]


def secret_at(pod, file):
    [container] = pod["spec"]["containers"]
    mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    return volumes[mounts[str(Path(file).parent)]]["secret"]["secretName"]


def options_in(objects, folder):
    (folder / "dispatcher.yaml").write_text(the(objects, "ConfigMap")["data"]["dispatcher.yaml"])
    return Options.of([with_config(folder / "dispatcher.yaml")])


def test_the_default_kinds_are_those_of_the_built_in_adapters():
    assert DEFAULTS["kinds"] == helm_values(build_registry(Options()))["kinds"]


def test_the_schema_knows_every_value():
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]

    assert set(schema) == {*DEFAULTS, "global"}


def test_a_comment_explains_each_value_that_is_not_a_standard_one():
    """The manual leaves the values to values.yaml."""
    text = (CHART / "values.yaml").read_text()
    explained = re.findall(r"^#.*\n(\w+):", text, re.MULTILINE)
    standard = {
        *("imagePullPolicy", "imagePullSecrets", "podLabels", "podAnnotations"),
        *("priorityClassName", "nodeSelector", "tolerations", "affinity"),
        *("env", "volumes", "volumeMounts"),
    }

    assert DEFAULTS.keys() - explained == standard


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_roles_webhook_and_ports_are_what_its_own_configuration_needs(values, tmp_path):
    objects = rendered(**values)
    options = options_in(objects, tmp_path)
    settings, adapters = options.configuration, list(build_registry(options))

    needed = permissions.manager_permissions(adapters, settings)
    assert {namespace: allowed(rules) for namespace, rules in own_rules(objects).items()} == {
        namespace: allowed(permissions.rules_for(needed, namespace))
        for namespace in {each.namespace for each in needed}
    }
    rules = webhook_rules(adapters, remote_pods=settings.remote_pods.enabled)
    assert {
        webhook["name"].partition(".")[0]: webhook["rules"] or []
        for registration in all_of(objects, "MutatingWebhookConfiguration")
        for webhook in registration["webhooks"]
    } == (rules if settings.webhook.bind_address else {})
    listeners = {
        "health": settings.health.health_probe_bind_address,
        "metrics": settings.metrics.bind_address,
        "webhook": settings.webhook.bind_address,
        "kubelet": settings.remote_pods.enabled and settings.remote_pods.bind_address,
    }
    [container] = pod_of(objects)["spec"]["containers"]
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == {
        name: address.port for name, address in listeners.items() if address
    }


def test_settings_come_from_the_file_and_then_from_the_values(tmp_path):
    from_file = options_in(rendered(**VALUES["a file"]), tmp_path).configuration
    from_both = options_in(rendered(**VALUES["least"]), tmp_path).configuration

    assert (from_file.namespace, from_file.adapters.enabled) == ("other", ("batch/job",))
    assert (from_both.leader_election.leader_elect, from_both.lease_namespace) == (False, "locks")
    assert from_both.adapters.enabled == ("pod",)


def test_no_selector_makes_the_webhook_block_system_namespaces_or_its_own():
    selector = {"matchExpressions": [{"key": "dispatch", "operator": "Exists"}]}
    objects = render("a", "ours", webhook=NO_KEYS | {"namespaceSelector": selector})
    namespaces = "kube-system", "kube-public", "kube-node-lease", "kueue-system", "ours", "team"

    webhooks = the(objects, "MutatingWebhookConfiguration")["webhooks"]

    for webhook in webhooks:
        sees = Selector.from_json(webhook["namespaceSelector"]).matches
        assert [name for name in namespaces if sees({NAME_LABEL: name, "dispatch": ""})] == ["team"]
        assert not sees({NAME_LABEL: "team"})
    own_labels = pod_of(objects, f"{NAME}-a")["metadata"]["labels"]
    assert not Selector.from_json(webhooks[0]["objectSelector"]).matches(own_labels)


def test_values_that_were_saved_with_a_webhook_for_each_kind_render_the_same():
    saved = [kind | {"webhook": "jobs"} for kind in DEFAULTS["kinds"]]

    assert rendered(kinds=saved) == rendered()


def test_a_manager_that_would_drop_managed_by_is_refused():
    with pytest.raises(Refused, match=r"kubeVersion: >=1\.32"):
        helm("template", CHART, "--kube-version=1.31.9", "--set=image=any")


def test_cert_managers_certificate_is_the_one_that_is_mounted_and_injected():
    objects = rendered()
    registration = the(objects, "MutatingWebhookConfiguration")
    certificates = {
        str(ObjectKey.of(each)): each["spec"] for each in all_of(objects, "Certificate")
    }
    injected = registration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    service = registration["webhooks"][0]["clientConfig"]["service"]

    assert certificates[injected]["dnsNames"] == [f"{service['name']}.{service['namespace']}.svc"]
    volume = {"name": "tls", "secret": {"secretName": certificates[injected]["secretName"]}}
    assert volume in pod_of(objects)["spec"]["volumes"]
    issuers = {ObjectKey.of(each).name for each in all_of(objects, "Issuer")}
    assert {each["issuerRef"]["name"] for each in certificates.values()} == issuers
    assert not all_of(objects, "Secret")


def test_a_replica_advertises_its_pods_address():
    objects = rendered(**VALUES["remote pods"], env=[{"name": "NO_PROXY", "value": "*"}])
    [container] = pod_of(objects)["spec"]["containers"]

    assert "--advertise-address=$(POD_IP)" in container["args"]
    assert container["env"] == [
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "NO_PROXY", "value": "*"},
    ]


def test_plugins_have_a_cache_and_their_pull_secret(tmp_path, monkeypatch):
    objects = rendered(plugins={"pullSecret": "plugins"})
    pod = pod_of(objects)
    [container] = pod["spec"]["containers"]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    at = {Path(mount["mountPath"]): volumes[mount["name"]] for mount in container["volumeMounts"]}

    cache = at[options_in(objects, tmp_path).configuration.placement.plugin_cache_dir]
    assert int(cache["emptyDir"]["sizeLimit"].removesuffix("Mi")) * MIB > CACHE_BYTES + MODULE_BYTES
    assert at[config_file().parent]["secret"] == {
        "secretName": "plugins",
        "items": [{"key": ".dockerconfigjson", "path": config_file().name}],
    }


def test_a_certificate_can_be_for_an_address_that_never_changes(tmp_path):
    endpoint = {"clusterIP": "10.96.0.77", "tlsSecret": "signed"}
    objects = rendered(**VALUES["remote pods"], kubeletEndpoint=endpoint)
    settings, pod = options_in(objects, tmp_path).configuration.remote_pods, pod_of(objects)
    services = {each["spec"].get("clusterIP"): each["spec"] for each in all_of(objects, "Service")}

    assert not [each for each in pod["spec"]["containers"][0]["args"] if "advertise" in each]
    assert secret_at(pod, settings.tls_files.certificate) == "signed"
    assert services[settings.node_address]["ports"] == [
        {"name": "kubelet", "port": settings.bind_address.port, "targetPort": "kubelet"}
    ]


@pytest.mark.parametrize(
    "config",
    [{}, {"origin": "Team_A.b"}, {"controllerName": f"acme.example/{'Long_' * 9}name"}],
)
def test_the_policies_know_the_names_that_the_dispatcher_gives_its_nodes(config, tmp_path):
    objects = rendered(config={"remotePods": {"enabled": True}, **config})
    settings = options_in(objects, tmp_path).configuration
    policies = {ObjectKey.of(p).name: p for p in all_of(objects, "ValidatingAdmissionPolicy")}
    confining = policies[role_name(settings.effective_origin)]["spec"]["validations"][0]

    assert policies.keys() == permissions.virtual_node_policies(settings).keys()
    assert f"startsWith('{name_prefix(settings.effective_origin)}')" in confining["expression"]
    assert f"== '{settings.effective_origin}'" in confining["expression"]


def test_job_owners_may_only_read_and_only_admission_checks_outside_their_namespace():
    def added_by(**job_owners):
        without = rendered(jobOwners={"enabled": False})
        return [each for each in rendered(jobOwners=job_owners) if each not in without]

    [aggregated] = added_by(groups=[])
    [for_all] = all_of([each for each in added_by() if each != aggregated], "ClusterRole")

    assert {each.split()[0] for each in allowed(aggregated["rules"])} == {"get", "list", "watch"}
    assert "get secrets" not in allowed(aggregated["rules"])
    assert [rule["resources"] for rule in for_all["rules"]] == [["admissionchecks"]]


def test_options_reach_the_pod_and_prometheus():
    objects = rendered(
        webhookOnly=True,
        nodeSelector={"a": "b"},
        tolerations=[{"operator": "Exists"}],
        plugins={"configMaps": ["ours"]},
        metrics={"serviceMonitor": {"enabled": True}},
    )
    [container] = pod_of(objects)["spec"]["containers"]
    monitored = Selector.from_json(the(objects, "ServiceMonitor")["spec"]["selector"]).matches

    assert pod_of(objects)["spec"]["nodeSelector"] == {"a": "b"}
    assert pod_of(objects)["spec"]["tolerations"] == [{"operator": "Exists"}]
    assert "--webhook-only" in container["args"]
    assert "/plugins/ours" in [mount["mountPath"] for mount in container["volumeMounts"]]
    [service] = [
        each for each in all_of(objects, "Service") if monitored(each["metadata"]["labels"])
    ]
    assert service["spec"]["ports"][0]["targetPort"] == "metrics"


@pytest.mark.parametrize(
    ("values", "namespace"),
    [
        (VALUES["estimators"], "kueue-system"),
        (
            {
                "estimators": ESTIMATORS,
                "configFile": OURS
                + "estimator: {serviceNamespace: ours, servicePrefix: e, port: 1}",
            },
            "ours",
        ),
    ],
)
def test_estimators_run_where_the_dispatcher_looks_for_them(values, namespace, tmp_path):
    objects = rendered(**values)
    settings = options_in(objects, tmp_path).configuration.estimator
    services = {ObjectKey.of(each): each["spec"] for each in all_of(objects, "Service")}
    deployments = {ObjectKey.of(each): each["spec"] for each in all_of(objects, "Deployment")}
    own = pod_of(objects)

    def selected_by(labels):
        matches = Selector.from_json({"matchLabels": labels}).matches
        return [k for k, d in deployments.items() if matches(d["template"]["metadata"]["labels"])]

    assert (settings.enabled, settings.service_namespace) == (True, namespace)
    assert {secret_at(own, file) for file in settings.files} == {"calling"}
    for cluster, secret in ("oslo", "oslo-kubeconfig"), ("lima", "reader"):
        key = service_key(settings, cluster)
        pod = deployments[key]["template"]
        [container] = pod["spec"]["containers"]
        command = get_command(app).commands[container["args"][0]]
        flags = dict(each.split("=") for each in container["args"][1:])
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        [port] = services[key]["ports"]
        assert selected_by(services[key]["selector"]) == [key]
        assert port["port"] == settings.port
        assert ports[port["targetPort"]] == int(flags["--server-port"])
        assert flags.keys() <= {flag for each in command.params for flag in each.opts}
        assert flags["--cluster-name"] == cluster
        assert secret_at(pod, flags["--kubeconfig"]) == secret
        assert secret_at(pod, flags["--grpc-client-ca-file"]) == "serving"
        assert container["securityContext"] == own["spec"]["containers"][0]["securityContext"]
        assert pod["spec"]["securityContext"] == own["spec"]["securityContext"]
    assert all(selected_by(d["selector"]["matchLabels"]) == [k] for k, d in deployments.items())


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"estimators": {"clusters": [{"name": "a.b"}]}}, "cannot be a Service's name"),
        ({"estimators": {"clusters": [{"name": "a"}] * 2}}, "has a more than once"),
        ({"estimators": ESTIMATORS | {"tls": {"serverSecret": "s"}}}, "both ends use TLS"),
        ({"image": ""}, "image is required"),
        ({"config": {"workerLostTimout": "5m"}}, "config is not valid:\n  workerLostTimout: unk"),
        ({"config": {"adapters": "pod"}}, "adapters: must be a mapping"),
        ({"config": {"metrics": {"bindAddress": ":1"}}}, "config.metrics cannot be set"),
        ({"configFile": OURS + "placement: {dar: true}"}, "configFile is not .*\n  placement.dar"),
        ({"configFile": SCHEDULER + "profiles: [{plugin: {}}]"}, r"profiles\[0\].plugin: unknown"),
        ({"config": {"adapters": {"enabled": ["acme/job"]}}}, "acme/job is not in kinds"),
        ({"config": {"adapters": {"custom": [{"use": "sprak"}]}}}, "use: sprak"),
        ({"kinds": [DEFAULTS["kinds"][0] | {"declarative": True}]}, "adapters.custom does not"),
        ({"config": {"leaderElection": {"leaderElect": "False"}}}, "set replicas to 1"),
        ({"config": {"mode": "Nominate"}, "webhookOnly": True}, "webhookOnly needs the webhook"),
        ({"config": {"mode": "Nominate", "remotePods": {"enabled": True}}}, "needs mode Mirror"),
        ({"configFile": KUEUE}, "convert it with `dispatcher config check"),
        ({"configFile": f"{OURS}---\n{OURS}"}, "several documents"),
    ],
)
def test_values_that_could_not_work_are_refused_with_the_cause(values, cause):
    with pytest.raises(Refused, match=cause):
        rendered(**values)
