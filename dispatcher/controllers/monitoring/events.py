"""Kubernetes events: their reasons, a spam filter, and the recorder that writes them.

They are written one at a time, apart from dispatch. One that cannot be written soon is dropped.
"""

import math
import secrets
import socket
from collections import OrderedDict, deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum

import anyio
import structlog

from dispatcher.kube.client import Client
from dispatcher.kube.errors import AlreadyExists, ApiError, Forbidden, KubeError, NotFound
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, Json, ObjectKey, Resource
from dispatcher.kueue import messages
from dispatcher.kueue.names import REPORTING_CONTROLLER
from dispatcher.kueue.pods_record import TroubleCode
from dispatcher.telemetry.logs import traceback
from dispatcher.telemetry.metrics import Metrics
from dispatcher.telemetry.text import printable

log = structlog.get_logger()

# The API server's limits.
MAX_NOTE_BYTES = 1024
_MAX_INSTANCE_LENGTH = 128
_MAX_NAME_PREFIX = 230

# The spam filter's.
BURST = 5
REFILL_SECONDS = 600
REPEAT_SECONDS = 1800  # half of an event's default life, so a lasting cause stays visible
MAX_OBJECTS = 10_000

REMIND_SECONDS = REPEAT_SECONDS + 60
"""When to report a lasting cause again: before its event expires, and once the filter lets it."""

# The recorder's.
DELAY_SECONDS = 10.0
MAX_QUEUED = 2000
FEW_DELAYED = 16
WRITES_PER_SECOND = 25
TRIES = 3
_RETRY = Backoff(first=1, longest=5)


class Reason(StrEnum):
    MULTIKUEUE = messages.EVENT_REASON
    NOMINATED = "Nominated"
    WAITING = "Waiting"
    ROOM_RESERVED = "RoomReserved"
    ROOM_RELEASED = "RoomReleased"
    DISPATCHED = "Dispatched"
    REFUSED = "Refused"
    REDISPATCHING = "Redispatching"
    WORKER_LOST = "WorkerLost"
    WORKER_DRAIN = messages.DRAIN_REASON
    DESCHEDULED = "Descheduled"
    WOULD_DESCHEDULE = "WouldDeschedule"
    NOT_MOVED = "NotMoved"
    UNSCHEDULABLE = "Unschedulable"
    REJECTED = "Rejected"
    FAULT = "Fault"
    NOT_DISPATCHED = "NotDispatched"
    NOT_QUEUED = messages.NOT_QUEUED_REASON
    UNPLACEABLE = "Unplaceable"
    REQUEUED = "Requeued"
    NOT_SENT = "DependencyNotSent"
    EDIT_NOT_APPLIED = "EditNotApplied"
    OUTSIDE_FENCE = "OutsideFence"
    FIELDS_DROPPED = "FieldsDropped"
    WORKLOAD_MISSING = "WorkloadMissing"
    POD_NOT_SHOWN = "PodNotShown"
    INVALID_ANNOTATION = "InvalidAnnotation"
    FAILED_CREATE = TroubleCode.NOT_CREATED.value
    IMAGE_ERROR = TroubleCode.IMAGE.value
    CONTAINER_CONFIG_ERROR = TroubleCode.CONFIG.value
    CRASH_LOOP = TroubleCode.CRASH_LOOP.value
    POD_FAILED = TroubleCode.FAILED.value
    POD_EVICTED = TroubleCode.EVICTED.value
    PODS_RECOVERED = "PodsRecovered"
    WORKER_ACTIVE = "WorkerActive"
    WORKER_INACTIVE = "WorkerInactive"


_NORMAL = (
    Reason.NOMINATED,
    Reason.WAITING,
    Reason.ROOM_RESERVED,
    Reason.ROOM_RELEASED,
    Reason.DISPATCHED,
    Reason.REQUEUED,
    Reason.PODS_RECOVERED,
    Reason.WORKER_ACTIVE,
)
_ACTIONS = {
    Reason.MULTIKUEUE: messages.EVENT_REASON,
    Reason.WORKER_ACTIVE: "Connect",
    Reason.WORKER_INACTIVE: "Connect",
}


