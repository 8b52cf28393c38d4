"""What LocalQueues, ClusterQueues and Cohorts say about quota. Amounts are in thousandths."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import NamedTuple

from dispatcher.kube.meta import condition_of, status_of
from dispatcher.kube.quantity import BadQuantity, to_milli
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kueue.sender import Sender


class Limits(NamedTuple):
    nominal: int = 0
    borrowing: int | None = None
    lending: int | None = None


@dataclass(frozen=True, slots=True)
class QuotaSpec:
    """What ClusterQueues and Cohorts have in common: quota, and the cohort that it is lent to."""

    parent: str
    groups: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...]
    """The resources and the flavors of each resource group."""
    limits: Mapping[tuple[str, str], Limits]
    """By flavor and resource."""

    @classmethod
    def from_json(cls, obj: Json) -> "QuotaSpec":
        spec = obj.get("spec") or {}
        groups = resource_groups_of(obj)
        return cls(
            parent=spec.get("cohortName") or spec.get("parentName") or "",
            groups=tuple(
                (tuple(group["coveredResources"]), tuple(each["name"] for each in group["flavors"]))
                for group in groups
            ),
            limits={
                (flavor["name"], resource["name"]): _limits(resource)
                for group in groups
                for flavor in group["flavors"]
                for resource in flavor["resources"]
            },
        )


@dataclass(frozen=True, slots=True)
class ClusterQueue:
    spec: QuotaSpec
    active: bool
    reserved: Mapping[tuple[str, str], int]
    """By flavor and resource."""
    pending: int
    preempts_lower_priority: bool
    reclaims: bool
    """Whether it preempts the queues that have borrowed its quota, whatever their priority."""
    namespace_selector: Json | None

    @classmethod
    def from_json(cls, obj: Json) -> "ClusterQueue":
        status, preemption = status_of(obj), (obj.get("spec") or {}).get("preemption") or {}
        return cls(
            spec=QuotaSpec.from_json(obj),
            active=_is_active(obj),
            reserved={
                (flavor["name"], resource["name"]): to_milli(resource.get("total", 0))
                for flavor in status.get("flavorsReservation") or ()
                for resource in flavor.get("resources") or ()
            },
            pending=status.get("pendingWorkloads", 0),
            preempts_lower_priority=preemption.get("withinClusterQueue", "Never") != "Never",
            reclaims=preemption.get("reclaimWithinCohort", "Never") != "Never",
            namespace_selector=(obj.get("spec") or {}).get("namespaceSelector"),
        )

    @classmethod
    def parse(cls, obj: Json) -> "ClusterQueue | None":
        """None if it is malformed."""
        try:
            return cls.from_json(obj)
        except (BadQuantity, KeyError):
            return None

    def admits(self, namespace_labels: Mapping[str, str]) -> bool:
        """Without a selector, Kueue admits no namespace."""
        selector = self.namespace_selector
        try:
            return selector is not None and Selector.from_json(selector).matches(namespace_labels)
        except BadSelector:
            return False

    def differs_only_in_load(self, other: "ClusterQueue") -> bool:
        return _ALL_BUT_LOAD(self) == _ALL_BUT_LOAD(other)


_ALL_BUT_LOAD = attrgetter(*{each.name for each in fields(ClusterQueue)} - {"reserved", "pending"})


@dataclass(frozen=True, slots=True)
class LocalQueue:
    cluster_queue: str
    active: bool
    sender: Sender | None = None

    @classmethod
    def from_json(cls, obj: Json) -> "LocalQueue":
        cluster_queue = (obj.get("spec") or {}).get("clusterQueue", "")
        return cls(cluster_queue, _is_active(obj), Sender.of(obj) if "metadata" in obj else None)


class QuotaSum(NamedTuple):
    nominal: int = 0
    reserved: int = 0


def cluster_queues_behind(
    local_queues: Mapping[ObjectKey, Json],
    cluster_queues: Mapping[ObjectKey, Json],
    only: Iterable[ObjectKey] | None = None,
) -> list[Json]:
    """The ClusterQueues that the LocalQueues lead to, each once. `only` narrows the LocalQueues."""
    keys = local_queues if only is None else (key for key in only if key in local_queues)
    names = {LocalQueue.from_json(local_queues[key]).cluster_queue for key in keys}
    return [queue for name in sorted(names) if (queue := cluster_queues.get(ObjectKey("", name)))]


def summed_quota(cluster_queues: Iterable[Json]) -> dict[str, QuotaSum]:
    """By resource, over all flavors. Raises `BadQuantity` or `KeyError` for a malformed queue."""
    sums: dict[str, QuotaSum] = {}
    for queue in map(ClusterQueue.from_json, cluster_queues):
        for (flavor, resource), limits in queue.spec.limits.items():
            nominal, reserved = sums.get(resource, QuotaSum())
            reserved += queue.reserved.get((flavor, resource), 0)
            sums[resource] = QuotaSum(nominal + limits.nominal, reserved)
    return sums


def resource_groups_of(obj: Json) -> list[Json]:
    """The quota that Kueue schedules by, of a ClusterQueue or a Cohort.

    Effective quotas replace the spec's as a whole, even if they list no group.
    """
    effective = effective_quotas_of(obj)
    source = (obj.get("spec") or {}) if effective is None else effective
    return source.get("resourceGroups") or []


def effective_quotas_of(obj: Json) -> Json | None:
    """What a quota orchestrator has assigned, from Kueue v0.20. It changes no generation."""
    return status_of(obj).get("effectiveQuotas")


def stop_policy_of(queue: Json) -> str:
    """Of a ClusterQueue or a LocalQueue. Empty unless it is stopped."""
    policy: str = (queue.get("spec") or {}).get("stopPolicy") or ""
    return "" if policy == "None" else policy


def _is_active(queue: Json) -> bool:
    """One that has no `Active` condition yet counts as active."""
    is_refused = (condition_of(queue, "Active") or {}).get("status") == "False"
    return not (is_refused or stop_policy_of(queue))


def _limits(resource: Json) -> Limits:
    borrowing, lending = resource.get("borrowingLimit"), resource.get("lendingLimit")
    return Limits(
        nominal=to_milli(resource.get("nominalQuota", 0)),
        borrowing=None if borrowing is None else to_milli(borrowing),
        lending=None if lending is None else to_milli(lending),
    )
