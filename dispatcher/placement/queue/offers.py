"""Gives freed quota to the first job in the queue that may use it.

Size classes whose smallest job is too large are skipped. In the others, one job's fit is checked
for each bucket, in order, and jobs are woken while the room lasts.
"""

from typing import NamedTuple, TypeAlias

from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.lines import Bucket, Line, Lines, SizeClass
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Headroom, Reservations
from dispatcher.placement.quota import Room
from dispatcher.placement.request import QueueOrder

_Headrooms: TypeAlias = dict[tuple[str, Line, int], Headroom]
"""By cluster, line and priority. They hold until the next cycle."""


class Offer(NamedTuple):
    bucket: Bucket
    cluster: str

    @property
    def is_refused(self) -> bool:
        """Whether a filter refused the cluster while it had no room."""
        return self.cluster in self.bucket.line.awaited.refused


class _Search(NamedTuple):
    """Stands for offers to the buckets of a size class, from its own place in the queue on."""

    size_class: SizeClass
    cluster: str


class Offers:
    def __init__(self, snapshot: Snapshot, lines: Lines, reservations: Reservations) -> None:
        self._snapshot = snapshot
        self._lines = lines
        self._reservations = reservations
        self._freed: dict[str, None] = {}
        self._offers: PriorityQueue[Offer | _Search, QueueOrder] = PriorityQueue()

    def __bool__(self) -> bool:
        return bool(self._freed or self._offers)

    def note_freed(self, cluster: str) -> None:
        if self._lines:
            self._freed[cluster] = None

    def first(self, now: float) -> tuple[QueuedJob, Offer] | None:
        """The first job in the queue for which there is room now."""
        headrooms: _Headrooms = {}
        for cluster in self._freed:
            self._make_offers(cluster, headrooms, now)
        self._freed.clear()
        while self._offers:
            offer, order = self._offers.first()
            if isinstance(offer, _Search):
                self._advance(offer, order, headrooms, now)
            elif (taker := self._taker_of(offer, now)) is None:
                self._offers.discard(offer)
            elif taker.order == order:
                return taker, offer
            else:
                self._offers.put(offer, taker.order)
        return None

    def decline(self, offer: Offer) -> None:
        """A filter still refuses the job despite the room, so skip the rest of its bucket."""
        self._offers.discard(offer)

    def _make_offers(self, cluster: str, headrooms: _Headrooms, now: float) -> None:
        for line in self._lines:
            if cluster in line.awaited.refused:
                for bucket in line.buckets:
                    self._offer(bucket, cluster)
            elif _awaits(line, cluster):
                for size_class in line.size_classes.values():
                    if self._headroom_for(size_class, cluster, headrooms, now):
                        self._offers.put(_Search(size_class, cluster), size_class.order)
        for room in self._reservations.on(cluster):  # a holder may have more than the headroom
            own = self._lines.bucket_of(room.holder)
            if own and _awaits(own.line, cluster):
                self._offer(own, cluster)

    def _advance(
        self, search: _Search, order: QueueOrder, headrooms: _Headrooms, now: float
    ) -> None:
        """Makes the next offer that it stands for."""
        size_class, cluster = search
        self._offers.discard(search)
        if size_class.buckets and (
            headroom := self._headroom_for(size_class, cluster, headrooms, now)
        ):
            buckets = size_class.buckets.items_from(order)
            if bucket := next((b for b in buckets if headroom.allows(b.size, b.shortest)), None):
                self._offer(bucket, cluster)
            if following := next(buckets, None):
                self._offers.put(search, following.first.order)

    def _offer(self, bucket: Bucket, cluster: str) -> None:
        self._offers.put(Offer(bucket, cluster), bucket.first.order)

    def _headroom_for(
        self, size_class: SizeClass, cluster: str, known: _Headrooms, now: float
    ) -> Headroom | None:
        """`None` if it is too little for all of them."""
        key = cluster, size_class.line, size_class.priority
        if key not in known:
            job, queue = size_class.buckets[0].first.job, (cluster, size_class.line.queues[cluster])
            known[key] = self._reservations.headroom(job, queue, now)
        return known[key] if known[key].allows(size_class.least, size_class.shortest) else None

    def _taker_of(self, offer: Offer, now: float) -> QueuedJob | None:
        bucket, reservations = offer.bucket, self._reservations
        if not bucket.jobs:
            return None
        first = bucket.first
        view = self._snapshot.cluster(first.job, offer.cluster)
        if view.fit(first.job).room is not Room.FREE:
            return None
        if not reservations.withheld_from(first, view, now):
            return first
        holders = (each.holder for each in reservations.on(offer.cluster))
        takers = [
            each
            for each in holders
            if each in bucket.jobs and not reservations.withheld_from(each, view, now)
        ]
        window = reservations.backfill_window(first, view, now)
        if bucket.shortest <= window:
            takers.append(next(each for each in bucket.jobs if each.job.longest_stay <= window))
        return min(takers, key=lambda each: each.order, default=None)


def _awaits(line: Line, cluster: str) -> bool:
    """Room on a doubted queue is tried again only after the job's back-off."""
    return cluster in line.queues and (cluster, line.queues[cluster]) not in line.awaited.doubted
