"""What the workers' Kueue has said about whether it could ever admit one job.

A refusal is kept with the `Obstacle` that we saw at the time. It lapses when an edit to the
worker's queue changes that.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dispatcher.kueue.workload import NoQuota
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.fit import Room, Usage
from dispatcher.placement.job import Job
from dispatcher.placement.scheduling.attempt import Attempt
from dispatcher.placement.scheduling.request import Mirror
from dispatcher.placement.snapshot import Snapshot


class Obstacle(NamedTuple):
    """What a worker's queue shows of why it could never admit a job."""

    reason: str
    """Empty if it shows nothing."""
    capacity: Usage | None
    """All of its quota, if we cannot tell which part its Kueue finds lacking."""

    @classmethod
    def on(cls, cluster: Cluster, job: Job) -> "Obstacle":
        fit = cluster.fit(job)
        reason = fit.reason if fit.room is Room.NEVER else ""
        if not cluster.queue or (reason and not fit.uncovered):
            return cls(reason, None)
        quotas = ((f.name, *each) for f in cluster.queue.flavors for each in f.quotas.items())
        return cls(reason, {(flavor, name): quota.capacity for flavor, name, quota in quotas})

    def has_more_quota_than(self, before: "Obstacle") -> bool:
        if self.capacity is None or before.capacity is None:
            return False
        return any(amount > before.capacity.get(key, 0) for key, amount in self.capacity.items())


class Answers:
    def __init__(self, attempt: Attempt, snapshot: Snapshot) -> None:
        self.refusals: dict[str, Obstacle] = {}
        """The clusters that have refused the job for good, each with its obstacle."""
        self._attempt = attempt
        self._snapshot = snapshot

    def take_in(self, before: Mapping[str, Mirror], now: float) -> None:
        """Reads the nominees' mirrors that have changed since `before`."""
        job = self._attempt.job
        for name, nominee in self._attempt.nominees.items():
            mirror, worker = nominee.mirror, self._snapshot.workers.get(name)
            if not (mirror and worker) or mirror == before.get(name) or job.problem:
                continue
            if mirror.could_ever_fit is False and not self._may_fit_in_part(name, mirror):
                worker.note_answer(job, False, now)
                self.refusals[name] = self._obstacle_on(name)
            elif mirror.could_ever_fit:
                self.refusals.pop(name, None)
                if not nominee.promised:
                    worker.note_answer(job, True, now)

    def unconfirmed(self, too_small: Collection[str], now: float) -> set[str]:
        """Those of the clusters whose Kueue has yet to agree, about this job or its like."""
        job = self._attempt.job
        self.refusals = {c: seen for c, seen in self.refusals.items() if self._stands(c, seen)}
        for name in too_small:
            if name not in self.refusals and self._snapshot.workers[name].has_refused(job, now):
                self.refusals[name] = self._obstacle_on(name)
        return {name for name in too_small if name not in self.refusals}

    def obstacles(self) -> dict[str, Obstacle]:
        """`refusals`, and the clusters that the job is backing off from."""
        avoided = () if self._attempt.job.problem else self._attempt.request.backing_off
        return {name: self._obstacle_on(name) for name in avoided} | self.refusals

    def _may_fit_in_part(self, cluster: str, mirror: Mirror) -> bool:
        """Kueue's reason is about the job's full size, even if it would admit fewer pods."""
        job = self._attempt.job
        may_shrink = any(each.least_count < each.count for each in job.pod_sets)
        if not (may_shrink and mirror.reason == NoQuota.EXCEEDS_MAX_QUOTA):
            return False
        return self._snapshot.cluster(job, cluster).fit(job).room is Room.FULL

    def _stands(self, cluster: str, seen: Obstacle) -> bool:
        """A worker that has kept its mirror sees more quota for itself, and says so there."""
        now = self._obstacle_on(cluster)
        has_mirror = not seen.reason or self._attempt.request.grow_only
        return now.reason == seen.reason and (has_mirror or not now.has_more_quota_than(seen))

    def _obstacle_on(self, cluster: str) -> Obstacle:
        job = self._attempt.job
        return Obstacle.on(self._snapshot.cluster(job, cluster), job)
