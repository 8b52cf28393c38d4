"""What is shown of a worker."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.fleet.outage import latest, report_type, reported_state, reports_of
from dispatcher.kube.meta import annotations_of, is_terminating, labels_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.taints import BadTaint, parse_taints
from dispatcher.kueue import names
from dispatcher.kueue.cordon import Cordon
from dispatcher.tools.status.cordons import CordonView
from dispatcher.tools.status.heartbeats import Heartbeats
from dispatcher.tools.status.job_status import JobState
from dispatcher.tools.status.jobs import JobView, ReservationView
from dispatcher.tools.status.queues import Capacity, QueueView, QuotaUsage


class WorkerHealth(StrEnum):
    ACTIVE = "Active"
    INACTIVE = "Inactive"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerView:
    name: str
    health: WorkerHealth
    problem: str
    cordoned: bool
    cordon: CordonView | None
    taints: list[str]
    labels: dict[str, str]
    running: int
    """Jobs that hold its quota, so also those that are starting."""
    waiting: int
    """Jobs that are offered to it, so not those that wait on the manager alone."""
    quota: dict[str, QuotaUsage]
    """Of all its queues, whatever their state."""
    queues: list[QueueView]
    """Empty if they cannot be read."""
    reservations: list[ReservationView]
    """The room that is kept for waiting jobs, of those that the user may list."""


def health_of(cluster: Json | None) -> WorkerHealth:
    """As it was last reported."""
    return _health_in(reported_state(cluster) if cluster else {})


def current_health(cluster: Json, heartbeats: Heartbeats) -> WorkerHealth:
    """Unknown if the dispatcher that reported it is down."""
    return _health_in(_current_report(cluster, heartbeats.reporters()))


def _health_in(report: Json) -> WorkerHealth:
    by_status = {"True": WorkerHealth.ACTIVE, "False": WorkerHealth.INACTIVE}
    return by_status.get(report.get("status", ""), WorkerHealth.UNKNOWN)


def _current_report(cluster: Json, reporters: Mapping[str, bool]) -> Json:
    """Empty if its dispatcher is down, and no other that runs reports on it."""
    reports = reports_of(cluster)
    runs = {report_type(name): is_running for name, is_running in reporters.items()}
    if reports.keys() & runs.keys():
        reports = {kind: report for kind, report in reports.items() if runs.get(kind)}
    return latest(reports.values())


def views_of(
    clusters: Mapping[ObjectKey, Json],
    jobs: Iterable[JobView],
    capacities: Mapping[str, Capacity],
    reporters: Mapping[str, bool],
    reservations: Iterable[ReservationView],
    announced: Mapping[str, Cordon],
) -> list[WorkerView]:
    """By name. A worker whose MultiKueueCluster is hidden or gone is listed if it has jobs.

    `reporters` says of each dispatcher, by its controllerName, whether it runs. `announced` has
    the cordons that are known only from events.
    """
    running: dict[str, list[JobView]] = {}
    waiting: Counter[str] = Counter()
    for job in jobs:
        if job.worker and job.state in (JobState.STARTING, JobState.RUNNING):
            running.setdefault(job.worker, []).append(job)
        waiting.update(job.nominees)
    reserved: dict[str, list[ReservationView]] = {}
    for reservation in reservations:
        reserved.setdefault(reservation.worker, []).append(reservation)
    views = []
    for name in sorted({*(key.name for key in clusters), *running, *waiting, *reserved}):
        cluster = clusters.get(ObjectKey("", name)) or {"metadata": {"name": name}}
        own = running.get(name, [])
        capacity = capacities.get(name) or Capacity(_usage_by(own), [])
        report = _current_report(cluster, reporters)
        kept = reserved.get(name, [])
        cordon = Cordon.on(cluster) or announced.get(name)
        views.append(
            _view(cluster, report, cordon, capacity, kept, running=len(own), waiting=waiting[name])
        )
    return views


def _view(
    cluster: Json,
    report: Json,
    cordon: Cordon | None,
    capacity: Capacity,
    reservations: list[ReservationView],
    *,
    running: int,
    waiting: int,
) -> WorkerView:
    health = _health_in(report)
    is_noteworthy = health is WorkerHealth.INACTIVE or is_terminating(cluster)
    problem = report.get("message", "") if is_noteworthy else ""
    try:
        taints = parse_taints(annotations_of(cluster).get(names.TAINTS, ""))
    except BadTaint as error:
        taints, problem = (), problem or f"{names.TAINTS} is malformed: {error}"
    if cordon and cordon.problem:
        problem = problem or f"No job is evicted, as {cordon.problem}"
    return WorkerView(
        name=ObjectKey.of(cluster).name,
        health=health,
        problem=problem,
        cordoned=cordon is not None,
        cordon=CordonView.of(cordon) if cordon else None,
        taints=[str(each) for each in taints if each.key != names.CORDONED],
        labels=labels_of(cluster),
        running=running,
        waiting=waiting,
        quota=capacity.quota,
        queues=capacity.queues,
        reservations=reservations,
    )


def _usage_by(jobs: Iterable[JobView]) -> dict[str, QuotaUsage]:
    used: dict[str, float] = {}
    for job in jobs:
        for resource, amount in job.requests.items():
            used[resource] = used.get(resource, 0) + amount
    return {resource: QuotaUsage(round(used[resource], 3), None) for resource in sorted(used)}
