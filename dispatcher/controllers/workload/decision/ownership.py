"""Which of the Workloads that name a job may act for it.

Anyone who may create a Workload can name any job of that namespace as its owner. Two that both
acted would overwrite each other's status, and could each start a copy.
"""

from collections.abc import Iterable

from dispatcher.controllers.workload.decision.job import Job
from dispatcher.jobs.managed_by import ManagedByAdapter
from dispatcher.kube.meta import annotations_of, controller_of, is_terminating, uid_of
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload


def why_not_its_workload(workload: Workload, job: Job, others: Iterable[Workload]) -> str | None:
    """`others` are the Workloads that name the job, or a member of it, too."""
    subject = f"{job.adapter.resource.kind} {job.key.name}"
    if isinstance(job.adapter, ManagedByAdapter) and not is_controlled_by(job, workload):
        return f"{subject} is not this Workload's controller, so the Workload does not run it"
    # Kueue gives a pod group, a StatefulSet or a replica a Workload that has no controller.
    rivals = (each for each in others if _is_live(each) and not _may_coexist(job, workload, each))
    first = in_order_of_precedence(job, [workload, *rivals])[0]
    return None if first is workload else f"{subject} already has Workload {first.key.name}"


def siblings_among(others: Iterable[Workload], job: Job) -> list[Workload]:
    """The job's slices or replicas. Of two for one replica, the one that may act comes first."""
    parts = (each for each in others if _is_slice(job, each) or _is_replica(each))
    return in_order_of_precedence(job, parts)


def is_controlled_by(job: Job, workload: Workload) -> bool:
    controller = controller_of(workload.json)
    return controller is not None and controller["uid"] == uid_of(job.json)


def in_order_of_precedence(job: Job, workloads: Iterable[Workload]) -> list[Workload]:
    def precedence(workload: Workload) -> tuple[bool, bool, str, str]:
        return (
            not is_controlled_by(job, workload),
            workload.condition(names.CLAIMED) is None,
            workload.json["metadata"]["creationTimestamp"],
            workload.key.name,
        )

    return sorted(workloads, key=precedence)


def _is_live(workload: Workload) -> bool:
    is_rejected = not workload.is_active and workload.condition(names.CLAIMED) is None
    return not (workload.finish or is_terminating(workload.json) or is_rejected)


def _may_coexist(job: Job, one: Workload, other: Workload) -> bool:
    if _is_replica(one) and _is_replica(other):
        return one.replica != other.replica
    return _is_slice(job, one) and _is_slice(job, other)


def _is_replica(workload: Workload) -> bool:
    return workload.replica is not None and not workload.is_elastic


def _is_slice(job: Job, workload: Workload) -> bool:
    is_elastic = annotations_of(job.json).get(api.ELASTIC_JOB) == "true"
    return is_elastic and workload.is_elastic and is_controlled_by(job, workload)
