"""Keeps a cache in step with a server: list, watch, and list again when the thread is lost.

A watch that ends or breaks is resumed from its last version, which costs nothing and is no
failure: proxies do that to quiet watches. A list or a watch that cannot be *started* is a failure,
and recovery begins with a fresh list. So `healthy` always means "recently in step".
"""

import math
import random
from contextlib import suppress

import anyio
import structlog

from dispatcher.kube.backoff import Backoff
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
from dispatcher.kube.meta import has_version, is_object, version_of
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kube.signal import Signal

log = structlog.get_logger()

WATCH_SECONDS = (90, 150)  # the upper end bounds how long a silently dead watch goes unnoticed
_RETRY = Backoff(first=0.1, longest=10)
_RETRY_FORBIDDEN = Backoff(first=0.1, longest=60)  # often meant to last, and on many workers
_STEADY_AFTER_SECONDS = 5


class Informer:
    """Outlives any one client, so that the cache survives a change of credentials.

    If the kind `may_be_absent`, discovery is asked before the first list and after a 403 or a 404,
    and a kind that is not served is waited for there. Discovery never ends a watch that works:
    a server that has just started may not list all that it has. Nor is it polled while the kind
    that this one is `needed_for` is absent too.
    """

    def __init__(
        self,
        resource: Resource,
        scope: Scope = EVERYTHING,
        *,
        fields_managed_by: str = "",
        may_be_absent: bool = False,
        unpacked_bytes: float = math.inf,
        needed_for: "Informer | None" = None,
    ) -> None:
        self.resource = resource
        self.scope = scope
        self.cache = Cache(
            fields_managed_by=fields_managed_by,
            metadata_only=scope.metadata_only,
            unpacked_bytes=unpacked_bytes,
            trimmed=scope.trims,
        )
        self.cache.became_unreadable.connect(self._log_unreadable)
        self.healthy = False
        self.error: KubeError | None = None
        self.health_changed: Signal[[]] = Signal()
        self._version = ""
        self._may_be_absent = may_be_absent
        self._is_in_doubt = may_be_absent
        self._needed_for = needed_for

    @property
    def settled(self) -> bool:
        """Whether the first attempt is over, for better or worse."""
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
        """Whether the cache shows all that there is, which of an absent kind is nothing."""
        return self.healthy or self.is_absent

    async def wait_until_healthy(self) -> None:
        while not self.healthy:
            await self.health_changed.next()

    async def wait_until_settled(self) -> None:
        while not self.settled:
            await self.health_changed.next()

    async def run(self, client: Client) -> None:
        self._version = ""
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
            if self._is_in_doubt:
                with suppress(Forbidden):  # then the list must tell what it can
                    await client.discovery.require(self.resource)
                self._is_in_doubt = False
            if not self._version:
                await self._list(client)
            await self._watch(client)
        except KubeError as error:
            self._version = ""
            self._fail(error)

    def _fail(self, error: KubeError) -> None:
        if self._may_be_absent and isinstance(error, Forbidden | NotFound):
            self._is_in_doubt = True
        if isinstance(error, NotServed):
            self.cache.clear()
        is_routine = self.healthy and isinstance(error, Expired)  # the list that follows will tell
        if not is_routine:
            self._set_health(error)

    async def _list(self, client: Client) -> None:
        cache = self.cache
        self._version = await client.list_pages(
            self.resource, self.scope, cache.begin_listing, cache.take_listed
        )
        cache.finish_listing((), self._version)

    async def _watch(self, client: Client) -> None:
        seconds = random.randint(*WATCH_SECONDS)
        watch = client.watch(self.resource, self.scope, since=self._version, seconds=seconds)
        async with watch as events:
            self._set_health(None)
            try:
                async for event in events:
                    self._take(event)
                    del event  # or a quiet watch would keep it unpacked
            except Garbled:
                raise  # resuming would only meet the same event again
            except Unreachable:
                return

    def _take(self, event: Json) -> None:
        kind, obj = event.get("type"), event.get("object", event)
        if kind in ("ADDED", "MODIFIED", "DELETED") and is_object(obj):
            self.cache.observe(self.scope.trim(obj), deleted=kind == "DELETED")
        elif isinstance(obj, dict) and isinstance(obj.get("code"), int):
            raise error_from(obj)
        elif not (kind == "BOOKMARK" and has_version(obj)):
            raise Garbled(f"the watch of {self.resource} sent something that is not an event")
        self._version = version_of(obj)

    def _log_unreadable(self, key: Key) -> None:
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
