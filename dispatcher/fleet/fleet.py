"""Keeps one `Worker` for each MultiKueueCluster, on a standby as on the leader.

Every cluster is connected, whether or not a MultiKueueConfig lists it: one that was dropped from
its config may still hold copies, which must be followed to their end.
"""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import anyio

from dispatcher.fleet.access import Access, Source, Unusable
from dispatcher.fleet.holdings import Holdings
from dispatcher.fleet.outage import Outage
from dispatcher.fleet.worker import Worker
from dispatcher.kube.cache import Cache, Index
from dispatcher.kube.client import Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import is_terminating
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.mirroring import Stamp, has_origin

FILE_POLL_SECONDS = 2
# Each watch costs a TLS handshake. Those of 500 workers at once delay the Lease past its deadline.
CONNECTING_AT_ONCE = 16
LONGEST_TURN_SECONDS = 2  # a silent worker keeps trying, but holds up no other


class Fleet:
    def __init__(
        self,
        manager: Any,
        access: Access,
        *,
        job_kinds: Collection[Resource],
        manager_jobs: Mapping[Resource, Informer] | None = None,
        facts: Collection[Resource],
        dependencies: Mapping[Resource, Scope] | None = None,
    ) -> None:
        clusters = manager if isinstance(manager, Cache) else manager.clusters.cache
        manager_jobs = getattr(manager, "jobs", manager_jobs)
        self.workers: dict[str, Worker] = {}
        self.holdings = Holdings()
        self.worker_changed: Signal[[str]] = Signal()
        """A worker has come or gone, or its health has changed."""
        self.fact_changed: Signal[[str, Resource, Json | None, Json | None]] = Signal()
        self.requested: Signal[[str, str, int | None, float]] = Signal()
        """A worker's name, and then what a `RequestListener` hears."""
        self._clusters = clusters
        self._access = access
        self._origin = access.configuration.effective_origin
        self._job_kinds = {kind: (manager_jobs or {}).get(kind) for kind in job_kinds}
        self._facts = facts
        self._dependencies = dependencies or {}
        self._by_source = Index(clusters, lambda cluster: [Source.of(cluster)])
        self._unsettled: set[str] = set()
        self._removed_at: dict[str, float] = {}
        self._started_at = anyio.current_time()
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
        return not worker.is_settled if worker else Key("", cluster) in self._clusters

    def is_leaving(self, cluster: str) -> bool:
        """Whether its MultiKueueCluster was deleted, so that nothing is to be kept there."""
        found = self._clusters.get(Key("", cluster))
        return found is not None and is_terminating(found)

    def outage(self, cluster: str, job_kind: Resource | None) -> Outage | None:
        """None while we see the worker's mirrors, and its copies of that kind."""
        since = self.unreachable_since(cluster, job_kind)
        if since is None:
            return None
        worker = self.workers.get(cluster)
        if problem := worker and worker.problem:
            return Outage(problem.reason, str(problem), since, since=since)
        return Outage("ClientConnectionFailed", "there is no connection to it", since, since=since)

    def unreachable_since(self, cluster: str, job_kind: Resource | None) -> float | None:
        if worker := self.workers.get(cluster):
            return worker.unreachable_since(job_kind)
        if self.is_settling(cluster):
            return math.inf
        return self._removed_at.get(cluster, self._started_at)

    def is_ours(self, obj: Json, cluster: str) -> bool:
        """Where two clusters lead to one worker, an object counts for the one that it names."""
        stamp = Stamp.on(obj)
        names_another = (
            stamp and stamp.cluster != cluster and Key("", stamp.cluster) in self._clusters
        )
        return has_origin(obj, self._origin) and not names_another

    async def run(self) -> None:
        """The manager's caches must have synced."""
        self._started_at = anyio.current_time()
        self._clusters.changed.connect(lambda old, new: self._queue.add(_name(old, new)))
        self._access.secrets.changed.connect(partial(self._on_source, "Secret"))
        self._access.profiles.changed.connect(partial(self._on_source, "ClusterProfile"))
        for key in self._clusters:
            self._queue.add(key.name)
        async with self._tasks:
            await self._queue.run()

    async def _follow(self, name: str) -> None:
        cluster = self._clusters.get(Key("", name))
        if not cluster:
            self._remove(name)
            return
        worker = self.workers.get(name) or self._add(name)
        source = Source.of(cluster)
        if source.kind == "Path":
            self._queue.add_after(name, FILE_POLL_SECONDS)
        try:
            worker.use(self._access.endpoint(source))
        except Unusable as problem:
            worker.use(problem)

    def _add(self, name: str) -> Worker:
        worker = Worker(name, self._origin, self._job_kinds, self._facts, self._dependencies)
        self.workers[name] = worker
        self.holdings.follow(worker)
        worker.health_changed.connect(partial(self._on_health, worker))
        worker.requested.connect(partial(self.requested.emit, name))
        for kind, informer in worker.facts.items():
            informer.cache.changed.connect(partial(self.fact_changed.emit, name, kind))
        self._unsettled.add(name)
        self._removed_at.pop(name, None)
        self._tasks.start_soon(self._start_in_turn, worker)
        return worker

    async def _start_in_turn(self, worker: Worker) -> None:
        async with self._connecting:
            if self.workers.get(worker.name) is not worker:
                return
            self._tasks.start_soon(worker.run)
            with anyio.move_on_after(LONGEST_TURN_SECONDS):
                while not worker.is_settled:
                    await worker.health_changed.next()

    def _remove(self, name: str) -> None:
        if not (worker := self.workers.pop(name, None)):
            return
        worker.stop()
        self._removed_at[name] = min(
            worker.unreachable_since(None) or math.inf, anyio.current_time()
        )
        self._unsettled.discard(name)
        self.holdings.forget(worker)
        self.worker_changed.emit(name)

    def _on_source(self, kind: str, old: Json | None, new: Json | None) -> None:
        for cluster in self._by_source[Source(kind, _name(old, new))]:
            self._queue.add(Key.of(cluster).name)

    def _on_health(self, worker: Worker) -> None:
        if worker.is_settled:
            self._unsettled.discard(worker.name)
        self.worker_changed.emit(worker.name)


def _name(old: Json | None, new: Json | None) -> str:
    return Key.of(new or old or {}).name
