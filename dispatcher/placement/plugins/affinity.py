"""Plugins about where a job must go, or would rather go."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kube.taints import BadTaint, Toleration, parse_tolerations
from dispatcher.kueue import names
from dispatcher.kueue.placement_record import SHOWN
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.interface import MAX_SCORE, CycleState, Plugin, Status
from dispatcher.placement.job import Job
from dispatcher.settings.errors import nearest_word
from dispatcher.telemetry.text import listed, printable

CONFIGURED = "ClusterAffinity/configured"
"""In a cycle's state: the names of all the workers of the job's queue, eligible or not."""
_MAX_QUOTED = 200


class _BadAnnotation(ValueError):
    def __init__(self, annotation: str, cause: Exception) -> None:
        super().__init__(f"invalid annotation {annotation}: {cause}")


class _ClusterTerm(NamedTuple):
    """A cluster must have one of the names, if there are any, and match the selector."""

    clusters: frozenset[str]
    selector: Selector

    @classmethod
    def of(cls, job: Job, names_key: str, selector_key: str) -> "_ClusterTerm":
        if names_key not in job.annotations and selector_key not in job.annotations:
            return _ANY_CLUSTER
        named = frozenset(map(str.strip, job.annotations.get(names_key, "").split(",")))
        try:
            return cls(named - {""}, Selector.parse(job.annotations.get(selector_key, "")))
        except BadSelector as error:
            raise _BadAnnotation(selector_key, error) from None

    @property
    def is_empty(self) -> bool:
        return not (self.clusters or self.selector.requirements)

    def names(self, cluster: Cluster) -> bool:
        return not self.clusters or cluster.name in self.clusters

    def matches(self, cluster: Cluster) -> bool:
        return self.names(cluster) and self.selector.matches(cluster.labels)


_ANY_CLUSTER = _ClusterTerm(frozenset(), Selector())


def _not_named(named: frozenset[str], known: Collection[str]) -> Status:
    remedy = f"Change the annotation {names.CLUSTERS}"
    if unknown := min(named.difference(known), default=""):
        typed = printable(unknown, _MAX_QUOTED)
        reason = f'the job asks for "{typed}", which is no worker of its queue'
        nearest = nearest_word(unknown, known)
        remedy += f": did you mean {nearest}?" if nearest else ""
    else:
        reason = f"the job asks only for {listed(sorted(named), SHOWN)}"
    return Status.unresolvable(reason, remedy=remedy)


def _not_selected(job: Job) -> Status:
    selector = printable(job.annotations.get(names.CLUSTER_SELECTOR, ""), _MAX_QUOTED)
    return Status.unresolvable(
        f'does not match the job\'s cluster-selector "{selector}"',
        remedy=f"Change the annotation {names.CLUSTER_SELECTOR}, or a worker's labels",
    )


class ClusterAffinity(Plugin):
    """The clusters that a job requires or prefers. As a filter, it can only narrow."""

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        try:
            required = _ClusterTerm.of(job, names.CLUSTERS, names.CLUSTER_SELECTOR)
            self._preferred(job)
        except _BadAnnotation as error:
            return [Status.unresolvable(str(error))] * len(clusters)
        if required.is_empty:
            return [None] * len(clusters)
        known = state.get(CONFIGURED, state.snapshot.workers)
        unnamed, unselected = _not_named(required.clusters, known), _not_selected(job)
        return [
            None if required.matches(each) else unselected if required.names(each) else unnamed
            for each in clusters
        ]

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return Status.skip() if self._preferred(job).is_empty else None

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        preferred = self._preferred(job)
        return [MAX_SCORE * preferred.matches(cluster) for cluster in clusters]

    def _preferred(self, job: Job) -> _ClusterTerm:
        return _ClusterTerm.of(job, names.PREFERRED_CLUSTERS, names.PREFERRED_CLUSTER_SELECTOR)


class TaintToleration(Plugin):
    """Rules out untolerated taints. `PreferNoSchedule` only lowers the score."""

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        try:
            tolerations = self._tolerations(job)
        except _BadAnnotation as error:
            return [Status.unresolvable(str(error))] * len(clusters)
        return [self._refusal(each, tolerations) if each.taints else None for each in clusters]

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if any(cluster.taints for cluster in clusters) else Status.skip()

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        tolerations = self._tolerations(job)
        counts = [sum(not t.is_tolerated(tolerations) for t in each.taints) for each in clusters]
        most = max(counts) or 1
        return [MAX_SCORE - MAX_SCORE * count // most for count in counts]

    def _refusal(self, cluster: Cluster, tolerations: Sequence[Toleration]) -> Status | None:
        for taint in cluster.taints:
            if taint.forbids and not taint.is_tolerated(tolerations):
                remedy = (
                    f"If the job may run there, add {taint} to its annotation {names.TOLERATIONS}"
                )
                return Status.unresolvable(f"untolerated taint {taint}", remedy=remedy)
        return None

    def _tolerations(self, job: Job) -> Sequence[Toleration]:
        try:
            return parse_tolerations(job.annotations.get(names.TOLERATIONS, ""))
        except BadTaint as error:
            raise _BadAnnotation(names.TOLERATIONS, error) from None


class JobGroup(Plugin):
    """The jobs of a group go where the first of them went."""

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        home = job.group and state.snapshot.home_of(job.group)
        refusal = Status.unresolvable(f"the job's group is on {home}") if home else None
        return [None if cluster.name == home else refusal for cluster in clusters]


class ConfigOrder(Plugin):
    """Prefers the clusters that the MultiKueueConfig lists first."""

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        last = max(len(clusters) - 1, 1)
        return [MAX_SCORE - MAX_SCORE * place // last for place in range(len(clusters))]


class AvoidFailed(Plugin):
    """Lowers the score of the clusters on which this job has failed, the latest most."""

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if job.failed_on else Status.skip()

    def score(self, state: CycleState, job: Job, cluster: Cluster) -> int:
        if cluster.name not in job.failed_on:
            return MAX_SCORE
        return 0 if cluster.name == job.failed_on[-1] else MAX_SCORE // 2
