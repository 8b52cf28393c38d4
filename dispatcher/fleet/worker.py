"""One worker: the connection to it, the caches that it feeds, and since when it has been silent."""

import math
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from itertools import chain

import anyio
import structlog

from dispatcher.fleet.access import Unusable
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import workload_of_copy
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

_PAUSE_AFTER_CRASH_SECONDS = 10
_JOBS_IN_FLIGHT = 16  # more than this still works, with some unpacking


class Worker:
    """The caches keep their last contents through an outage: a copy there may still be running."""

    def __init__(
        self,
        name: str,
        origin: str,
        job_kinds: Mapping[Resource, Informer | None],
        facts: Iterable[Resource],
        dependencies: Mapping[Resource, Scope],
    ) -> None:
        ours = Scope(labels=f"{api.ORIGIN}={origin}")
        self.name = name
        holding = partial(Informer, scope=ours, may_be_absent=True, unpacked=_JOBS_IN_FLIGHT)
        self.mirrors = holding(api.WORKLOADS)
        self.copies = {kind: holding(kind, needed_for=jobs) for kind, jobs in job_kinds.items()}
        self.facts = {kind: Informer(kind, may_be_absent=True) for kind in facts}
        """What placement would like to know. The worker need not show it."""
        self.dependencies = {kind: Informer(kind, scope) for kind, scope in dependencies.items()}
        """What was sent ahead of copies. The worker need not show this either."""
        self.health_changed: Signal[[]] = Signal()
        self.requested: Signal[[str, int | None, float]] = Signal()
        self._holdings = {api.WORKLOADS: self.mirrors, **self.copies}
        self._informers = [
            *self._holdings.values(),
            *self.facts.values(),
            *self.dependencies.values(),
        ]
        self._copies_by_workload: dict[Resource, Index[Key]] = {}  # of the kinds that have had any
        for kind, informer in self.copies.items():
            index = Index(informer.cache, _workload_keys)
            index.changed.connect(partial(self._note_kind_in_use, kind, index))
        self._access: Endpoint | Unusable | None = None
        self._client: Client | None = None
        self._interrupted = anyio.Event()
        self._lifetime = anyio.CancelScope()
        self._blind_since = dict.fromkeys(self._holdings, anyio.current_time())
        for informer in self._informers:
            informer.health_changed.connect(self._note_health)

    @property
    def is_connected(self) -> bool:
        return self.mirrors.healthy

    @property
    def is_settled(self) -> bool:
        """False while it is too early to say how the worker is."""
        return isinstance(self._access, Unusable) or all(each.settled for each in self._informers)

    @property
    def problem(self) -> Unusable | None:
        if isinstance(self._access, Unusable):
            return self._access
        error = self.mirrors.error
        if self.mirrors.is_absent:
            message = (
                f"the worker does not serve {api.WORKLOADS.api_version}; install or upgrade Kueue"
            )
            return Unusable("KueueAPINotServed", message)
        return Unusable("ClientConnectionFailed", str(error)) if error else None

    def unreachable_since(self, job_kind: Resource | None) -> float | None:
        """None if we can see the mirrors, and the copies of that kind. Infinite until we know."""
        if not self._blind_since:
            return None
        moments = [self._blind_since.get(kind) for kind in (api.WORKLOADS, job_kind) if kind]
        since = min((moment for moment in moments if moment is not None), default=None)
        return since if since is None or self.is_settled else math.inf

    def copies_for(self, workload: Key) -> list[tuple[Resource, Json]]:
        indexes = self._copies_by_workload.items()
        return [(kind, copy) for kind, index in indexes for copy in index[workload]]

    def holds(self, workload: Key) -> bool:
        """Whether it has a mirror or a copy of it."""
        indexes = self._copies_by_workload.values()
        return workload in self.mirrors.cache or any(workload in index for index in indexes)

    def workloads(self) -> list[Key]:
        """All that it `holds`."""
        return list(dict.fromkeys(chain(self.mirrors.cache, *self._copies_by_workload.values())))

    def informer_of(self, kind: Resource) -> Informer:
        return self._holdings[kind]

    def use(self, access: Endpoint | Unusable) -> None:
        """Reconnects or disconnects, unless nothing has changed."""
        if _identity(access) != _identity(self._access):
            self._access = access
            self._interrupted.set()

    @asynccontextmanager
    async def requesting(self) -> AsyncIterator[Client]:
        """A request that gets no answer puts the watches in doubt too: they may only seem quiet."""
        client = self._client
        if not client:
            raise Unreachable(f"there is no connection to {self.name}")
        try:
            yield client
        except Unreachable:
            if client is self._client and self.is_connected:
                self._interrupted.set()
            raise

    def stop(self) -> None:
        self._lifetime.cancel()

    async def run(self) -> None:
        with self._lifetime:
            await self._keep_connected()

    async def _keep_connected(self) -> None:
        while True:
            self._interrupted = anyio.Event()
            self._note_health()
            if not isinstance(self._access, Endpoint):
                await self._interrupted.wait()
                continue
            try:
                await self._watch_until_interrupted(self._access)
            except Exception:  # whatever one worker sends must not end the dispatcher
                log.error("Watching a worker failed", cluster=self.name, **traceback())
                self._note_health()
                await anyio.sleep(_PAUSE_AFTER_CRASH_SECONDS)

    async def _watch_until_interrupted(self, endpoint: Endpoint) -> None:
        try:
            client = Client(endpoint, on_request=self.requested.emit)
            async with client as self._client, anyio.create_task_group() as tasks:
                for informer in self._informers:
                    tasks.start_soon(informer.run, self._client)
                await self._interrupted.wait()
                tasks.cancel_scope.cancel()
        finally:
            self._client = None

    def _note_kind_in_use(self, kind: Resource, index: Index[Key], _workload: Key) -> None:
        self._copies_by_workload[kind] = index

    def _note_health(self) -> None:
        for kind, informer in self._holdings.items():
            # A job kind that the worker does not serve has no copies to lose sight of.
            if informer.healthy or (informer.is_absent and kind != api.WORKLOADS):
                self._blind_since.pop(kind, None)
            else:
                self._blind_since.setdefault(kind, anyio.current_time())
        self.health_changed.emit()


def _workload_keys(copy: Json) -> list[Key]:
    key = workload_of_copy(copy)
    return [key] if key else []


def _identity(access: Endpoint | Unusable | None) -> object:
    return (access.reason, str(access)) if isinstance(access, Unusable) else access
