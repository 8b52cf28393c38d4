"""Whether a worker's nodes have room for the job's pods, as far as its estimator tells."""

from collections.abc import Sequence

from dispatcher.placement.cache.estimates import Estimate
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.interface import MAX_SCORE, CycleState, Plugin, Status
from dispatcher.placement.job import Job
from dispatcher.placement.quota import Room
from dispatcher.telemetry.text import listed

TURNED_DOWN_BY = "PodsFit/turnedDownBy"
"""In a cycle's state: the workers that have had the job and did not admit it."""

_FITS, _UNKNOWN, _PROMISED_TO_OTHERS, _NO_FIT = 80, 55, 30, 0
_NO_ESTIMATE = Estimate(None)


class PodsFit(Plugin):
    """Rules out nodes that are too full, but only in favour of a worker that can start the job.

    So a job that fits nowhere is still sent somewhere, which may scale up. Its filter runs last,
    since another could take that better worker away.
    """

    WEIGHT = 6  # so that an unknown worker beats a full one, whatever their quota and backlog

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if state.snapshot.estimates else Status.skip()

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        scores = [_score(state, job, each, _estimate_for(state, job, each)) for each in clusters]
        fitting = (each for each, score in zip(clusters, scores, strict=True) if score >= _FITS)
        refused_by = state.get(TURNED_DOWN_BY, ())
        if not any(c.name not in refused_by and c.fit(job).room > Room.FULL for c in fitting):
            return [None] * len(clusters)
        refusal = Status.unschedulable("its nodes have no room for the pods")
        return [refusal if score < _UNKNOWN else None for score in scores]

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        estimates = {each: _estimate_for(state, job, each) for each in clusters}
        if causes := {c.name: each.cause for c, each in estimates.items() if each.cause}:
            state.ignored[f"{self.name} on {listed(sorted(causes), 1)}"] = causes[min(causes)]
        return [_score(state, job, each, estimates[each]) for each in clusters]


def is_known_to_fit(state: CycleState, job: Job, cluster: Cluster) -> bool:
    """Counts the jobs that we have just sent there too."""
    return _score(state, job, cluster, _estimate_for(state, job, cluster)) >= _FITS


def _score(state: CycleState, job: Job, cluster: Cluster, estimate: Estimate) -> int:
    known = state.snapshot.estimates
    if known is None or estimate.times is None:
        return _UNKNOWN
    if (left := estimate.times - known.times_taken(job, cluster.name)) >= 1:
        return MAX_SCORE - round((MAX_SCORE - _FITS) / left)
    return _PROMISED_TO_OTHERS if estimate.times >= 1 else _NO_FIT


def _estimate_for(state: CycleState, job: Job, cluster: Cluster) -> Estimate:
    """Not kept in `state`, which a nominee holds for as long as the job waits."""
    known = state.snapshot.estimates
    return known.estimate_for(job, cluster) if known else _NO_ESTIMATE
