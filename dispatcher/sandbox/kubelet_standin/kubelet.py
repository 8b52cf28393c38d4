"""Registers the Node, binds Pods to it, reports their status and confirms their deletion."""

import math
import ssl
import time

from dispatcher.kube.client import Client
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import (
    annotations_of,
    condition_of,
    is_terminating,
    timestamp,
    uid_of,
    version_of,
)
from dispatcher.kube.pods import has_ended
from dispatcher.kube.resources import NODES, PODS, Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.kubelet_standin.pod import PretendPod
from dispatcher.sandbox.kubelet_standin.server import KubeletServer
from dispatcher.sandbox.kubelet_standin.status import unschedulable
from dispatcher.sandbox.manifests import NODE, UNSCHEDULABLE_ON
from dispatcher.sandbox.resources import BINDINGS, new

_SCHEDULER = "default-scheduler"
_HEARTBEAT_SECONDS = 10


class Kubelet:
    def __init__(self, cluster: str, client: Client, tls: ssl.SSLContext) -> None:
        self._cluster = cluster
        self._client = client
        pods = Informer(PODS)
        self._pods = pods.cache
        self._on_node: dict[ObjectKey, PretendPod] = {}
        self._server = KubeletServer(self._on_node, tls)
        self._queue = WorkQueue("pod", self._reconcile)
        self._heartbeats = WorkQueue("node", self._report_node)
        self._heartbeats.add(NODE)
        self._ready_since = timestamp()
        self._pods.changed.connect(self._pod_changed)
        self.informers = [pods]
        self.loops = [self._heartbeats.run, self._queue.run, self._server.run]

    async def _report_node(self, name: str) -> None:
        """The Node has no capacity, so that an estimator counts only the Nodes of its test."""
        ready = {
            "type": "Ready",
            "status": "True",
            "reason": "KubeletReady",
            "lastHeartbeatTime": timestamp(),
            "lastTransitionTime": self._ready_since,
        }
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.port}},
            "conditions": [ready],
        }
        node = new(NODES, name, status=status)
        for subresource in ("", "status"):
            await self._client.apply(NODES, node, manager=NODE, subresource=subresource)
        self._heartbeats.add_after(name, _HEARTBEAT_SECONDS)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if old and (pretend := self._on_node.get(ObjectKey.of(old))):
            if new and uid_of(new) == uid_of(pretend.latest):
                pretend.observe(new, time.time())
            else:
                self._on_node.pop(ObjectKey.of(old)).observe(old, time.time(), is_gone=True)
        if new and _is_ours(new):
            self._queue.add(ObjectKey.of(new))

    async def _reconcile(self, key: ObjectKey) -> None:
        pod = self._pods.get(key)
        if not pod or not _is_ours(pod):
            return
        if has_ended(pod):
            if pod["metadata"].get("deletionGracePeriodSeconds"):
                await self._client.delete(PODS, pod, at_once=True)
        elif pod["spec"].get("nodeName") or is_terminating(pod):
            await self._run(key, pod)
        else:
            await self._schedule(pod)

    async def _schedule(self, pod: Json) -> None:
        if self._cluster not in annotations_of(pod).get(UNSCHEDULABLE_ON, "").split(","):
            key = ObjectKey.of(pod)
            binding = new(BINDINGS, key.name, key.namespace, target={"kind": "Node", "name": NODE})
            binding["metadata"]["uid"] = uid_of(pod)
            await self._client.create(BINDINGS, binding)
        elif (condition_of(pod, "PodScheduled") or {}).get("reason") != "Unschedulable":
            await self._write_status(pod, unschedulable(pod))

    async def _run(self, key: ObjectKey, pod: Json) -> None:
        if key not in self._on_node:
            self._on_node[key] = PretendPod(self._cluster, pod, time.time())
        pretend = self._on_node[key]
        if status := pretend.next_status(time.time()):
            await self._write_status(pod, status)
            pretend.confirm()
        if pretend.due < math.inf:
            self._queue.add_after(key, pretend.due - time.time())

    async def _write_status(self, pod: Json, status: Json) -> None:
        patch = {"metadata": {"resourceVersion": version_of(pod)}, "status": status}
        key = ObjectKey.of(pod)
        self._pods.record(await self._client.patch(PODS, key, patch, subresource="status"))


def _is_ours(pod: Json) -> bool:
    spec = pod["spec"]
    if node := spec.get("nodeName"):
        return bool(node == NODE)
    return spec["schedulerName"] == _SCHEDULER and not spec.get("schedulingGates")
