"""Sends a job's dependencies ahead of its copy, keeps them current, and collects the unused."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from dispatcher.controllers.dependencies.references import Dependency
from dispatcher.controllers.dependencies.rules import is_current
from dispatcher.controllers.dependencies.shipment import Shipment
from dispatcher.controllers.dependencies.usage import Usage
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.backoff import Backoff
from dispatcher.kube.client import Client
from dispatcher.kube.errors import ApiError, Forbidden, KubeError, Unreachable
from dispatcher.kube.meta import annotations_of, is_terminating
from dispatcher.kube.resources import Json
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import names

_ATTEMPTS = 4
_RETRY = Backoff(first=0.05, longest=1)


class Undeliverable(Exception):
    """This worker cannot get a job's dependencies."""


class _Place(NamedTuple):
    cluster: str
    dependency: Dependency

    def __str__(self) -> str:
        return f"{self.dependency} on {self.cluster}"


class Dependencies:
    """One term as leader. A lock for each place keeps a collection from overtaking a delivery."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._manager = usage.manager
        self._workers = usage.fleet.workers
        self._queue = WorkQueue("dependency", self._reconcile)
        self._held: Counter[_Place] = Counter()
        self._locks: WeakValueDictionary[_Place, anyio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(self._usage.changed.connected(self._enqueue))
            listen(self._usage.fleet.worker_changed.connected(self._enqueue_worker))
            for informer in (self._manager.workloads, *self._manager.dependencies.values()):
                listen(informer.health_changed.connected(self._enqueue_everything))
            self._enqueue_everything()
            await self._queue.run()

    @asynccontextmanager
    async def sent_ahead(
        self, cluster: str, client: Client, adapter: JobAdapter, copy: Json
    ) -> AsyncIterator[None]:
        """Puts what `copy` needs on the worker, and keeps it from collection until the block ends.

        What the manager lacks holds nothing up: it may be optional, or the worker may have its own.
        """
        places = [_Place(cluster, each) for each in self._usage.rules.wanted_by(adapter, copy)]
        with self._holding(places):
            for place in places:
                async with self._lock(place):
                    await self._deliver(client, place)
            yield

    async def _deliver(self, client: Client, place: _Place) -> None:
        worker, dependency = self._workers.get(place.cluster), place.dependency
        if not worker:
            raise Unreachable(f"MultiKueueCluster {place.cluster} was deleted")
        self._check_permissions(worker, dependency)
        source = await self._source_of(dependency)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await Shipment(self._usage.rules, worker, client, dependency).match(source)
                return
            except ApiError as error:
                may_pass = error.code == 409 or not error.is_refusal
                if attempt == _ATTEMPTS or not may_pass:
                    raise Undeliverable(f"it refused {dependency}: {error}") from None
            await anyio.sleep(_RETRY.delay(attempt))

    def _check_permissions(self, worker: Worker, dependency: Dependency) -> None:
        """Without both watches, a replica would be neither kept current nor collected."""
        kind = dependency.kind
        if self._manager.dependencies[kind].is_forbidden:
            raise _lacking_on_manager(dependency)
        if worker.dependencies[kind].is_forbidden:
            raise Undeliverable(
                f"cannot send {dependency}: the dispatcher's role there needs get, list, watch, "
                f"create, update and delete on {kind}"
            )

    async def _source_of(self, dependency: Dependency) -> Json | None:
        """Always from the server, so that an edit made before a job was submitted reaches it."""
        try:
            return await self._manager.client.find(*dependency)
        except Forbidden:
            raise _lacking_on_manager(dependency) from None
        except KubeError as error:  # or the worker would get the blame
            raise KubeError(f"cannot read {dependency} on the manager: {error}") from None

    async def _reconcile(self, place: _Place) -> None:
        async with self._lock(place):
            worker = self._workers.get(place.cluster)
            if worker and worker.dependencies[place.dependency.kind].healthy:
                try:
                    await self._tend(worker, place)
                except Undeliverable as error:
                    raise KubeError(str(error)) from None

    async def _tend(self, worker: Worker, place: _Place) -> None:
        rules, (kind, key) = self._usage.rules, place.dependency
        replica, sources = (
            worker.dependencies[kind].cache.get(key),
            self._manager.dependencies[kind],
        )
        if replica and is_terminating(replica):
            return
        if replica and self._is_garbage(worker, place, replica):
            async with worker.requesting() as client:
                await Shipment(rules, worker, client, place.dependency).remove(replica)
            return
        seen = sources.cache.get(key)
        is_in_step = is_current(replica, seen) if replica and seen else not (replica or seen)
        if is_in_step or not sources.healthy:
            return
        is_wanted = self._usage.is_wanted(*place)
        if is_wanted or not seen:  # a deletion is passed on for any job: it may be a revocation
            source = await self._source_of(place.dependency)
            if is_wanted or not source:
                async with worker.requesting() as client:
                    await Shipment(rules, worker, client, place.dependency).match(source)

    def _is_garbage(self, worker: Worker, place: _Place, replica: Json) -> bool:
        """Where two clusters lead to one worker, the one that it was sent to decides."""
        sent_to = annotations_of(replica).get(names.CLUSTER, "")
        if sent_to != worker.name and sent_to in self._workers:
            return False
        return not (self._held[place] or self._usage.may_be_in_use(worker, place.dependency))

    @contextmanager
    def _holding(self, places: list[_Place]) -> Iterator[None]:
        self._held.update(places)
        try:
            yield
        finally:
            self._held -= Counter(places)
            for place in places:
                self._queue.add(place)

    def _lock(self, place: _Place) -> anyio.Lock:
        return self._locks.setdefault(place, anyio.Lock())

    def _enqueue(self, cluster: str, dependency: Dependency) -> None:
        if cluster in self._workers:
            self._queue.add(_Place(cluster, dependency))

    def _enqueue_worker(self, cluster: str) -> None:
        if worker := self._workers.get(cluster):
            for dependency in self._usage.all_on(worker):
                self._enqueue(cluster, dependency)

    def _enqueue_everything(self) -> None:
        for cluster in self._workers:
            self._enqueue_worker(cluster)


def _lacking_on_manager(dependency: Dependency) -> Undeliverable:
    return Undeliverable(
        f"cannot send {dependency}: the dispatcher's ClusterRole on the manager needs get, list "
        f"and watch on {dependency.kind}"
    )
