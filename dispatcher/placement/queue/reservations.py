"""Room that is kept free for waiting jobs, and which other jobs may use it all the same.

A job may if it has a higher priority, if it leaves enough of each resource, or if it backfills: its
time limit ends before the room would be complete anyway.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.kueue.placement_record import Reservation
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job
from dispatcher.placement.queue.lines import WorkerQueue, queue_behind
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.quota import Queue, Usage, nearest_usage


@dataclass(slots=True, eq=False)
class ReservedRoom:
    holder: QueuedJob
    queue: WorkerQueue
    against_equals: bool = False
    is_preempting: bool = False
    """The worker is making this room by preemption, so the reservation stays there."""
    demand: Usage = field(default_factory=dict)
    """Empty if the quota is hidden. Then the whole queue is reserved."""
    scarcest: tuple[str, str] | None = None
    """The flavor and resource of which it needs the largest share."""
    fits_at: float | None = None
    """When the running jobs' time limits complete the room."""
    spare: Usage = field(default_factory=dict)
    """What will be free beside it then."""
    least_missing: float = math.inf
    progress_at: float = 0
    published: Reservation | None = None

    @property
    def cluster(self) -> str:
        return self.queue[0]

    @property
    def rank(self) -> tuple[int, bool]:
        return self.holder.job.priority, self.against_equals

    def keeps_out(self, priority: int) -> bool:
        return self.rank > (priority, False)

    def leaves(self, key: tuple[str, str], queue: Queue) -> int:
        """How much of a flavor's resource that it needs another job may keep for any time."""
        return max(queue.quota(key).available - self.demand[key], self.spare.get(key, 0))


class Headroom(NamedTuple):
    """A bound on what a job without a reservation could take from a queue, in any one flavor."""

    available: Mapping[str, int]
    unreserved: Mapping[str, int]
    window: float
    """For how many seconds it might have more than is unreserved."""

    def allows(self, size: Mapping[str, int], seconds: float) -> bool:
        most = self.available if seconds <= self.window else self.unreserved
        return all(size.get(name, 0) <= amount for name, amount in most.items())


class Reservations:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_holder: dict[QueuedJob, ReservedRoom] = {}
        self._by_cluster: dict[str, list[ReservedRoom]] = {}

    def __iter__(self) -> Iterator[ReservedRoom]:
        return iter(list(self._by_holder.values()))

    def __bool__(self) -> bool:
        return bool(self._by_holder)

    def of(self, holder: QueuedJob) -> ReservedRoom | None:
        return self._by_holder.get(holder)

    def on(self, cluster: str) -> Sequence[ReservedRoom]:
        """In the order in which they are served."""
        return self._by_cluster.get(cluster, ())

    def add(self, room: ReservedRoom) -> None:
        self._by_holder[room.holder] = room
        rooms = self._by_cluster.setdefault(room.cluster, [])
        rooms.append(room)
        # After a restart, one that was given a time stays first.
        rooms.sort(key=lambda r: (r.rank, bool(r.published and r.published.start_by)), reverse=True)

    def remove(self, room: ReservedRoom) -> None:
        del self._by_holder[room.holder]
        self._by_cluster[room.cluster].remove(room)
        if not self._by_cluster[room.cluster]:
            del self._by_cluster[room.cluster]

    def withheld_from(self, queued: QueuedJob, view: Cluster, now: float) -> str:
        """The resource, if any, that the job may not take although the cluster has room for it."""
        stay = queued.job.longest_stay
        conflicts = self._conflicts(queued, view)
        return next((name for name, until in conflicts if stay > until - now), "")

    def backfill_window(self, queued: QueuedJob, view: Cluster, now: float) -> float:
        """For how many seconds a job like this one may stay."""
        return min((until for _, until in self._conflicts(queued, view)), default=math.inf) - now

    def headroom(self, job: Job, on: WorkerQueue, now: float) -> Headroom:
        """For any job of this one's priority. `withheld_from` has the last word."""
        queue = self._snapshot.cluster(job, on[0]).queue
        if not queue or queue.name != on[1]:  # this job's LocalQueue may just have been edited
            return Headroom({}, {}, math.inf)
        rooms = [r for r in self.on(on[0]) if r.queue == on and r.keeps_out(job.priority)]
        if not rooms:
            return Headroom(queue.most_available, queue.most_available, math.inf)
        unreserved: dict[str, int] = {}
        for key, quota in queue.quotas.items():
            left = min([quota.available, *(r.leaves(key, queue) for r in rooms if key in r.demand)])
            unreserved[key[1]] = max(unreserved.get(key[1], 0), left)
        until = max((room.fits_at for room in rooms if room.fits_at is not None), default=-math.inf)
        return Headroom(queue.most_available, unreserved, until - now)

    def bars_mirror(self, queued: QueuedJob, cluster: str) -> bool:
        """A waiting mirror would be admitted as soon as it fits, whatever we have reserved."""
        view = self._snapshot.cluster(queued.job, cluster)
        return any(
            room.queue == queue_behind(view, queued.job)
            or (self.shares_cohort(room, view) and _would_borrow(queued.job, view))
            for room in self._against(queued, cluster)
        )

    def shares_cohort(self, room: ReservedRoom, view: Cluster) -> bool:
        return bool(view.queue and view.queue.cohort == self.cohort_of(room) != "")

    def cohort_of(self, room: ReservedRoom) -> str:
        reserved = self._snapshot.cluster(room.holder.job, room.cluster).queue
        return reserved.cohort if reserved else ""

    def _against(self, queued: QueuedJob, cluster: str) -> Iterator[ReservedRoom]:
        """A holder yields only to earlier ones, or two could keep each other out for ever."""
        for room in self.on(cluster):
            if room.holder is queued:
                return
            if room.keeps_out(queued.job.priority):
                yield room

    def _conflicts(self, queued: QueuedJob, view: Cluster) -> Iterator[tuple[str, float]]:
        """Each reserved resource that it would take, and until when it could have that."""
        for room in self._against(queued, view.name):
            reserved = self._snapshot.cluster(room.holder.job, view.name).queue
            is_own = room.queue == queue_behind(view, queued.job)
            if not (view.queue and reserved and (is_own or self.shares_cohort(room, view))):
                continue
            for key, amount in _most_taken(queued.job, view).items():
                own = view.queue.quota(key)
                # Another queue's job is entitled to that queue's own quota, as in Kueue.
                if key not in room.demand or not (is_own or own.used + amount > own.nominal):
                    continue
                if amount > room.leaves(key, reserved):
                    yield key[1], -math.inf if room.fits_at is None or not is_own else room.fits_at


def _most_taken(job: Job, view: Cluster) -> Usage:
    """With partial admission, Kueue admits as many pods as fit, and not the least count."""
    usage, queue = view.fit(job).usage, view.queue
    if not queue or all(each.min_count is None for each in job.pod_sets):
        return usage
    whole: Counter[str] = Counter()
    for pod_set in job.pod_sets:
        for name, amount in pod_set.quota_usage.items():
            whole[name] += amount * pod_set.count
    return {key: min(whole[key[1]], queue.quota(key).available) for key in usage}


def _would_borrow(job: Job, view: Cluster) -> bool:
    """If not, it may reclaim its queue's own quota from the cohort, as in Kueue."""
    assert view.queue
    quotas = ((view.queue.quota(key), n) for key, n in nearest_usage(job, view.queue).items())
    return any(quota.used + amount > quota.nominal for quota, amount in quotas)
