"""Keeps a cache in sync with a server: list, watch, and list again when the watch cannot resume.

A watch that ends or breaks is resumed from its `Position`. That is no failure: proxies cut quiet
watches. A list or a watch that cannot be *started* is a failure, and recovery begins with a fresh
list. So `healthy` always means "recently in sync".
"""

import asyncio
import math
from contextlib import suppress

import anyio
import structlog

from dispatcher.kube.cache import Cache
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.errors import (
    Expired,
    Forbidden,
    Garbled,
    KubeError,
    NotFound,
    NotServed,
    Unreachable,
    error_from,
)
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.meta import has_version, is_object, version_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kube.watch import Position, ProxyTimeout

log = structlog.get_logger()

_RETRY = Backoff(first=0.1, longest=10)
_RETRY_FORBIDDEN = Backoff(first=0.1, longest=60)  # often meant to last, and on many workers
_STEADY_AFTER_SECONDS = 5
_ON_TIME_SECONDS = 2  # a watch that ends this near to its timeout was ended by that


class Informer:
    """Outlives any one client, so that the cache survives a change of credentials.

    If the kind `may_be_absent`, discovery is asked before the first list and after a 403 or a 404,
    and a kind that is not served is waited for there. Discovery never ends a watch that works:
    a server that has just started may not list all that it has. Nor is it polled while the kind
    that this one is `needed_for` is absent too.

    A watch that is not `staggered` is never shortened to notice dropped connections sooner.
    """

    def __init__(
        self,
        resource: Resource,
        scope: Scope = EVERYTHING,
        *,
        fields_managed_by: str = "",
        keeps_status_managers: bool = False,
        may_be_absent: bool = False,
        unpacked_bytes: float = math.inf,
        needed_for: "Informer | None" = None,
        staggered: bool = True,
    ) -> None:
        self.resource = resource
        self.scope = scope
        self.cache = Cache(
            fields_managed_by=fields_managed_by,
            keeps_status_managers=keeps_status_managers,
            metadata_only=scope.metadata_only,
            unpacked_bytes=unpacked_bytes,
            trimmed=scope.trims,
        )
        self.cache.became_unreadable.connect(self._log_unreadable)
        self.healthy = False
        self.error: KubeError | None = None
        self.health_changed: Signal[[]] = Signal()
        self._position = Position()
        self._proxy_timeout = ProxyTimeout()
        self._staggered = staggered
        self._may_be_absent = may_be_absent
        self._needs_discovery = may_be_absent
        self._needed_for = needed_for

    @property
    def settled(self) -> bool:
        """Whether the first list and watch have either started or failed."""
        return self.healthy or self.error is not None

    @property
    def is_absent(self) -> bool:
        """Whether the server does not serve the kind."""
        return isinstance(self.error, NotFound)

    @property
    def is_forbidden(self) -> bool:
        return isinstance(self.error, Forbidden)

    @property
    def is_synced(self) -> bool:
        """Whether the cache is complete. An empty one is, if the kind is not served."""
        return self.healthy or self.is_absent

    async def wait_until_healthy(self) -> None:
        while not self.healthy:
            await self.health_changed.next()

    async def wait_until_settled(self) -> None:
        while not self.settled:
            await self.health_changed.next()

    async def run(self, client: Client) -> None:
        self._position = Position()
        short_rounds = 0
        try:
            while True:
                began = anyio.current_time()
                await self._round(client)
                steady = self.healthy and anyio.current_time() - began > _STEADY_AFTER_SECONDS
                short_rounds = 0 if steady else short_rounds + 1
                if isinstance(self.error, NotServed):
                    await self._wait_until_it_may_be_served(client)
                elif short_rounds:
                    retry = _RETRY_FORBIDDEN if self.is_forbidden else _RETRY
                    await anyio.sleep(retry.delay(short_rounds))
        finally:
            self.healthy = False

    async def _wait_until_it_may_be_served(self, client: Client) -> None:
        if not (self._needed_for and self._needed_for.is_absent):
            await client.discovery.wait_until_served(self.resource)
        while self._needed_for and self._needed_for.is_absent:
            await self._needed_for.health_changed.next()

    async def _round(self, client: Client) -> None:
        try:
            if self._needs_discovery:
                with suppress(Forbidden):  # then the list must tell what it can
                    await client.discovery.require(self.resource)
                self._needs_discovery = False
            if not self._position.version:
                await self._list(client)
            with client.watch_schedule.reserve(staggered=self._staggered) as seconds:
                await self._watch(client, seconds)
        except KubeError as error:
            self._position = Position()
            self._fail(error)

    def _fail(self, error: KubeError) -> None:
        if self._may_be_absent and isinstance(error, Forbidden | NotFound):
            self._needs_discovery = True
        if isinstance(error, NotServed):
            self.cache.clear()
        is_routine = self.healthy and isinstance(error, Expired)  # the list that follows will tell
        if not is_routine:
            self._set_health(error)

    async def _list(self, client: Client) -> None:
        cache = self.cache
        version = await client.list_pages(
            self.resource,
            self.scope,
            cache.begin_listing,
            cache.take_listed,
            object_bytes=cache.mean_size(),
        )
        cache.finish_listing((), version)
        self._position = Position(version)

    async def _watch(self, client: Client, seconds: int) -> None:
        position, now = self._position, asyncio.get_running_loop().time
        asked_at = now()
        async with client.watch(
            self.resource,
            self.scope,
            since=position.version,
            seconds=seconds,
            replays=position.awaits_replay,
        ) as events:
            self._set_health(None)
            opened_at = heard_at = now()
            try:
                async for event in events:
                    self._take(event)
                    heard_at = now()
                    del event  # or a quiet watch would keep it unpacked
                earliest, latest = asked_at - _ON_TIME_SECONDS, opened_at + _ON_TIME_SECONDS
                was_interrupted = not earliest <= now() - seconds <= latest
            except Garbled:
                raise  # resuming would only meet the same event again
            except Unreachable:
                was_interrupted = True
        if position.awaits_replay:
            self._position = Position()
        elif was_interrupted:
            self._note_interruption(open_for=now() - asked_at, idle_for=now() - heard_at)

    def _note_interruption(self, *, open_for: float, idle_for: float) -> None:
        if self._proxy_timeout.explains(open_for=open_for, idle_for=idle_for):
            return
        if self.cache.is_ahead_of_watch:  # no replay would show that those writes were lost
            self._position = Position()
        else:
            self._position.rewind()

    def _take(self, event: Json) -> None:
        kind, obj = event.get("type"), event.get("object", event)
        if kind in ("ADDED", "MODIFIED", "DELETED") and is_object(obj):
            self._position.note_event(obj)
            self.cache.observe(self.scope.trim(obj), deleted=kind == "DELETED")
        elif isinstance(obj, dict) and isinstance(obj.get("code"), int):
            raise error_from(obj)
        elif kind == "BOOKMARK" and has_version(obj):
            self._position.note_bookmark(version_of(obj))
        else:
            raise Garbled(f"the watch of {self.resource} sent something that is not an event")

    def _log_unreadable(self, key: ObjectKey) -> None:
        log.warning(
            "Cannot read part of an object; no other object is affected",
            resource=str(self.resource),
            object=str(key),
            field=self.cache.unreadable[key],
        )

    def _set_health(self, error: KubeError | None) -> None:
        before = self.healthy, str(self.error)
        self.healthy, self.error = error is None, error
        if before != (self.healthy, str(error)):
            self.health_changed.emit()
