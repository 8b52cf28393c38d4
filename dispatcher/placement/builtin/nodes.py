"""Whether a worker's nodes have room for the job's pods, as far as its estimator tells."""

from collections.abc import Sequence

from dispatcher.placement.cluster import Cluster
from dispatcher.placement.estimates import Answer
from dispatcher.placement.fit import Room
from dispatcher.placement.job import Job
from dispatcher.placement.plugin import CycleState, Plugin
from dispatcher.placement.status import MAX_SCORE, Status

_FITS, _UNKNOWN, _PROMISED_TO_OTHERS, _NO_FIT = 80, 55, 30, 0
_NOT_ASKED = Answer(None)


class PodsFit(Plugin):
    """Rules out nodes that are too full, but only in favour of a worker that can start the job.

    So a job that fits nowhere is still sent somewhere, which may scale up. Its filter runs last,
    since another could take that better worker away.
    """

    WEIGHT = 4  # so that an unknown worker beats a full one, whatever their quota and backlog

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if state.snapshot.estimates else Status.skip()

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        fitting = {c.name for c in clusters if self._score(state, job, c) >= _FITS}
        if not any(c.name in fitting and c.fit(job).room > Room.FULL for c in clusters):
            return [None] * len(clusters)
        refusal = Status.unschedulable("its nodes have no room for the pods")
        return [
            None if c.name in fitting or _answer(state, job, c).times is None else refusal
            for c in clusters
        ]

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        causes = {c.name: cause for c in clusters if (cause := _answer(state, job, c).cause)}
        if causes:
            first, more = min(causes), len(causes) - 1
            where = f"{first} and {more} more" if more else first
            state.ignored[f"{self.name} on {where}"] = causes[first]
        return [self._score(state, job, cluster) for cluster in clusters]

    def _score(self, state: CycleState, job: Job, cluster: Cluster) -> int:
        times = _answer(state, job, cluster).times
        if times is None:
            return _UNKNOWN
        if (left := times_left(state, job, cluster)) >= 1:
            return MAX_SCORE - round((MAX_SCORE - _FITS) / left)
        return _PROMISED_TO_OTHERS if times >= 1 else _NO_FIT


def times_left(state: CycleState, job: Job, cluster: Cluster) -> float:
    """How many times the job is known to fit, after those that we have just sent there."""
    estimates, times = state.snapshot.estimates, _answer(state, job, cluster).times
    return times - estimates.times_taken(job, cluster.name) if estimates and times else 0


def _answer(state: CycleState, job: Job, cluster: Cluster) -> Answer:
    answers: dict[Cluster, Answer] = state.setdefault("PodsFit/answers", {})
    if cluster not in answers:
        estimates = state.snapshot.estimates
        answers[cluster] = estimates.answer_for(job, cluster) if estimates else _NOT_ASKED
    return answers[cluster]
