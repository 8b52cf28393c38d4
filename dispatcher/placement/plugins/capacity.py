"""Plugins about what a worker can run: its kinds, queues, devices, quota and backlog."""

from collections.abc import Sequence

from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.interface import MAX_SCORE, CycleState, Plugin, Status
from dispatcher.placement.job import Job
from dispatcher.placement.quota import Fit, Room

_DEVICE_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
_SIZES = "SmallestQuota/sizes"


class KindServed(Plugin):
    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        if job.kind and cluster.kinds is not None and job.kind not in cluster.kinds:
            return Status.unresolvable(f"does not serve {job.kind}")
        return None


class QueueActive(Plugin):
    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        return Status.unresolvable(cluster.queue_problem) if cluster.queue_problem else None


class DeviceClasses(Plugin):
    """The worker has each DRA class that the job's claims or extended resources name."""

    def pre_filter(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if self._needed(job) else Status.skip()

    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        if cluster.device_classes is None:
            return None
        missing = self._needed(job) - cluster.device_classes
        return Status.unresolvable(f"no DeviceClass {min(missing)}") if missing else None

    def _needed(self, job: Job) -> frozenset[str]:
        return job.device_classes | {
            resource.removeprefix(_DEVICE_CLASS_RESOURCE)
            for resource in job.requests
            if resource.startswith(_DEVICE_CLASS_RESOURCE)
        }


TOO_SMALL = "QuotaFit/tooSmall"
"""In a cycle's state: the workers that QuotaFit has ruled out."""
TO_BE_ASKED = "QuotaFit/toBeAsked"
"""In a cycle's state: the workers that it leaves in, so that their Kueue can decide."""


class QuotaFit(Plugin):
    """Rules out a queue that could never hold the job. One that is only full may yet make room."""

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        never, spared = Room.NEVER, state.get(TO_BE_ASKED, ())
        fits = {
            each.name: fit
            for each in clusters
            if (fit := each.fit(job)).room is never and each.name not in spared
        }
        if not fits:
            return [None] * len(clusters)
        state[TOO_SMALL] = (*state.get(TOO_SMALL, ()), *fits)
        # The workers that lack one resource share a refusal, with the figures of the largest.
        by_size = sorted(fits.values(), key=lambda f: f.shortfall.capacity if f.shortfall else 0)
        largest = {fit.reason: fit for fit in by_size}
        refusals = {reason: self._refusal(fit) for reason, fit in largest.items()}
        return [refusals[fits[c.name].reason] if c.name in fits else None for c in clusters]

    def _refusal(self, fit: Fit) -> Status:
        if fit.shortfall:
            remedy = f"Ask for less {fit.shortfall.resource}, or have a worker's quota raised"
            return Status.unresolvable(str(fit.shortfall), remedy=remedy)
        if fit.uncovered:
            remedy = f"Ask for no {fit.uncovered[0]}, or have it added to a worker's quota"
        else:
            remedy = "Change the job's node selector, node affinity or tolerations"
        return Status.unresolvable(fit.reason, remedy=remedy)


class LeastAllocated(Plugin):
    """Spreads jobs."""

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        return _scores_of([1 - cluster.fit(job).load for cluster in clusters])


class MostAllocated(Plugin):
    """Packs jobs, which leaves whole clusters free for large ones, or to be scaled down."""

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        return _scores_of([cluster.fit(job).load for cluster in clusters])


class SmallestQuota(Plugin):
    """Keeps large workers for the jobs that fit nowhere else. Equal workers score the same."""

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        sizes = self._sizes(job, clusters)
        if len({*sizes} - {0}) <= 1:
            return Status.skip()
        state[_SIZES] = sizes
        return None

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        sizes = state.pop(_SIZES, None) or self._sizes(job, clusters)
        largest = max((size for size in sizes if size), default=1)
        return _scores_of([1 - size / largest if size else 0 for size in sizes])

    def _sizes(self, job: Job, clusters: Sequence[Cluster]) -> list[float]:
        """How many such jobs each nominal quota holds. Zero if it is unknown, or only borrowed."""
        requests = [(name, amount) for name, amount in job.requests.items() if amount]
        all_totals = (cluster.queue.totals if cluster.queue else {} for cluster in clusters)
        return [
            min([totals[r].nominal / n for r, n in requests if r in totals] or [0])
            for totals in all_totals
        ]


class Backlog(Plugin):
    """Prefers the queue in which the fewest Workloads wait."""

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if any(cluster.backlog for cluster in clusters) else Status.skip()

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        shortest = min(cluster.backlog for cluster in clusters)
        return [MAX_SCORE * (shortest + 1) // (cluster.backlog + 1) for cluster in clusters]


def _scores_of(shares: Sequence[float]) -> list[int]:
    """From shares between 0 and 1. On large quotas all round alike, so the best gets a lead."""
    best = max(shares)
    top = max(round(MAX_SCORE * best), 1) if best else 0
    return [top if each == best else min(round(MAX_SCORE * each), top - 1) for each in shares]
