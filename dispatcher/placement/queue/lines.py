"""The jobs that wait for room, grouped so that an event costs work for each group, not each job.

Jobs that wait for the same workers' queues form a line. Within it, those that quota and
reservations treat alike share a bucket.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.job import Job
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.request import QueueOrder

WorkerQueue: TypeAlias = tuple[str, str]
"""A cluster, and the name of its ClusterQueue. If that is hidden, the LocalQueue's key."""


def worker_queue(cluster: str, cluster_queue: str, job: Job) -> WorkerQueue:
    return cluster, cluster_queue or str(job.queue_key)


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
    jobs: PriorityQueue[QueuedJob, QueueOrder] = field(default_factory=PriorityQueue)
    by_age: PriorityQueue[QueuedJob, tuple[float, int]] = field(default_factory=PriorityQueue)
    by_duration: PriorityQueue[QueuedJob, float] = field(default_factory=PriorityQueue)
    """Only those with a time limit."""
    moved_at: float = -math.inf
    """When an older job that was at least as large last started."""
    probes: int = 0
    """How many have failed in a row."""

    @property
    def first(self) -> QueuedJob:
        return self.jobs.first()[0]


class Line:
    def __init__(self, awaited: Awaited) -> None:
        self.awaited = awaited
        self.uncertain = awaited.unknown | awaited.doubted
        self.queues = dict(sorted(awaited.full | self.uncertain))
        """The queue's name on each cluster."""
        self.jobs: PriorityQueue[QueuedJob, QueueOrder] = PriorityQueue()
        self.buckets: PriorityQueue[Bucket, QueueOrder] = PriorityQueue()
        self.by_key: dict[tuple[ObjectKey, str, int], Bucket] = {}

    @property
    def order(self) -> QueueOrder:
        return self.jobs.first()[1]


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
        line, key = self._lines[awaited], (job.queue_key, job.signature, job.priority)
        if key not in line.by_key:
            line.by_key[key] = Bucket(line, key)
        bucket = self._bucket_of[queued] = line.by_key[key]
        line.jobs.put(queued, order)
        bucket.jobs.put(queued, order)
        bucket.by_age.put(queued, queued.age)
        if job.longest_stay < math.inf:
            bucket.by_duration.put(queued, job.longest_stay)
        line.buckets.put(bucket, bucket.first.order)
        return bucket

    def remove(self, queued: QueuedJob) -> None:
        bucket = self._bucket_of.pop(queued)
        line = bucket.line
        for each in line.jobs, bucket.jobs, bucket.by_age, bucket.by_duration:
            each.discard(queued)
        if bucket.jobs:
            line.buckets.put(bucket, bucket.jobs.first()[1])
            return
        line.buckets.discard(bucket)
        del line.by_key[bucket.key]
        if not line.jobs:
            del self._lines[line.awaited]
