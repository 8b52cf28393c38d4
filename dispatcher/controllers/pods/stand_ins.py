"""Keeps a stand-in Pod on the manager for each Pod of a copy.

Each job has one write under way at most, and all wait in one line. So a job of thousands of Pods
delays another by one write, and together they use few of the manager client's connections.

A Pod is created without a status, so for a moment a stand-in has no mark. One that is found in that
state later cannot be told from a tenant's imitation. It is deleted, and never adopted.

A deleted stand-in is replaced, unless its Pod has ended. Pod GC deletes the oldest of those when
the manager has too many. To replace them would never end, and would push out all that are not ours.
"""

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import anyio

from dispatcher.controllers.pods import stand_in_spec
from dispatcher.controllers.workload.observer import Observer
from dispatcher.fleet.pod_lookup import PodLocation
from dispatcher.fleet.pods import RemotePod
from dispatcher.fleet.virtual_nodes import VirtualNodes, awaits_kubelet, cluster_of
from dispatcher.jobs.bases import ServingAdapter
from dispatcher.kube.errors import AlreadyExists, ApiError, Forbidden, NotFound
from dispatcher.kube.flowcontrol import Backoff, RateLimit
from dispatcher.kube.meta import controller_of, is_terminating, labels_of, uid_of
from dispatcher.kube.pods import has_ended
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.binding import is_bound
from dispatcher.kueue.workload import Workload

WRITES_PER_SECOND = 50  # a new Pod and its first status count as one
_WRITES_AT_ONCE = 4
_RETRY_REFUSED = Backoff(first=2, longest=120)
_RESYNC_DELAY_SECONDS = 1
_BY_LIMIT_RANGE = re.compile(r"(usage|ratio) per (Container|Pod) is")

_Write = Callable[[], Awaitable[None]]


class _RemoteName(NamedTuple):
    cluster: str
    key: ObjectKey


class _Refusal(NamedTuple):
    """The manager refuses a job's stand-ins, so they wait, and cost no request each."""

    count_in_a_row: int
    retry_at: float
    waiting: set[_RemoteName]


