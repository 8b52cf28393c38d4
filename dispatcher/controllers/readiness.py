"""Copies the readiness of a StatefulSet's or LeaderWorkerSet's Pods to the manager's gated Pods.

Kueue's `waitForPodsReady` looks at the Pods on the manager, and evicts a job that is unready.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import anyio

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.pods import RemotePod
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import ServingAdapter
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Scope
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import (
    annotations_of,
    is_terminating,
    labels_of,
    status_of,
    timestamp,
    true_condition,
    uid_of,
    with_entry,
)
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, names
from dispatcher.kueue.binding import is_bound
from dispatcher.kueue.podsets import gates_of
from dispatcher.kueue.workload import Workload

_POLL = Backoff(first=1, longest=60)
"""Of the caches, for changes to a Workload or a worker's health."""


class _ServingJob(NamedTuple):
    adapter: ServingAdapter
    key: ObjectKey

    def __str__(self) -> str:
        return f"{self.adapter.resource.kind} {self.key}"


class _Container(NamedTuple):
    """Never a restart or an exit, for which a LeaderWorkerSet's controller replaces the group."""

    name: str
    is_ready: bool
    running_since: str | None
    waiting_for: str | None

    @classmethod
    def all_of(cls, pod: Json) -> tuple["_Container", ...]:
        return tuple(map(cls._of, status_of(pod).get("containerStatuses") or ()))

    @classmethod
    def _of(cls, status: Json) -> "_Container":
        state = status.get("state") or {}
        running, waiting = state.get("running") or {}, state.get("waiting") or {}
        is_ready = bool(status.get("ready"))
        return cls(status["name"], is_ready, running.get("startedAt"), waiting.get("reason"))

    def as_status(self) -> Json:
        state = (
            {"running": {"startedAt": self.running_since}}
            if self.running_since
            else {"waiting": {"reason": self.waiting_for}}
        )
        return {"name": self.name, "ready": self.is_ready, "state": state}


class _PodState(NamedTuple):
    is_running: bool = False
    is_ready: bool = False
    containers: tuple[_Container, ...] = ()
    """From which kubectl counts READY. They are known only with `remotePods`."""

    @classmethod
    def of(cls, pod: Json) -> "_PodState":
        is_ready = true_condition(pod, "Ready") is not None
        is_running = is_ready or status_of(pod).get("phase") == "Running"
        return cls(is_running, is_ready, _Container.all_of(pod))

    @classmethod
    def of_remote(cls, pod: RemotePod | None, copy: Json) -> "_PodState":
        if not pod or pod.copy.uid != uid_of(copy) or pod.state.is_terminating:
            return cls()
        is_running = pod.state.is_ready or pod.state.phase == "Running"
        return cls(is_running, pod.state.is_ready, _Container.all_of(pod.json))

    def shown_on(self, pod: Json) -> "_PodState":
        """Only a bound Pod shows containers, and none that the worker has injected."""
        own = {each["name"] for each in pod["spec"]["containers"]} if is_bound(pod) else set()
        return self._replace(containers=tuple(c for c in self.containers if c.name in own))


