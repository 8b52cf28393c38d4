"""A worker's ClusterQueue as plugins see it, and whether its quota would admit a job.

Amounts are thousandths of a resource's unit. `fit` follows Kueue's flavor assignment, but not its
preemption, queueing order or topology. So the worker's Kueue has the last word, even after `NEVER`:
it may ignore or transform a resource.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from dispatcher.kube.quantity import readable
from dispatcher.kube.selectors import Selector
from dispatcher.kube.taints import Taint, Toleration
from dispatcher.placement.job import Job, PodSet

_MAX_CACHED_FITS = 64


class Quota(NamedTuple):
    nominal: int
    used: int
    """With our own promises that the worker does not show yet."""
    available: int
    """What a job could have now, with borrowing."""
    capacity: int
    """What a job could have if nothing else ran, with borrowing."""

    def share_to_free(self, amount: int) -> float:
        """Of what is in use, before that amount is available."""
        return max(amount - self.available, 0) / max(self.capacity - self.available, 1)


_NO_QUOTA = Quota(0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class Flavor:
    """Its labels and taints are empty if ResourceFlavors are hidden."""

    name: str
    quotas: Mapping[str, Quota]
    node_labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def suits(self, pod_set: PodSet) -> bool:
        """As in Kueue, a selector counts only for the keys that the flavor has."""
        if self.taints:
            tolerations = pod_set.tolerations + self.tolerations
            if any(each.forbids and not each.is_tolerated(tolerations) for each in self.taints):
                return False
        labels = self.node_labels
        if not labels:
            return True
        if self.contradicted(pod_set.node_selector) or self.contradicted(pod_set.flavor_labels):
            return False
        return not pod_set.node_terms or any(map(self._matches, pod_set.node_terms))

    def contradicted(self, labels: Mapping[str, str]) -> list[str]:
        """Those of the labels to which its nodes give another value, as `key=value`."""
        return sorted(f"{k}={v}" for k, v in labels.items() if self.node_labels.get(k, v) != v)

    def _matches(self, term: Selector) -> bool:
        labels = self.node_labels
        return all(each.matches(labels) for each in term.requirements if each.key in labels)


class ResourceGroup(NamedTuple):
    """A pod set takes all of these resources from one of these flavors."""

    resources: tuple[str, ...]
    flavors: tuple[Flavor, ...]


@dataclass(frozen=True, eq=False)
class Queue:
    name: str
    groups: tuple[ResourceGroup, ...] = ()
    may_have_more: bool = False
    """Part of its cohort is hidden, so it may be able to borrow more than is shown."""
    preempts_lower_priority: bool = False
    reclaims: bool = False
    cohort: str = ""
    """The root of its tree of cohorts."""
    _fits: dict[str, "Fit"] = field(default_factory=dict, init=False, repr=False)

    def fit(self, job: Job) -> "Fit":
        """By its quota alone. `Cluster.fit` also knows what the worker's Kueue has answered."""
        found = self._fits.get(job.signature)
        if found is None:
            if len(self._fits) >= _MAX_CACHED_FITS:
                self._fits.clear()
            found = self._fits[job.signature] = fit(job, self)
        return found

    def may_preempt_for(self, priority: int) -> bool:
        """We do not see what runs there, so we assume that it has priority 0 or more."""
        return self.reclaims or (self.preempts_lower_priority and priority > 0)

    @property
    def flavors(self) -> tuple[Flavor, ...]:
        return tuple(flavor for group in self.groups for flavor in group.flavors)

    def quota(self, key: tuple[str, str]) -> Quota:
        """Of a flavor and a resource."""
        return self.quotas.get(key, _NO_QUOTA)

    @cached_property
    def quotas(self) -> Mapping[tuple[str, str], Quota]:
        """By flavor and resource."""
        return {(f.name, name): quota for f in self.flavors for name, quota in f.quotas.items()}

    @cached_property
    def most_available(self) -> Mapping[str, int]:
        """For each resource, in any one flavor."""
        most: dict[str, int] = {}
        for (_, name), quota in self.quotas.items():
            most[name] = max(most.get(name, 0), quota.available)
        return most

    @cached_property
    def totals(self) -> Mapping[str, Quota]:
        """For each resource, the sum over its flavors."""
        quotas: dict[str, list[Quota]] = {}
        for flavor in self.flavors:
            for resource, quota in flavor.quotas.items():
                quotas.setdefault(resource, []).append(quota)
        return {name: Quota(*map(sum, zip(*each, strict=True))) for name, each in quotas.items()}


Usage: TypeAlias = Mapping[tuple[str, str], int]
"""Amounts by flavor and resource."""


class Room(IntEnum):
    """From worst to best."""

    NEVER = 0
    FULL = 1
    UNKNOWN = 2
    FREE = 3


class Shortfall(NamedTuple):
    """A job needs more of a resource than a queue could ever give."""

    resource: str
    needed: int
    capacity: int

    def __str__(self) -> str:
        figures = (
            f"the job needs {readable(self.needed)}, and the most is {readable(self.capacity)}"
        )
        return f"too little {self.resource} quota: {figures}"


