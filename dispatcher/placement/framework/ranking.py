"""The first half of a cycle: filter the clusters, score those that are left, and sort them.

A plugin's fault affects only the job that met it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import NamedTuple, TypeVar

import structlog

from dispatcher.kube.needs import Need
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.names import ASSUME_PRESENT, PROPAGATE
from dispatcher.kueue.placement_record import SHOWN, RefusalCode
from dispatcher.placement.cluster import CORDONED, Cluster
from dispatcher.placement.framework.interface import (
    MAX_SCORE,
    ClusterRefusal,
    Code,
    CycleState,
    PluginError,
    Point,
    PostFilterResult,
    PreFilterResult,
    Status,
)
from dispatcher.placement.framework.profile import EnabledPlugin, PluginsByPoint
from dispatcher.placement.framework.registry import describe_error
from dispatcher.placement.job import Job
from dispatcher.placement.plugins.capacity import QuotaFit
from dispatcher.placement.quota import UNKNOWN_FIT, Fit, Room
from dispatcher.telemetry.logs import traceback
from dispatcher.telemetry.text import listed

log = structlog.get_logger()

T = TypeVar("T")

REFUSALS = (Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE)
_HOW_TO_SEND = {
    CONFIG_MAPS: f"the annotation {PROPAGATE}",
    SECRETS: f"the setting dependencies.secrets and the annotation {PROPAGATE}",
    SERVICE_ACCOUNTS: "the setting dependencies.serviceAccounts",
}


class PluginFailed(Exception):
    """A plugin whose `failurePolicy` is `Fail` has failed."""

    def __init__(self, plugin: str, cause: str) -> None:
        super().__init__(f"{plugin} failed: {cause}")
        self.refusal = ClusterRefusal(RefusalCode.PLUGIN_FAILED, f"failed: {cause}", plugin)


def active(plugins: Sequence[EnabledPlugin], state: CycleState) -> Iterator[EnabledPlugin]:
    return (each for each in plugins if each.name not in state.ignored)


class guarded:  # noqa: N801 - as `contextlib.suppress`; a generator would cost three times as much
    """Applies the plugin's `failurePolicy` to whatever goes wrong in the block."""

    __slots__ = ("_enabled", "_state")

    def __init__(self, enabled: EnabledPlugin, state: CycleState) -> None:
        self._enabled = enabled
        self._state = state

    def __enter__(self) -> None:
        self._enabled.meter.__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        enabled = self._enabled
        enabled.meter.__exit__(kind, error, trace)
        if not isinstance(error, Exception):
            return False
        log.debug("A plugin failed", plugin=enabled.name, **traceback())
        if not enabled.ignore_failure:
            raise PluginFailed(enabled.name, describe_error(error)) from error
        self._state.ignored[enabled.name] = describe_error(error)
        return True


def checked(answer: object, *allowed: Code) -> Status | None:
    """`None` for success, or else a status with an allowed code."""
    if answer is None:
        return None
    if not isinstance(answer, Status) or not isinstance(answer.reason, str):
        raise PluginError(f"returned a {type(answer).__name__} where a Status belongs")
    code = Code(answer.code)
    if code is Code.SUCCESS:
        return None
    if code is Code.ERROR:
        raise PluginError(answer.reason or "no reason given")
    if code not in allowed:
        raise PluginError(f"returned {code.name}, which has no meaning there")
    if not answer.timeout >= 0:  # written so as to catch NaN
        raise PluginError(f"asked to wait for {answer.timeout} seconds")
    return Status(code, answer.reason or "refused", answer.timeout, str(answer.remedy))


def refusal_in(enabled: EnabledPlugin, answer: object) -> ClusterRefusal | None:
    """For an answer that must be success or a refusal."""
    status = checked(answer, *REFUSALS)
    return ClusterRefusal.by(enabled.name, status) if status else None


def one_each(answers: Sequence[T], count: int) -> Sequence[T]:
    if isinstance(answers, Status):
        raise PluginError(answers.reason or "returned one Status for all clusters")
    if len(answers) != count:
        raise PluginError(f"gave {len(answers)} answers for {count} clusters")
    return answers


class Candidate(NamedTuple):
    """A cluster that passed the filters."""

    name: str
    fit: Fit
    total: int
    position: int
    """Among the candidates, in the order of the configuration."""
    may_preempt: bool = False
    """Whether its queue's policy might make room for the job."""
    queue: str = ""
    """The ClusterQueue's name, unless it is hidden."""


def best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: (-each.fit.room, -each.total, each.position))


