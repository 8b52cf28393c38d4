"""A worker's ClusterQueue, as plugins see it. Amounts are thousandths of a resource's unit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from dispatcher.kube.selectors import Selector
from dispatcher.placement.pods import PodSet
from dispatcher.placement.taints import Taint, Toleration


class Quota(NamedTuple):
    nominal: int
    used: int
    """With our own reservations that the worker does not show yet."""
    available: int
    """What a job could have now, with borrowing."""
    capacity: int
    """What a job could have if nothing else ran, with borrowing."""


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
        if self.contradicts(pod_set.node_selector) or self.contradicts(pod_set.flavor_labels):
            return False
        return not pod_set.node_terms or any(map(self._matches, pod_set.node_terms))

    def contradicts(self, labels: Mapping[str, str]) -> bool:
        return any(self.node_labels.get(key, value) != value for key, value in labels.items())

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

    def may_preempt_for(self, priority: int) -> bool:
        """We do not see what runs there, and take it to have the default priority or more."""
        return self.reclaims or (self.preempts_lower_priority and priority > 0)

    @property
    def flavors(self) -> tuple[Flavor, ...]:
        return tuple(flavor for group in self.groups for flavor in group.flavors)

    @cached_property
    def totals(self) -> Mapping[str, Quota]:
        """For each resource, the sum over its flavors."""
        quotas: dict[str, list[Quota]] = {}
        for flavor in self.flavors:
            for resource, quota in flavor.quotas.items():
                quotas.setdefault(resource, []).append(quota)
        return {name: Quota(*map(sum, zip(*each, strict=True))) for name, each in quotas.items()}
