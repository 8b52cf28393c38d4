"""Our jobs that hold quota on the workers, and when their time limits give it back.

All times here are Unix times.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple, TypeVar

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.quota import Queue, Usage

STATUS_LAG = 1.5  # Kueue batches both its status updates and its requeueing for a second
_HORIZON = 7 * 24 * 3600  # a limit beyond this says too little to keep a worker idle for
_USUAL_SHARE = 0.75

T = TypeVar("T")


class RunningJob(NamedTuple):
    """A job that holds quota on a worker, or has been promised it."""

    cluster: str
    queue: str
    """The worker's ClusterQueue."""
    usage: Usage
    priority: int
    started: float
    ends_by: float | None = None
    """When it will have given the quota back, if it has a time limit."""


class Forecast(NamedTuple):
    """When a queue will have room for a job, if nothing else starts there."""

    fits_at: float
    spare: Usage
    """What will be free beside it then."""


class RunningJobs:
    def __init__(self) -> None:
        self.priorities: Counter[int] = Counter()
        self.with_time_limit = 0
        self._jobs: dict[ObjectKey, RunningJob] = {}
        self._by_queue: dict[tuple[str, str], dict[ObjectKey, RunningJob]] = {}
        self._sizes: dict[tuple[str, str], Counter[tuple[str, int]]] = {}
        """For each queue, how many jobs hold each amount of a resource."""
        self._ended: list[tuple[float, RunningJob]] = []

    @property
    def next_expiry(self) -> float | None:
        return self._ended[0][0] if self._ended else None

    def get(self, key: ObjectKey) -> RunningJob | None:
        return self._jobs.get(key)

    def set(self, key: ObjectKey, job: RunningJob | None) -> None:
        if before := self._jobs.pop(key, None):
            queue = before.cluster, before.queue
            self._count(before, -1)
            del self._by_queue[queue][key]
            if not self._by_queue[queue]:
                del self._by_queue[queue], self._sizes[queue]
        if job:
            self._jobs[key] = job
            self._count(job, +1)
            self._by_queue.setdefault((job.cluster, job.queue), {})[key] = job

    def usual_size(self, queues: Iterable[tuple[str, str]], resource: str) -> float:
        """Jobs of this size or less hold three quarters of what runs there."""
        held: Counter[int] = Counter()
        for queue in queues:
            for (name, amount), jobs in self._sizes.get(queue, {}).items():
                if name == resource:
                    held[amount] += amount * jobs
        sizes, most = sorted(held), _USUAL_SHARE * held.total()
        sums = accumulate(held[size] for size in sizes)
        return next(
            (size for size, upto in zip(sizes, sums, strict=True) if upto >= most), math.inf
        )

    def note_ended(self, job: RunningJob, now: float) -> None:
        """Its quota counts as about to be free, since the worker's status shows that late."""
        self._ended.append((now + 2 * STATUS_LAG, job._replace(ends_by=now)))

    def expire(self, now: float) -> Iterator[str]:
        """Yields the clusters whose forecasts may have changed."""
        while self._ended and self._ended[0][0] <= now:
            yield self._ended.pop(0)[1].cluster

    def forecast(self, cluster: str, queue: Queue, need: Usage, now: float) -> Forecast | None:
        """`None` if it depends on a job that has no time limit, has outlived it, or is not ours."""
        ends = [
            (job.ends_by if job.ends_by and job.ends_by > now else math.inf, job.usage)
            for job in self._by_queue.get((cluster, queue.name), {}).values()
        ]
        ends += (
            (now, job.usage)
            for _, job in self._ended
            if (job.cluster, job.queue) == (cluster, queue.name)
        )
        # The status and our jobs can each be out of date, so believe the one that shows less room.
        # Quota that would be borrowed does not count, since its owner may take it first.
        spare = {}
        for key, amount in need.items():
            quota, ours = queue.quota(key), sum(usage.get(key, 0) for _, usage in ends)
            spare[key] = min(quota.available, quota.nominal - max(quota.used, ours)) - amount
        fits_at = now
        for end, usage in sorted(ends, key=lambda each: each[0]):
            if end > now + _HORIZON or (end > fits_at and min(spare.values(), default=0) >= 0):
                break
            fits_at = end
            for key in spare:
                spare[key] += usage.get(key, 0)
        return Forecast(fits_at, spare) if min(spare.values(), default=0) >= 0 else None

    def _count(self, job: RunningJob, sign: int) -> None:
        self.with_time_limit += sign * (job.ends_by is not None)
        _add(self.priorities, job.priority, sign)
        sizes = self._sizes.setdefault((job.cluster, job.queue), Counter())
        for (_, resource), amount in job.usage.items():
            _add(sizes, (resource, amount), sign)


def _add(counter: Counter[T], key: T, sign: int) -> None:
    counter[key] += sign
    if not counter[key]:
        del counter[key]
