"""Preferences that come from a list of clusters."""

from collections.abc import Sequence

from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job
from dispatcher.placement.plugin import CycleState, Plugin
from dispatcher.placement.status import MAX_SCORE, Status


class ConfigOrder(Plugin):
    """Prefers the clusters that the MultiKueueConfig lists first."""

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        last = max(len(clusters) - 1, 1)
        return [MAX_SCORE - MAX_SCORE * place // last for place in range(len(clusters))]


class AvoidFailed(Plugin):
    """Puts off the clusters on which this job has failed, and the latest one most."""

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if job.failed_on else Status.skip()

    def score(self, state: CycleState, job: Job, cluster: Cluster) -> int:
        if cluster.name not in job.failed_on:
            return MAX_SCORE
        return 0 if cluster.name == job.failed_on[-1] else MAX_SCORE // 2