class ReadinessController:
    def __init__(
        self, manager: ManagerCluster, fleet: Fleet, adapters: Iterable[JobAdapter]
    ) -> None:
        self._manager = manager
        self._fleet = fleet
        self._adapters = [each for each in adapters if isinstance(each, ServingAdapter)]
        self._pods = manager.jobs.get(PODS) or Informer(PODS, Scope(labels=api.MANAGED_PODS))
        self._pods_of = Index(self._pods.cache, self._jobs_of)
        self._queue = WorkQueue("job", self._reconcile)
        self._polls: dict[_ServingJob, int] = {}
        self._followed: dict[str, Worker] = {}
        self._subscriptions: dict[str, ExitStack] = {}

    async def run(self) -> None:
        with ExitStack() as term:
            term.callback(self._pods.cache.indexes.remove, self._pods_of)
            if not self._adapters:
                return
            term.callback(self._unfollow_all)
            term.enter_context(self._pods.cache.changed.connected(self._on_pod))
            term.enter_context(self._fleet.worker_changed.connected(self._follow))
            term.enter_context(self._fleet.pods.changed.connected(self._on_remote_pod))
            for adapter in self._adapters:
                changed = self._manager.jobs[adapter.resource].cache.changed
                term.enter_context(changed.connected(partial(self._on_job, adapter)))
            for name in self._fleet.workers:
                self._follow(name)
            for each in self._pods_of:
                self._queue.add(each)
            async with anyio.create_task_group() as tasks:
                if PODS not in self._manager.jobs:
                    tasks.start_soon(self._pods.run, self._manager.client)
                await self._queue.run()

    def _jobs_of(self, pod: Json) -> Iterator[_ServingJob]:
        # Any other Pod's status is its kubelet's.
        if names.REMOTE_GATE in gates_of(pod["spec"]) or is_bound(pod):
            for adapter in self._adapters:
                if name := adapter.parent_of(pod):
                    yield _ServingJob(adapter, ObjectKey(ObjectKey.of(pod).namespace, name))

    def _follow(self, name: str) -> None:
        worker = self._fleet.workers.get(name)
        if worker is self._followed.get(name):
            return
        if self._followed.pop(name, None):
            self._subscriptions.pop(name).close()
        if worker:
            self._followed[name] = worker
            self._subscriptions[name] = subscriptions = ExitStack()
            for adapter in self._adapters:
                changed = worker.copies[adapter.resource].cache.changed
                subscriptions.enter_context(changed.connected(partial(self._on_job, adapter)))

    def _unfollow_all(self) -> None:
        for subscriptions in self._subscriptions.values():
            subscriptions.close()

    def _on_pod(self, _old: Json | None, new: Json | None) -> None:
        for each in self._jobs_of(new) if new else ():
            self._enqueue(each)

    def _on_remote_pod(self, old: RemotePod | None, new: RemotePod | None) -> None:
        for pod in filter(None, (old, new)):
            for adapter in self._adapters:
                if adapter.resource == pod.copy.kind:
                    self._enqueue(_ServingJob(adapter, pod.copy.key))

    def _on_job(self, adapter: ServingAdapter, old: Json | None, new: Json | None) -> None:
        self._enqueue(_ServingJob(adapter, ObjectKey.of(new or old or {})))

    def _enqueue(self, changed: _ServingJob) -> None:
        self._polls.pop(changed, None)
        self._queue.add(changed)

    async def _reconcile(self, parent: _ServingJob) -> None:
        pods = [pod for pod in self._pods_of[parent] if not is_terminating(pod)]
        job = self._manager.jobs[parent.adapter.resource].cache.get(parent.key)
        # The Pods of a set that is in no queue may be jobs themselves, with a status of their own.
        if not (pods and job) or parent.adapter.why_not_held(job, ()):
            self._polls.pop(parent, None)
            return
        self._polls[parent] = polls = self._polls.get(parent, 0) + 1
        self._queue.add_after(parent, _POLL.delay(polls))
        clusters = {ObjectKey.of(pod): self._cluster_of(pod) for pod in pods}
        states = dict.fromkeys((key for key in clusters if not clusters[key]), _PodState())
        for cluster in filter(None, set(clusters.values())):
            keys = [key for key in clusters if clusters[key] == cluster]
            states |= self._states_on(cluster, parent, keys)
        for pod in pods:
            found = states.get(ObjectKey.of(pod))
            if found and (state := found.shown_on(pod)) != _PodState.of(pod):
                written = await self._manager.client.replace_status(
                    PODS, pod, _status_with(pod, state)
                )
                self._pods.cache.record(written)

    def _cluster_of(self, pod: Json) -> str | None:
        """None unless the Pod should be running."""
        # On eviction Kueue spares a Pod that has its gate, and keeps the quota while one runs.
        if api.ADMISSION_GATE in gates_of(pod["spec"]):
            return None
        name = annotations_of(pod).get(api.POD_GROUP_NAME) or labels_of(pod).get(
            api.POD_GROUP_NAME, ""
        )
        found = self._manager.workloads.cache.get(ObjectKey(ObjectKey.of(pod).namespace, name))
        workload = Workload(found) if found else None
        return workload.cluster_name if workload and workload.is_admitted else None

    def _states_on(
        self, cluster: str, parent: _ServingJob, keys: list[ObjectKey]
    ) -> dict[ObjectKey, _PodState]:
        """Empty while the copy cannot be seen, since its Pods may well be running."""
        adapter = parent.adapter
        worker = self._fleet.workers.get(cluster)
        if not worker or self._fleet.outage(cluster, adapter.resource):
            return {}
        if not (copy := worker.copies[adapter.resource].cache.get(parent.key)):
            return {}
        pods = self._fleet.pods
        if pods.is_forbidden(cluster):
            return dict.fromkeys(keys, _PodState(True, adapter.is_ready(copy)))
        if not pods.is_current(cluster):
            return {}
        return {key: _PodState.of_remote(pods.get(cluster, key), copy) for key in keys}


def _status_with(pod: Json, state: _PodState) -> Json:
    """Never a final phase or an IP address: the manager's controllers would act on those."""
    status = status_of(pod)
    conditions = status.get("conditions")
    if state.is_ready != _PodState.of(pod).is_ready:
        ready = {"type": "Ready", "status": str(state.is_ready), "lastTransitionTime": timestamp()}
        conditions = with_entry(conditions, ready, key="type")
    phase = "Running" if state.is_running else "Pending"
    containers = [each.as_status() for each in state.containers]
    return status | {"phase": phase, "conditions": conditions, "containerStatuses": containers}
