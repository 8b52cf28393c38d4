"""The Pods of our copies on each worker, and which copy and Workload each belongs to.

When a worker's Kueue starts a job for a mirror, it labels the job's Pods, as we do for a kind that
it does not start. One watch of that label brings them, and none of the worker's local Pods. A Pod
that Kueue still gates is not among them.

A Pod belongs to a copy if its controllers lead to it. The objects in between, such as a JobSet's
Jobs, are mostly in no cache. Kueue's annotation of the Workload then stands in for them, so that a
job's start costs no request. Only where that is missing is each of them read, once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

import orjson

from dispatcher.fleet.pod_facts import PodFacts, trimmed_pod
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Scope
from dispatcher.kube.codec import Packable
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import annotations_of, controller_of, created_at, uid_of
from dispatcher.kube.owners import MAX_CONTROLLERS, controllers_above
from dispatcher.kube.resources import PODS, Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp, workload_of_copy
from dispatcher.kueue.pod_state import PodState
from dispatcher.kueue.workload import Owner, Workload

K = TypeVar("K")


class CopyRef(NamedTuple):
    kind: Resource
    key: ObjectKey
    """Which is also the job's on the manager."""
    uid: str
    job_uid: str
    """Of the job on the manager. Empty for a copy that MultiKueue made."""


@dataclass(frozen=True, slots=True)
class RemotePod:
    """A Pod of one of our own copies."""

    cluster: str
    key: ObjectKey
    uid: str
    copy: CopyRef
    workload: ObjectKey
    """Its own replica's, for a LeaderWorkerSet. The latest slice, for an elastic job."""
    state: PodState
    created: float = 0
    """As a Unix time."""
    _details: Packable | None = field(default=None, repr=False)

    @property
    def json(self) -> Json:
        """What kubectl needs of it, unpacked anew. Only with `remotePods`; else it is empty."""
        return self._details.json if self._details else {}


PodListener = Callable[[RemotePod | None, RemotePod | None], None]


