"""The jobs that wait for room, grouped so that an event costs work for each group, not each job.

Jobs that wait for the same workers' queues form a line. Within it, those that quota and
reservations treat alike share a bucket, and buckets of much the same size share a size class.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.request import QueueOrder

WorkerQueue: TypeAlias = tuple[str, str]
"""A cluster, and the name of its ClusterQueue. If that is hidden, the LocalQueue's key."""


def worker_queue(cluster: str, cluster_queue: str, job: Job) -> WorkerQueue:
    return cluster, cluster_queue or str(job.queue_key)


def queue_behind(view: Cluster, job: Job) -> WorkerQueue:
    """The one that the job's LocalQueue leads to on that cluster."""
    return worker_queue(view.name, view.queue.name if view.queue else "", job)


class Awaited(NamedTuple):
    """Where a job could run, and had no room when it was last ranked."""

    full: frozenset[WorkerQueue]
    """Or reserved for another job."""
    unknown: frozenset[WorkerQueue]
    doubted: frozenset[WorkerQueue]
    """They show room, or lately did, but have not admitted the job."""
    preemptible: frozenset[WorkerQueue]
    """Those of the full ones whose policy might make room."""
    refused: frozenset[str]
    """Clusters refused by a filter that may pass once there is room."""
    has_unasked: bool
    """Whether a worker looks too small, and its Kueue has yet to confirm that."""


@dataclass(slots=True, eq=False)
class Bucket:
    line: "Line"
    key: tuple[ObjectKey, str, int]
    size_class: "SizeClass"
    size: Mapping[str, int]
    """The most that one of a job's pod sets must have of each resource."""
    jobs: PriorityQueue[QueuedJob, QueueOrder] = field(default_factory=PriorityQueue)
    by_age: PriorityQueue[QueuedJob, tuple[float, int]] = field(default_factory=PriorityQueue)
    by_duration: PriorityQueue[QueuedJob, float] = field(default_factory=PriorityQueue)
    """Only those with a time limit."""
    moved_at: float = -math.inf
    """When an older job that was at least as large last started, as of `starts_seen`."""
    starts_seen: int | None = None
    probes: int = 0
    """How many have failed in a row."""

    @property
    def first(self) -> QueuedJob:
        return self.jobs.first()[0]

    @property
    def shortest(self) -> float:
        return self.by_duration.first_order or math.inf


_SizeKey: TypeAlias = tuple[int, frozenset[tuple[str, int]]]


@dataclass(slots=True, eq=False)
class SizeClass:
    """Buckets of one priority, whose sizes differ by less than a factor of two."""

    line: "Line"
    key: _SizeKey
    least: dict[str, int]
    """None of its buckets is smaller."""
    buckets: PriorityQueue[Bucket, QueueOrder] = field(default_factory=PriorityQueue)
    by_duration: PriorityQueue[QueuedJob, float] = field(default_factory=PriorityQueue)

    @property
    def priority(self) -> int:
        return self.key[0]

    @property
    def order(self) -> QueueOrder:
        return self.buckets.first()[1]

    @property
    def shortest(self) -> float:
        return self.by_duration.first_order or math.inf


class Line:
    def __init__(self, awaited: Awaited) -> None:
        self.awaited = awaited
        self.uncertain = awaited.unknown | awaited.doubted
        self.queues = dict(sorted(awaited.full | self.uncertain))
        """The queue's name on each cluster."""
        self.jobs: PriorityQueue[QueuedJob, QueueOrder] = PriorityQueue()
        self.buckets: PriorityQueue[Bucket, QueueOrder] = PriorityQueue()
        self.by_key: dict[tuple[ObjectKey, str, int], Bucket] = {}
        self.size_classes: dict[_SizeKey, SizeClass] = {}

    @property
    def order(self) -> QueueOrder:
        return self.jobs.first()[1]

    def bucket_for(self, job: Job) -> Bucket:
        """It is added if it is new."""
        key = job.queue_key, job.signature, job.priority
        if key not in self.by_key:
            size = _size_of(job)
            size_key = job.priority, frozenset((name, n.bit_length()) for name, n in size.items())
            if size_key not in self.size_classes:
                self.size_classes[size_key] = SizeClass(self, size_key, size)
            size_class = self.size_classes[size_key]
            size_class.least = {name: min(n, size[name]) for name, n in size_class.least.items()}
            self.by_key[key] = Bucket(self, key, size_class, size)
        return self.by_key[key]


class Lines:
    def __init__(self) -> None:
        self._lines: dict[Awaited, Line] = {}
        self._bucket_of: dict[QueuedJob, Bucket] = {}

    def __iter__(self) -> Iterator[Line]:
        return iter(self._lines.values())

    def __bool__(self) -> bool:
        return bool(self._lines)

    def bucket_of(self, queued: QueuedJob) -> Bucket | None:
        return self._bucket_of.get(queued)

    def waiting_for(self, queue: WorkerQueue) -> Collection[Line]:
        cluster, name = queue
        return [line for line in self if line.queues.get(cluster) == name]

    def add(self, queued: QueuedJob, awaited: Awaited) -> Bucket:
        job, order = queued.job, queued.order
        if awaited not in self._lines:
            self._lines[awaited] = Line(awaited)
        line = self._lines[awaited]
        bucket = self._bucket_of[queued] = line.bucket_for(job)
        line.jobs.put(queued, order)
        bucket.jobs.put(queued, order)
        bucket.by_age.put(queued, queued.age)
        if job.longest_stay < math.inf:
            bucket.by_duration.put(queued, job.longest_stay)
            bucket.size_class.by_duration.put(queued, job.longest_stay)
        for buckets in line.buckets, bucket.size_class.buckets:
            buckets.put(bucket, bucket.first.order)
        return bucket

    def remove(self, queued: QueuedJob) -> None:
        bucket = self._bucket_of.pop(queued)
        line, size_class = bucket.line, bucket.size_class
        for each in line.jobs, bucket.jobs, bucket.by_age, bucket.by_duration:
            each.discard(queued)
        size_class.by_duration.discard(queued)
        for buckets in line.buckets, size_class.buckets:
            buckets.discard(bucket)
            if bucket.jobs:
                buckets.put(bucket, bucket.jobs.first()[1])
        if not bucket.jobs:
            del line.by_key[bucket.key]
        if not size_class.buckets:
            del line.size_classes[size_class.key]
        if not line.jobs:
            del self._lines[line.awaited]


def _size_of(job: Job) -> dict[str, int]:
    """A pod set takes each resource from one flavor, so some flavor must have this much free."""
    size: dict[str, int] = {}
    for pod_set in job.pod_sets:
        for name, amount in pod_set.quota_usage.items():
            size[name] = max(size.get(name, 0), amount * pod_set.least_count)
    return size
