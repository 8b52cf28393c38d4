from dataclasses import replace

import pytest

from dispatcher.app.permissions import Permission, virtual_node_policies
from dispatcher.kube.errors import ApiError, Forbidden, Unauthorized, Unreachable
from dispatcher.kube.resources import CLUSTER_ROLES, NODES, PODS
from dispatcher.kueue import names
from dispatcher.sandbox.resources import new
from dispatcher.telemetry.findings import FindingStatus
from dispatcher.tools.doctor.facts import RemotePodFacts, Unread
from dispatcher.tools.doctor.rules import diagnose
from tests.unit.tools.doctor.facts import facts, settings, trouble, worker

ON = settings(remotePods={"enabled": True})
AT = "10.1.0.1:10250"
ROLE = new(CLUSTER_ROLES, "multikueue-virtual-nodes")


def node(worker, *, ready="True", address="10.1.0.1", finalizers=()):
    status = {
        "conditions": [{"type": "Ready", "status": ready}],
        "addresses": [{"type": "InternalIP", "address": address}] if address else [],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
    }
    made = new(NODES, f"multikueue-{worker}", status=status)
    made["metadata"]["finalizers"] = list(finalizers)
    return made


def when_on(**changes):
    real = [new(NODES, "real")]
    healthy = RemotePodFacts([node("a"), node("b")], real, virtual_node_policies(ON), {AT: None})
    given = facts(installation={"configuration": ON})
    return replace(given, remote_pods=replace(healthy, **changes))


def when_off(**found):
    return replace(facts(), remote_pods=RemotePodFacts(**found))


def test_the_check_is_there_only_with_the_feature_or_its_leftovers():
    def statuses(given):
        return [each.status for each in diagnose(given).findings if each.check == "remote-pods"]

    hidden = Unread("you may not")

    assert statuses(when_on()) == [FindingStatus.OK]
    assert statuses(when_off()) == statuses(when_off(nodes=hidden, stand_ins=hidden)) == []


def test_without_the_settings_a_node_that_is_kept_ready_is_no_leftover():
    assumed = facts(installation={"is_assumed": True}, a=worker(has_needless_exec=True))

    def with_node(ready):
        return replace(assumed, remote_pods=RemotePodFacts([node("a", ready=ready)]))

    assert trouble(with_node("True")) == []
    assert len(trouble(with_node("Unknown"))) == 1


@pytest.mark.parametrize(
    ("given", "status", "words"),
    [
        (when_on(nodes=[node("a")]), "Fault", "no virtual Node multikueue-b"),
        (when_on(nodes=[node("a")], other_nodes=[node("b")]), "Fault", "multikueue-b is not ours"),
        (when_on(nodes=[node("a"), node("b", ready="Unknown")]), "Fault", "b is not being kept"),
        (when_on(nodes=[node("a"), node("b", address="")]), "Fault", "b is not being kept"),
        (when_on(nodes=[*map(node, "abc")]), "Warning", "multikueue-c has no worker"),
        (when_on(other_nodes=[node("real")]), "Warning", "multikueue-real is named as our"),
        (when_on(enforced_policies=[]), "Warning", "may write any Node and any Pod"),
        (when_on(enforced_policies=[*virtual_node_policies(ON)][:3]), "Warning", "turn unready"),
        (when_on(probes=Unread("you may not")), "NotChecked", "you may not"),
        (when_off(nodes=[node("a")]), "Warning", "multikueue-a is left"),
        (when_off(nodes=[node("a", finalizers=[names.IN_USE])], role=ROLE), "Warning", "is kept"),
        (when_off(role=ROLE), "Warning", "still grants its rights"),
        (when_off(stand_ins=[new(PODS, "pod", "team")]), "Warning", "Pod team/pod is left"),
    ],
)
def test_each_fault_is_named_once(given, status, words):
    [line] = trouble(given)

    assert line.startswith(f"{status} manager remote-pods: ")
    assert words in line


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (Unauthorized(401, ""), "--kubelet-client-certificate, from"),
        (Forbidden(403, ""), "system:kubelet-api-admin"),
        (ApiError(503, "tls: failed to verify certificate: x509: unknown"), "kubeletEndpoint"),
        (ApiError(503, "remote error: tls: unknown certificate authority"), "Set remotePods.cli"),
        (ApiError(503, "read: connection reset by peer"), "Set remotePods.clientCaFile"),
        (Unreachable("there was no answer within 10s"), "NetworkPolicies"),
    ],
)
def test_each_failure_of_the_endpoint_has_its_own_remedy(error, remedy):
    findings = diagnose(when_on(probes={AT: error})).findings

    [found] = [each for each in findings if each.status is FindingStatus.FAULT]

    assert AT in found.message
    assert remedy in found.remedy


def test_a_worker_without_the_rights_for_pods_loses_only_those_features():
    lacking = [Permission("watch", "", "pods"), Permission("create", "", "pods/exec")]
    given = facts(installation={"configuration": ON, "adapters": []}, a=worker(denied=lacking))

    state, streams = trouble(replace(given, remote_pods=when_on().remote_pods))

    assert state.startswith("Warning a permissions: its kubeconfig may not watch pods, which")
    assert state.endswith("what its Pods are doing")
    assert streams.startswith("Warning a permissions: its kubeconfig may not create pods/exec")
