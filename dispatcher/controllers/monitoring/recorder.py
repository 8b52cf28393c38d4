"""Writes events, one at a time and apart from dispatch. What cannot be written soon is lost."""

import math
import socket
from collections import OrderedDict, deque
from dataclasses import replace

import anyio
import structlog

from dispatcher.controllers.monitoring.allowance import Allowance
from dispatcher.controllers.monitoring.event import Event
from dispatcher.kube.backoff import Backoff
from dispatcher.kube.client import Client
from dispatcher.kube.errors import AlreadyExists, ApiError, Forbidden, KubeError, NotFound
from dispatcher.kube.resources import EVENTS, Json
from dispatcher.telemetry.logs import traceback
from dispatcher.telemetry.metrics import Metrics

log = structlog.get_logger()

HOLD_SECONDS = 10.0
MAX_QUEUED = 2000
WRITES_PER_SECOND = 25
TRIES = 3
_RETRY = Backoff(first=1, longest=5)


class Recorder:
    """`kubectl describe` ignores `related`, so an event is repeated regarding that object."""

    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client = client
        self._metrics = metrics
        self._instance = socket.gethostname()
        self._allowance = Allowance()
        self._queue: deque[Event] = deque()
        self._last: deque[Event] = deque()
        self._held: OrderedDict[str, tuple[float, Event]] = OrderedDict()
        self._stirred = anyio.Event()
        self._logged: set[type[Exception]] = set()

    def record(self, event: Event, *, is_routine: bool = False) -> None:
        """A routine event is repeated only if it ends a story that earlier events began."""
        self.withdraw(event.regarding.uid)
        is_repeated = not is_routine or self._allowance.has_history(event.regarding.uid)
        self._enqueue(event, self._queue)
        if event.related and is_repeated:
            self._enqueue(
                replace(event, regarding=event.related, related=event.regarding), self._queue
            )

    def record_last(self, event: Event) -> None:
        """For one that repeats another's news. It is written only while no other is due."""
        self._enqueue(event, self._last)

    def hold(self, event: Event) -> None:
        """Records it after a while, unless a later one about that object has taken its place."""
        uid = event.regarding.uid
        if earlier := self._held.get(uid):
            self._held[uid] = earlier[0], event
        elif len(self._held) < MAX_QUEUED:
            self._held[uid] = anyio.current_time() + HOLD_SECONDS, event
            self._stirred.set()
        else:
            self._metrics.count_event("dropped")

    def withdraw(self, uid: str) -> None:
        """Forgets what is held about an object."""
        self._held.pop(uid, None)

    async def run(self) -> None:
        while True:
            await self._write(await self._next())
            await anyio.sleep(1 / WRITES_PER_SECOND)

    def _enqueue(self, event: Event, queue: deque[Event]) -> None:
        if len(queue) >= MAX_QUEUED:
            self._metrics.count_event("dropped")
        elif self._allowance.take(event, anyio.current_time()):
            queue.append(event)
            self._stirred.set()
        else:
            self._metrics.count_event("suppressed")

    async def _next(self) -> Event:
        """Held events give way, so that a crowd of waiting jobs delays no other news."""
        while not self._queue:
            due, event = next(iter(self._held.values()), (math.inf, None))
            if event and due <= anyio.current_time():
                self.record(event)
                continue
            if self._last:
                return self._last.popleft()
            self._stirred = anyio.Event()
            with anyio.CancelScope(deadline=due):
                await self._stirred.wait()
        return self._queue.popleft()

    async def _write(self, event: Event) -> None:
        try:
            await self._create(event.as_json(self._instance))
        except Exception as error:  # no event is worth the dispatcher's end
            self._metrics.count_event("failed")
            self._log_once(error)
        else:
            self._metrics.count_event("written")

    async def _create(self, body: Json) -> None:
        for tries in range(1, TRIES + 1):
            try:
                await self._client.create(EVENTS, body)
            except AlreadyExists:  # an earlier try landed
                return
            except KubeError as error:
                if tries == TRIES or (isinstance(error, ApiError) and error.is_refusal):
                    raise
                await anyio.sleep(_RETRY.delay(tries))
            else:
                return

    def _log_once(self, error: Exception) -> None:
        namespace_is_gone = isinstance(error, NotFound) or "being terminated" in str(error)
        if namespace_is_gone or type(error) in self._logged:
            return
        self._logged.add(type(error))
        if isinstance(error, Forbidden):
            log.warning(
                f"The manager forbids events; grant create on {EVENTS}. Dispatch is not affected",
                error=str(error),
            )
        elif isinstance(error, KubeError):
            log.warning("Cannot write an event", error=str(error))
        else:
            log.error("Cannot write an event", **traceback())
