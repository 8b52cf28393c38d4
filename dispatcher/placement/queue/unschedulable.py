"""Jobs that wait for room, arranged so that freed quota wakes only those that can use it.

Jobs of one signature and queue that wait for the same clusters share a bucket. When a cluster
frees quota, one job's fit is checked for each bucket, and the heads are then woken in queue order
for as long as the room lasts.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.quota import Room
from dispatcher.placement.request import QueueOrder


class AwaitedClusters(NamedTuple):
    """Clusters that had no room for a job when it was last ranked."""

    eligible: frozenset[str]
    refused: frozenset[str]
    """By a filter that may pass once there is room."""


@dataclass(slots=True, eq=False)
class _Bucket:
    awaited: AwaitedClusters
    key: tuple[ObjectKey, str]
    jobs: PriorityQueue[QueuedJob, QueueOrder] = field(default_factory=PriorityQueue)


class Offer(NamedTuple):
    bucket: _Bucket
    cluster: str


class UnschedulablePool:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._buckets: dict[AwaitedClusters, dict[tuple[ObjectKey, str], _Bucket]] = {}
        self._bucket_of: dict[QueuedJob, _Bucket] = {}
        self._freed: dict[str, None] = {}
        self._offers: PriorityQueue[Offer, QueueOrder] = PriorityQueue()

    @property
    def has_offers(self) -> bool:
        return bool(self._freed or self._offers)

    def add(self, queued: QueuedJob, awaited: AwaitedClusters) -> None:
        self.discard(queued)
        buckets = self._buckets.setdefault(awaited, {})
        key = queued.job.queue_key, queued.job.signature
        if key not in buckets:
            shared = next(iter(buckets.values())).awaited if buckets else awaited
            buckets[key] = _Bucket(shared, key)
        buckets[key].jobs.put(queued, queued.order)
        self._bucket_of[queued] = buckets[key]

    def discard(self, queued: QueuedJob) -> None:
        if bucket := self._bucket_of.pop(queued, None):
            bucket.jobs.discard(queued)
            if not bucket.jobs:
                del self._buckets[bucket.awaited][bucket.key]
                if not self._buckets[bucket.awaited]:
                    del self._buckets[bucket.awaited]

    def note_freed(self, cluster: str) -> None:
        if self._buckets:
            self._freed[cluster] = None

    def first(self) -> tuple[QueuedJob, Offer] | None:
        """The first job in queue order for which there is room now."""
        self._make_offers()
        while self._offers:
            offer, order = self._offers.first()
            if not self._fits(offer):
                self._offers.discard(offer)
                continue
            head, head_order = offer.bucket.jobs.first()
            if head_order == order:
                return head, offer
            self._offers.put(offer, head_order)
        return None

    def decline(self, offer: Offer) -> None:
        """If a filter still refuses this job despite the room, skip the rest of its bucket."""
        if offer.cluster in offer.bucket.awaited.refused:
            self._offers.discard(offer)

    def _make_offers(self) -> None:
        for cluster in self._freed:
            for awaited, buckets in self._buckets.items():
                if cluster in awaited.eligible or cluster in awaited.refused:
                    for offer in (Offer(bucket, cluster) for bucket in buckets.values()):
                        if self._fits(offer):
                            self._offers.put(offer, offer.bucket.jobs.first()[1])
        self._freed.clear()

    def _fits(self, offer: Offer) -> bool:
        if not offer.bucket.jobs:
            return False
        job = offer.bucket.jobs.first()[0].job
        return self._snapshot.cluster(job, offer.cluster).fit(job).room is Room.FREE
