"""Makes the requests by which the scheduler learns where the objects that jobs need are."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
import structlog

from dispatcher.fleet.fences import FencedOut, Fences
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.presence import presence_of
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.needs import Presence
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.placement import NeedLookup, Request
from dispatcher.placement.cache.need_cache import NeedCache, Subscription
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

_PAUSE_IF_FENCED_SECONDS = 1


class NeedLookups:
    def __init__(
        self, cache: NeedCache, fleet: Fleet, fences: Fences, on_change: Callable[[], None]
    ) -> None:
        """`on_change` tells that the scheduler may have something to do, now or later."""
        self.cache = cache
        self._fleet = fleet
        self._fences = fences
        self._on_change = on_change
        self._answered: Signal[[ObjectKey]] = Signal()

    async def answer(self, lookup: NeedLookup) -> None:
        try:
            presence = await self._presence(lookup)
        except Exception:  # one odd answer must not stop all placement
            log.error("Cannot ask a worker for a need", cluster=lookup.cluster, **traceback())
            presence = Presence.UNKNOWN
        self.cache.put(lookup, presence, anyio.current_time())
        self._on_change()

    async def refresh(self, request: Request, cluster: str) -> None:
        """Asks the worker again for what the job needs, unless it has answered lately."""
        with self._subscribed(request) as subscription:
            if subscription:
                await self._ask(subscription, cluster)

    async def confirmed(
        self, request: Request, choose: Callable[[], Awaitable[str | None]]
    ) -> str | None:
        """Repeats `choose` until it names a worker that has been asked, or none."""
        asked = set()
        with self._subscribed(request) as subscription:
            while (cluster := await choose()) and subscription and cluster not in asked:
                asked.add(cluster)
                await self._ask(subscription, cluster)
        return cluster

    async def _ask(self, subscription: Subscription, cluster: str) -> None:
        others = subscription.request.clusters
        self.cache.must_wait(subscription, anyio.current_time(), chosen=[cluster], others=others)
        while subscription.awaited:
            await self._answered.next()

    @contextmanager
    def _subscribed(self, request: Request) -> Iterator[Subscription | None]:
        subscription = self.cache.subscribe(request, self._answered.emit)
        try:
            yield subscription
        finally:
            self.cache.unsubscribe(subscription)
            self._on_change()

    async def _presence(self, lookup: NeedLookup) -> Presence | None:
        """None if the worker is outside the fence, which the scheduler has yet to hear."""
        cluster, need = lookup
        try:
            if need.key.namespace:
                self._fences.require_open(need.key.namespace, cluster)
        except FencedOut:
            await anyio.sleep(_PAUSE_IF_FENCED_SECONDS)  # the scheduler may ask again at once
            return None
        if worker := self._fleet.workers.get(cluster):
            with suppress(Unreachable):
                async with worker.requesting() as client:
                    return await presence_of(need, client)
        return Presence.UNKNOWN
