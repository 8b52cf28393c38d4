"""Tiers of workers, such as on-premises and then cloud, which open to a job as it waits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import PlainValidator, ValidationError, field_validator

from dispatcher.kube.selectors import Selector
from dispatcher.kueue import names
from dispatcher.kueue.placement_record import RefusalCode
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.interface import (
    MAX_SCORE,
    CycleState,
    Plugin,
    PluginError,
    Status,
)
from dispatcher.placement.job import Job
from dispatcher.placement.plugins.affinity import (
    CONFIGURED,
    ClusterAffinity,
    JobGroup,
    TaintToleration,
)
from dispatcher.placement.plugins.capacity import DeviceClasses, KindServed, QueueActive
from dispatcher.placement.quota import Room
from dispatcher.settings.errors import first_problem, spell
from dispatcher.settings.section import Section
from dispatcher.settings.values import Duration, format_duration

WAITED_FOR = "Tiers/waitedFor"
"""In a cycle's state: the workers for whose sake a later tier is closed."""

_ROUNDING_SECONDS = 0.001  # or a cycle at the very time asked for could find it still too early
_OUT_OF_SERVICE = (RefusalCode.UNREACHABLE, RefusalCode.CORDONED, RefusalCode.MISCONFIGURED)
_LASTING_FILTERS = (ClusterAffinity(), TaintToleration(), JobGroup(), KindServed(), DeviceClasses())
_IN_NO_TIER = Status.unresolvable(
    "is in no tier", remedy="Have a worker labelled for one of the profile's tiers"
)


def _selector(text: object) -> Selector:
    if not isinstance(text, str):
        raise ValueError("must be text such as site=home")
    return Selector.parse(text)


class _Tier(Section):
    selector: Annotated[Selector, PlainValidator(_selector)] = Selector()
    after: Duration = 0


class _TiersArgs(Section):
    tiers: tuple[_Tier, ...]

    @field_validator("tiers")
    @classmethod
    def _check_order(cls, tiers: tuple[_Tier, ...]) -> tuple[_Tier, ...]:
        if not tiers:
            raise ValueError("needs at least one tier, such as {selector: site=home}")
        if tiers[0].after:
            raise ValueError("the first tier is always open, so it takes no after")
        for earlier, later in pairwise(tiers):
            if not earlier.selector.requirements:
                raise ValueError("only the last tier may lack a selector, as it takes all workers")
            if later.after < earlier.after:
                raise ValueError("each tier's after must be at least that of the tier before")
        return tiers


class Tiers(Plugin):
    """A tier opens once the job has waited its `after`, or at once if no earlier one could hold it.

    A worker is in the first tier that selects it. One that is in none gets no job, since a missing
    label must not open a costly worker. The filter runs after the others, whose refusals it reads.
    """

    WEIGHT = 20  # so that an earlier tier beats a later one with equal room, whatever their load

    def __init__(self, **args: object) -> None:
        try:
            # With a context, as in a file, a duration needs its unit.
            self._tiers = _TiersArgs.model_validate(args, context=Path()).tiers
        except ValidationError as error:
            path, cause = first_problem(error)
            raise PluginError(f"{spell(('args', *path))}: {cause}") from None

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        refusals: dict[int | None, Status] = {None: _IN_NO_TIER}
        if state.waited < self._tiers[-1].after:
            holders = {each.name: self._tier_of(each) for each in _could_hold(state, job, clusters)}
            first = min((n for n in holders.values() if n is not None), default=len(self._tiers))
            for number, tier in enumerate(self._tiers):
                if number > first and (left := tier.after - state.waited) > _ROUNDING_SECONDS:
                    reason = f"its tier opens once the job has waited {format_duration(tier.after)}"
                    refusals[number] = Status.unschedulable(reason, retry_after=left)
                    state[WAITED_FOR] = [name for name in holders if holders[name] == first]
        return [refusals.get(self._tier_of(each)) for each in clusters]

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        last = max(len(self._tiers) - 1, 1)
        numbers = map(self._tier_of, clusters)
        return [0 if each is None else MAX_SCORE - MAX_SCORE * each // last for each in numbers]

    def _tier_of(self, cluster: Cluster) -> int | None:
        labels = cluster.labels
        return next((n for n, t in enumerate(self._tiers) if t.selector.matches(labels)), None)


def _could_hold(state: CycleState, job: Job, eligible: Sequence[Cluster]) -> Iterator[Cluster]:
    """The workers that could take the job some day. Hidden quota counts as large enough.

    One that is out of service counts, or a brief outage would send the whole queue to a later tier.
    """
    others = {*state.get(CONFIGURED, ()), *state.refusals} - {each.name for each in eligible}
    ruled_out = state.snapshot.clusters(job, others - state.snapshot.needs.missing_for(job).keys())
    delayed = [_uncordoned(each) for each in ruled_out if _is_delayed(state, each)]
    for plugin in _LASTING_FILTERS if delayed else ():  # which may not have seen these workers
        answers = plugin.filter_all(state, job, delayed)
        delayed = [each for each, refusal in zip(delayed, answers, strict=True) if not refusal]
    for cluster in (*eligible, *delayed):
        if cluster.name not in state.given_up and cluster.fit(job).room is not Room.NEVER:
            yield cluster


def _uncordoned(cluster: Cluster) -> Cluster:
    taints = tuple(each for each in cluster.taints if each.key != names.CORDONED)
    return cluster if taints == cluster.taints else replace(cluster, taints=taints)


def _is_delayed(state: CycleState, cluster: Cluster) -> bool:
    """Whether a worker that is ruled out may become eligible with no edit of the job."""
    refusal = state.refusals.get(cluster.name)
    if refusal is None:  # a Reserve or Permit plugin has refused it for now
        return True
    is_stopped = refusal.plugin == QueueActive.name and cluster.queue is not None
    return refusal.is_temporary or refusal.cause in _OUT_OF_SERVICE or is_stopped