class WorkerPods:
    """It keeps its last contents through an outage, as the worker's other caches do."""

    def __init__(
        self,
        worker: Worker,
        is_ours: Callable[[Json], bool],
        on_change: PodListener,
        *,
        keeps_details: bool,
    ) -> None:
        trim = partial(trimmed_pod, keeps_details=keeps_details)
        self.informer = Informer(PODS, Scope(labels=api.PODS_OF_MIRRORS, trim=trim))
        self._worker = worker
        self._is_ours = is_ours
        self._on_change = on_change
        self._pods: dict[ObjectKey, RemotePod] = {}
        self._by_workload: dict[ObjectKey, set[ObjectKey]] = {}
        self._by_copy: dict[str, set[ObjectKey]] = {}
        self._linked = Index(self.informer.cache, _links_of)
        self._chains: dict[str, tuple[Owner, ...]] = {}
        """By the UID of a controller of Pods that had to be read: the controllers above it."""
        self._unread = WorkQueue("owner", self._read_owners)
        self._unread_of_list: set[str] = set()
        self.health_changed: Signal[[]] = Signal()
        self._copies = {
            (kind.group, kind.kind): (kind, each.cache) for kind, each in worker.copies.items()
        }
        self.informer.cache.changed.connect(self._on_pod)
        self.informer.health_changed.connect(self.health_changed.emit)
        worker.health_changed.connect(self.health_changed.emit)
        self._linked.changed.connect(self._forget_chain)
        worker.mirrors.cache.changed.connect(self._on_mirror)
        for each in worker.copies.values():
            each.cache.changed.connect(self._on_copy)
        for each in (worker.mirrors, *worker.copies.values()):
            each.health_changed.connect(partial(self._on_listed, each))

    @property
    def is_current(self) -> bool:
        """Whether a Pod that is not here does not exist, if the copies of its kind are current."""
        return self.informer.healthy and self._worker.is_connected and not self.is_loading

    @property
    def is_loading(self) -> bool:
        """Whether the first lists, or the reads of their Pods' owners, are under way."""
        return self._is_listing or bool(self._unread_of_list)

    @property
    def _is_listing(self) -> bool:
        awaits_pods = self._worker.is_connected and not self.informer.settled
        return awaits_pods or not self._worker.is_settled

    def __iter__(self) -> Iterator[RemotePod]:
        return iter(self._pods.values())

    def get(self, key: ObjectKey) -> RemotePod | None:
        return self._pods.get(key)

    def of_workload(self, workload: ObjectKey) -> list[RemotePod]:
        return [self._pods[key] for key in self._by_workload.get(workload, ())]

    async def run(self) -> None:
        await self._unread.run()

    def forget(self) -> None:
        for key in list(self._pods):
            self._set(key, None)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        self._update(ObjectKey.of(new or old or {}))

    def _on_copy(self, old: Json | None, new: Json | None) -> None:
        if old and new and _identity(old) == _identity(new):
            return
        for copy in filter(None, (old, new)):
            keys = {ObjectKey.of(copy), *self._linked.keys_with(uid_of(copy))}
            if workload := workload_of_copy(copy):
                keys.update(self._linked.keys_with(workload))
            keys |= self._by_copy.get(uid_of(copy), set())
            for key in keys:
                self._update(key)

    def _on_mirror(self, old: Json | None, new: Json | None) -> None:
        if new and not old:
            for key in list(self._linked.keys_with(ObjectKey.of(new))):
                self._update(key)

    def _on_listed(self, informer: Informer) -> None:
        """Lists end in any order, so a Pod may have come before what it belongs to."""
        if informer.healthy and informer.cache:
            for key in self.informer.cache.keys() - self._pods.keys():
                self._update(key)

    def _update(self, key: ObjectKey) -> None:
        cached = self.informer.cache.get(key)
        self._set(key, self._attributed(cached) if cached else None)

    def _set(self, key: ObjectKey, new: RemotePod | None) -> None:
        old = self._pods.get(key)
        if old == new:
            return
        if old:
            del self._pods[key]
            _discard(self._by_workload, old.workload, key)
            _discard(self._by_copy, old.copy.uid, key)
        if new:
            self._pods[key] = new
            self._by_workload.setdefault(new.workload, set()).add(key)
            self._by_copy.setdefault(new.copy.uid, set()).add(key)
        self._on_change(old, new)

    def _attributed(self, cached: Json) -> RemotePod | None:
        key, uid = ObjectKey.of(cached), uid_of(cached)
        facts: PodFacts = cached["facts"]
        itself = Owner(PODS.api_version, PODS.kind, key.name, uid)
        found = self._copy_above(key.namespace, itself) or self._copy_behind(key.namespace, facts)
        if not (found and self._is_ours(found[1]) and (workload := workload_of_copy(found[1]))):
            return None
        kind, copy = found
        if self._replica_copy(named := ObjectKey(key.namespace, facts.workload)) == [found]:
            workload = named
        stamp = Stamp.on(copy)
        ref = CopyRef(kind, ObjectKey.of(copy), uid_of(copy), stamp.job_uid if stamp else "")
        known = self._pods.get(key)
        state = facts.state.after(known.state) if known and known.uid == uid else facts.state
        return RemotePod(
            self._worker.name, key, uid, ref, workload, state, facts.created, facts.details
        )

    def _copy_behind(self, namespace: str, facts: PodFacts) -> tuple[Resource, Json] | None:
        if not (controller := facts.controller):
            return None
        for owner in (controller, *self._chains.get(controller.uid, ())):
            if found := self._copy_above(namespace, owner):
                return found
        if not facts.workload:
            if controller.uid not in self._chains:
                self._unread.add_after((namespace, controller), 1)  # its copy may be on its way
                if self._is_listing:
                    self._unread_of_list.add(controller.uid)
            return None
        workload = ObjectKey(namespace, facts.workload)
        for kind, copy in self._worker.copies_for(workload) or self._replica_copy(workload):
            # Else it is left over from an earlier copy, or only claims to be of this one.
            if kind.kind not in (PODS.kind, controller.kind) and facts.created >= created_at(copy):
                return kind, copy
        return None

    def _copy_above(self, namespace: str, owner: Owner) -> tuple[Resource, Json] | None:
        """The owner if it is a copy, or the copy to which cached objects lead from it."""
        for _ in range(MAX_CONTROLLERS):
            found = self._cached(namespace, owner)
            if not found or uid_of(found[1]) != owner.uid:
                return None
            if not (above := controller_of(found[1])):
                return found
            owner = Owner.from_reference(above)
        return None

    def _cached(self, namespace: str, owner: Owner) -> tuple[Resource, Json] | None:
        if not (entry := self._copies.get((owner.api_version.rpartition("/")[0], owner.kind))):
            return None
        kind, cache = entry
        obj = cache.get(ObjectKey(namespace, owner.name))
        return (kind, obj) if obj else None

    def _replica_copy(self, workload: ObjectKey) -> list[tuple[Resource, Json]]:
        """A LeaderWorkerSet's copy names only its first Workload. The others' mirrors name it."""
        mirror = self._worker.mirrors.cache.get(workload)
        if not (mirror and Workload(mirror).is_follower and self._is_ours(mirror)):
            return []
        key = ObjectKey(workload.namespace, annotations_of(mirror).get(api.JOB_OWNER_NAME, ""))
        owner_kind = annotations_of(mirror).get(api.JOB_OWNER_KIND, "")
        return [
            (kind, cache[key])
            for kind, cache in self._copies.values()
            if owner_kind.endswith(f"={kind.kind}") and key in cache
        ]

    async def _read_owners(self, unread: tuple[str, Owner]) -> None:
        namespace, controller = unread
        try:
            if controller.uid in self._linked and not self._copy_above(namespace, controller):
                chain = await self._read_chain(namespace, controller)
                if controller.uid in self._linked:
                    self._chains[controller.uid] = chain
            for key in list(self._linked.keys_with(controller.uid)):
                self._update(key)
        finally:
            if controller.uid in self._unread_of_list:
                self._unread_of_list.remove(controller.uid)
                self.health_changed.emit()

    async def _read_chain(self, namespace: str, controller: Owner) -> tuple[Owner, ...]:
        chain, reference = [], controller.as_reference()
        async with self._worker.requesting() as client:
            async for found in controllers_above(client, namespace, reference):
                chain.append(owner := Owner.from_reference(found))
                if self._copy_above(namespace, owner):
                    break
        return tuple(chain)

    def _forget_chain(self, link: str | ObjectKey) -> None:
        if isinstance(link, str) and link not in self._linked:
            self._chains.pop(link, None)


