"""Keeps one `Worker` for each MultiKueueCluster, on a standby as on the leader.

Every cluster is connected, whether or not a MultiKueueConfig lists it: one that was dropped from
its config may still hold copies, which must be followed to their end. So may one that was deleted.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import anyio
import structlog
from structlog.contextvars import bound_contextvars

from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.fleet.index import RemoteIndex
from dispatcher.fleet.liveness import Liveness
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import (
    CLUSTER_DELETED,
    CONNECTING,
    CONNECTION_FAILED,
    DECLARED_DEAD,
    Outage,
)
from dispatcher.fleet.ownership import Ownership
from dispatcher.fleet.pods import FleetPods
from dispatcher.fleet.worker import Worker
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.meta import annotations_of, is_terminating, uid_of
from dispatcher.kube.resources import (
    DEVICE_CLASSES,
    NAMESPACES,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, names
from dispatcher.kueue.keys import is_yes
from dispatcher.kueue.mirroring import Stamp, has_origin
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration

FILE_POLL_SECONDS = 2
LEAVING_POLL_SECONDS = 0.5
# Each watch costs a TLS handshake. Those of 500 workers at once delay the Lease past its deadline.
CONNECTING_AT_ONCE = 16
LONGEST_CONNECT_SECONDS = 2  # a silent worker keeps trying, but holds up no other

_DEAD = f"it was declared dead with {names.DEAD}"
_DELETED = (
    "its MultiKueueCluster is gone, but jobs may still run there. Create that again; "
    f'if nothing runs there, with the annotation {names.DEAD}: "true"'
)


@dataclass(slots=True)
class _Membership:
    """What a worker's MultiKueueCluster said when it was last seen."""

    uid: str
    is_leaving: bool = False
    is_dead: bool = False
    lifetime: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Fleet:
    def __init__(
        self,
        manager: ManagerCluster,
        access: WorkerAccess,
        *,
        job_kinds: Collection[Resource],
        capacity_kinds: Collection[Resource],
        dependencies: Mapping[Resource, Scope] | None = None,
        watches_pods: bool = False,
    ) -> None:
        configuration = access.configuration
        self._origin = configuration.effective_origin
        self.workers: dict[str, Worker] = {}
        self.index = RemoteIndex()
        self.ownership = Ownership(manager)
        self.fences = manager.fences
        self.pods = FleetPods(self.is_ours, keeps_details=configuration.remote_pods.enabled)
        """Empty unless it `watches_pods`."""
        self._watches_pods = watches_pods
        self.claims = Index(manager.workloads.cache, self._claimed_cluster)
        """The unfinished Workloads that have a standing claim on each cluster."""
        self.worker_changed: Signal[[str]] = Signal()
        """A worker has come, gone or begun to leave, or its health or its outage has changed."""
        self.identity_changed: Signal[[str]] = Signal()
        self.capacity_changed: Signal[[str, Resource, Json | None, Json | None]] = Signal()
        self.requested: Signal[[str, str, int | None, float]] = Signal()
        """A worker's name, and then what a `RequestListener` hears."""
        self._manager = manager
        self._clusters = manager.clusters.cache
        self._access = access
        self._job_kinds = {kind: manager.jobs.get(kind) for kind in job_kinds}
        self._capacity_kinds = capacity_kinds
        self._dependencies = dependencies or {}
        self.by_source = Index(self._clusters, lambda cluster: [Source.of(cluster)])
        self._memberships: dict[str, _Membership] = {}
        self._unsettled: set[str] = set()
        self._started_at = anyio.current_time()
        self._liveness = Liveness(manager.client)
        self._liveness.changed.connect(self.worker_changed.emit)
        self._queue = WorkQueue("cluster", self._follow)
        self._connecting = anyio.Semaphore(CONNECTING_AT_ONCE)
        self._tasks = anyio.create_task_group()

    @property
    def is_settled(self) -> bool:
        """Whether each worker has answered or failed at least once."""
        return not self._unsettled and len(self.workers) >= len(self._clusters)

    async def wait_until_settled(self) -> None:
        while not self.is_settled:
            await self.worker_changed.next()

    def is_settling(self, cluster: str) -> bool:
        worker = self.workers.get(cluster)
        return not worker.is_settled if worker else ObjectKey("", cluster) in self._clusters

    def is_leaving(self, cluster: str) -> bool:
        """Whether its MultiKueueCluster was deleted, so that nothing is to be kept there."""
        return cluster in self._memberships and self._memberships[cluster].is_leaving

    def outage(self, cluster: str, job_kind: Resource | None) -> Outage | None:
        """None while we see the worker's mirrors, and its copies of that kind."""
        worker = self.workers.get(cluster)
        if not (worker or self.is_settling(cluster)):
            return Outage(CLUSTER_DELETED, _DELETED, since=self._started_at)
        since = worker.stale_since(job_kind) if worker else math.inf
        if since is None:
            return None
        problem = worker.problem_with(job_kind) if worker else None
        if not (worker and problem):
            return Outage(CONNECTING, "the dispatcher is connecting to it")
        is_sure = self._manager.clusters.healthy
        silent_since = self._liveness.silent_since(cluster) if is_sure else math.inf
        is_dead = self._memberships[cluster].is_dead
        is_elsewhere = problem.reason == CONNECTION_FAILED and not worker.seems_silent
        return Outage(problem.reason, str(problem), silent_since, is_dead, since, is_elsewhere)

    def is_ours(self, obj: Json, cluster: str) -> bool:
        """Where two clusters lead to one worker, an object counts for the one that it names."""
        worker, stamp = self.workers.get(cluster), Stamp.on(obj)
        if not worker or (stamp and stamp.cluster != cluster and self._is_followed(stamp.cluster)):
            return False
        return has_origin(obj, self._origin) and self.ownership.is_ours(obj, worker)

    def is_in_use(self, cluster: str) -> bool:
        """Whether it is claimed, or was last seen with objects that we still have to remove."""
        if cluster in self.claims:
            return True
        worker = self.workers.get(cluster)
        if not worker or self._is_given_up(cluster):
            return False
        cached = (each.cache.values() for each in (worker.mirrors, *worker.copies.values()))
        sent = (
            informer.cache.values()
            for kind, informer in worker.dependencies.items()
            if kind != SERVICE_ACCOUNTS  # a sent account outlasts its jobs
        )
        return any(self.is_ours(obj, cluster) for objects in cached for obj in objects) or any(
            self.ownership.has_our_mark(obj) for objects in sent for obj in objects
        )

    def is_unused(self, cluster: str) -> bool:
        """Whether it is known not to be in use."""
        worker = self.workers.get(cluster)
        is_known = worker is not None and (worker.has_ever_synced or self._is_given_up(cluster))
        return is_known and not self.is_in_use(cluster)

    async def run(self) -> None:
        """The manager's caches must have synced."""
        self._started_at = anyio.current_time()
        self._clusters.changed.connect(lambda old, new: self._queue.add(_name(old, new)))
        self._manager.clusters.health_changed.connect(self._liveness.probe_again)
        self._access.secrets.changed.connect(partial(self._on_source, "Secret"))
        self._access.profiles.changed.connect(partial(self._on_source, "ClusterProfile"))
        for key in self._clusters:
            self._queue.add(key.name)
        async with self._tasks:
            self._tasks.start_soon(self._liveness.notice_pauses)
            await self._queue.run()

    def _is_followed(self, cluster: str) -> bool:
        """False for one that is leaving and unreachable. Another name may then take its objects."""
        worker = self.workers.get(cluster)
        if not worker:
            return self.is_settling(cluster)
        return not (self.is_leaving(cluster) and worker.problem)

    def _is_given_up(self, cluster: str) -> bool:
        outage = self.outage(cluster, None)
        silent_by = anyio.current_time() - self._access.configuration.worker_lost_timeout
        return outage is not None and (outage.is_dead or outage.silent_since <= silent_by)

    def _claimed_cluster(self, found: Json) -> list[str]:
        workload = Workload(found)
        try:
            claim = None if workload.finish else Claim.on(workload)
        except BadClaim:
            return []  # the decision reports it
        return [claim.cluster] if claim and claim.stands and claim.origin == self._origin else []

    async def _follow(self, name: str) -> None:
        cluster, membership = self._clusters.get(ObjectKey("", name)), self._memberships.get(name)
        is_gone = membership and not (cluster and uid_of(cluster) == membership.uid)
        if is_gone and not self.is_in_use(name):
            self._remove(name)
        if not (cluster or name in self.workers):
            return
        worker = self.workers.get(name) or self._add(name)
        membership = self._memberships[name]
        if cluster:
            membership.uid = uid_of(cluster)
            membership.is_dead = is_yes(annotations_of(cluster), names.DEAD)
            if worker.verifier.follow_annotation(cluster):
                worker.reconnect()
        else:  # its finalizer came too late, or was taken off
            self._queue.add_after(name, LEAVING_POLL_SECONDS)
        was_leaving = membership.is_leaving
        membership.is_leaving = not cluster or is_terminating(cluster)
        worker.use(self._access_to(worker, cluster))
        if membership.is_leaving != was_leaving:
            self.worker_changed.emit(name)

    def _access_to(self, worker: Worker, cluster: Json | None) -> RestConfig | Unusable:
        """A worker that is leaving may have lost its Secret too."""
        if self._memberships[worker.name].is_dead:
            return Unusable(DECLARED_DEAD, _DEAD)
        if not cluster:
            return worker.last_rest_config or Unusable(CLUSTER_DELETED, _DELETED)
        source = Source.of(cluster)
        if source.kind == "Path":
            self._queue.add_after(worker.name, FILE_POLL_SECONDS)
        try:
            return self._access.rest_config(source)
        except Unusable as problem:
            return (worker.last_rest_config if is_terminating(cluster) else None) or problem

    def _add(self, name: str) -> Worker:
        worker = Worker(
            name,
            self._origin,
            self._job_kinds,
            self._capacity_kinds,
            self._dependencies,
            is_anothers=self.ownership.has_anothers_mark,
        )
        self.workers[name] = worker
        self._memberships[name] = membership = _Membership(uid="")
        for informer in (worker.mirrors, *worker.copies.values()):
            informer.cache.changed.connect(partial(self.ownership.note_change, worker))
        self.index.follow(worker)
        if self._watches_pods:
            self.pods.follow(worker)
        worker.health_changed.connect(partial(self._on_health, worker))
        worker.verifier.changed.connect(partial(self._on_identity, worker))
        worker.requested.connect(partial(self.requested.emit, name))
        for kind, informer in worker.capacity.items():
            informer.cache.changed.connect(partial(self.capacity_changed.emit, name, kind))
        self._unsettled.add(name)
        self._tasks.start_soon(self._run_worker, worker, membership.lifetime)
        return worker

    async def _run_worker(self, worker: Worker, lifetime: anyio.CancelScope) -> None:
        with lifetime, bound_contextvars(cluster=worker.name):
            async with anyio.create_task_group() as tasks, self._connecting:
                tasks.start_soon(self._liveness.follow, worker)
                tasks.start_soon(worker.run)
                tasks.start_soon(self.pods.run, worker.name)
                with anyio.move_on_after(LONGEST_CONNECT_SECONDS):
                    while not worker.is_settled:
                        await worker.health_changed.next()

    def _remove(self, name: str) -> None:
        worker = self.workers.pop(name)
        self._memberships.pop(name).lifetime.cancel()
        self._unsettled.discard(name)
        self.index.forget(worker)
        self.pods.forget(name)
        self.worker_changed.emit(name)

    def _on_source(self, kind: str, old: Json | None, new: Json | None) -> None:
        for cluster in self.by_source[Source(kind, _name(old, new))]:
            self._queue.add(ObjectKey.of(cluster).name)

    def _on_identity(self, worker: Worker) -> None:
        self.fences.note_identity(worker.name, worker.verifier.known)
        self.identity_changed.emit(worker.name)

    def _on_health(self, worker: Worker) -> None:
        self._liveness.note_health(worker)
        if worker.is_settled:
            self._unsettled.discard(worker.name)
        self.worker_changed.emit(worker.name)


