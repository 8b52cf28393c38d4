"""Gives freed quota to the first job in the queue that may use it.

One job's fit is checked for each bucket. Jobs are then woken in order while the room lasts.
"""

import math
from typing import NamedTuple

from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.lines import Bucket, Line, Lines
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations
from dispatcher.placement.quota import Room
from dispatcher.placement.request import QueueOrder


class Offer(NamedTuple):
    bucket: Bucket
    cluster: str

    @property
    def is_refused(self) -> bool:
        """Whether a filter refused the cluster while it had no room."""
        return self.cluster in self.bucket.line.awaited.refused


class Offers:
    def __init__(self, snapshot: Snapshot, lines: Lines, reservations: Reservations) -> None:
        self._snapshot = snapshot
        self._lines = lines
        self._reservations = reservations
        self._freed: dict[str, None] = {}
        self._offers: PriorityQueue[Offer, QueueOrder] = PriorityQueue()

    def __bool__(self) -> bool:
        return bool(self._freed or self._offers)

    def note_freed(self, cluster: str) -> None:
        if self._lines:
            self._freed[cluster] = None

    def first(self, now: float) -> tuple[QueuedJob, Offer] | None:
        """The first job in the queue for which there is room now."""
        self._make_offers(now)
        while self._offers:
            offer, order = self._offers.first()
            taker = self._taker_of(offer, now)
            if taker is None:
                self._offers.discard(offer)
            elif taker.order == order:
                return taker, offer
            else:
                self._offers.put(offer, taker.order)
        return None

    def decline(self, offer: Offer) -> None:
        """A filter still refuses the job despite the room, so skip the rest of its bucket."""
        self._offers.discard(offer)

    def _make_offers(self, now: float) -> None:
        for cluster in self._freed:
            for line in self._lines:
                for bucket in line.buckets if _awaits(line, cluster) else ():
                    if taker := self._taker_of(offer := Offer(bucket, cluster), now):
                        self._offers.put(offer, taker.order)
        self._freed.clear()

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
        if (bucket.by_duration.first_order or math.inf) <= window:
            takers.append(next(each for each in bucket.jobs if each.job.longest_stay <= window))
        return min(takers, key=lambda each: each.order, default=None)


def _awaits(line: Line, cluster: str) -> bool:
    """Room on a doubted queue is tried again only after the job's back-off."""
    if cluster in line.queues:
        return (cluster, line.queues[cluster]) not in line.awaited.doubted
    return cluster in line.awaited.refused
