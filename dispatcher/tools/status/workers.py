"""What is shown of a worker."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.fleet.outage import reported_state
from dispatcher.kube.meta import annotations_of, condition_of, is_terminating, labels_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.taints import BadTaint, parse_taints
from dispatcher.kueue import names
from dispatcher.kueue.queues import summed_quota
from dispatcher.tools.status.job_status import JobState
from dispatcher.tools.status.jobs import JobView


class WorkerHealth(StrEnum):
    ACTIVE = "Active"
    INACTIVE = "Inactive"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class QuotaUsage:
    """In the resource's own unit, such as cores or bytes."""

    used: float
    capacity: float | None
    """The nominal quota, which borrowing can exceed. None if it is hidden."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerView:
    name: str
    health: WorkerHealth
    problem: str
    cordoned: bool
    taints: list[str]
    labels: dict[str, str]
    running: int
    waiting: int
    """Jobs that are offered to it. One job may be offered to several."""
    quota: dict[str, QuotaUsage]


def health_of(cluster: Json | None) -> WorkerHealth:
    active = condition_of(cluster or {}, "Active") or {}
    by_status = {"True": WorkerHealth.ACTIVE, "False": WorkerHealth.INACTIVE}
    return by_status.get(active.get("status", ""), WorkerHealth.UNKNOWN)


def quota_of(cluster_queues: Iterable[Json]) -> dict[str, QuotaUsage]:
    sums = sorted(summed_quota(cluster_queues).items())
    return {name: QuotaUsage(each.reserved / 1000, each.nominal / 1000) for name, each in sums}


def views_of(
    clusters: Mapping[ObjectKey, Json],
    jobs: Iterable[JobView],
    quotas: Mapping[str, dict[str, QuotaUsage]],
) -> list[WorkerView]:
    """By name. A worker whose MultiKueueCluster is hidden or gone is listed if it has jobs."""
    running: dict[str, list[JobView]] = {}
    waiting: Counter[str] = Counter()
    for job in jobs:
        if job.worker and job.state in (JobState.STARTING, JobState.RUNNING):
            running.setdefault(job.worker, []).append(job)
        waiting.update(job.nominees)
    return [
        _view(name, clusters.get(ObjectKey("", name)), running.get(name, []), waiting[name], quotas)
        for name in sorted({*(key.name for key in clusters), *running, *waiting})
    ]


def _view(
    name: str,
    cluster: Json | None,
    running: list[JobView],
    waiting: int,
    quotas: Mapping[str, dict[str, QuotaUsage]],
) -> WorkerView:
    cluster = cluster or {"metadata": {}}
    health = health_of(cluster)
    active = reported_state(cluster)
    is_noteworthy = health is WorkerHealth.INACTIVE or is_terminating(cluster)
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


def _usage_by(jobs: Iterable[JobView]) -> dict[str, QuotaUsage]:
    used: dict[str, float] = {}
    for job in jobs:
        for resource, amount in job.requests.items():
            used[resource] = used.get(resource, 0) + amount
    return {resource: QuotaUsage(round(used[resource], 3), None) for resource in sorted(used)}