class StandInController:
    """Unless it is `enabled`, it only deletes."""

    def __init__(self, nodes: VirtualNodes, observer: Observer, *, enabled: bool) -> None:
        self.refused: Signal[[Json, str]] = Signal()
        """A job, and why one of its Pods is not shown."""
        self._nodes = nodes
        self._observer = observer
        self._manager, self._fleet = observer.manager, observer.fleet
        self._enabled = enabled
        self._kinds = {
            each.resource
            for each in observer.adapters
            if each.resource != PODS and not isinstance(each, ServingAdapter)
        }
        """The manager has the Pods of the other kinds already."""
        self._stand_ins: dict[_RemoteName, dict[ObjectKey, ObjectKey]] = {}
        """The marked Pods, each with its job."""
        self._shown_ended: set[str] = set()
        """The UIDs of the remote Pods that had a stand-in after their end."""
        self._due: defaultdict[ObjectKey, OrderedDict[_RemoteName, None]] = defaultdict(OrderedDict)
        self._refusals: dict[ObjectKey, _Refusal] = {}
        self._being_created: Counter[ObjectKey] = Counter()
        self._due_clusters: set[str] = set()
        self._jobs = WorkQueue("job", self._reconcile_job)
        self._unmarked = WorkQueue("pod", self._delete_unmarked)
        self._resyncs: WorkQueue[str] = WorkQueue("task", self._resync)
        self._writes = RateLimit(per_second=WRITES_PER_SECOND, at_once=_WRITES_AT_ONCE)
        self._one_unmarked_at_a_time = anyio.Lock()

    async def run(self) -> None:
        nodes, manager, fleet = self._nodes, self._manager, self._fleet
        with ExitStack() as term:
            term.enter_context(nodes.following_pods(self._on_pod))
            term.enter_context(nodes.pods_synced.connected(self._enqueue_cluster))
            term.enter_context(nodes.nodes.cache.changed.connected(self._on_node))
            term.enter_context(fleet.pods.changed.connected(self._on_remote_pod))
            term.enter_context(fleet.pods.health_changed.connected(self._enqueue_cluster))
            term.enter_context(fleet.claims.changed.connected(self._on_claim))
            term.enter_context(manager.namespaces.cache.changed.connected(self._on_namespace))
            for kind in self._kinds:
                term.enter_context(manager.jobs[kind].health_changed.connected(self._enqueue_all))
            self._enqueue_all()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._unmarked.run)
                tasks.start_soon(self._resyncs.run)
                await self._jobs.run()

    def _enqueue(self, job: ObjectKey, name: _RemoteName) -> None:
        self._due[job][name] = None
        self._jobs.add(job)

    def _enqueue_cluster(self, cluster: str) -> None:
        self._due_clusters.add(cluster)
        self._resyncs.add("resync")

    def _enqueue_all(self) -> None:
        for cluster in self._fleet.workers:
            self._enqueue_cluster(cluster)

    def _on_remote_pod(self, old: RemotePod | None, new: RemotePod | None) -> None:
        if old and not (new and new.uid == old.uid):
            self._shown_ended.discard(old.uid)
        if self._enabled and (pod := new or old) and pod.copy.kind in self._kinds:
            self._enqueue(pod.copy.key, _RemoteName(pod.cluster, pod.key))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if old and (name := _remote_name_on(old)):
            self._enqueue(_job_of(old), name)
            pods = self._stand_ins.get(name, {})
            pods.pop(ObjectKey.of(old), None)
            if not pods:
                self._stand_ins.pop(name, None)
        if new and (name := _remote_name_on(new)):
            self._stand_ins.setdefault(name, {})[ObjectKey.of(new)] = _job_of(new)
            self._enqueue(_job_of(new), name)
        elif new and self._is_unmarked(new):
            self._unmarked.add(ObjectKey.of(new))

    def _on_node(self, old: Json | None, new: Json | None) -> None:
        if new and not old:
            self._enqueue_cluster(cluster_of(new))

    def _on_claim(self, cluster: str) -> None:
        """A job that leaves a worker in an outage has no Pod's deletion to tell of that."""
        if not self._fleet.pods.is_current(cluster):
            self._enqueue_cluster(cluster)

    def _on_namespace(self, old: Json | None, new: Json | None) -> None:
        if self._nodes.selects_namespaces and new and (not old or labels_of(old) != labels_of(new)):
            self._enqueue_all()

    async def _resync(self, _: str) -> None:
        clusters, self._due_clusters = self._due_clusters, set()
        for pod in self._fleet.pods:
            if pod.cluster in clusters:
                self._on_remote_pod(None, pod)
        for name, jobs in self._stand_ins.items():
            if name.cluster in clusters:
                self._enqueue(next(iter(jobs.values())), name)
        await anyio.sleep(_RESYNC_DELAY_SECONDS)  # it looks at every Pod, so causes are gathered

    async def _reconcile_job(self, job: ObjectKey) -> None:
        refusal, due = self._refusals.get(job), self._due[job]
        if refusal and refusal.retry_at <= anyio.current_time():
            due |= dict.fromkeys(refusal.waiting)
            refusal.waiting.clear()
        while due:
            name, _ = due.popitem(last=False)
            try:
                await self._sync(name)
            except Exception:
                due[name] = None  # last, so that it holds up none of the job's other Pods
                raise
        del self._due[job]
        if (refusal := self._refusals.get(job)) and refusal.waiting:
            self._jobs.add_after(job, refusal.retry_at - anyio.current_time())
        else:
            self._refusals.pop(job, None)

    async def _sync(self, name: _RemoteName) -> None:
        """A write changes the cache, which makes the name due again."""
        await anyio.lowlevel.checkpoint()
        if self._next_write(name):
            async with self._writes.admitted():
                if write := self._next_write(name):  # the wait may have been long
                    await write()

    def _next_write(self, name: _RemoteName) -> _Write | None:
        nodes, cluster = self._nodes, name.cluster
        if not nodes.knows_pods_on(nodes.name_for(cluster)):
            return None
        remote, kept = self._fleet.pods.get(*name), None
        for pod in filter(None, map(nodes.pod, self._stand_ins.get(name, ()))):
            if is_terminating(pod):
                if awaits_kubelet(pod):
                    return partial(nodes.delete, pod)
            elif self._is_unwanted(pod, name, remote) or kept:
                self._shown_ended.discard(remote.uid if remote else "")
                return partial(nodes.delete, pod)
            else:
                kept = pod
        if not (remote and self._enabled and self._fleet.pods.is_current(cluster)):
            return None
        if kept:
            return self._update_of(kept, remote)
        return self._creation_for(remote)

    def _update_of(self, pod: Json, remote: RemotePod) -> _Write | None:
        details = remote.json
        if has_ended(pod) and has_ended(details):
            self._shown_ended.add(remote.uid)
        patch = stand_in_spec.status_patch(pod, details, _location_of(remote))
        return partial(self._write_status, pod, patch) if patch else None

    def _creation_for(self, remote: RemotePod) -> _Write | None:
        is_shown = self._nodes.shows(remote.key.namespace) and self._nodes.node_for(remote.cluster)
        if not is_shown or remote.uid in self._shown_ended:
            return None
        refusal = self._refusals.get(remote.copy.key)
        if refusal and refusal.retry_at > anyio.current_time():
            refusal.waiting.add(_RemoteName(remote.cluster, remote.key))
            return None
        return partial(self._create, remote, job) if (job := self._job_behind(remote)) else None

    def _is_unwanted(self, pod: Json, name: _RemoteName, remote: RemotePod | None) -> bool:
        fleet, cluster = self._fleet, name.cluster
        if not self._enabled or self._nodes.shows(name.key.namespace) is False:
            return True
        if cluster not in fleet.workers:
            return not fleet.is_settling(cluster)
        if remote and PodLocation.marked_on(pod) != _location_of(remote):
            return True
        owner = controller_of(pod) or {}
        adapter = self._observer.adapters.find(owner.get("apiVersion", ""), owner.get("kind", ""))
        kind = adapter.resource if adapter else None
        if fleet.pods.is_current(cluster) and not fleet.outage(cluster, kind):
            return not remote
        job = self._manager.jobs[kind].cache.get(_job_of(pod)) if kind else None
        return job is not None and self._has_left(job, cluster)

    def _has_left(self, job: Json, cluster: str) -> bool:
        """Whether it is unfinished, and no longer has a claim there."""
        claims, cache = self._fleet.claims, self._manager.workloads.cache
        keys = [key for key in self._observer.workloads_of(job) if not Workload(cache[key]).finish]
        return bool(keys) and not any(cluster in claims.values_for(key) for key in keys)

    def _job_behind(self, remote: RemotePod) -> Json | None:
        copy = remote.copy
        job = self._manager.jobs[copy.kind].cache.get(copy.key)
        return (
            job if job and copy.job_uid in ("", uid_of(job)) and not is_terminating(job) else None
        )

    async def _write_status(self, pod: Json, patch: Json) -> None:
        with suppress(NotFound):
            await self._nodes.patch_status(pod, patch)

    async def _create(self, remote: RemotePod, job: Json) -> None:
        nodes, details = self._nodes, remote.json
        node = nodes.name_for(remote.cluster)
        wanted = stand_in_spec.stand_in_for(
            details, job=job, copy_uid=remote.copy.uid, node=node, origin=nodes.origin
        )
        self._being_created[remote.key] += 1
        try:
            if (namesake := nodes.pod(remote.key)) and self._is_unmarked(namesake):
                await nodes.delete(namesake)
            try:
                pod = await self._create_within_limits(wanted)
            except AlreadyExists:
                pod = await self._create_within_limits(stand_in_spec.with_generated_name(wanted))
            await nodes.patch_status(
                pod, stand_in_spec.status_patch(pod, details, _location_of(remote))
            )
        except ApiError as error:
            if not error.is_refusal:
                raise
            self._note_refusal(remote, job, error)
        finally:
            self._being_created -= Counter([remote.key])

    async def _create_within_limits(self, pod: Json) -> Json:
        try:
            return await self._manager.client.create(PODS, pod)
        except Forbidden as error:
            if not _BY_LIMIT_RANGE.search(str(error)):
                raise
        return await self._manager.client.create(PODS, stand_in_spec.with_default_resources(pod))

    def _note_refusal(self, remote: RemotePod, job: Json, error: ApiError) -> None:
        before = self._refusals.get(remote.copy.key, _Refusal(0, 0, set()))
        count = before.count_in_a_row + 1
        retry_at = anyio.current_time() + _RETRY_REFUSED.delay(count)
        before.waiting.add(_RemoteName(remote.cluster, remote.key))
        self._refusals[remote.copy.key] = _Refusal(count, retry_at, before.waiting)
        if not isinstance(error, NotFound):  # else someone deleted it, or its namespace
            message = (
                f'kubectl cannot reach a Pod on "{remote.cluster}", because the manager refuses '
                f"its stand-in. The job is not affected: {error}"
            )
            self.refused.emit(job, message)

    def _is_unmarked(self, pod: Json) -> bool:
        is_marked = PodLocation.marked_on(pod) or is_bound(pod)
        return stand_in_spec.has_label(pod, self._nodes.origin) and not is_marked

    async def _delete_unmarked(self, key: ObjectKey) -> None:
        if not self._is_abandoned(key):
            return
        async with self._one_unmarked_at_a_time, self._writes.admitted():
            if self._is_abandoned(key) and (pod := self._nodes.pod(key)):
                await self._nodes.delete(pod)

    def _is_abandoned(self, key: ObjectKey) -> bool:
        """If that cannot be told yet, the key is looked at again."""
        if not ((pod := self._nodes.pod(key)) and self._is_unmarked(pod)):
            return False
        name = pod["metadata"].get("generateName", "").removesuffix("-") or key.name
        if key._replace(name=name) in self._being_created:
            self._unmarked.add_after(key, _RESYNC_DELAY_SECONDS)
            return False
        return not is_terminating(pod) or awaits_kubelet(pod)


def _location_of(remote: RemotePod) -> PodLocation:
    return PodLocation(remote.cluster, remote.key, remote.uid)


def _remote_name_on(pod: Json) -> _RemoteName | None:
    location = PodLocation.marked_on(pod)
    return _RemoteName(location.cluster, location.key) if location else None


def _job_of(pod: Json) -> ObjectKey:
    return ObjectKey.of(pod)._replace(name=(controller_of(pod) or {}).get("name", ""))
