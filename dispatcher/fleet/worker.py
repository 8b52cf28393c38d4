"""One worker: the connection to it, the caches that it feeds, and what is wrong with it."""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from itertools import chain, count

import anyio
import structlog

from dispatcher.fleet.access import Unusable
from dispatcher.fleet.identity import (
    IDENTIFYING_KINDS,
    IdentityVerifier,
    VerifyingClient,
    WrongCluster,
    user_of,
)
from dispatcher.fleet.outage import (
    KUEUE_NOT_SERVED,
    SERVER_NOT_READY,
    WRONG_CLUSTER,
    answers,
    is_silence,
    reason_for,
)
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import KubeError, Unauthorized, Unreachable
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import workload_of_copy
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

_PAUSE_AFTER_CRASH_SECONDS = 10
_RECONNECTING = Backoff(first=0.1, longest=10)
_UNPACKED_BYTES = 128 << 10  # some 30 mirrors


class Worker:
    """The caches keep their last contents through an outage: a copy there may still be running."""

    def __init__(
        self,
        name: str,
        origin: str,
        job_kinds: Mapping[Resource, Informer | None],
        capacity_kinds: Iterable[Resource],
        dependencies: Mapping[Resource, Scope],
        *,
        is_anothers: Callable[[Json], bool] = lambda _: False,
    ) -> None:
        ours = Scope(labels=f"{api.ORIGIN}={origin}")
        self.name = name
        self.verifier = IdentityVerifier(name)
        self.last_rest_config: RestConfig | None = None
        self.has_ever_synced = False
        """Until it has, an empty cache does not mean that the worker has nothing."""
        remote = partial(Informer, scope=ours, may_be_absent=True, unpacked_bytes=_UNPACKED_BYTES)
        self.mirrors = remote(api.WORKLOADS)
        self.copies = {kind: remote(kind, needed_for=jobs) for kind, jobs in job_kinds.items()}
        self.capacity = {kind: Informer(kind, may_be_absent=True) for kind in capacity_kinds}
        """Queues and the like, for placement. The worker's role may forbid them."""
        self.dependencies = {
            kind: Informer(kind, scope, unpacked_bytes=_UNPACKED_BYTES)
            for kind, scope in dependencies.items()
        }
        """Sent ConfigMaps and Secrets. The role may forbid these too."""
        self.health_changed: Signal[[]] = Signal()
        self.requested: Signal[[str, int | None, float]] = Signal()
        self._remote = {api.WORKLOADS: self.mirrors, **self.copies}
        self.informers = [
            *self._remote.values(),
            *self.capacity.values(),
            *self.dependencies.values(),
        ]
        self.optional_informers: list[Informer] = []
        """They run beside the others, but neither dispatch nor its health depends on them."""
        self.unmarked_mirrors = Index(self.mirrors.cache, _key_if_unmarked)
        self._is_anothers = is_anothers
        self._anothers_mirrors = Index(
            self.mirrors.cache, lambda mirror: [ObjectKey.of(mirror)] if is_anothers(mirror) else []
        )
        self._copies_by_workload: dict[
            Resource, Index[ObjectKey]
        ] = {}  # of the kinds that have had any
        for kind, informer in self.copies.items():
            index = Index(informer.cache, self._workload_keys)
            index.changed.connect(partial(self._note_kind_in_use, kind, index))
        self._access: RestConfig | Unusable | None = None
        self._client: VerifyingClient | None = None
        self._connection_error: KubeError | None = None
        self._server_is_up = False
        self._interrupted = anyio.Event()
        self._unanswered = anyio.Event()
        self._unauthorized = anyio.Event()
        self._credentials_changed = anyio.Event()
        self.requested.connect(self._note_status)
        self._stale_since = dict.fromkeys(self._remote, anyio.current_time())
        for informer in self.informers:
            informer.health_changed.connect(self._note_health)
        self._identifying = [
            self.capacity[kind] for kind in IDENTIFYING_KINDS if kind in self.capacity
        ]
        for informer in self._identifying:
            informer.cache.changed.connect(self._note_identifying_change)

    @property
    def is_connected(self) -> bool:
        return self.mirrors.healthy and not self._is_unusable

    @property
    def is_settled(self) -> bool:
        """False while it is too early to say how the worker is."""
        return self._is_unusable or all(each.settled for each in self.informers)

    @property
    def seems_silent(self) -> bool:
        """No answer from an address where it has never been seen says nothing about the worker."""
        if not (isinstance(self._access, RestConfig) and self.verifier.was_seen_at(self._access)):
            return False
        if self._connection_error:
            return is_silence(self._connection_error)
        return any(is_silence(each.error) for each in self._remote.values())

    @property
    def problem(self) -> Unusable | None:
        if isinstance(self._access, Unusable):
            return self._access
        if self._connection_error:
            return self._explain(self._connection_error)
        if self.mirrors.is_absent:
            message = (
                f"the worker does not serve {api.WORKLOADS.api_version}; install or upgrade Kueue"
            )
            return Unusable(KUEUE_NOT_SERVED, message)
        return self._explain(self.mirrors.error) if self.mirrors.error else None

    def problem_with(self, job_kind: Resource | None) -> Unusable | None:
        copies = self.copies.get(job_kind) if job_kind else None
        if self.problem or not (copies and copies.error) or copies.is_absent:
            return self.problem
        cause = self._explain(copies.error)
        return Unusable(cause.reason, f"cannot watch {job_kind}: {cause}")

    def stale_since(self, job_kind: Resource | None) -> float | None:
        """None if we can see the mirrors, and the copies of that kind. Infinite until we know."""
        if not self._stale_since:
            return None
        moments = [self._stale_since.get(kind) for kind in (api.WORKLOADS, job_kind) if kind]
        since = min((moment for moment in moments if moment is not None), default=None)
        return since if since is None or self.is_settled else math.inf

    def copies_for(self, workload: ObjectKey) -> list[tuple[Resource, Json]]:
        indexes = self._copies_by_workload.items()
        return [(kind, copy) for kind, index in indexes for copy in index[workload]]

    def holds(self, workload: ObjectKey) -> bool:
        """Whether it has a mirror or a copy of it that another manager has not marked."""
        indexes = self._copies_by_workload.values()
        has_mirror = workload in self.mirrors.cache and workload not in self._anothers_mirrors
        return has_mirror or any(workload in index for index in indexes)

    def workloads(self) -> list[ObjectKey]:
        """All that it `holds`."""
        mirrored = (key for key in self.mirrors.cache if key not in self._anothers_mirrors)
        return list(dict.fromkeys(chain(mirrored, *self._copies_by_workload.values())))

    def informer_of(self, kind: Resource) -> Informer:
        return self._remote[kind]

    def use(self, access: RestConfig | Unusable) -> None:
        """Reconnects or disconnects, unless only the token or nothing has changed."""
        if isinstance(access, RestConfig):
            self.last_rest_config = access
        before = self._access
        if _comparable(access) == _comparable(before):
            return
        self._access = access
        if self.is_connected and _can_share_connections(before, access):
            self._credentials_changed.set()
        else:
            self.reconnect()
            self._note_health()

    def reconnect(self) -> None:
        self._interrupted.set()

    @asynccontextmanager
    async def requesting(self) -> AsyncIterator[VerifyingClient]:
        """A request that gets no answer has the connection checked. A webhook may be the cause."""
        client = self._client
        if not client or self._is_unusable:
            raise Unreachable(f"there is no connection to {self.name}")
        try:
            yield client
        except Unreachable:
            if client is self._client:
                self._unanswered.set()
            raise

    async def still_answers(self) -> bool:
        """Reconnects if it does not, since a dead watch looks the same as a quiet one."""
        client = self._client
        answered = client is not None and await answers(client)
        if not answered and client and client is self._client and self.is_connected:
            self.reconnect()
        return answered

    async def probe(self, timeout: float) -> bool:
        """Whether its API server answers in any way, on a new connection."""
        assert self.last_rest_config
        rest_config, on_request = self.last_rest_config, self.requested.emit
        async with Client(rest_config, timeout=timeout, on_request=on_request) as client:
            return await answers(client)

    def note_server_is_up(self, is_up: bool) -> None:
        if is_up != self._server_is_up:
            self._server_is_up = is_up
            self._note_health()

    async def run(self) -> None:
        while True:
            self._interrupted, self._credentials_changed = anyio.Event(), anyio.Event()
            self._note_health()
            if not isinstance(self._access, RestConfig):
                await self._interrupted.wait()
                continue
            try:
                await self._connect_until_interrupted(self._access)
            except Exception:  # whatever one worker sends must not end the dispatcher
                log.error("Watching a worker failed", cluster=self.name, **traceback())
                self._note_health()
                await anyio.sleep(_PAUSE_AFTER_CRASH_SECONDS)

    @property
    def _is_unusable(self) -> bool:
        return isinstance(self._access, Unusable) or self._connection_error is not None

    def _new_client(self, rest_config: RestConfig) -> VerifyingClient:
        return VerifyingClient(
            rest_config,
            self.verifier,
            on_request=self.requested.emit,
            on_wrong_cluster=self._on_wrong_cluster,
        )

    async def _connect_until_interrupted(self, rest_config: RestConfig) -> None:
        client = self._new_client(rest_config)
        try:
            async with client, anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, client)
                await self._interrupted.wait()
                tasks.cancel_scope.cancel()
        finally:
            self._client = None

    async def _watch(self, client: VerifyingClient) -> None:
        await self._wait_until_verified(client)
        self._client = client
        async with anyio.create_task_group() as tasks:
            for informer in (*self.informers, *self.optional_informers):
                tasks.start_soon(informer.run, client)
            tasks.start_soon(self._follow_credentials, client)
            tasks.start_soon(self._notice_revocation, client)
            while True:
                self._unanswered = anyio.Event()
                await self._unanswered.wait()
                await self.still_answers()

    async def _follow_credentials(self, client: VerifyingClient) -> None:
        while True:
            await self._credentials_changed.wait()
            self._credentials_changed = anyio.Event()
            access = self._access
            if isinstance(access, RestConfig) and await self._is_same_user(client, access):
                await client.rest_config.credential_cache.switch_to(access.credentials)
                log.info("Using a worker's new credentials")
            else:
                self.reconnect()

    async def _is_same_user(self, client: VerifyingClient, access: RestConfig) -> bool:
        """Another user may see other objects. A proxy may even choose the cluster by the token."""
        try:
            async with self._new_client(access) as fresh:
                await fresh.verify()
                return await user_of(fresh) == await user_of(client)
        except KubeError:
            return False

    async def _notice_revocation(self, client: VerifyingClient) -> None:
        """Open watches outlive their token. But one ends every 30 s, and the next gets a 401."""
        while True:
            self._unauthorized = anyio.Event()
            await self._unauthorized.wait()
            try:
                await client.verify()
            except Unauthorized as error:
                self._set_connection_error(error)
                self.reconnect()
            except KubeError:
                continue  # the watches report any other fault

    def _note_status(self, _method: str, status: int | None, _seconds: float) -> None:
        if status == HTTPStatus.UNAUTHORIZED:
            self._unauthorized.set()

    async def _wait_until_verified(self, client: VerifyingClient) -> None:
        for tries in count(1):
            try:
                await client.verify()
            except KubeError as error:
                self._set_connection_error(error)
                await anyio.sleep(_RECONNECTING.delay(tries))
            else:
                self._set_connection_error(None)
                return

    def _on_wrong_cluster(self, error: WrongCluster) -> None:
        if self._client:
            self._set_connection_error(error)
            self.reconnect()

    def _set_connection_error(self, error: KubeError | None) -> None:
        before, self._connection_error = self._connection_error, error
        if (type(before), str(before)) != (type(error), str(error)):
            self._note_health()

    def _explain(self, error: KubeError) -> Unusable:
        if isinstance(error, WrongCluster):
            return Unusable(WRONG_CLUSTER, str(error))
        if is_silence(error) and not self.seems_silent:
            message = f"{error}. The worker has never been seen at this address, so its jobs stay"
            return Unusable(reason_for(error), message)
        if is_silence(error) and self._server_is_up:
            message = f"its API server is up, but has yet to list our objects. Last error: {error}"
            return Unusable(SERVER_NOT_READY, message)
        return Unusable(reason_for(error), str(error))

    def _workload_keys(self, copy: Json) -> list[ObjectKey]:
        key = workload_of_copy(copy)
        return [key] if key and not self._is_anothers(copy) else []

    def _note_kind_in_use(
        self, kind: Resource, index: Index[ObjectKey], _workload: ObjectKey
    ) -> None:
        self._copies_by_workload[kind] = index

    def _note_identifying_change(self, old: Json | None, new: Json | None) -> None:
        if not (old and new):
            self._note_identifying_objects()

    def _note_identifying_objects(self) -> None:
        readable = [each.cache.values() for each in self._identifying if each.healthy]
        is_whole = all(each.is_synced or each.is_forbidden for each in self._identifying)
        if readable and is_whole and not self._is_unusable and not self._interrupted.is_set():
            self.verifier.note_objects(readable)

    def _note_health(self) -> None:
        for kind, informer in self._remote.items():
            # A job kind that the worker does not serve has no copies, so its cache is current.
            is_current = informer.healthy or (informer.is_absent and kind != api.WORKLOADS)
            if is_current and not self._is_unusable:
                self._stale_since.pop(kind, None)
            else:
                self._stale_since.setdefault(kind, anyio.current_time())
        self.has_ever_synced |= self.is_connected and self.is_settled
        self._server_is_up &= self.seems_silent
        self._note_identifying_objects()
        self.health_changed.emit()


def _key_if_unmarked(mirror: Json) -> list[ObjectKey]:
    return [] if names.MANAGER_UID in annotations_of(mirror) else [ObjectKey.of(mirror)]


def _can_share_connections(one: object, other: object) -> bool:
    return (
        isinstance(one, RestConfig)
        and isinstance(other, RestConfig)
        and one.can_share_connections(other)
    )


def _comparable(access: RestConfig | Unusable | None) -> object:
    return (access.reason, str(access)) if isinstance(access, Unusable) else access
