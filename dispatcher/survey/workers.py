"""A worker as it is shown."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.kube.meta import annotations_of, condition_of, is_terminating, labels_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import names
from dispatcher.kueue.clusters import reported_state
from dispatcher.kueue.queues import ClusterQueue, LocalQueue
from dispatcher.placement.taints import BadTaint, parse_taints
from dispatcher.survey.jobs import JobView
from dispatcher.survey.standing import State


class Health(StrEnum):
    ACTIVE = "Active"
    INACTIVE = "Inactive"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class Quota:
    """In the resource's own unit, such as cores or bytes."""

    used: float
    capacity: float | None
    """The nominal quota, which borrowing can exceed. None if it is hidden."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerView:
    name: str
    health: Health
    problem: str
    cordoned: bool
    taints: list[str]
    labels: dict[str, str]
    running: int
    waiting: int
    """Jobs that are offered to it. One job may be offered to several."""
    quota: dict[str, Quota]


def health_of(cluster: Json | None) -> Health:
    active = condition_of(cluster or {}, "Active") or {}
    by_status = {"True": Health.ACTIVE, "False": Health.INACTIVE}
    return by_status.get(active.get("status", ""), Health.UNKNOWN)


def quota_of(
    local_queues: Mapping[Key, Json],
    cluster_queues: Mapping[Key, Json],
    fed_by: Collection[Key] | None,
) -> dict[str, Quota]:
    """The sum over a worker's ClusterQueues behind the LocalQueues `fed_by`, or behind any."""
    behind = {
        Key("", LocalQueue.from_json(queue).cluster_queue)
        for key, queue in local_queues.items()
        if fed_by is None or key in fed_by
    }
    used: Counter[str] = Counter()
    capacity: Counter[str] = Counter()
    for key in behind & cluster_queues.keys():
        queue = ClusterQueue.from_json(cluster_queues[key])
        for (flavor, resource), limits in queue.spec.limits.items():
            capacity[resource] += limits.nominal
            used[resource] += queue.reserved.get((flavor, resource), 0)
    return {name: Quota(used[name] / 1000, capacity[name] / 1000) for name in sorted(capacity)}


def views_of(
    clusters: Mapping[Key, Json], jobs: Iterable[JobView], quotas: Mapping[str, dict[str, Quota]]
) -> list[WorkerView]:
    """By name. A worker whose MultiKueueCluster is hidden or gone is known by its live jobs."""
    running: dict[str, list[JobView]] = {}
    waiting: Counter[str] = Counter()
    for job in jobs:
        if job.worker and job.state in (State.STARTING, State.RUNNING):
            running.setdefault(job.worker, []).append(job)
        waiting.update(job.nominees)
    return [
        _view(name, clusters.get(Key("", name)), running.get(name, []), waiting[name], quotas)
        for name in sorted({*(key.name for key in clusters), *running, *waiting})
    ]


def _view(
    name: str,
    cluster: Json | None,
    running: list[JobView],
    waiting: int,
    quotas: Mapping[str, dict[str, Quota]],
) -> WorkerView:
    cluster = cluster or {"metadata": {}}
    health = health_of(cluster)
    active = reported_state(cluster)
    is_noteworthy = health is Health.INACTIVE or is_terminating(cluster)
    problem = active.get("message", "") if is_noteworthy else ""
    try:
        taints = parse_taints(annotations_of(cluster).get(names.TAINTS, ""))
    except BadTaint as error:
        taints, problem = (), problem or f"{names.TAINTS} is malformed: {error}"
    return WorkerView(
        name=name,
        health=health,
        problem=problem,
        cordoned=any(each.key == names.CORDONED for each in taints),
        taints=[str(each) for each in taints if each.key != names.CORDONED],
        labels=labels_of(cluster),
        running=len(running),
        waiting=waiting,
        quota=quotas[name] if name in quotas else _usage_by(running),
    )


def _usage_by(jobs: Iterable[JobView]) -> dict[str, Quota]:
    used: dict[str, float] = {}
    for job in jobs:
        for resource, amount in job.requests.items():
            used[resource] = used.get(resource, 0) + amount
    return {resource: Quota(round(used[resource], 3), None) for resource in sorted(used)}