class Fit(NamedTuple):
    room: Room
    reason: str
    usage: Usage = MappingProxyType({})
    """What the job would take, if there is room."""
    load: float = 1
    """The share of nominal quota that would then be in use, for the job's scarcest resource."""
    uncovered: tuple[str, ...] = ()
    """Resources that the queue lacks, if `NEVER` is inferred from that alone."""
    lacking: tuple[str, ...] = ()
    """With `FULL`: the resource of which too little is free."""
    shortfall: Shortfall | None = None
    """With `NEVER`: the figures. They are not in `reason`, where a change means a new cause."""


UNKNOWN_FIT = Fit(Room.UNKNOWN, "quota unknown")


def fit(job: Job, queue: Queue) -> Fit:
    found = _fit(job, queue, [each.count for each in job.pod_sets])
    if found.room is not Room.FREE and any(each.min_count is not None for each in job.pod_sets):
        found = _fit(job, queue, [each.least_count for each in job.pod_sets])
    return found


def nearest_usage(job: Job, queue: Queue) -> Usage:
    """The least that it could start with, in the flavors that are nearest to having room."""
    usage: dict[tuple[str, str], int] = {}
    for amounts, flavors in _demands(job.pod_sets, [p.least_count for p in job.pod_sets], queue):
        shares = {
            flavor.name: max(
                flavor.quotas[name].share_to_free(amount + usage.get((flavor.name, name), 0))
                for name, amount in amounts.items()
            )
            for flavor in flavors
        }
        if not shares:
            return {}
        nearest = min(shares, key=shares.__getitem__)  # above 1 if it is too small
        for name, amount in amounts.items():
            usage[nearest, name] = usage.get((nearest, name), 0) + amount
    return {key: amount for key, amount in usage.items() if amount}


def _fit(job: Job, queue: Queue, counts: Sequence[int]) -> Fit:
    demands = _demands(job.pod_sets, counts, queue)
    if not all(demand.flavors for demand in demands):
        return Fit(Room.NEVER, "no flavor suits the job's node selector and tolerations")
    found = _assign(demands)
    if found.room is not Room.FREE:
        if queue.may_have_more:
            found = UNKNOWN_FIT
        elif shortfall := _beyond_capacity(demands, queue):
            reason = f"too little {shortfall.resource} quota, even when idle"
            return Fit(Room.NEVER, reason, shortfall=shortfall)
    # This comes last, since it is the likeliest to be wrong: the worker may ignore the resource.
    if uncovered := _uncovered(job, queue):
        return Fit(Room.NEVER, f"no quota for {uncovered[0]}", uncovered=uncovered)
    return found


def _uncovered(job: Job, queue: Queue) -> tuple[str, ...]:
    """A resource that the manager did not charge for is one that Kueue ignores or transforms."""
    used = (name for each in job.pod_sets if each.count for name in each.usage)
    metered = (name for name in used if job.metered is None or name in job.metered)
    return tuple(name for name in metered if name not in queue.totals)


class _Demand(NamedTuple):
    """What one pod set needs of one resource group, and the flavors that could supply it."""

    amounts: dict[str, int]
    flavors: list[Flavor]


def _demands(pod_sets: Sequence[PodSet], counts: Sequence[int], queue: Queue) -> list[_Demand]:
    demands = []
    for pod_set, count in zip(pod_sets, counts, strict=True):
        requests = pod_set.quota_usage
        for resources, flavors in queue.groups:
            amounts = {name: requests[name] * count for name in resources if name in requests}
            if count and amounts:
                demands.append(_Demand(amounts, [each for each in flavors if each.suits(pod_set)]))
    return demands


def _assign(demands: Sequence[_Demand]) -> Fit:
    """Give each demand the first flavor that has room for it."""
    usage: dict[tuple[str, str], int] = {}
    load = 0.0
    for amounts, flavors in demands:
        for flavor in flavors:
            if not _lacking(amounts, flavor, usage):
                break
        else:
            lacking = _lacking(amounts, flavors[0], usage)
            return Fit(Room.FULL, f"no room for {lacking}", lacking=(lacking,))
        for resource, amount in amounts.items():
            taken = usage[flavor.name, resource] = usage.get((flavor.name, resource), 0) + amount
            quota = flavor.quotas[resource]
            load = max(load, (quota.used + taken) / (quota.nominal or 1))
    return Fit(Room.FREE, "has room", usage, min(load, 1))


def _lacking(amounts: Mapping[str, int], flavor: Flavor, taken: Usage) -> str:
    for resource, amount in amounts.items():
        if amount + taken.get((flavor.name, resource), 0) > flavor.quotas[resource].available:
            return resource
    return ""


def _beyond_capacity(demands: Sequence[_Demand], queue: Queue) -> Shortfall | None:
    total: dict[str, int] = {}
    for amounts, flavors in demands:
        excess = [
            [name for name, amount in amounts.items() if amount > flavor.quotas[name].capacity]
            for flavor in flavors
        ]
        if all(excess):
            name = excess[0][0]
            capacities = (flavor.quotas[name].capacity for flavor in flavors)
            return Shortfall(name, amounts[name], max(c for c in capacities if c < amounts[name]))
        for resource, amount in amounts.items():
            total[resource] = total.get(resource, 0) + amount
    sums = (Shortfall(name, total[name], queue.totals[name].capacity) for name in total)
    return next((each for each in sums if each.needed > each.capacity), None)
