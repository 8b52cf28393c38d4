"""The manager's virtual Nodes, one for each worker, and the caches of the Pods bound to them.

Each Node's Pods have a watch of their own, as a kubelet's have. No label would do: a Pod that is
not ours can be bound there too. Nor are the manager's other Pods ever read.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio
from anyio.abc import TaskGroup

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import NODES, PODS, Json, ObjectKey
from dispatcher.kube.selectors import Selector
from dispatcher.kube.signal import Signal
from dispatcher.kueue import names
from dispatcher.kueue.binding import is_bound
from dispatcher.kueue.node_names import node_name
from dispatcher.settings.configuration import Configuration

_UNPACKED_BYTES = 128 << 10  # for each Node; some 50 Pods


def cluster_of(node: Json) -> str:
    """The worker that one of our Nodes stands for."""
    return annotations_of(node).get(names.CLUSTER, "")


def is_in_use(node: Json) -> bool:
    """Whether it has the finalizer that keeps it for its dispatched Pods."""
    return names.IN_USE in node["metadata"].get("finalizers", ())


def awaits_kubelet(pod: Json) -> bool:
    """Whether it was deleted with a grace period, which only its Node's kubelet ends."""
    return bool(pod["metadata"].get("deletionGracePeriodSeconds"))


class NodePods:
    """The Pods on one of our Nodes."""

    def __init__(self, node: str, cluster: str) -> None:
        self.node = node
        self.cluster = cluster
        scope = Scope(fields=f"spec.nodeName={node}")
        self.informer = Informer(PODS, scope, unpacked_bytes=_UNPACKED_BYTES)
        self._by_is_bound = Index(self.informer.cache, lambda pod: [is_bound(pod)])
        self._lifetime = anyio.CancelScope()

    @property
    def has_dispatched(self) -> bool:
        """Whether any is a job itself, ended or not."""
        return True in self._by_is_bound

    async def run(self, client: Client) -> None:
        with self._lifetime:
            await self.informer.run(client)

    def stop(self) -> None:
        self._lifetime.cancel()


class VirtualNodes:
    def __init__(self, manager: ManagerCluster, configuration: Configuration) -> None:
        self.origin = origin = configuration.effective_origin
        self.nodes = Informer(NODES, Scope(labels=f"{names.VIRTUAL_NODE}={origin}"))
        self.pods: dict[str, NodePods] = {}
        """By the Node's name. A Node that is gone is here until its last Pod has gone too."""
        self.pod_changed: Signal[[Json | None, Json | None]] = Signal()
        self.pods_synced: Signal[[str]] = Signal()
        """The cache of the Pods on that worker's Node has become current."""
        self.forgotten: Signal[[]] = Signal()
        self._client = manager.client
        self._namespaces = manager.namespaces.cache
        self._shown = Selector.from_json(configuration.remote_pods.namespace_selector.as_json())
        self.selects_namespaces = bool(self._shown.requirements)
        self._nodes_of: dict[ObjectKey, tuple[str, ...]] = {}

    @property
    def is_synced(self) -> bool:
        return self.nodes.healthy and all(each.informer.healthy for each in self.pods.values())

    def shows(self, namespace: str) -> bool | None:
        """Whether `remotePods.namespaceSelector` matches. None if its labels are unknown."""
        if not self.selects_namespaces:
            return True
        found = self._namespaces.get(ObjectKey("", namespace))
        return self._shown.matches(labels_of(found)) if found else None

    def name_for(self, cluster: str) -> str:
        return node_name(self.origin, cluster)

    def node_for(self, cluster: str) -> Json | None:
        """None if there is none, or its name is taken by a Node that is not ours."""
        node = self.nodes.cache.get(ObjectKey("", self.name_for(cluster)))
        return node if node and cluster_of(node) == cluster else None

    def pod(self, key: ObjectKey) -> Json | None:
        """The Pod of that name, if it is bound to one of our Nodes. Anyone may have made it."""
        nodes = self._nodes_of.get(key)
        return self.pods[nodes[0]].informer.cache.get(key) if nodes else None

    @contextmanager
    def following_pods(
        self, listener: Callable[[Json | None, Json | None], None]
    ) -> Iterator[None]:
        """Reports each Pod that is there as new, and then each change."""
        with self.pod_changed.connected(listener):
            for pods in self.pods.values():
                for pod in pods.informer.cache.values():
                    listener(None, pod)
            yield

    def knows_pods_on(self, node: str) -> bool:
        return node in self.pods and self.pods[node].informer.healthy

    def record(self, pod: Json) -> None:
        """Takes in what a write returned."""
        if pods := self.pods.get(pod["spec"].get("nodeName", "")):
            pods.informer.cache.record(pod)

    async def patch_status(self, pod: Json, patch: Json) -> None:
        self.record(await self._client.patch(PODS, ObjectKey.of(pod), patch, subresource="status"))

    async def fail(self, pod: Json, reason: str, message: str) -> None:
        """Unless it has changed."""
        patch = {"status": {"phase": "Failed", "reason": reason, "message": message}}
        self.record(await self._client.patch_unchanged(PODS, pod, patch, subresource="status"))

    async def delete(self, pod: Json) -> None:
        """At once: nothing runs on a virtual Node, so there is nothing to wait for."""
        if lingering := await self._client.delete(PODS, pod, at_once=True):
            self.record(lingering)
        elif pods := self.pods.get(pod["spec"]["nodeName"]):
            pods.informer.cache.record_deletion(pod)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            with self.nodes.cache.changed.connected(partial(self._on_node, tasks)):
                await self.nodes.run(self._client)

    def _on_node(self, tasks: TaskGroup, old: Json | None, new: Json | None) -> None:
        name = ObjectKey.of(new or old or {}).name
        if not new:
            self._forget_if_gone(name)
        elif name not in self.pods:
            self.pods[name] = pods = NodePods(name, cluster_of(new))
            pods.informer.cache.changed.connect(partial(self._on_pod, name))
            pods.informer.health_changed.connect(partial(self._on_health, pods))
            tasks.start_soon(pods.run, self._client)

    def _on_health(self, pods: NodePods) -> None:
        if pods.informer.healthy:
            self.pods_synced.emit(pods.cluster)
            self._forget_if_gone(pods.node)

    def _on_pod(self, node: str, old: Json | None, new: Json | None) -> None:
        """A name can move between Nodes, whose watches report that in either order."""
        key = ObjectKey.of(new or old or {})
        others = tuple(each for each in self._nodes_of.pop(key, ()) if each != node)
        if nodes := (node, *others) if new else others:
            self._nodes_of[key] = nodes
        self.pod_changed.emit(old, new)
        self._forget_if_gone(node)

    def _forget_if_gone(self, node: str) -> None:
        pods = self.pods.get(node)
        is_empty = pods and pods.informer.healthy and not pods.informer.cache
        if is_empty and ObjectKey("", node) not in self.nodes.cache:
            self.pods.pop(node).stop()
            self.forgotten.emit()
