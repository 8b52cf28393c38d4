"""What a Pod cannot start without."""

import pytest

from dispatcher.kube.needs import Need, needs_in


def mounting(**source):
    container = {"volumeMounts": [{"name": "v"}]}
    return {"containers": [container], "volumes": [{"name": "v", **source}]}


def unmounted(**source):
    return mounting(**source) | {"containers": [{}]}


def with_env(**reference):
    return {"initContainers": [{"env": [{"name": "A", "valueFrom": reference}]}]}


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (mounting(persistentVolumeClaim={"claimName": "x"}), "PersistentVolumeClaim"),
        (unmounted(persistentVolumeClaim={"claimName": "x"}), "PersistentVolumeClaim"),
        ({"serviceAccountName": "x", "serviceAccount": "older"}, "ServiceAccount"),
        ({"serviceAccount": "x"}, "ServiceAccount"),
        ({"runtimeClassName": "x"}, "RuntimeClass"),
        ({"priorityClassName": "x"}, "PriorityClass"),
        (mounting(configMap={"name": "x", "optional": False}), "ConfigMap"),
        ({"volumes": [{"configMap": {"name": "x"}}]}, "ConfigMap"),
        (mounting(secret={"secretName": "x"}), "Secret"),
        (mounting(projected={"sources": [{"secret": {"name": "x"}}]}), "Secret"),
        (mounting(csi={"nodePublishSecretRef": {"name": "x"}}), "Secret"),
        (with_env(secretKeyRef={"name": "x"}), "Secret"),
        ({"containers": [{"envFrom": [{"configMapRef": {"name": "x"}}]}]}, "ConfigMap"),
    ],
)
def test_a_need(spec, kind):
    assert needs_in([spec]) == {(kind, "x")}


@pytest.mark.parametrize(
    "spec",
    [
        mounting(configMap={"name": "x", "optional": True}),
        mounting(secret={"secretName": "x", "optional": True}),
        with_env(configMapKeyRef={"name": "x", "optional": True}),
        unmounted(configMap={"name": "x"}),
        mounting(projected={"sources": [{"configMap": {"name": "kube-root-ca.crt"}}]}),
        mounting(configMap={"name": "openshift-service-ca.crt"}),
        mounting(configMap={"name": "istio-ca-root-cert"}),
        mounting(ephemeral={"volumeClaimTemplate": {"metadata": {"name": "x"}}}),
        {"imagePullSecrets": [{"name": "x"}]},
        {"ephemeralContainers": [{"envFrom": [{"secretRef": {"name": "x"}}]}]},
        {"serviceAccountName": "default"},
        {"priorityClassName": "system-node-critical"},
        mounting(persistentVolumeClaim={"claimName": "{{workflow.name}}"}),
        mounting(persistentVolumeClaim={"claimName": "data-$(params.name)"}),
        mounting(persistentVolumeClaim={"claimName": "../../secrets/x"}),
        {"containers": "x", "volumes": [None, 1, {"secret": []}], "runtimeClassName": ["x"]},
        None,
    ],
)
def test_no_need(spec):
    assert needs_in([spec]) == set()


def test_a_class_is_one_need_in_all_namespaces():
    assert str(Need.of("RuntimeClass", "team", "gvisor")) == "RuntimeClass gvisor"
