"""What is shown of a worker's queues. Their sum alone would hide one that is full or stopped."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from dispatcher.kube.meta import condition_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.queues import (
    ClusterQueue,
    LocalQueue,
    QuotaSpec,
    cluster_queues_behind,
    stop_policy_of,
    summed_quota,
)


class QueueState(StrEnum):
    ACTIVE = "Active"
    FULL = "Full"
    STOPPED = "Stopped"
    INACTIVE = "Inactive"


@dataclass(frozen=True, slots=True)
class QuotaUsage:
    """In the resource's own unit, such as cores or bytes."""

    used: float
    capacity: float | None
    """The nominal quota, which borrowing can exceed. None if it is hidden."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueView:
    """A ClusterQueue. A LocalQueue that is stopped by itself has a view of its own."""

    name: str
    local_queues: list[str]
    """Those that lead to it, as `NAMESPACE/NAME`."""
    state: QueueState
    message: str
    """Why it is not Active."""
    quota: dict[str, QuotaUsage]


class Capacity(NamedTuple):
    quota: dict[str, QuotaUsage]
    queues: list[QueueView]


def capacity_of(
    local_queues: Mapping[ObjectKey, Json],
    cluster_queues: Mapping[ObjectKey, Json],
    only: Iterable[ObjectKey] | None = None,
) -> Capacity:
    """`only` narrows the LocalQueues."""
    keys = sorted(local_queues if only is None else (key for key in only if key in local_queues))
    feeders: dict[str, list[str]] = {}
    stopped = []
    for key in keys:
        name = LocalQueue.from_json(local_queues[key]).cluster_queue
        if policy := stop_policy_of(local_queues[key]):
            message = f"LocalQueue {key} has stopPolicy {policy}"
            stopped.append(
                QueueView(
                    name=str(key),
                    local_queues=[str(key)],
                    state=QueueState.STOPPED,
                    message=message,
                    quota={},
                )
            )
        else:
            feeders.setdefault(name, []).append(str(key))
    views = [
        _view(name, cluster_queues.get(ObjectKey("", name)), feeders[name])
        for name in sorted(feeders)
    ]
    total = _quota_of(cluster_queues_behind(local_queues, cluster_queues, keys))
    return Capacity(total, [*views, *stopped])


def _view(name: str, queue: Json | None, feeders: list[str]) -> QueueView:
    quota = _quota_of([queue] if queue else [])
    state, message = _state_of(name, queue, quota)
    return QueueView(name=name, local_queues=feeders, state=state, message=message, quota=quota)


def _state_of(
    name: str, queue: Json | None, quota: Mapping[str, QuotaUsage]
) -> tuple[QueueState, str]:
    if not queue:
        return QueueState.INACTIVE, f"ClusterQueue {name} does not exist"
    if policy := stop_policy_of(queue):
        return QueueState.STOPPED, f"ClusterQueue {name} has stopPolicy {policy}"
    parsed = ClusterQueue.from_json(queue)
    if not parsed.active:
        cause = (condition_of(queue, "Active") or {}).get("message", "")
        return QueueState.INACTIVE, f"ClusterQueue {name} is inactive: {cause}"
    full = [
        resource
        for resource, usage in quota.items()
        if usage.capacity
        and usage.used >= usage.capacity
        and not _may_borrow(parsed.spec, resource)
    ]
    if full:
        return QueueState.FULL, f"ClusterQueue {name} has no free {' or '.join(full)}"
    return QueueState.ACTIVE, ""


def _may_borrow(spec: QuotaSpec, resource: str) -> bool:
    limits = (each for (_, name), each in spec.limits.items() if name == resource)
    return bool(spec.parent) and any(each.borrowing != 0 for each in limits)


def _quota_of(cluster_queues: Iterable[Json]) -> dict[str, QuotaUsage]:
    sums = sorted(summed_quota(cluster_queues).items())
    return {name: QuotaUsage(each.reserved / 1000, each.nominal / 1000) for name, each in sums}
