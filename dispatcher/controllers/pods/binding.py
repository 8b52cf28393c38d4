"""Binds each dispatched Pod to its worker's virtual Node, so that it answers under its own name.

A binding cannot be undone, so it waits until the Pod can go nowhere else: until it has ended, or
Kueue has lifted its gate. From then on, Kueue answers an eviction by deleting the Pod.
"""

from contextlib import ExitStack
from typing import NamedTuple

import anyio

from dispatcher.controllers.pods.nodes import NodeController
from dispatcher.controllers.workload.observer import Observer
from dispatcher.fleet.virtual_nodes import VirtualNodes, awaits_kubelet
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import (
    is_terminating,
    owners_of,
    status_of,
    timestamp,
    uid_of,
    with_entry,
)
from dispatcher.kube.pods import has_ended
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, binding, names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.podsets import gates_of
from dispatcher.kueue.workload import Workload

# Any other gate is Kueue's promise to wait, or the owner's, whose removal would reach the copy.
_IDLE_GATES = {names.REMOTE_GATE, f"{api.GROUP}/topology"}
_UNBOUND = "unbound"


class _Target(NamedTuple):
    cluster: str
    job_uid: str
    may_add_tolerations: bool
    """Kueue deletes a Workload whose Pod has other tolerations, unless it is admitted."""


class BindingController:
    def __init__(
        self, observer: Observer, nodes: VirtualNodes, node_controller: NodeController
    ) -> None:
        self._observer = observer
        self._manager = manager = observer.manager
        self._nodes = nodes
        self._node_controller = node_controller
        self._pods = manager.jobs.get(PODS) or Informer(PODS, Scope(labels=api.MANAGED_PODS))
        self._due = Index(self._pods.cache, lambda pod: [_UNBOUND] if _is_due(pod) else [])
        self._queue = WorkQueue("pod", self._reconcile)

    async def run(self) -> None:
        manager = self._manager
        with ExitStack() as term:
            term.callback(self._pods.cache.indexes.remove, self._due)
            term.enter_context(self._pods.cache.changed.connected(self._on_pod))
            term.enter_context(manager.workloads.cache.changed.connected(self._on_workload))
            for changed in self._nodes.nodes.cache.changed, manager.namespaces.cache.changed:
                term.enter_context(changed.connected(self._enqueue_all))
            term.enter_context(self._observer.fleet.worker_changed.connected(self._enqueue_all))
            self._enqueue_all()
            async with anyio.create_task_group() as tasks:
                if PODS not in manager.jobs:
                    tasks.start_soon(self._pods.run, manager.client)
                await self._queue.run()

    def _enqueue_all(self, *_: object) -> None:
        for key in self._due.keys_with(_UNBOUND):
            self._queue.add_low_priority(key)

    def _on_pod(self, _old: Json | None, new: Json | None) -> None:
        if new and _is_due(new):
            self._queue.add(ObjectKey.of(new))

    def _on_workload(self, _old: Json | None, new: Json | None) -> None:
        for owner in owners_of(new) if new and _UNBOUND in self._due else ():
            if self._due.values_for(key := ObjectKey.of(new or {})._replace(name=owner["name"])):
                self._queue.add(key)

    async def _reconcile(self, key: ObjectKey) -> None:
        pod = self._pods.cache.get(key)
        if not (pod and _is_due(pod) and self._nodes.shows(key.namespace)):
            return
        if target := self._target_of(pod):
            async with self._node_controller.protecting(target.cluster) as node:
                if node:
                    await self._bind(pod, target, node)

    def _target_of(self, pod: Json) -> _Target | None:
        observer, workloads = self._observer, self._manager.workloads.cache
        keys = (k for k in observer.workloads_of(pod) if k.namespace == ObjectKey.of(pod).namespace)
        found = (Workload(workloads[key]) for key in keys)
        ours = (w for w in found if any(observer.routes.of(check.name) for check in w.checks))
        workload = next(ours, None)
        is_admitted = bool(workload and workload.is_admitted and not workload.eviction)
        if has_ended(pod):  # perhaps in an earlier attempt, or before the commit
            cluster = self._worker_with_result_of(pod)
            return _Target(cluster, uid_of(pod), is_admitted or not workload) if cluster else None
        if not (workload and is_admitted and workload.cluster_name and workload.owner):
            return None
        job_uid = uid_of(pod) if workload.owner.kind == PODS.kind else workload.owner.uid
        return _Target(workload.cluster_name, job_uid, may_add_tolerations=True)

    def _worker_with_result_of(self, pod: Json) -> str | None:
        fleet = self._observer.fleet
        for cluster, worker in fleet.workers.items():
            copies = worker.copies.get(PODS)
            copy = copies.cache.get(ObjectKey.of(pod)) if copies else None
            if copy and fleet.is_ours(copy, cluster) and has_ended(copy):
                stamp = Stamp.on(copy)
                if stamp and stamp.job_uid == uid_of(pod):
                    return cluster
        return None

    async def _bind(self, pod: Json, target: _Target, node: str) -> None:
        """The writes are conditional, so the gates that come off are those that were seen."""
        client, cache = self._manager.client, self._pods.cache
        if not binding.is_bound(pod):
            status = _with_condition(pod, binding.bound_condition(target.job_uid))
            cache.record(pod := await client.replace_status(PODS, pod, status))
        spec: Json = {"schedulingGates": None}
        if target.may_add_tolerations:
            spec["tolerations"] = binding.lasting_tolerations(pod)
        cache.record(pod := await client.patch_unchanged(PODS, pod, {"spec": spec}))
        # The chart's admission policy asks for the label.
        await client.bind(pod, node, {names.VIRTUAL_NODE: self._nodes.origin})


class BoundPodDeleter:
    """Confirms the deletion of a bound Pod as its kubelet would, also with `remotePods` off.

    It does so at once, since the copy is removed only after the Pod, as an unbound Pod's is.
    """

    def __init__(self, client: Client, nodes: VirtualNodes) -> None:
        self._client = client
        self._nodes = nodes
        self._queue = WorkQueue("pod", self._reconcile)

    async def run(self) -> None:
        with self._nodes.following_pods(self._on_pod):
            await self._queue.run()

    def _on_pod(self, _old: Json | None, new: Json | None) -> None:
        if new and is_terminating(new) and binding.is_bound(new):
            self._queue.add(ObjectKey.of(new))

    async def _reconcile(self, key: ObjectKey) -> None:
        pod = self._nodes.pod(key)
        if not (pod and is_terminating(pod) and binding.is_bound(pod)):
            return
        # Kueue counts a bound Pod until it fails, and would delete its replacement as surplus.
        if not has_ended(pod):
            status = _with_condition(pod, {"type": "Ready", "status": "False"})
            pod = await self._client.replace_status(PODS, pod, status | {"phase": "Failed"})
            self._nodes.record(pod)
        if awaits_kubelet(pod):
            await self._nodes.delete(pod)


def _is_due(pod: Json) -> bool:
    """Whether, as far as the Pod tells, it can be bound now."""
    if not binding.is_bindable(pod) or pod["spec"].get("nodeName") or is_terminating(pod):
        return False
    gates = set(gates_of(pod["spec"]))
    is_held = names.REMOTE_GATE in gates or binding.is_bound(pod)
    return is_held and (gates <= _IDLE_GATES or has_ended(pod))


def _with_condition(pod: Json, condition: Json) -> Json:
    status, entry = status_of(pod), condition | {"lastTransitionTime": timestamp()}
    return status | {"conditions": with_entry(status.get("conditions"), entry, key="type")}
