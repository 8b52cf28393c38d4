"""What is shown of a job. A job with several Workloads has a view for each."""

import time
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from dispatcher.kube.meta import labels_of
from dispatcher.kube.owners import display_kind, kind_named
from dispatcher.kube.quantity import BadQuantity, to_milli
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.records import placement_of, pods_of
from dispatcher.kueue.workload import Shape, Workload
from dispatcher.placement import PodSet
from dispatcher.tools.status.evictions import evictions_of
from dispatcher.tools.status.history import HistoryEntry, history_of
from dispatcher.tools.status.job_status import JobState, JobStatus, job_status
from dispatcher.tools.status.pods import PodProblemView, may_have_logs, summary_of


@dataclass(frozen=True, slots=True, kw_only=True)
class JobView:
    namespace: str
    name: str
    kind: str
    api_version: str
    """Empty for a pod group."""
    display_kind: str
    """With its group, if the kind alone would mislead."""
    part: str = ""
    """Such as `replica 1`, if the job is not simply one object with one Workload."""
    workload: str = ""
    queue: str
    priority: int = 0
    created: str
    requests: dict[str, float] = field(default_factory=dict)
    """In each resource's own unit, such as cores or bytes."""
    state: JobState
    reason: str
    message: str
    advice: str
    command: str = ""
    """One that the advice leads up to."""
    warning: bool = False
    """Whether something is wrong. Waiting for room is not."""
    worker: str = ""
    pods: str = ""
    """Such as `2 running, 1 pending`. Empty if nothing is known."""
    nominees: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ScoreView:
    worker: str
    total: int
    plugins: dict[str, int]
    """What each added to the total."""
    note: str
    """Why the job did not go there, unless the score says so."""


@dataclass(frozen=True, slots=True)
class RefusalView:
    reason: str
    count: int
    workers: list[str]
    """The first few."""


@dataclass(frozen=True, slots=True)
class PlaceView:
    position: int | None
    """From 1. None unless the whole queue could be counted."""
    ahead: int
    """How many of the jobs that were counted come before it."""
    counted: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ReservationView:
    worker: str
    queue: str
    """The worker's ClusterQueue. Empty if it is hidden."""
    resources: dict[str, float]
    """What the job needs there, which may not all be free yet. Empty if the quota is hidden."""
    kind: str
    job: str
    """As `NAMESPACE/NAME`."""
    priority: int
    against_equals: bool
    """Whether it keeps out jobs of that priority too, and not only those of a lower one."""
    message: str
    """All but the worker, in words."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedView:
    """Of a job in the fleet's queue."""

    place_note: str
    """Its place in words, with what was counted."""
    reservation: ReservationView | None
    start_by: str | None
    """RFC 3339. The latest time by which it should start."""
    start_note: str
    """The condition of that time, or why there is none."""
    reserved_for_others: list[ReservationView]
    """The first few that may keep it from free room."""
    others_note: str
    """What that list lacks."""


@dataclass(frozen=True, slots=True)
class FenceView:
    namespace: str
    selector: str
    workers: list[str] | None
    """Those inside it. None if the MultiKueueClusters are hidden."""
    problem: str
    """Why it is invalid, and holds all the namespace's jobs."""
    message: str
    """All but the namespace, in words."""


@dataclass(frozen=True, slots=True)
class JobDetails:
    """Its place in the queue, its Pods' troubles, how it was placed, and what has happened to it.

    A place is not in `JobView`, or one job's start would change the views of all behind it.
    """

    place: PlaceView | None = None
    queued: QueuedView | None = None
    fence: FenceView | None = None
    drain: str = ""
    """What becomes of it, if its worker is being drained."""
    problems: list[PodProblemView] = field(default_factory=list)
    logs: str = ""
    """The command that shows its logs, if there may be any."""
    answers: dict[str, str] = field(default_factory=dict)
    """What each nominee says, while the job waits for them."""
    scores: list[ScoreView] = field(default_factory=list)
    refusals: list[RefusalView] = field(default_factory=list)
    ignored: str = ""
    """Plugins that failed and were left out."""
    evictions: dict[str, int] = field(default_factory=dict)
    history: list[HistoryEntry] = field(default_factory=list)