def build_fleet(
    manager: ManagerCluster,
    configuration: Configuration,
    *,
    dependencies: Mapping[Resource, Scope] | None = None,
    watches_pods: bool = False,
) -> Fleet:
    """The workers that the manager names, reached with the credentials that it holds."""
    kinds = [api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS, api.COHORTS]
    if configuration.sends_namespaces:
        kinds.append(NAMESPACES)
    return Fleet(
        manager,
        WorkerAccess(configuration, manager.secrets.cache, manager.profiles.cache),
        job_kinds=manager.jobs.keys() if configuration.mode == "Mirror" else (),
        capacity_kinds=[*kinds, DEVICE_CLASSES] if configuration.placement.dra else kinds,
        dependencies=dependencies,
        watches_pods=watches_pods and configuration.mode == "Mirror",
    )


def _name(old: Json | None, new: Json | None) -> str:
    return ObjectKey.of(new or old or {}).name


log = structlog.get_logger()


class HealthLog:
    """Logs each of a worker's problems once, since its status may not be ours to write."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._problems: dict[str, str] = {}
        self._forbidden: defaultdict[str, set[Resource]] = defaultdict(set)

    def note(self, cluster: str) -> None:
        if worker := self._fleet.workers.get(cluster):
            self._note_problem(worker)
            self._note_forbidden_kinds(worker)
        else:
            self._problems.pop(cluster, None)
            self._forbidden.pop(cluster, None)

    def _note_problem(self, worker: Worker) -> None:
        if problem := worker.problem:
            if self._problems.get(worker.name) != str(problem):
                self._problems[worker.name] = why = str(problem)
                log.warning(
                    "Cannot use a worker", cluster=worker.name, reason=problem.reason, why=why
                )
        elif worker.is_connected and worker.name in self._problems:
            del self._problems[worker.name]
            log.info("A worker is usable again", cluster=worker.name)

    def _note_forbidden_kinds(self, worker: Worker) -> None:
        if not (worker.is_connected and worker.is_settled):
            return
        logged = self._forbidden[worker.name]
        logged -= {kind for kind in logged if worker.copies[kind].healthy}
        if newly := {kind for kind, each in worker.copies.items() if each.is_forbidden} - logged:
            logged |= newly
            log.warning(
                "A worker forbids job kinds, so it gets none of them; "
                "grant them in the dispatcher's role there",
                cluster=worker.name,
                kinds=sorted(map(str, newly)),
            )
