"""Virtual Nodes, their policies and the kubelet endpoint, or what is left once those are off."""

from collections.abc import Iterator
from contextlib import suppress

from dispatcher.app.permissions import virtual_node_policies
from dispatcher.fleet.virtual_nodes import is_in_use
from dispatcher.kube.errors import Forbidden, KubeError, Unauthorized
from dispatcher.kube.meta import is_terminating, true_condition
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.node_names import name_prefix, node_name
from dispatcher.telemetry.findings import Finding, fault, listed, warning
from dispatcher.tools.doctor.facts import Facts, Unread, endpoint_of, known

_SEE_THE_LOG = "Check that the dispatcher runs with these settings, and read its log"
# Go's words. Python ends a failed handshake without always sending a TLS alert.
_HUNG_UP = "connection reset", "broken pipe", "EOF", "remote error: tls: "


def nodes(facts: Facts) -> Iterator[Finding]:
    origin = facts.installation.configuration.effective_origin
    ours = {_name(node): node for node in known(facts.remote_pods.nodes)}
    others = set(map(_name, known(facts.remote_pods.other_nodes)))
    wanted = {node_name(origin, cluster) for cluster in facts.workers}
    if taken := wanted & others:
        yield fault(
            f"Node {listed(taken)} is not ours, so the worker of that name has no virtual Node",
            "Delete that Node, or join the worker under another name",
        )
    if missing := wanted - others - ours.keys():
        yield fault(f"there is no virtual Node {listed(missing)}", _SEE_THE_LOG)
    if stale := [n for n, o in ours.items() if not (true_condition(o, "Ready") and endpoint_of(o))]:
        yield fault(f"virtual Node {listed(stale)} is not being kept up to date", _SEE_THE_LOG)
    members = {node_name(origin, cluster) for cluster in known(facts.manager.routing).clusters}
    if left := [name for name in ours.keys() - members if not is_in_use(ours[name])]:
        yield warning(f"virtual Node {listed(left)} has no worker", _SEE_THE_LOG)
    if alike := [name for name in others - wanted if name.startswith(name_prefix(origin))]:
        yield warning(
            f"Node {listed(alike)} is named as our virtual Nodes are, so the policy does not keep "
            "the dispatcher from deleting its Pods",
            "Rename that Node, or set another `origin` once no job runs",
        )


def policies(facts: Facts) -> Iterator[Finding]:
    enforced = known(facts.remote_pods.enforced_policies)
    expected = virtual_node_policies(facts.installation.configuration)
    remedy = "Upgrade the chart, or apply the policies and bindings that `helm template` prints"
    missing = [name for name in expected if name not in enforced]
    if len(missing) == len(expected):
        yield warning(
            "the chart's ValidatingAdmissionPolicies are not in force, so the dispatcher may write "
            "any Node and any Pod, and `kubectl drain` ends dispatched Pods",
            remedy,
        )
        return
    for name in missing:
        yield warning(
            f"ValidatingAdmissionPolicy {name} is not in force, so {expected[name]}", remedy
        )


def endpoint(facts: Facts) -> Iterator[Finding]:
    for address, answer in known(facts.remote_pods.probes).items():
        if error := known(answer):
            yield _endpoint_fault(f"the kubelet endpoint at {address}", error)


def _endpoint_fault(endpoint: str, error: KubeError) -> Finding:
    if isinstance(error, Unauthorized):
        return fault(
            f"the API server shows {endpoint} no client certificate",
            "Give the API server --kubelet-client-certificate, from its client authority or from "
            "remotePods.clientCaFile",
        )
    if isinstance(error, Forbidden):
        return fault(
            f"{endpoint} refuses the API server, whose user may not get nodes/proxy",
            "Bind the user of its --kubelet-client-certificate to system:kubelet-api-admin",
        )
    if "x509: " in str(error):
        return fault(
            f"the API server does not trust {endpoint}: {error}",
            "Give the endpoint a certificate for that address from the kubelets' authority, with "
            "the chart's kubeletEndpoint values or remotePods.certDir",
        )
    if any(words in str(error) for words in _HUNG_UP):
        return fault(
            f"{endpoint} hangs up on the API server, as it does if it does not trust its client "
            f"certificate: {error}",
            "Set remotePods.clientCaFile to the authority of its --kubelet-client-certificate",
        )
    return fault(
        f"the API server cannot use {endpoint}: {error}",
        "Check that the dispatcher runs, that firewalls and NetworkPolicies let the control plane "
        "reach that port, and that --kubelet-preferred-address-types has the Node's type",
    )


def leftovers(facts: Facts) -> Iterator[Finding]:
    """With the feature off. What the user may not read is passed over, as most never had it on."""
    origin, left = facts.installation.configuration.effective_origin, facts.remote_pods
    with suppress(Unread):
        ours = known(left.nodes)
        if facts.installation.is_assumed and any(true_condition(each, "Ready") for each in ours):
            return
        if in_use := [_name(node) for node in ours if is_in_use(node)]:
            yield warning(
                f"remotePods is off, but virtual Node {listed(in_use)} is kept for dispatched Pods",
                "It goes once they are deleted. If it stays, the dispatcher has lost its rights "
                f"there: delete them with --force, and take finalizer {names.IN_USE} off the Node",
            )
        if idle := [_name(n) for n in ours if not (is_in_use(n) or is_terminating(n))]:
            yield warning(
                f"remotePods is off, but virtual Node {listed(idle)} is left",
                f"Run `kubectl delete node {' '.join(idle)}`",
            )
        if not in_use and (role := known(left.role)):
            yield warning(
                f"remotePods is off, but ClusterRole {_name(role)} still grants its rights",
                "Upgrade the chart again, which removes it and the policies",
            )
    with suppress(Unread):
        if stand_ins := listed(map(ObjectKey.of, known(left.stand_ins))):
            yield warning(
                f"remotePods is off, but stand-in Pod {stand_ins} is left",
                f"Run `kubectl delete pods -A -l {names.STAND_IN}={origin}`",
            )


def _name(obj: Json) -> str:
    return ObjectKey.of(obj).name