@dataclass(slots=True)
class Ranking:
    candidates: list[Candidate] = field(default_factory=list)
    """Those with room, then those of unknown quota, then the full ones; each by score."""
    refusals: dict[str, ClusterRefusal] = field(default_factory=dict)
    failure: str = ""
    """Why the cycle could not finish. There are then no candidates."""
    ignored: Mapping[str, str] = field(default_factory=dict)
    """Plugins that failed and were left out, and how they failed."""
    scores: dict[str, Sequence[int]] = field(default_factory=dict)
    """For each plugin, its weighted scores by position."""

    def scores_of(self, candidate: Candidate) -> dict[str, int]:
        return {plugin: scores[candidate.position] for plugin, scores in self.scores.items()}


class Ranker:
    """Serves one cycle."""

    def __init__(self, plugins: PluginsByPoint, state: CycleState, job: Job) -> None:
        self._plugins = plugins
        self._state = state
        self._job = job
        self._ranking = Ranking(ignored=state.ignored)
        state.refusals = self._ranking.refusals
        self._skipped_filters: set[str] = set()

    def rank(self, clusters: Sequence[Cluster], excluded: Mapping[str, str]) -> Ranking:
        usable = self._usable(clusters, excluded)
        self._ranking.failure = self._job.problem
        try:
            if usable and not self._job.problem:
                narrowed = self._pre_filter(usable)
                if feasible := self._filter(narrowed) or self._post_filter(narrowed):
                    self._score(feasible)
                    self._sort(feasible)
        except PluginFailed as error:
            self._ranking.failure = str(error)
        return self._ranking

    def _usable(
        self, clusters: Sequence[Cluster], excluded: Mapping[str, str]
    ) -> Sequence[Cluster]:
        """Applies the filters that no profile can switch off."""
        job = self._job
        usable = self._exclude(clusters, [_why_closed(each, excluded) for each in clusters])
        if missing := self._state.snapshot.needs.missing_for(job):
            usable = self._exclude(usable, [lack_of(job, missing.get(c.name)) for c in usable])
        if job.problem or not any(each.flavor_labels for each in job.pod_sets):
            return usable
        return self._exclude(usable, [_flavor_refusal(job, each) for each in usable])

    def _pre_filter(self, clusters: Sequence[Cluster]) -> Sequence[Cluster]:
        left = clusters
        for each in active(self._plugins[Point.PRE_FILTER], self._state):
            with guarded(each, self._state):
                answer = each.plugin.pre_filter(self._state, self._job, clusters)
                if isinstance(answer, PreFilterResult):
                    kept = set(answer.clusters)
                    refusal = refusal_in(each, Status.unresolvable("not among its candidates"))
                    left = self._exclude(left, [None if c.name in kept else refusal for c in left])
                elif status := checked(answer, Code.SKIP, *REFUSALS):
                    if status.code is not Code.SKIP:
                        return self._exclude(left, [refusal_in(each, status)] * len(left))
                    self._skipped_filters.add(each.name)
        return left

    def _filter(self, clusters: Sequence[Cluster]) -> Sequence[Cluster]:
        for each in active(self._plugins[Point.FILTER], self._state):
            if clusters and each.name not in self._skipped_filters:
                with guarded(each, self._state):
                    answers = each.plugin.filter_all(self._state, self._job, clusters)
                    if one_each(answers, len(clusters)).count(None) < len(clusters):
                        refusals = [refusal_in(each, answer) for answer in answers]
                        clusters = self._exclude(clusters, refusals)
        return clusters

    def _exclude(
        self, clusters: Sequence[Cluster], refusals: Sequence[ClusterRefusal | None]
    ) -> Sequence[Cluster]:
        left = []
        for cluster, refusal in zip(clusters, refusals, strict=True):
            if refusal:
                self._ranking.refusals[cluster.name] = refusal
            else:
                left.append(cluster)
        return tuple(left)  # which no plugin can reorder

    def _post_filter(self, clusters: Sequence[Cluster]) -> Sequence[Cluster]:
        refusals = self._ranking.refusals
        again = []
        for each in active(self._plugins[Point.POST_FILTER], self._state):
            with guarded(each, self._state):
                statuses = {name: Status(r.code, r.reason) for name, r in refusals.items()}
                answer = each.plugin.post_filter(self._state, self._job, statuses)
                if isinstance(answer, PostFilterResult):
                    again = [cluster for cluster in clusters if cluster.name == answer.cluster]
                    break
                status = checked(answer, *REFUSALS)
                if status is None or status.code is Code.UNSCHEDULABLE_AND_UNRESOLVABLE:
                    break
        for cluster in again:
            del refusals[cluster.name]
        return self._filter(again)

    def _score(self, clusters: Sequence[Cluster]) -> None:
        skipped = set()
        for each in active(self._plugins[Point.PRE_SCORE], self._state):
            with guarded(each, self._state):
                answer = each.plugin.pre_score(self._state, self._job, clusters)
                if checked(answer, Code.SKIP):
                    skipped.add(each.name)
        names = [cluster.name for cluster in clusters]
        for each in active(self._plugins[Point.SCORE], self._state):
            if each.name not in skipped:
                with guarded(each, self._state):
                    raw = each.plugin.score_all(self._state, self._job, clusters)
                    scores = self._normalize(each, names, one_each(raw, len(names)))
                    self._ranking.scores[each.name] = [score * each.weight for score in scores]

    def _normalize(
        self, each: EnabledPlugin, names: list[str], scores: Sequence[int]
    ) -> Sequence[int]:
        by_name = dict(zip(names, scores, strict=True))
        normalized = each.plugin.normalize_score(self._state, self._job, by_name)
        if normalized is not None:
            if normalized.keys() != by_name.keys():
                raise PluginError("normalized the scores of other clusters than it was given")
            scores = [normalized[name] for name in names]
        for name, score in zip(names, scores, strict=True):
            if not (isinstance(score, int) and 0 <= score <= MAX_SCORE):
                raise PluginError(f"scored {name} {score!r}, not a whole number from 0 to 100")
        return scores

    def _sort(self, clusters: Sequence[Cluster]) -> None:
        by_quota = runs_filter(self._plugins, QuotaFit.name)
        totals = map(sum, zip([0] * len(clusters), *self._ranking.scores.values(), strict=True))
        candidates = [
            Candidate(
                cluster.name,
                cluster.fit(self._job) if by_quota else UNKNOWN_FIT,
                total,
                n,
                cluster.queue is not None and cluster.queue.may_preempt_for(self._job.priority),
                cluster.queue.name if cluster.queue else "",
            )
            for n, (cluster, total) in enumerate(zip(clusters, totals, strict=True))
        ]
        self._ranking.candidates = best_first(candidates)


