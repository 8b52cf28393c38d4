"""Quota that we have promised to jobs, and that the workers' status does not show yet.

A ClusterQueue's status gives only sums, and its watch races the mirror's. So a promise ends
when usage grows by enough to cover it. A job that finishes meanwhile can hide that growth, so it
also ends shortly after the worker's answer, and in any case after a minute. To end one early costs
a refused mirror; to end one late leaves quota idle.

Room on the nodes is promised for longer: until the job's pods must show in every fresh estimate.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cache.running import STATUS_LAG, RunningJob
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.job import Job
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.quota import Room, Usage, nearest_usage

LONGEST_PROMISE = 60.0
POD_LAG = 10.0


@dataclass(slots=True)
class _Promise:
    cluster_queue: str
    amounts: Counter[str]
    sent: bool = False
    """Whether the worker may have seen the job."""
    orphaned: bool = False


class Promises:
    def __init__(self, snapshot: Snapshot, epoch: float, on_freed: Callable[[str], None]) -> None:
        self._epoch = epoch
        self._snapshot = snapshot
        self._on_freed = on_freed
        self._by_cluster: dict[str, dict[ObjectKey, _Promise]] = {}
        self._expiry: PriorityQueue[tuple[ObjectKey, str], float] = PriorityQueue()
        self._pods_show_at: PriorityQueue[tuple[ObjectKey, str], float] = PriorityQueue()

    @property
    def next_expiry(self) -> float | None:
        return self._expiry.first_order

    def promise(self, job: Job, cluster: str, now: float) -> RunningJob:
        """Returns the job as it is expected to run."""
        self._free(job.key, cluster)
        cluster_queue, usage = self._snapshot.assume(job, cluster)
        amounts: Counter[str] = Counter()
        for (_, resource), amount in usage.items():
            amounts[resource] += amount
        self._by_cluster.setdefault(cluster, {})[job.key] = _Promise(cluster_queue, amounts)
        self._expiry.put((job.key, cluster), now + LONGEST_PROMISE)
        self.expect_pods(job, cluster, now + LONGEST_PROMISE)
        return self._as_running(job, cluster, cluster_queue, usage, now)

    def promise_late(self, job: Job, cluster: str, now: float) -> RunningJob | None:
        """For a waiting mirror that has got quota by itself, which the status may not show yet."""
        view = self._snapshot.cluster(job, cluster)
        if view.fit(job).room is Room.FREE:
            return self.promise(job, cluster, now)
        if not view.queue:
            return None
        # It took the room of jobs that have just ended, which forecasts would count as free.
        return self._as_running(job, cluster, view.queue.name, nearest_usage(job, view.queue), now)

    def expect_pods(self, job: Job, cluster: str, until: float) -> None:
        if self._snapshot.estimates:
            self._snapshot.expect_pods(job, cluster)
            self._pods_show_at.put((job.key, cluster), until)

    def join_backlog(self, job: Job, cluster: str) -> None:
        if not self._find(job.key, cluster):
            self._snapshot.assume(job, cluster, admitted=False)

    def note_sent(self, key: ObjectKey, cluster: str) -> None:
        if promise := self._find(key, cluster):
            promise.sent = True

    def note_admitted(self, key: ObjectKey, cluster: str, now: float) -> None:
        if promise := self._find(key, cluster):
            promise.sent = True
            self._end_soon(key, cluster, now)
        else:
            self._snapshot.forget(key, cluster)

    def note_refused(self, key: ObjectKey, cluster: str, now: float) -> None:
        """Keeps the promise until the worker's status changes, so no other job goes there."""
        self._forget_pods(key, cluster)
        if promise := self._find(key, cluster):
            promise.orphaned = True
            self._end_soon(key, cluster, now)

    def release(self, key: ObjectKey, cluster: str) -> None:
        self._forget_pods(key, cluster)
        promise = self._find(key, cluster)
        if not (promise and promise.orphaned):
            self._free(key, cluster)

    def note_taken(self, cluster: str, taken: Mapping[str, Counter[str]]) -> None:
        """End the promises that this growth in usage covers, the likeliest first."""
        sent = [(key, each) for key, each in self._by_cluster.get(cluster, {}).items() if each.sent]
        sent.sort(key=lambda item: self._expiry.order_of((item[0], cluster)))
        for key, promise in sent:
            growth = taken.get(promise.cluster_queue)
            if growth and promise.amounts <= growth:
                growth -= promise.amounts
                self._free(key, cluster)

    def expire(self, now: float) -> None:
        for key, cluster in self._expiry.take_until(now):
            self._free(key, cluster)
        for key, cluster in self._pods_show_at.take_until(now):
            self._forget_pods(key, cluster)

    def _as_running(
        self, job: Job, cluster: str, cluster_queue: str, usage: Usage, now: float
    ) -> RunningJob:
        started = now + self._epoch
        ends_by = None if job.time_limit is None else started + job.longest_stay
        return RunningJob(cluster, cluster_queue, usage, job.priority, started, ends_by)

    def _forget_pods(self, key: ObjectKey, cluster: str) -> None:
        if self._snapshot.estimates:
            self._snapshot.estimates.forget(key, cluster)
            self._pods_show_at.discard((key, cluster))

    def _find(self, key: ObjectKey, cluster: str) -> _Promise | None:
        return self._by_cluster.get(cluster, {}).get(key)

    def _end_soon(self, key: ObjectKey, cluster: str, now: float) -> None:
        entry = key, cluster
        self._expiry.put(entry, min(self._expiry.order_of(entry), now + STATUS_LAG))

    def _free(self, key: ObjectKey, cluster: str) -> None:
        self._snapshot.forget(key, cluster)
        promises = self._by_cluster.get(cluster, {})
        if promises.pop(key, None):
            self._expiry.discard((key, cluster))
            self._on_freed(cluster)
            if not promises:
                del self._by_cluster[cluster]
