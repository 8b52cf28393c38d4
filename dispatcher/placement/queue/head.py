"""Which waiting jobs may have mirrors on workers that show no room for them.

A worker admits its waiting mirrors in its own order, so each queue gets only our first job. That
checks our view of the queue against its Kueue. Where only a mirror can show room, it gets more.

A job further back might be able to preempt, or be small enough for hidden quota. So the first job
of each bucket gets a *probe* now and then: mirrors that are withdrawn once they are refused.
There may be a bucket for every job, so probes of quota that we can see are limited in rate.
"""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.lines import Bucket, Lines, WorkerQueue
from dispatcher.placement.queue.queued_job import QueuedJob, backoff
from dispatcher.placement.queue.reservations import Reservations
from dispatcher.placement.request import QueueOrder

ON_UNCERTAIN_ROOM = 16  # jobs of each line
PROBES_AT_ONCE = 4
PROBE_BURST = 16
PROBE_SECONDS = 10  # between probes that fail, after a burst


class Grant(NamedTuple):
    """Where one job may have mirrors."""

    clusters: frozenset[str] = frozenset()
    may_ask: bool = False
    """Whether it may also ask the workers that look too small."""
    is_probe: bool = False


NO_GRANT = Grant()


class Head:
    def __init__(
        self, lines: Lines, reservations: Reservations, on_changed: Callable[[QueuedJob], None]
    ) -> None:
        """`on_changed` is called for each job whose grant has changed."""
        self.is_stale = False
        self._lines = lines
        self._reservations = reservations
        self._on_changed = on_changed
        self._grants: dict[QueuedJob, Grant] = {}
        self._probing: dict[QueuedJob, Bucket] = {}
        self._probes: PriorityQueue[Bucket, float] = PriorityQueue()
        self._limited: PriorityQueue[Bucket, tuple[int, QueueOrder]] = PriorityQueue()
        """Due, and waiting for the rate limit. Those that have failed least often go first."""
        self._limited_until = -math.inf
        self._barred: dict[Bucket, None] = {}
        """Those that would be probed but for a reservation."""
        self._reviews_barred = False

    @property
    def next_due(self) -> float | None:
        if self.is_stale or (self._reviews_barred and self._barred):
            return 0
        if len(self._probing) == PROBES_AT_ONCE:
            return None
        times = self._probes.first_order, self._limited_until if self._limited else None
        return min((each for each in times if each is not None), default=None)

    def review_reservations(self) -> None:
        """Call it when they may keep fewer mirrors out than before."""
        self.is_stale = self._reviews_barred = True

    def note_joined(self, queued: QueuedJob, bucket: Bucket) -> None:
        depth = ON_UNCERTAIN_ROOM if bucket.line.uncertain else 1
        self.is_stale |= bucket.line.jobs.position_of(queued) < depth

    def note_left(self, queued: QueuedJob, bucket: Bucket, now: float) -> None:
        """The job may be about to join another bucket."""
        self.is_stale |= queued in self._grants
        if self._probing.pop(queued, None) and queued.has_room:
            bucket.probes = 0
            self._probes.discard(bucket)
            if not bucket.line.awaited.unknown:
                self._limited_until -= PROBE_SECONDS
        if bucket.jobs:
            self._plan_probe(bucket, now)
        else:
            self._probes.discard(bucket)
            self._limited.discard(bucket)
            self._barred.pop(bucket, None)

    def grant_for(self, queued: QueuedJob, bucket: Bucket, now: float) -> Grant:
        """For the job whose cycle is running."""
        self._assign(sparing=queued)
        self._plan_probe(bucket, now)
        return self._grants.get(queued, NO_GRANT)

    def end_probe(self, queued: QueuedJob) -> None:
        self._probing.pop(queued).probes += 1
        self.is_stale = True

    def catch_up(self, now: float) -> None:
        self._assign()
        if self._reviews_barred:
            barred, self._barred, self._reviews_barred = self._barred, {}, False
            for each in barred:
                self._plan_probe(each, now)
        while len(self._probing) < PROBES_AT_ONCE and (bucket := self._next_probe(now)):
            self._probing[bucket.first] = bucket
            self.is_stale = True
        self._assign()

    def _next_probe(self, now: float) -> Bucket | None:
        for bucket in self._probes.take_until(now):
            if not bucket.line.awaited.unknown:
                self._limited.put(bucket, (bucket.probes, bucket.first.order))
            elif self._is_worth_probing(bucket):
                return bucket
        while self._limited and self._limited_until <= now:
            self._limited.discard(bucket := self._limited.first()[0])
            if self._is_worth_probing(bucket):
                unused = now - (PROBE_BURST - 1) * PROBE_SECONDS
                self._limited_until = max(self._limited_until, unused) + PROBE_SECONDS
                return bucket
        return None

    def _plan_probe(self, bucket: Bucket, now: float) -> None:
        awaited = bucket.line.awaited
        is_planned = any(bucket in s for s in (self._probes, self._limited, self._probing.values()))
        may_learn = awaited.unknown or awaited.preemptible or awaited.has_unasked
        if may_learn and not is_planned and (self.is_stale or self._is_worth_probing(bucket)):
            longest = 30 if awaited.unknown else 300
            self._probes.put(bucket, now + (bucket.probes and backoff(15, longest, bucket.probes)))

    def _is_worth_probing(self, bucket: Bucket) -> bool:
        awaited, grant = bucket.line.awaited, self._grants.get(bucket.first, NO_GRANT)
        if awaited.has_unasked and not grant.may_ask:
            return True
        untried = {cluster for cluster, _ in awaited.unknown | awaited.preemptible} - grant.clusters
        if untried and all(self._reservations.bars_mirror(bucket.first, c) for c in untried):
            self._barred[bucket] = None
            return False
        return bool(untried)

    def _assign(self, sparing: QueuedJob | None = None) -> None:
        if not self.is_stale:
            return
        self.is_stale = False
        before, self._grants = self._grants, self._current_grants()
        for queued in before | self._grants:
            if queued is not sparing and before.get(queued) != self._grants.get(queued):
                self._on_changed(queued)

    def _current_grants(self) -> dict[QueuedJob, Grant]:
        queues: dict[QueuedJob, frozenset[WorkerQueue]] = {}
        firsts, taken = set(), set[WorkerQueue]()
        for line in sorted(self._lines, key=lambda each: each.order):
            if line.uncertain:
                queues |= dict.fromkeys(islice(line.jobs, ON_UNCERTAIN_ROOM), line.uncertain)
            first = line.jobs.first()[0]
            # Or each job would ask in turn, since the answer moves it to another line.
            if not line.queues or not taken.issuperset(line.queues.items()):
                firsts.add(first)
            queues[first] = line.uncertain | (line.awaited.full - taken)
            taken.update(line.queues.items())
        none = frozenset[WorkerQueue]()
        for queued, bucket in self._probing.items():
            awaited = bucket.line.awaited
            queues[queued] = queues.get(queued, none) | awaited.unknown | awaited.preemptible
        reserved = set()
        for room in self._reservations:
            reserved.add(room.cluster)
            if self._lines.bucket_of(room.holder):
                queues[room.holder] = queues.get(room.holder, none) | {room.queue}
        bars = self._reservations.bars_mirror
        return {
            queued: Grant(
                frozenset(c for c, _ in own if not (c in reserved and bars(queued, c))),
                may_ask=queued in firsts or queued in self._probing,
                is_probe=queued in self._probing,
            )
            for queued, own in queues.items()
        }
