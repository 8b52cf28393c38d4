"""Which events are worth writing: no repeats, and only so many about one object."""

from collections import OrderedDict
from dataclasses import dataclass, field

from dispatcher.controllers.monitoring.event import Event, Reason

BURST = 5
REFILL_SECONDS = 600
REPEAT_SECONDS = 1800  # half of an event's default life, so a lasting cause stays in sight
MAX_OBJECTS = 10_000


@dataclass(slots=True)
class _Bucket:
    counted_at: float
    tokens: float = BURST
    said_at: dict[int, float] = field(default_factory=dict)


class Allowance:
    """Each reason has its own bucket, so that a long wait cannot use up the news of its end."""

    def __init__(self) -> None:
        self._by_uid: OrderedDict[str, dict[Reason, _Bucket]] = OrderedDict()

    def has_history(self, uid: str) -> bool:
        return uid in self._by_uid

    def take(self, event: Event, now: float) -> bool:
        bucket = self._buckets_of(event.regarding.uid).setdefault(event.reason, _Bucket(now))
        bucket.tokens = min(BURST, bucket.tokens + (now - bucket.counted_at) / REFILL_SECONDS)
        bucket.counted_at = now
        bucket.said_at = {k: at for k, at in bucket.said_at.items() if now < at + REPEAT_SECONDS}
        gist = hash((event.note, event.episode))
        if gist in bucket.said_at or bucket.tokens < 1:
            return False
        bucket.tokens -= 1
        bucket.said_at[gist] = now
        return True

    def _buckets_of(self, uid: str) -> dict[Reason, _Bucket]:
        self._by_uid[uid] = buckets = self._by_uid.pop(uid, {})
        if len(self._by_uid) > MAX_OBJECTS:
            self._by_uid.popitem(last=False)
        return buckets