def runs_filter(plugins: PluginsByPoint, name: str) -> bool:
    return any(each.name == name for each in plugins[Point.FILTER])


def _why_closed(cluster: Cluster, excluded: Mapping[str, str]) -> ClusterRefusal | None:
    if cluster.name in excluded:
        return ClusterRefusal(RefusalCode.EXCLUDED, excluded[cluster.name])
    if cluster.problem == CORDONED:
        message = Cordon.from_annotations(cluster.annotations).with_reason(CORDONED)
        return ClusterRefusal(RefusalCode.CORDONED, message)
    if cluster.problem:
        return ClusterRefusal(RefusalCode.MISCONFIGURED, cluster.problem)
    if cluster.reachable:
        return None
    return ClusterRefusal(RefusalCode.UNREACHABLE, cluster.outage or "unreachable")


def lack_of(job: Job, missing: Sequence[Need] | None) -> ClusterRefusal | None:
    if not missing:
        return None
    remedy = f"Create {missing[0]} on a worker"
    if missing[0].kind in _HOW_TO_SEND and not job.has_foreign_mirrors:
        remedy += f", or on the manager, which sends it with {_HOW_TO_SEND[missing[0].kind]}"
    remedy += f". If workers make it on demand, name it in {ASSUME_PRESENT}"
    message = f"lacks {listed(missing, SHOWN)}"
    return ClusterRefusal(RefusalCode.NEED_MISSING, message, remedy=remedy)


def _flavor_refusal(job: Job, cluster: Cluster) -> ClusterRefusal | None:
    """Refuses a worker whose flavors contradict those that the manager charged. This is final."""
    queue, has_both = cluster.queue, False
    if not queue:
        return None
    for position, pod_set in enumerate(job.pod_sets):
        for resources, flavors in queue.groups if pod_set.count else ():
            wrong = [each for each in flavors if each.contradicted(pod_set.flavor_labels)]
            if not wrong or pod_set.usage.keys().isdisjoint(resources):
                continue
            if len(wrong) == len(flavors):
                wanted = ",".join(wrong[0].contradicted(pod_set.flavor_labels))
                message = f"no flavor with {wanted}, which the manager charged"
                return ClusterRefusal(RefusalCode.FLAVOR_MISMATCH, message)
            if job.has_foreign_mirrors:
                has_both |= any(each.suits(job.in_any_flavor.pod_sets[position]) for each in wrong)
    return _unrestricted_mirror_refusal(job, cluster) if has_both else None


def _unrestricted_mirror_refusal(job: Job, cluster: Cluster) -> ClusterRefusal | None:
    """We cannot restrict MultiKueue's mirror, so the worker's first choice must be right."""
    wanted = cluster.fit(job)
    if wanted.room is Room.NEVER:
        return ClusterRefusal(RefusalCode.FLAVOR_MISMATCH, wanted.reason)
    likely = cluster.fit(job.in_any_flavor)
    if wanted.room is Room.FREE and likely.usage == wanted.usage:
        return None
    message = "it may choose another flavor than the manager's; give the job a node selector"
    return ClusterRefusal(RefusalCode.FLAVOR_MISMATCH, message, code=Code.UNSCHEDULABLE)
