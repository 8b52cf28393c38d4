"""Statistics of a replay's waits. The keys of `as_json` are a stable interface."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Self, TypeVar

from dispatcher.kube.resources import Json
from dispatcher.tools.simulate.replay import ReplayResult, StartedJob, TraceJob

K = TypeVar("K", int, float, str)


@dataclass(frozen=True, slots=True)
class WaitStatistics:
    """In seconds."""

    count: int
    mean: float
    median: float
    p95: float
    """The shortest wait that 95% of the jobs, or of their weight, do not exceed."""
    longest: float

    @classmethod
    def of(cls, waits: Sequence[float], weights: Sequence[float] | None = None) -> Self | None:
        """None if there is no wait. One whose weight is zero does not count."""
        weighted = zip(waits, [1] * len(waits) if weights is None else weights, strict=True)
        pairs = sorted((wait, weight) for wait, weight in weighted if weight)
        if not pairs:
            return None
        ordered, shares = zip(*pairs, strict=True)
        sums = list(accumulate(shares))
        half = sums[-1] / 2
        return cls(
            count=len(ordered),
            mean=fmean(ordered, shares),
            median=(ordered[bisect_left(sums, half)] + ordered[bisect_right(sums, half)]) / 2,
            p95=ordered[bisect_left(sums, sums[-1] * 95 / 100)],
            longest=ordered[-1],
        )

    @property
    def seconds(self) -> tuple[float, float, float, float]:
        return self.mean, self.median, self.p95, self.longest


@dataclass(frozen=True, slots=True)
class JobGroup:
    """Some of a trace's jobs. Each replay of the trace has them at the same positions."""

    positions: Sequence[int]
    weighted_by: str | None = None
    """A resource. Each job then counts by how much of it it asks for."""

    def waits_in(self, result: ReplayResult) -> WaitStatistics | None:
        """Of those that start."""
        jobs = (result.jobs[position] for position in self.positions)
        started = [each for each in jobs if isinstance(each, StartedJob)]
        waits = [each.wait_seconds for each in started]
        if not (resource := self.weighted_by):
            return WaitStatistics.of(waits)
        return WaitStatistics.of(waits, [each.job.requests.get(resource, 0) for each in started])

    def as_json(self, result: ReplayResult) -> Json:
        waits = self.waits_in(result)
        keys = "meanSeconds", "medianSeconds", "p95Seconds", "longestSeconds"
        figures = dict(zip(keys, waits.seconds, strict=True)) if waits else dict.fromkeys(keys)
        return {"started": waits.count if waits else 0, **figures}


@dataclass(frozen=True, slots=True)
class Breakdown:
    """The groups by which a trace's waits are reported."""

    resource: str | None
    """The scarce one, by which a job's size is measured. None if no job asks for any."""
    overall: JobGroup
    weighted: JobGroup | None
    by_size: Mapping[tuple[int, int], JobGroup]
    """By their least and greatest request. A new group begins at each power of two."""
    by_priority: Mapping[int, JobGroup]
    by_namespace: Mapping[str, JobGroup]

    @classmethod
    def of(cls, jobs: Sequence[TraceJob], quota: Mapping[str, int]) -> Self:
        """`quota` is the whole fleet's."""
        everything, resource = range(len(jobs)), scarce_resource(jobs, quota)
        return cls(
            resource=resource,
            overall=JobGroup(everything),
            weighted=JobGroup(everything, resource) if resource else None,
            by_size=_by_size([job.requests.get(resource, 0) for job in jobs]) if resource else {},
            by_priority=_grouped(job.priority for job in jobs),
            by_namespace=_grouped(job.namespace for job in jobs),
        )


def scarce_resource(jobs: Iterable[TraceJob], quota: Mapping[str, int]) -> str | None:
    """The one of whose quota the jobs use the greatest share over time."""
    demand: dict[str, float] = {}
    for job in jobs:
        for resource, amount in job.requests.items():
            if amount:
                demand[resource] = demand.get(resource, 0) + amount * job.held_seconds
    loads = {name: total / quota[name] if quota.get(name) else -1 for name, total in demand.items()}
    return max(sorted(loads), key=loads.__getitem__, default=None)


def waiting_over_time(result: ReplayResult) -> tuple[list[float], list[int]]:
    """The times at which jobs arrive or stop waiting, and how many wait from each time on.

    A job that starts within a second has only been dispatched, and does not count.
    """
    changes = Counter({each.job.submit_seconds: 0 for each in result.jobs})
    for each in result.started:
        if each.wait_seconds >= 1:
            changes[each.job.submit_seconds] += 1
            changes[each.start_seconds] -= 1
    times = sorted(changes)
    return times, list(accumulate(changes[time] for time in times))


def _by_size(amounts: Sequence[int]) -> dict[tuple[int, int], JobGroup]:
    powers = (math.frexp(amount / 1000)[1] if amount else -math.inf for amount in amounts)
    groups = {}
    for group in _grouped(powers).values():
        sizes = [amounts[position] for position in group.positions]
        groups[min(sizes), max(sizes)] = group
    return groups


def _grouped(keys: Iterable[K]) -> dict[K, JobGroup]:
    positions: dict[K, list[int]] = {}
    for position, key in enumerate(keys):
        positions.setdefault(key, []).append(position)
    return {key: JobGroup(positions[key]) for key in sorted(positions)}