def view_of(
    workload: Workload,
    inactive: Container[str] = (),
    *,
    is_held: bool | None = None,
    now: float | None = None,
) -> JobView:
    """Starting can become Running with time alone. `now` is best the API server's."""
    status = job_status(workload, inactive, is_held, time.time() if now is None else now)
    api_version, kind, name = identity_of(workload)
    return JobView(
        namespace=workload.key.namespace,
        name=name,
        kind=kind,
        api_version=api_version,
        display_kind=display_kind(api_version, kind),
        part=_part(workload),
        workload=workload.key.name,
        queue=workload.spec.get("queueName", ""),
        priority=workload.spec.get("priority") or 0,
        created=workload.json["metadata"]["creationTimestamp"],
        requests={name: milli / 1000 for name, milli in sorted(_requests(workload).items())},
        state=status.state,
        reason=status.reason,
        message=status.message,
        advice=status.advice,
        command=status.command,
        warning=status.warning,
        worker=status.worker,
        pods="" if status.reason == "WorkerUnreachable" else summary_of(workload),
        nominees=workload.nominations if status.state is JobState.WAITING else (),
    )


def view_without_workload(job: Json, status: JobStatus) -> JobView:
    key = ObjectKey.of(job)
    return JobView(
        namespace=key.namespace,
        name=key.name,
        kind=job["kind"],
        api_version=job["apiVersion"],
        display_kind=display_kind(job["apiVersion"], job["kind"]),
        queue=labels_of(job).get(api.QUEUE_NAME, ""),
        created=job["metadata"]["creationTimestamp"],
        state=status.state,
        reason=status.reason,
        message=status.message,
        advice=status.advice,
        command=status.command,
        warning=status.warning,
    )


def details_of(workload: Workload, events: Iterable[Json]) -> JobDetails:
    record = placement_of(workload) or PlacementRecord()
    answers = {each.cluster: each.message for each in record.nominees}
    nominees = () if workload.finish else workload.nominations
    refusals = [RefusalView(r.reason, r.total, list(r.clusters)) for r in record.refusals]
    if record.other_refusals:
        refusals.append(RefusalView("other reasons", record.other_refusals, []))
    pods = pods_of(workload)
    return JobDetails(
        problems=[PodProblemView.of(each) for each in pods.troubles] if pods else [],
        logs=_logs_command(workload),
        answers={name: answers.get(name, "") for name in nominees},
        scores=[ScoreView(s.cluster, s.total, dict(s.plugins), s.note) for s in record.scores],
        refusals=refusals,
        ignored="; ".join(f"{plugin} failed: {why}" for plugin, why in record.ignored.items()),
        evictions=evictions_of(workload),
        history=history_of(workload, events),
    )


def _logs_command(workload: Workload) -> str:
    record = pods_of(workload)
    if not (workload.cluster_name and workload.is_admitted) or (
        record and not may_have_logs(record)
    ):
        return ""
    api_version, kind, name = identity_of(workload)
    resource = kind_named(api_version, kind)
    group = f".{resource.group}" if resource.may_be_custom else ""  # any CRD may reuse a name
    reference = name if workload.shape is Shape.POD_GROUP else f"{kind.lower()}{group}/{name}"
    return f"dispatcher logs {reference} -n {workload.key.namespace}"


def identity_of(workload: Workload) -> tuple[str, str, str]:
    """Its job's API version, kind and name. A pod group's name is its Workload's."""
    if workload.shape is Shape.POD_GROUP:
        return "", "Pod group", workload.key.name
    if owner := workload.owner:
        return owner.api_version, owner.kind, owner.name
    return api.WORKLOADS.api_version, api.WORKLOADS.kind, workload.key.name


def _part(workload: Workload) -> str:
    if workload.shape is Shape.POD_GROUP:
        count = sum(workload.counts.values())
        return "1 Pod" if count == 1 else f"{count} Pods"
    if workload.shape is Shape.REPLICATED:
        return f"replica {workload.replica}"
    # Once a slice has quota, the one that it replaces finishes. It is then the whole job.
    is_growth = workload.replaces and not (workload.has_quota or workload.attempt)
    return "growth" if is_growth and not workload.finish else ""


def _requests(workload: Workload) -> Counter[str]:
    """What the manager charged, or else what the pods ask for."""
    total: Counter[str] = Counter()
    with suppress(BadQuantity):
        for assignment in workload.pod_set_assignments:
            usage = assignment.get("resourceUsage") or {}
            total.update({name: to_milli(amount) for name, amount in usage.items()})
        if not total:
            for pods in map(PodSet.from_json, workload.spec.get("podSets") or ()):
                total.update({name: each * pods.count for name, each in pods.requests.items()})
    return total