class FleetPods:
    """The authority on whether a Pod on a worker is one of our own copies'."""

    def __init__(self, is_ours: Callable[[Json, str], bool], *, keeps_details: bool) -> None:
        self.changed: Signal[[RemotePod | None, RemotePod | None]] = Signal()
        """The old and the new Pod of one name on one worker; one of the two may be None."""
        self.health_changed: Signal[[str]] = Signal()
        """That worker's `is_current` or `is_forbidden` may have changed."""
        self._is_ours = is_ours
        self._keeps_details = keeps_details
        self._workers: dict[str, WorkerPods] = {}

    def __iter__(self) -> Iterator[RemotePod]:
        return (pod for pods in self._workers.values() for pod in pods)

    def get(self, cluster: str, key: ObjectKey) -> RemotePod | None:
        pods = self._workers.get(cluster)
        return pods.get(key) if pods else None

    def of_workload(self, cluster: str, workload: ObjectKey) -> list[RemotePod]:
        pods = self._workers.get(cluster)
        return pods.of_workload(workload) if pods else []

    def is_current(self, cluster: str) -> bool:
        """If not, Pods may be missing or outdated. `Fleet.outage` says the same of their copies."""
        return cluster in self._workers and self._workers[cluster].is_current

    def is_loading(self, cluster: str) -> bool:
        """Whether we have only just begun to connect to the worker, and will soon know more."""
        return cluster in self._workers and self._workers[cluster].is_loading

    def is_forbidden(self, cluster: str) -> bool:
        """Whether the worker's role does not let us list and watch Pods."""
        return cluster in self._workers and self._workers[cluster].informer.is_forbidden

    def follow(self, worker: Worker) -> None:
        """Before the worker runs."""
        self._workers[worker.name] = pods = WorkerPods(
            worker,
            lambda obj: self._is_ours(obj, worker.name),
            self.changed.emit,
            keeps_details=self._keeps_details,
        )
        worker.optional_informers.append(pods.informer)
        pods.health_changed.connect(partial(self.health_changed.emit, worker.name))

    async def run(self, cluster: str) -> None:
        if pods := self._workers.get(cluster):
            await pods.run()

    def forget(self, cluster: str) -> None:
        if pods := self._workers.pop(cluster, None):
            pods.forget()
            self.health_changed.emit(cluster)


def has_visible_pods(adapter: JobAdapter, copy: Json) -> bool:
    """Whether the copy's Pods get the label by which they are watched."""
    if isinstance(adapter, PodSetsAdapter):  # each kind has its own place for it, or none
        return api.MIRRORS_POD.encode() in orjson.dumps(copy)
    return not adapter.is_declarative  # another integration than Kueue's own need not set it


def _discard(groups: dict[K, set[ObjectKey]], group: K, key: ObjectKey) -> None:
    groups[group].remove(key)
    if not groups[group]:
        del groups[group]


def _identity(copy: Json) -> tuple[str, ObjectKey | None]:
    return uid_of(copy), workload_of_copy(copy)


def _links_of(cached: Json) -> Iterator[str | ObjectKey]:
    facts: PodFacts = cached["facts"]
    if facts.controller:
        yield facts.controller.uid
    if facts.workload:
        yield ObjectKey(ObjectKey.of(cached).namespace, facts.workload)
