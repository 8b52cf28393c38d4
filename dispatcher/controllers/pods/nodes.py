"""Keeps a virtual Node for each worker, and sends its heartbeats.

Pod GC fails and deletes the Pods of a Node that is gone, and a dispatched Pod is the job itself. So
while one is bound to a Node, that has a finalizer and is kept, whoever wants it gone. At other
times it has none, so that it goes with the ClusterRole that owns it, also after an uninstall.

A Node is Ready even while its worker is unreachable, or the control plane would act on its Pods.
"""

import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import anyio
import structlog

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.virtual_nodes import VirtualNodes, cluster_of, is_in_use
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import AlreadyExists, Forbidden, NotFound
from dispatcher.kube.meta import (
    condition_of,
    is_terminating,
    merge_patch,
    merged,
    reference_to,
    status_of,
    timestamp,
    with_entry,
)
from dispatcher.kube.resources import (
    CLUSTER_ROLES,
    LEASES,
    NODE_LEASE_NAMESPACE,
    NODES,
    PODS,
    Json,
    ObjectKey,
)
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import names
from dispatcher.kueue.binding import is_bound
from dispatcher.kueue.node_names import role_name
from dispatcher.settings.configuration import RemotePodSettings

log = structlog.get_logger()

HEARTBEAT_SECONDS = 10  # as a kubelet's; the control plane waits for 40 or 50
LINGER_SECONDS = 5  # or Pods that run one after another would cost two writes of the Node each
_LEASE_SECONDS = 40
_RETRY_TAKEN_SECONDS = 60

_TAINT = {"key": names.VIRTUAL_NODE, "effect": "NoSchedule"}
# There is no kubernetes.io/os, by which most DaemonSets select. Nor is there a hostname, which
# would make it an empty domain for Pods that spread over hosts.
_LABELS = {
    "node-role.kubernetes.io/virtual-node": "",
    "node.kubernetes.io/exclude-disruption": "true",  # or ours could pass for a zone's outage
    "node.kubernetes.io/exclude-from-external-load-balancers": "true",
    "kubernetes.azure.com/managed": "false",  # or Azure's node controller deletes it
    "type": "virtual-kubelet",  # many DaemonSets avoid this
}
_ANNOTATIONS = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
_NO_ROOM = {"cpu": "0", "memory": "0", "pods": "0"}  # even for a Pod that tolerates everything
_CONDITIONS = {
    "MemoryPressure": "False",
    "DiskPressure": "False",
    "PIDPressure": "False",
    "Ready": "True",
}


