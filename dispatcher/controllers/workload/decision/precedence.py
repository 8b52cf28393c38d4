"""Which of the Workloads that name a job may act for it.

Anyone who may create a Workload can name any job of that namespace as its owner. Two that both
acted would overwrite each other's status, and could each start a copy.
"""

from collections.abc import Iterable

from dispatcher.controllers.workload.decision.state import ManagerJob
from dispatcher.kube.meta import annotations_of, controller_of, created_at, is_terminating, uid_of
from dispatcher.kueue import names
from dispatcher.kueue.workload import Shape, Workload


def why_not_its_workload(
    workload: Workload, job: ManagerJob, others: Iterable[Workload]
) -> str | None:
    """`others` are the Workloads that name the job, or a member of it, too."""
    subject = f"{job.adapter.resource.kind} {job.key.name}"
    if not _is_eligible(job, workload):
        return f"{subject} is not this Workload's controller, so the Workload does not run it"
    live = (each for each in others if _is_eligible(job, each) and _is_live(each))
    if not (rivals := [each for each in live if not _may_coexist(job, workload, each)]):
        return None
    first = min([workload, *rivals], key=_precedence)
    return None if first is workload else f"{subject} already has Workload {first.key.name}"


def siblings_among(others: Iterable[Workload], job: ManagerJob) -> list[Workload]:
    """The job's slices or replicas. Of two for one replica, the one that may act comes first."""
    parts = (each for each in others if _is_slice(job, each) or each.shape is Shape.REPLICATED)
    return sorted((each for each in parts if _is_eligible(job, each)), key=_precedence)


def is_controlled_by(job: ManagerJob, workload: Workload) -> bool:
    """Kueue gives the Workload of a pod group, a StatefulSet or a replica no controller."""
    controller = controller_of(workload.json) if job.adapter.controls_workload else None
    return controller is not None and controller["uid"] == uid_of(job.json)


def _is_eligible(job: ManagerJob, workload: Workload) -> bool:
    return is_controlled_by(job, workload) or not job.adapter.controls_workload


def _precedence(workload: Workload) -> tuple[bool, float, str]:
    """The Workload with a claim first, then the oldest. A job's owner can forge neither."""
    return workload.condition(names.CLAIMED) is None, created_at(workload.json), workload.key.name


def _is_live(workload: Workload) -> bool:
    is_rejected = not workload.is_active and workload.condition(names.CLAIMED) is None
    return not (workload.finish or is_terminating(workload.json) or is_rejected)


def _may_coexist(job: ManagerJob, one: Workload, other: Workload) -> bool:
    if one.shape is other.shape is Shape.REPLICATED:
        return one.replica != other.replica
    return _is_slice(job, one) and _is_slice(job, other)


def _is_slice(job: ManagerJob, workload: Workload) -> bool:
    is_elastic = Shape.from_annotations(annotations_of(job.json)) is Shape.ELASTIC
    return is_elastic and workload.shape is Shape.ELASTIC and is_controlled_by(job, workload)
