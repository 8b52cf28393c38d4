"""Creates a job's Namespace and LocalQueue ahead of its mirror, and keeps those that we made.

A Namespace is never deleted, since it may hold what jobs have left there. A LocalQueue is, once it
is idle and the manager no longer has one like it.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio
import structlog

from dispatcher.controllers.dependencies.sync import Undeliverable, with_retries
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.queue_sources import why_not_sent
from dispatcher.fleet.routes import Routes
from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client
from dispatcher.kube.errors import AlreadyExists, Conflict, KubeError
from dispatcher.kube.meta import is_terminating, status_of
from dispatcher.kube.resources import NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.api import LOCAL_QUEUES
from dispatcher.kueue.namespaces import UPDATE_ROLE, QueueSource, pod_security_patch
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.sender import Sender
from dispatcher.kueue.workload import Workload

log = structlog.get_logger()

_RECHECK_SECONDS = 2  # while a LocalQueue's status and our mirrors disagree on whether it is idle


class _NamespaceOnWorker(NamedTuple):
    cluster: str
    name: str

    def __str__(self) -> str:
        return f"Namespace {self.name} on {self.cluster}"


class NamespaceController:
    """One term as leader. A lock for each target lets many first jobs cause one create."""

    def __init__(self, manager: ManagerCluster, fleet: Fleet, routes: Routes) -> None:
        self._manager = manager
        self._sources = manager.queue_sources
        self._fleet = fleet
        self._routes = routes
        self._queue = WorkQueue("namespace", self._reconcile)
        self._locks: WeakValueDictionary[_NamespaceOnWorker, anyio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        if not self._sources.is_on:
            return
        manager = self._manager
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(manager.namespaces.cache.changed.connected(self._on_original))
            listen(manager.local_queues.cache.changed.connected(self._on_original))
            for informer in manager.namespaces, manager.local_queues, manager.clusters:
                listen(informer.health_changed.connected(self._enqueue_everything))
            listen(self._routes.namespace_changed.connected(self._enqueue_namespace))
            listen(self._routes.changed.connected(self._enqueue_everything))
            listen(self._fleet.capacity_changed.connected(self._on_capacity))
            listen(self._fleet.index.changed.connected(self._on_mirror))
            listen(self._fleet.worker_changed.connected(self._enqueue_worker))
            self._enqueue_everything()
            await self._queue.run()

    async def send_ahead(self, worker: Worker, client: Client, mirror: Json) -> None:
        """Costs no request if the worker has what the mirror needs. Raises `Undeliverable`."""
        if not self._sources.is_on:
            return
        key = _queue_of(mirror)
        async with self._lock(_NamespaceOnWorker(worker.name, key.namespace)):
            await self._update_labels(worker, client, key.namespace)
            if source := self._source_if_missing(worker, key):
                await self._send(worker, client, source)

    def advice_if_missing(self, worker: Worker, mirror: Json) -> str:
        """For a mirror whose namespace was not found, since we could not see that it is missing."""
        is_hidden = worker.capacity[LOCAL_QUEUES].is_forbidden
        return UPDATE_ROLE if is_hidden and _queue_of(mirror) in self._sources else ""

    def _source_if_missing(self, worker: Worker, key: ObjectKey) -> QueueSource | None:
        queues = worker.capacity[LOCAL_QUEUES]
        return self._sources.get(key) if queues.healthy and key not in queues.cache else None

    async def _send(self, worker: Worker, client: Client, source: QueueSource) -> None:
        """Asks again before each create, since the namespace may turn out to be another's."""
        for kind, obj in (
            (NAMESPACES, source.namespace_for(worker.name)),
            (LOCAL_QUEUES, source.local_queue_for(worker.name)),
        ):
            if refusal := why_not_sent(source, worker.capacity):
                raise Undeliverable(refusal)
            if ObjectKey.of(obj) not in worker.capacity[kind].cache:
                await self._create(worker, client, kind, obj)

    async def _create(self, worker: Worker, client: Client, kind: Resource, obj: Json) -> None:
        key = ObjectKey.of(obj)

        async def create() -> Json:
            self._manager.fences.require_open(_namespace_of(obj), worker.name)
            try:
                created = await client.create(kind, obj)
            except AlreadyExists:
                return await client.get(kind, key)
            log.info(f"Created a {kind.kind}", cluster=worker.name, name=str(key))
            return created

        found = await with_retries(f"{kind.kind} {key}", create, if_forbidden=UPDATE_ROLE)
        worker.capacity[kind].cache.record(found)

    async def _update_labels(self, worker: Worker, client: Client, name: str) -> None:
        key, cache = ObjectKey("", name), worker.capacity[NAMESPACES].cache

        async def update() -> None:
            sent, original = cache.get(key), self._manager.namespaces.cache.get(key)
            if not (sent and original and self._is_ours(sent)) or is_terminating(sent):
                return
            if patch := pod_security_patch(sent, original):
                self._manager.fences.require_open(name, worker.name)
                try:
                    cache.record(await client.patch_unchanged(NAMESPACES, sent, patch))
                except Conflict:
                    cache.record(await client.get(NAMESPACES, key))
                    raise

        await with_retries(f"the labels of Namespace {name}", update, if_forbidden=UPDATE_ROLE)

    async def _reconcile(self, target: _NamespaceOnWorker) -> None:
        worker = self._fleet.workers.get(target.cluster)
        if not (worker and worker.is_connected and worker.capacity[LOCAL_QUEUES].healthy):
            return
        async with self._lock(target), worker.requesting() as client:
            for queue in list(self._outdated_queues(worker, target.name)):
                await self._delete_if_idle(worker, client, queue)
            if not self._is_open(target):
                return
            try:
                await self._update_labels(worker, client, target.name)
                for source in self._deleted_queues(worker, target.name):
                    await self._send(worker, client, source)
            except Undeliverable as error:
                raise KubeError(str(error)) from None

    def _outdated_queues(self, worker: Worker, namespace: str) -> Iterator[Json]:
        """Ours, whose original is gone or leads to another ClusterQueue."""
        originals, queues = self._manager.local_queues, worker.capacity[LOCAL_QUEUES].cache
        for key in queues if originals.healthy else ():
            if key.namespace == namespace and self._is_ours(queue := queues[key]):
                original = LocalQueue.from_json(originals.cache.get(key, {}))
                if original.cluster_queue != LocalQueue.from_json(queue).cluster_queue:
                    yield queue

    async def _delete_if_idle(self, worker: Worker, client: Client, queue: Json) -> None:
        """Its status also counts the Workloads that others have put there."""
        key, status = ObjectKey.of(queue), status_of(queue)
        if status.get("pendingWorkloads") or status.get("reservingWorkloads"):
            return
        if key in self._queues_in_use(worker, key.namespace):
            self._queue.add_after(_NamespaceOnWorker(worker.name, key.namespace), _RECHECK_SECONDS)
        elif not is_terminating(queue):
            if not await client.delete(LOCAL_QUEUES, queue, if_unchanged=True):
                worker.capacity[LOCAL_QUEUES].cache.record_deletion(queue)
            log.info("Deleted a LocalQueue", cluster=worker.name, name=str(key))

    def _deleted_queues(self, worker: Worker, namespace: str) -> list[QueueSource]:
        """The LocalQueues that someone has deleted while our mirrors use them."""
        keys = (key for key in self._sources if key.namespace == namespace)
        missing = [source for key in keys if (source := self._source_if_missing(worker, key))]
        in_use = self._queues_in_use(worker, namespace) if missing else ()
        return [s for s in missing if s.key in in_use and not why_not_sent(s, worker.capacity)]

    def _queues_in_use(self, worker: Worker, namespace: str) -> set[ObjectKey]:
        mirrors = worker.mirrors.cache
        return {
            _queue_of(mirror)
            for key in mirrors
            if key.namespace == namespace
            and self._fleet.is_ours(mirror := mirrors[key], worker.name)
            and not Workload(mirror).finish
        }

    def _is_open(self, target: _NamespaceOnWorker) -> bool:
        routes = (self._routes.of(key.name) for key in self._manager.checks.cache)
        return any(
            target.cluster not in self._routes.closed_to(target.name, route)
            for route in routes
            if route and target.cluster in route.clusters
        )

    def _is_ours(self, obj: Json) -> bool:
        return Sender.of(obj) == self._sources.sender

    def _lock(self, target: _NamespaceOnWorker) -> anyio.Lock:
        return self._locks.setdefault(target, anyio.Lock(fast_acquire=True))

    def _on_original(self, old: Json | None, new: Json | None) -> None:
        if _intent(old) != _intent(new):
            self._enqueue_namespace(_namespace_of(new or old or {}))

    def _enqueue_namespace(self, name: str) -> None:
        for cluster, worker in self._fleet.workers.items():
            if ObjectKey("", name) in worker.capacity[NAMESPACES].cache:
                self._queue.add(_NamespaceOnWorker(cluster, name))

    def _on_capacity(
        self, cluster: str, kind: Resource, old: Json | None, new: Json | None
    ) -> None:
        """A LocalQueue's counters change with every job, but matter only if it is outdated."""
        obj = new or old or {}
        if kind not in (NAMESPACES, LOCAL_QUEUES) or (new and not self._is_ours(obj)):
            return
        if kind == LOCAL_QUEUES and new:
            source = self._sources.get(ObjectKey.of(new))
            if source and not source.replaces(LocalQueue.from_json(new)):
                return
        self._queue.add(_NamespaceOnWorker(cluster, _namespace_of(obj)))

    def _on_mirror(self, key: ObjectKey, _is_live: bool) -> None:
        """Its LocalQueue may have been deleted while it was being created."""
        for cluster in self._fleet.index.holders(key):
            worker = self._fleet.workers.get(cluster)
            mirror = worker.mirrors.cache.get(key) if worker else None
            if worker and mirror and self._source_if_missing(worker, _queue_of(mirror)):
                self._queue.add(_NamespaceOnWorker(cluster, key.namespace))

    def _enqueue_worker(self, cluster: str) -> None:
        if worker := self._fleet.workers.get(cluster):
            caches = (worker.capacity[kind].cache for kind in (NAMESPACES, LOCAL_QUEUES))
            sent = (obj for cache in caches for obj in cache.values() if self._is_ours(obj))
            for name in {*map(_namespace_of, sent), *(k.namespace for k in worker.mirrors.cache)}:
                self._queue.add_low_priority(_NamespaceOnWorker(cluster, name))

    def _enqueue_everything(self) -> None:
        for cluster in self._fleet.workers:
            self._enqueue_worker(cluster)


def _queue_of(mirror: Json) -> ObjectKey:
    return ObjectKey.of(mirror)._replace(name=mirror["spec"].get("queueName", ""))


def _namespace_of(obj: Json) -> str:
    """Of a Namespace, its name."""
    key = ObjectKey.of(obj)
    return key.namespace or key.name


def _intent(obj: Json | None) -> object:
    return obj and (obj.get("spec"), *map(obj["metadata"].get, ("labels", "annotations")))