class NodeController:
    """With `remotePods` off, it removes each Node as soon as that is safe."""

    def __init__(
        self, client: Client, nodes: VirtualNodes, fleet: Fleet, settings: RemotePodSettings
    ) -> None:
        self._client = client
        self._nodes = nodes
        self._fleet = fleet
        self._settings = settings
        self._queue = WorkQueue("cluster", self._reconcile)
        self._heartbeats = WorkQueue("cluster", self._renew_lease)
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._bindings: Counter[str] = Counter()
        self._needed_at: dict[str, float] = {}
        self._kubelet_version = ""

    async def run(self) -> None:
        nodes = self._nodes
        with (
            nodes.nodes.cache.changed.connected(self._on_node),
            nodes.nodes.health_changed.connected(self._enqueue_all),
            nodes.pods_synced.connected(self._queue.add),
            nodes.pod_changed.connected(self._on_pod),
            self._fleet.worker_changed.connected(self._queue.add),
        ):
            self._enqueue_all()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._heartbeats.run)
                await self._queue.run()

    @asynccontextmanager
    async def protecting(self, cluster: str) -> AsyncIterator[str | None]:
        """Gives the name of a Node that a dispatched Pod may now be bound to, if there is one."""
        self._bindings[cluster] += 1
        try:
            async with self._locks[cluster]:
                if node := self._nodes.node_for(cluster):
                    node = await self._write(node, is_protected=True)
            yield ObjectKey.of(node).name if node and is_in_use(node) else None
        finally:
            self._bindings -= Counter([cluster])
            self._needed_at[cluster] = anyio.current_time()
            self._queue.add_after(cluster, LINGER_SECONDS)

    def _enqueue_all(self) -> None:
        for node in self._nodes.nodes.cache.values():
            self._on_node(None, node)
        for cluster in (*self._fleet.workers, *(p.cluster for p in self._nodes.pods.values())):
            self._queue.add(cluster)

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        for node in filter(None, (old, new)):
            self._queue.add(cluster_of(node))
        if new and not old:
            self._heartbeats.add(cluster_of(new))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if (pod := new or old) and bool(old and is_bound(old)) != bool(new and is_bound(new)):
            self._queue.add(self._nodes.pods[pod["spec"]["nodeName"]].cluster)

    async def _reconcile(self, cluster: str) -> None:
        if not self._nodes.nodes.healthy:
            return
        async with self._locks[cluster]:
            if node := self._nodes.node_for(cluster):
                await self._maintain(cluster, node)
            elif self._is_wanted(cluster) or self._has_bound_pods(cluster):
                await self._create(cluster)

    def _is_wanted(self, cluster: str) -> bool:
        is_member = cluster in self._fleet.workers or self._fleet.is_settling(cluster)
        return self._settings.enabled and is_member

    def _has_bound_pods(self, cluster: str) -> bool:
        pods = self._nodes.pods.get(self._nodes.name_for(cluster))
        return pods is not None and pods.has_dispatched

    async def _maintain(self, cluster: str, node: Json) -> None:
        is_leaving = is_terminating(node) or not self._is_wanted(cluster)
        is_needed = await self._is_needed(cluster, node, is_leaving=is_leaving)
        node = await self._write(node, is_protected=is_needed)
        if is_needed or self._is_wanted(cluster):
            await self._write_status(node)
        elif not is_terminating(node):
            await self._client.delete(NODES, node, if_unchanged=True)
            log.info("Removed a virtual Node", node=ObjectKey.of(node).name)

    async def _is_needed(self, cluster: str, node: Json, *, is_leaving: bool) -> bool:
        now, name = anyio.current_time(), ObjectKey.of(node).name
        if cluster in self._bindings or self._has_bound_pods(cluster):
            return True
        if not (is_leaving or is_in_use(node)):
            return False
        time_left = self._needed_at.get(cluster, -math.inf) + LINGER_SECONDS - now
        if time_left > 0:
            self._queue.add_after(cluster, time_left)
            return True
        # The cache may not show a binding yet.
        pods = await self._client.list(PODS, Scope(fields=f"spec.nodeName={name}"))
        if is_needed := any(map(is_bound, pods.items)):
            self._queue.add_after(cluster, LINGER_SECONDS)
        return is_needed

    async def _create(self, cluster: str) -> None:
        name = self._nodes.name_for(cluster)
        metadata = {"name": name, "ownerReferences": await self._owners()}
        node: Json = {"apiVersion": NODES.api_version, "kind": NODES.kind, "metadata": metadata}
        node = self._as_wanted(node, cluster, is_protected=self._has_bound_pods(cluster))
        node["status"] = await self._status_for(node)
        try:
            self._nodes.nodes.cache.record(await self._client.create(NODES, node))
        except AlreadyExists:
            log.warning(
                "A virtual Node's name is taken, so its worker's Pods are not shown; "
                "delete that Node, or rename the worker",
                node=name,
            )
            self._queue.add_after(cluster, _RETRY_TAKEN_SECONDS)
        else:
            log.info("Created a virtual Node", node=name)

    async def _owners(self) -> list[Json]:
        role = ObjectKey("", role_name(self._nodes.origin))
        with suppress(Forbidden, NotFound):
            return [reference_to(await self._client.get(CLUSTER_ROLES, role))]
        return []

    def _as_wanted(self, node: Json, cluster: str, *, is_protected: bool) -> Json:
        finalizers = node["metadata"].get("finalizers", [])
        if not is_protected:
            finalizers = [each for each in finalizers if each != names.IN_USE]
        elif not (is_in_use(node) or is_terminating(node)):
            finalizers = [*finalizers, names.IN_USE]
        metadata = {
            "labels": {**_LABELS, names.VIRTUAL_NODE: self._nodes.origin},
            "annotations": {**_ANNOTATIONS, names.CLUSTER: cluster},
            "finalizers": finalizers or None,
        }
        taints = node.get("spec", {}).get("taints", [])
        is_tainted = any(_TAINT.items() <= each.items() for each in taints)
        spec = {} if is_tainted else {"taints": [*taints, _TAINT]}
        return merged(node, {"metadata": metadata, "spec": spec})

    async def _write(self, node: Json, *, is_protected: bool) -> Json:
        wanted = self._as_wanted(node, cluster_of(node), is_protected=is_protected)
        if not (patch := merge_patch(node, wanted)):
            return node
        written = await self._client.patch_unchanged(NODES, node, patch)
        self._nodes.nodes.cache.record(written)
        return written

    async def _write_status(self, node: Json) -> None:
        if (status := await self._status_for(node)) != status_of(node):
            self._nodes.nodes.cache.record(await self._client.replace_status(NODES, node, status))

    async def _status_for(self, node: Json) -> Json:
        if not self._kubelet_version:  # kubeadm refuses to upgrade if a Node has none
            self._kubelet_version = (await self._client.version())["gitVersion"]
        conditions = status_of(node).get("conditions")
        for kind, status in _CONDITIONS.items():
            if (condition_of(node, kind) or {}).get("status") != status:
                conditions = with_entry(conditions, _condition(kind, status), key="type")
        settings = self._settings
        address = settings.node_address if settings.enabled else None
        port = settings.bind_address.port if address and settings.bind_address else 0
        wanted = {
            "addresses": [{"type": _address_type(node), "address": address}] if address else None,
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "capacity": _NO_ROOM,
            "allocatable": _NO_ROOM,
            "conditions": conditions,
            "nodeInfo": {"kubeletVersion": self._kubelet_version},
        }
        return merged(status_of(node), wanted)

    async def _renew_lease(self, cluster: str) -> None:
        if not (node := self._nodes.node_for(cluster)):
            return
        self._heartbeats.add_after(cluster, HEARTBEAT_SECONDS)
        name = ObjectKey.of(node).name
        metadata = {"namespace": NODE_LEASE_NAMESPACE, "name": name}
        lease = {
            "apiVersion": LEASES.api_version,
            "kind": LEASES.kind,
            "metadata": {**metadata, "ownerReferences": [reference_to(node)]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": _LEASE_SECONDS,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }
        await self._client.apply(LEASES, lease, manager=names.REPORTING_CONTROLLER)


def _address_type(node: Json) -> str:
    """kindnet routes a Node's Pod CIDR to its InternalIP, and exits if that is not possible."""
    return "ExternalIP" if node.get("spec", {}).get("podCIDR") else "InternalIP"


def _condition(kind: str, status: str) -> Json:
    return {
        "type": kind,
        "status": status,
        "reason": "VirtualNode",
        "message": "It stands for a worker cluster, whose health is on its MultiKueueCluster",
        "lastHeartbeatTime": timestamp(),
        "lastTransitionTime": timestamp(),
    }
