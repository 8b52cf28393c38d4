"""The one write that a job's Workload needs next. This is a pure function."""

from dataclasses import dataclass
from typing import TypeAlias

from dispatcher.fleet.routes import QueueKind, QueueTarget
from dispatcher.jobs.adapter import BadJob, shows_activity
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.holds import AbsentOperator
from dispatcher.jobs.queueing import priority_for, workload_for
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import (
    annotations_of,
    is_terminating,
    labels_of,
)
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names, status
from dispatcher.kueue.new_workload import PriorityClasses
from dispatcher.kueue.overhead import with_zero_overhead
from dispatcher.kueue.workload import Workload


@dataclass(frozen=True, slots=True)
class QueueingState:
    adapter: PodSetsAdapter
    job: Json
    is_held: bool
    workload: Workload | None
    queue: QueueTarget
    """Where the job's label leads."""
    is_anothers: bool
    """Whether the Workload is in another dispatcher's queue."""
    priority_classes: PriorityClasses
    unix_time: float

    @property
    def shows_activity(self) -> bool:
        """On a worker. A job that is not held has the status that the manager's operator wrote."""
        return self.is_held and shows_activity(self.adapter, self.job)


@dataclass(frozen=True, slots=True)
class CreateWorkload:
    workload: Json


@dataclass(frozen=True, slots=True)
class PatchWorkload:
    """Unless it has changed."""

    workload: Json
    patch: Json


@dataclass(frozen=True, slots=True)
class DeleteWorkload:
    """Unless it has changed: it may have been claimed since we looked."""

    workload: Json


@dataclass(frozen=True, slots=True)
class NotQueued:
    """Tells the job's owner why the job has no Workload, or one that is out of date."""

    cause: str


Step: TypeAlias = CreateWorkload | PatchWorkload | DeleteWorkload | status.StatusApply | NotQueued


def decide(observed: QueueingState) -> Step | None:
    workload = observed.workload
    try:
        if workload is None:
            return _create(observed)
        if observed.is_anothers or workload.finish or is_terminating(workload.json):
            return None
        if not workload.pod_sets_digest:
            return NotQueued(
                f"another controller made its Workload {workload.key.name}. Either turn that "
                "controller's queueing off, or give the kind an adapter without podSets"
            )
        return _follow(observed, workload)
    except BadJob as error:
        return NotQueued(str(error))


def _create(observed: QueueingState) -> Step | None:
    """A job that shows activity may still run for a Workload that was deleted."""
    job = observed.job
    if is_terminating(job) or observed.adapter.outcome(job) or observed.shows_activity:
        return None
    if observed.queue.kind is QueueKind.OURS:
        return CreateWorkload(_wanted(observed))
    problem = observed.queue.problem
    if observed.queue.kind is QueueKind.NONE and isinstance(
        observed.adapter.held_by, AbsentOperator
    ):
        problem = f"it lacks the label {api.QUEUE_NAME}, and the manager has no operator to run it"
    return NotQueued(problem) if problem and observed.is_held else None


def _follow(observed: QueueingState, workload: Workload) -> Step | None:
    adapter, job = observed.adapter, observed.job
    if outcome := adapter.outcome(job):
        # With a claim, the Workload controller does this.
        return (
            None
            if workload.is_claimed
            else status.finish(workload, outcome.reason, outcome.message)
        )
    is_running = workload.is_admitted and not workload.eviction
    # Once ready, it stays so for the attempt: a workflow has no Pods between two steps.
    is_ready = is_running and (workload.has_ready_pods or adapter.pods_ready(job))
    if is_ready != workload.has_ready_pods:
        return status.set_pods_ready(workload, is_ready)
    if workload.eviction and workload.has_quota:
        return None if observed.shows_activity else status.release(workload, observed.unix_time)
    is_waiting = not (workload.has_quota and (workload.is_claimed or is_running))
    edit = _follow_edits(observed, workload) if is_waiting else None
    return edit or _follow_priority(observed, workload)


def _follow_edits(observed: QueueingState, workload: Workload) -> Step | None:
    """A Workload that has quota cannot be changed, so it is replaced."""
    has_moved = labels_of(observed.job).get(api.QUEUE_NAME) != workload.spec.get("queueName")
    # Without its Workload, a deactivated job would be queued again, and a claimed one run twice.
    may_go = workload.is_active and not workload.is_claimed
    deletion = DeleteWorkload(workload.json) if may_go else None
    if has_moved and observed.queue.kind is not QueueKind.OURS:
        return deletion
    is_resized = size_of(observed.adapter, observed.job).digest != workload.pod_sets_digest
    if is_resized and workload.has_quota:  # even if the job can have no new Workload
        return deletion
    wanted = Workload(_wanted(observed))
    fields = ["queueName", "maximumExecutionTimeSeconds"]
    if is_resized or any(wanted.spec.get(each) != workload.spec.get(each) for each in fields):
        if workload.has_quota:
            return deletion
        fields += ["podSets", "priority", "priorityClassRef"]
        metadata = {"annotations": {names.POD_SETS_DIGEST: wanted.pod_sets_digest}}
        spec = {each: wanted.spec.get(each) for each in fields}
        return PatchWorkload(workload.json, {"metadata": metadata, "spec": spec})
    return _lift_gates(observed.job, workload)


def _lift_gates(job: Json, workload: Workload) -> Step | None:
    """Kueue lets an admission gate be removed, but none be added."""
    stored = _gates_of(workload.json)
    kept = [each for each in stored if each in _gates_of(job)]
    if kept == stored:
        return None
    annotations = {api.ADMISSION_GATED_BY: ",".join(kept) or None}
    return PatchWorkload(workload.json, {"metadata": {"annotations": annotations}})


def _gates_of(obj: Json) -> list[str]:
    return annotations_of(obj).get(api.ADMISSION_GATED_BY, "").replace(",", " ").split()


def _follow_priority(observed: QueueingState, workload: Workload) -> Step | None:
    """While it has quota, Kueue allows only a change from one WorkloadPriorityClass to another."""
    reference = workload.spec.get("priorityClassRef") or {}
    has_class = reference.get("kind") == api.WORKLOAD_PRIORITY_CLASSES.kind
    stored = reference["name"] if has_class else ""
    wanted = labels_of(observed.job).get(api.PRIORITY_CLASS, "")
    if wanted == stored or (workload.has_quota and not (wanted and stored)):
        return None
    priority = priority_for(observed.job, workload.spec["podSets"], observed.priority_classes)
    return PatchWorkload(workload.json, {"spec": priority})


def _wanted(observed: QueueingState) -> Json:
    """The webhook would add the overhead too, but a kind without an operator here needs none."""
    workload = workload_for(observed.adapter, observed.job, observed.priority_classes)
    queues = [observed.queue.cluster_queue] if observed.queue.cluster_queue else []
    return workload | {"spec": with_zero_overhead(workload["spec"], queues)}