@dataclass(frozen=True, slots=True)
class Reference:
    api_version: str
    kind: str
    key: ObjectKey
    uid: str

    @classmethod
    def to(cls, resource: Resource, obj: Json) -> "Reference":
        return cls(resource.api_version, resource.kind, ObjectKey.of(obj), uid_of(obj))

    @classmethod
    def of(cls, obj: Json) -> "Reference":
        return cls(obj["apiVersion"], obj["kind"], ObjectKey.of(obj), uid_of(obj))

    def as_json(self) -> Json:
        kind = {"apiVersion": self.api_version, "kind": self.kind}
        return {**kind, "namespace": self.key.namespace, "name": self.key.name, "uid": self.uid}


@dataclass(frozen=True, slots=True)
class Event:
    regarding: Reference
    reason: Reason
    note: str
    related: Reference | None = None
    occurrence: Hashable = None
    """Tells a new occurrence from a repeated report of the same one."""
    type: str | None = None
    """Normal or Warning, where the reason does not settle that."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    annotations: Mapping[str, str] | None = None
    """What the note says, for programs."""

    def swapped(self) -> "Event | None":
        """The same event, regarding the related object."""
        related = self.related
        return replace(self, regarding=related, related=self.regarding) if related else None

    def as_json(self, instance: str) -> Json:
        namespace, name = self.regarding.key
        return {
            "apiVersion": EVENTS.api_version,
            "kind": EVENTS.kind,
            "metadata": {
                "name": f"{name[:_MAX_NAME_PREFIX].rstrip('.-')}.{secrets.token_hex(8)}",
                "namespace": namespace or "default",  # where those of cluster-scoped objects go
                **({"annotations": dict(self.annotations)} if self.annotations else {}),
            },
            "eventTime": self.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": REPORTING_CONTROLLER,
            "reportingInstance": instance[:_MAX_INSTANCE_LENGTH],
            "type": self.type or ("Normal" if self.reason in _NORMAL else "Warning"),
            "action": _ACTIONS.get(self.reason, "Dispatch"),
            "reason": self.reason.value,
            "note": _clip(self.note),
            "regarding": self.regarding.as_json(),
            **({"related": self.related.as_json()} if self.related else {}),
        }


def _clip(note: str) -> str:
    encoded = printable(note, MAX_NOTE_BYTES).encode()
    if len(encoded) <= MAX_NOTE_BYTES:
        return encoded.decode()
    return encoded[: MAX_NOTE_BYTES - 3].decode(errors="ignore") + "..."


@dataclass(slots=True)
class _TokenBucket:
    counted_at: float
    tokens: float = BURST
    written_at: dict[int, float] = field(default_factory=dict)


class SpamFilter:
    """Drops repeats, and limits the events about one object.

    Each reason has its own token bucket, so the events of a long wait cannot crowd out its end.
    """

    def __init__(self) -> None:
        self._by_uid: OrderedDict[str, dict[Reason, _TokenBucket]] = OrderedDict()

    def take(self, event: Event, now: float) -> bool:
        bucket = self._buckets_of(event.regarding.uid).setdefault(event.reason, _TokenBucket(now))
        bucket.tokens = min(BURST, bucket.tokens + (now - bucket.counted_at) / REFILL_SECONDS)
        bucket.counted_at = now
        bucket.written_at = {
            k: at for k, at in bucket.written_at.items() if now < at + REPEAT_SECONDS
        }
        digest = hash((event.note, event.occurrence))
        if digest in bucket.written_at or bucket.tokens < 1:
            return False
        bucket.tokens -= 1
        bucket.written_at[digest] = now
        return True

    def _buckets_of(self, uid: str) -> dict[Reason, _TokenBucket]:
        self._by_uid[uid] = buckets = self._by_uid.pop(uid, {})
        if len(self._by_uid) > MAX_OBJECTS:
            self._by_uid.popitem(last=False)
        return buckets


class Recorder:
    """`kubectl describe` ignores `related`, so an event is repeated regarding that object."""

    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client = client
        self._metrics = metrics
        self._instance = socket.gethostname()
        self._spam_filter = SpamFilter()
        self._queue: deque[Event] = deque()
        self._last: deque[Event] = deque()
        self._delayed: OrderedDict[str, tuple[float, Event]] = OrderedDict()
        self._offered_at: deque[float] = deque(maxlen=FEW_DELAYED + 1)
        self._has_work = anyio.Event()
        self._writing = anyio.Lock(fast_acquire=True)
        self._logged: set[type[Exception]] = set()

    def record(self, event: Event, *, is_routine: bool = False) -> None:
        """Every job has a routine event, so only the one on the job itself is urgent."""
        self.withdraw(event.regarding.uid)
        self._enqueue(event, self._last if is_routine and event.related else self._queue)
        if swapped := event.swapped():
            self._enqueue(swapped, self._queue)

    async def deliver(self, event: Event) -> bool:
        """For one that thousands of jobs must all get. Returns whether it was written.

        It takes turns with the queued events, so neither crowds out the other.
        """
        for each in filter(None, (event, event.swapped())):
            if not (self._spam_filter.take(each, anyio.current_time()) and await self._send(each)):
                return False
        return True

    def record_last(self, event: Event) -> None:
        """For one that repeats another's content. It is written only while no other is due."""
        self._enqueue(event, self._last)

    def record_later(self, event: Event, *, if_few: bool = False) -> None:
        """Records it after a while, unless a later one about that object has taken its place.

        `if_few` is for one that thousands of jobs may have at once, and that their checks tell too.
        """
        uid = event.regarding.uid
        if earlier := self._delayed.get(uid):
            self._delayed[uid] = earlier[0], event
        elif if_few and self._is_one_of_many():
            self._metrics.count_event("suppressed")
        elif len(self._delayed) < MAX_QUEUED:
            self._delayed[uid] = anyio.current_time() + DELAY_SECONDS, event
            self._has_work.set()
        else:
            self._metrics.count_event("dropped")

    def withdraw(self, uid: str) -> None:
        """Forgets the delayed event about an object."""
        self._delayed.pop(uid, None)

    async def run(self) -> None:
        while True:
            await self._send(await self._next())

    async def _send(self, event: Event) -> bool:
        async with self._writing:
            is_written = await self._write(event)
            await anyio.sleep(1 / WRITES_PER_SECOND)
        return is_written

    def _is_one_of_many(self) -> bool:
        """Those that were suppressed count too, so a long burst gets only its first few."""
        now = anyio.current_time()
        self._offered_at.append(now)
        return len(self._offered_at) > FEW_DELAYED and now < self._offered_at[0] + DELAY_SECONDS

    def _enqueue(self, event: Event, queue: deque[Event]) -> None:
        if len(queue) >= MAX_QUEUED:
            self._metrics.count_event("dropped")
        elif self._spam_filter.take(event, anyio.current_time()):
            queue.append(event)
            self._has_work.set()
        else:
            self._metrics.count_event("suppressed")

    async def _next(self) -> Event:
        """Delayed events come after queued ones, so that many waiting jobs hold up no other."""
        while not self._queue:
            due, event = next(iter(self._delayed.values()), (math.inf, None))
            if event and due <= anyio.current_time():
                self.record(event)
                continue
            if self._last:
                return self._last.popleft()
            self._has_work = anyio.Event()
            with anyio.CancelScope(deadline=due):
                await self._has_work.wait()
        return self._queue.popleft()

    async def _write(self, event: Event) -> bool:
        try:
            await self._create(event.as_json(self._instance))
        except Exception as error:  # a failed event must not stop the dispatcher
            self._metrics.count_event("failed")
            self._log_once(error)
            return False
        self._metrics.count_event("written")
        return True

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
