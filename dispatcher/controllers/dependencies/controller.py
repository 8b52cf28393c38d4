"""Sends a job's dependencies ahead of its copy, keeps them current, and collects the unused."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from itertools import filterfalse
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from dispatcher.controllers.dependencies.index import DependencyIndex
from dispatcher.controllers.dependencies.namespaces import NamespaceController
from dispatcher.controllers.dependencies.sync import DependencySync, Undeliverable, with_retries
from dispatcher.fleet.routes import Routes
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.dependencies import (
    Dependency,
    has_data,
    has_same_data,
    is_current,
    may_be_sent,
    not_sent,
    uses_existing,
)
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden, KubeError, Unreachable
from dispatcher.kube.meta import annotations_of, is_terminating, version_of
from dispatcher.kube.resources import SERVICE_ACCOUNTS, Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import names
from dispatcher.kueue.mirroring import workload_of_copy
from dispatcher.kueue.namespaces import UPDATE_ROLE

RECHECK_SECONDS = 30  # no watch shows us a worker's own objects
_PAUSE_AFTER_EDIT_SECONDS = 1  # or a controller there that repeats its edit would keep us busy
_TOKENS_STAY = "a service account's credentials belong to one cluster"


class _DependencyOnWorker(NamedTuple):
    cluster: str
    dependency: Dependency

    def __str__(self) -> str:
        return f"{self.dependency} on {self.cluster}"


class DependencyController:
    """One term as leader. A lock for each target keeps garbage collection and sending apart."""

    def __init__(self, index: DependencyIndex, routes: Routes) -> None:
        self.namespaces = NamespaceController(index.manager, index.fleet, routes)
        self.withheld: Signal[[Json, str]] = Signal()
        """A job on the manager goes without something that it asked for, and why."""
        self._index = index
        self._manager = index.manager
        self._workers = index.fleet.workers
        self._queue = WorkQueue("dependency", self._reconcile)
        self._pinned: Counter[_DependencyOnWorker] = Counter()
        self._verified: defaultdict[str, dict[Dependency, str]] = defaultdict(dict)
        self._locks: WeakValueDictionary[_DependencyOnWorker, anyio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(self._index.changed.connected(self._enqueue))
            listen(self._index.annotated.connected(self._report_warnings))
            listen(self._index.fleet.worker_changed.connected(self._enqueue_worker))
            manager = self._manager
            listen(manager.fences.changed.connected(lambda _: self._enqueue_everything()))
            of_fences = manager.namespaces, manager.clusters
            for informer in (manager.workloads, *of_fences, *manager.dependencies.values()):
                listen(informer.health_changed.connected(self._enqueue_everything))
            self._enqueue_everything()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.namespaces.run)
                await self._queue.run()

    async def check(
        self, cluster: str, client: Client, adapter: JobAdapter, members: Sequence[Json]
    ) -> None:
        """Raises what `sent_ahead` would foreseeably raise, and writes nothing.

        Call it before the mirror is made, so that a job that cannot run preempts nobody.
        """
        worker = self._worker(cluster)
        if any(ObjectKey.of(job) in worker.copies[adapter.resource].cache for job in members):
            return  # a running job grows
        needs_same_data: dict[Dependency, bool] = defaultdict(bool)
        for job in members:
            if refusal := self._index.rules.refusal(adapter, job):
                raise Undeliverable(refusal)
            for dependency in self._index.rules.wanted_by(adapter, job):
                needs_same_data[dependency] |= has_data(dependency) and not uses_existing(job)
        for dependency in needs_same_data:
            self._check_permissions(worker, dependency)
        for dependency in (each for each, needs in needs_same_data.items() if needs):
            find = self._sync(worker, client, dependency).find_existing
            if existing := await with_retries(dependency, find):
                source = await self._source_of(dependency)
                if source and may_be_sent(source) and not has_same_data(existing, source):
                    raise _conflict(dependency)

    @asynccontextmanager
    async def sent_ahead(
        self, cluster: str, client: Client, adapter: JobAdapter, copy: Json
    ) -> AsyncIterator[None]:
        """Puts what `copy` needs on the worker, and keeps it from collection until the block ends.

        What the manager lacks holds nothing up: it may be optional, or the worker may have its own.
        """
        worker, workload = self._worker(cluster), workload_of_copy(copy)
        # A Pod that joins a running group is no reason to move the group.
        accepts_existing = uses_existing(copy) or bool(workload and worker.copies_for(workload))
        if not accepts_existing and (refusal := self._index.rules.refusal(adapter, copy)):
            raise Undeliverable(refusal)
        job = self._manager.jobs[adapter.resource].cache.get(ObjectKey.of(copy))
        targets = [
            _DependencyOnWorker(cluster, each)
            for each in self._index.rules.wanted_by(adapter, copy)
        ]
        with self._pinning(targets):
            tokens = []
            for target in targets:
                async with self._lock(target):
                    source = await self._deliver(
                        worker, client, target.dependency, accepts_existing
                    )
                if source and not may_be_sent(source):
                    tokens.append(target.dependency)
            if job:
                self._report_warnings(adapter, job)
                if tokens:
                    self.withheld.emit(job, not_sent(tokens, _TOKENS_STAY))
            yield

    async def _deliver(
        self, worker: Worker, client: Client, dependency: Dependency, accepts_existing: bool
    ) -> Json | None:
        """Returns the source."""
        self._check_permissions(worker, dependency)
        source = await self._source_of(dependency)
        match = partial(self._sync(worker, client, dependency).match, source)
        existing = await with_retries(dependency, match)
        if existing and source and not (accepts_existing or has_same_data(existing, source)):
            raise _conflict(dependency)
        return source

    def _report_warnings(self, adapter: JobAdapter, job: Json) -> None:
        for warning in self._index.rules.warnings(adapter, job):
            self.withheld.emit(job, warning)

    def _check_permissions(self, worker: Worker, dependency: Dependency) -> None:
        """Without both watches, a sent dependency would be neither kept current nor collected."""
        kind = dependency.kind
        self._manager.fences.require_open(dependency.key.namespace, worker.name)
        if self._manager.dependencies[kind].is_forbidden:
            raise _lacking_on_manager(dependency)
        if worker.dependencies[kind].is_forbidden:
            raise Undeliverable(
                f"cannot send {dependency}: the dispatcher's role there needs get, list, watch, "
                f"create, update and delete on {kind}. {UPDATE_ROLE}"
            )

    async def _source_of(self, dependency: Dependency) -> Json | None:
        """Always from the server, so that an edit made before a job was submitted reaches it."""
        try:
            return await self._manager.client.find(*dependency)
        except Forbidden:
            raise _lacking_on_manager(dependency) from None
        except KubeError as error:  # or the worker would get the blame
            raise KubeError(f"cannot read {dependency} on the manager: {error}") from None

    async def _reconcile(self, target: _DependencyOnWorker) -> None:
        async with self._lock(target):
            worker = self._workers.get(target.cluster)
            if not (worker and worker.dependencies[target.dependency.kind].healthy):
                return
            was_edited = self._was_edited(worker, target.dependency)
            try:
                await self._sync_or_collect(worker, target)
            except Undeliverable as error:
                raise KubeError(str(error)) from None
        if was_edited:
            await anyio.sleep(_PAUSE_AFTER_EDIT_SECONDS)

    async def _sync_or_collect(self, worker: Worker, target: _DependencyOnWorker) -> None:
        dependency, verified = target.dependency, self._verified[worker.name]
        sent = worker.dependencies[dependency.kind].cache.get(dependency.key)
        if not (sent and self._index.is_ours(worker, dependency, sent)):
            sent = None
            verified.pop(dependency, None)
        if sent and is_terminating(sent):
            return
        if sent and self._is_garbage(worker, target, sent):
            async with worker.requesting() as client:
                await self._sync(worker, client, dependency).remove(sent)
            return
        sources = self._manager.dependencies[dependency.kind]
        seen = sources.cache.get(dependency.key)
        if sent and seen:
            is_verified = verified.get(dependency) == version_of(sent)
            is_in_sync = is_verified and is_current(sent, seen)
        else:
            is_in_sync = not (sent or seen)
        if is_in_sync or not sources.healthy:
            return
        is_closed = self._manager.fences.closed(dependency.key.namespace, (worker.name,))
        is_wanted = not is_closed and self._index.is_wanted(*target)
        if is_wanted or not seen:  # a deletion is passed on for any job: it may be a revocation
            source = await self._source_of(dependency)
            if is_wanted or not source:
                await self._update(worker, target, source)

    async def _update(
        self, worker: Worker, target: _DependencyOnWorker, source: Json | None
    ) -> None:
        dependency = target.dependency
        async with worker.requesting() as client:
            existing = await self._sync(worker, client, dependency).match(source)
        if source and not may_be_sent(source):
            for job in self._index.jobs_wanting(*target):
                self.withheld.emit(job, not_sent([dependency], _TOKENS_STAY))
        if not (existing and source):
            return
        self._queue.add_after(target, RECHECK_SECONDS)
        if not has_same_data(existing, source):
            message = (
                f'{dependency} is not sent to "{worker.name}", which has its own. Their data '
                "now differ, and the job runs on with the worker's"
            )
            for job in filterfalse(uses_existing, self._index.jobs_wanting(*target)):
                self.withheld.emit(job, message)

    def _was_edited(self, worker: Worker, dependency: Dependency) -> bool:
        sent = worker.dependencies[dependency.kind].cache.get(dependency.key)
        verified = self._verified[worker.name].get(dependency)
        return bool(sent and verified and verified != version_of(sent))

    def _is_garbage(self, worker: Worker, target: _DependencyOnWorker, sent: Json) -> bool:
        """Where two clusters lead to one worker, the one that it was sent to decides.

        An account stays as long as its original: the Pods of a deleted job need their tokens
        until they have stopped, and the worker's administrator may have annotated it.
        """
        if target.dependency.kind == SERVICE_ACCOUNTS:
            return False
        sent_to = annotations_of(sent).get(names.CLUSTER, "")
        if sent_to != worker.name and sent_to in self._workers:
            return False
        return not (self._pinned[target] or self._index.may_be_in_use(worker, target.dependency))

    @contextmanager
    def _pinning(self, targets: list[_DependencyOnWorker]) -> Iterator[None]:
        self._pinned.update(targets)
        try:
            yield
        finally:
            self._pinned -= Counter(targets)
            for target in targets:
                self._queue.add(target)

    def _lock(self, target: _DependencyOnWorker) -> anyio.Lock:
        return self._locks.setdefault(target, anyio.Lock())

    def _worker(self, cluster: str) -> Worker:
        if cluster not in self._workers:
            raise Unreachable(f"MultiKueueCluster {cluster} was deleted")
        return self._workers[cluster]

    def _sync(self, worker: Worker, client: Client, dependency: Dependency) -> DependencySync:
        return DependencySync(self._index, worker, client, dependency, self._verified[worker.name])

    def _enqueue(self, cluster: str, dependency: Dependency) -> None:
        """Skips a dependency that exists on neither cluster, since a job may name many."""
        if worker := self._workers.get(cluster):
            informers = worker.dependencies, self._manager.dependencies
            exists = any(dependency.key in each[dependency.kind].cache for each in informers)
            if exists or dependency in self._verified[cluster]:
                self._queue.add(_DependencyOnWorker(cluster, dependency))

    def _enqueue_worker(self, cluster: str) -> None:
        if worker := self._workers.get(cluster):
            for dependency in self._index.all_on(worker):
                self._enqueue(cluster, dependency)
        else:
            self._verified.pop(cluster, None)

    def _enqueue_everything(self) -> None:
        for cluster in self._workers:
            self._enqueue_worker(cluster)


def _conflict(dependency: Dependency) -> Undeliverable:
    """Says nothing of what differs, not even a key: it may be a Secret."""
    return Undeliverable(
        f"it has its own {dependency}, with other data. Rename the job's, or annotate the job "
        f'{names.USE_EXISTING}: "true" to use that one'
    )


def _lacking_on_manager(dependency: Dependency) -> Undeliverable:
    return Undeliverable(
        f"cannot send {dependency}: the dispatcher's ClusterRole on the manager needs get, list "
        f"and watch on {dependency.kind}"
    )
