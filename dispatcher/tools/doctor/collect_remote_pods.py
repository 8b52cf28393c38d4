"""What the manager has of `remotePods`, and whether its API server reaches the kubelet endpoint."""

import asyncio
from collections.abc import Sequence

import anyio

from dispatcher.app.permissions import Permission
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import ApiError, KubeError, Unreachable
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.resources import CLUSTER_ROLES, NODES, PODS, Json, ObjectKey, Resource
from dispatcher.kueue import names
from dispatcher.kueue.node_names import role_name
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.doctor.facts import Fact, RemotePodFacts, Unread, endpoint_of, known
from dispatcher.tools.doctor.reader import FactReader

_ADMISSION = "admissionregistration.k8s.io"
POLICIES = Resource(_ADMISSION, "v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = Resource(
    _ADMISSION, "v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)
# Unlike /healthz, it needs the API server's certificate and rights. No Pod can have that name.
_PROBE = "/containerLogs/default/dispatcher_doctor/main"
_NO_SUCH_POD = 400


async def collect_remote_pods(reader: FactReader, configuration: Configuration) -> RemotePodFacts:
    origin = configuration.effective_origin
    role = ObjectKey("", role_name(origin))
    ours = Scope(labels=f"{names.VIRTUAL_NODE}={origin}")
    if not configuration.remote_pods.enabled:
        nodes, stand_ins, found = await asyncio.gather(
            reader.listing(NODES, ours),
            reader.listing(PODS, Scope(labels=f"{names.STAND_IN}={origin}", metadata_only=True)),
            reader.read(f"get ClusterRole {role}", reader.client.find(CLUSTER_ROLES, role)),
        )
        return RemotePodFacts(nodes, stand_ins=stand_ins, role=found)
    nodes, others, enforced = await asyncio.gather(
        reader.listing(NODES, ours),
        reader.listing(NODES, Scope(labels=f"{names.VIRTUAL_NODE}!={origin}", metadata_only=True)),
        _enforced_policies(reader),
    )
    return RemotePodFacts(nodes, others, enforced, await _probes(reader, nodes))


async def _enforced_policies(reader: FactReader) -> Fact[set[str]]:
    policies, bindings = await all_of(map(reader.listing, (POLICIES, POLICY_BINDINGS)))
    try:
        specs = [each["spec"] for each in known(bindings)]
        denying = {spec["policyName"] for spec in specs if "Deny" in spec["validationActions"]}
        return denying & {ObjectKey.of(each).name for each in known(policies)}
    except Unread as unread:
        return unread


async def _probes(
    reader: FactReader, nodes: Fact[Sequence[Json]]
) -> Fact[dict[str, Fact[KubeError | None]]]:
    """The Nodes normally share one address, so each address is tried once."""
    if isinstance(nodes, Unread):
        return nodes
    if await reader.denied([Permission("get", "", "nodes/proxy")]):
        return Unread("you may not get nodes/proxy, by which the kubelet endpoint is checked")
    by_endpoint = {at: ObjectKey.of(node).name for node in nodes if (at := endpoint_of(node))}
    answers = await all_of(_probe(reader, node, at.host) for at, node in by_endpoint.items())
    return dict(zip(map(str, by_endpoint), answers, strict=True))


async def _probe(reader: FactReader, node: str, host: str) -> Fact[KubeError | None]:
    if host in ("127.0.0.1", "::1"):
        return Unread(
            f"an API server's node proxy does not call {host}, so the endpoint was not tried",
            "Try `kubectl logs` for a running job",
        )
    with anyio.move_on_after(reader.timeout):
        try:
            await reader.client.call_kubelet(node, _PROBE)
        except KubeError as error:
            return None if isinstance(error, ApiError) and error.code == _NO_SUCH_POD else error
        return ApiError(200, "something else answers there")
    return Unreachable(f"there was no answer within {reader.timeout:g}s")
