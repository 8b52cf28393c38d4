"""Writes the job's status on the manager, from its copy's or without one."""

from collections.abc import Iterable

from dispatcher.controllers.workload.decision.plan import SetJobStatus, Steps
from dispatcher.controllers.workload.decision.state import ManagerJob, Remote
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json
from dispatcher.kueue.workload import Shape


def copy_status(job: ManagerJob, remote: Remote) -> Steps:
    return _write(job, ((m, _updated_from(job.adapter, m, copy)) for m, copy in remote.pairs(job)))


def show_inactive(job: ManagerJob, *, may_be_refused: bool = False) -> Steps:
    """Kueue waits for an inactive status before it frees quota or replaces the Workload."""
    changes = ((member, _without_copy(job.adapter, member)) for member in job.members)
    return _write(job, changes, may_be_refused=may_be_refused)


def save_result(job: ManagerJob, remote: Remote) -> Steps:
    """The writes that must come before a copy goes, if it has ended or is bound to."""
    adapter = job.adapter
    finals = (
        (member, _without_copy(adapter, _updated_from(adapter, member, copy)))
        for member, copy in remote.pairs(job)
        if not adapter.outcome(member)
    )
    return _write(job, ((member, final) for member, final in finals if adapter.outcome(final)))


def can_take_result(job: ManagerJob, remote: Remote) -> bool:
    """Whether a claim on that worker would bring the manager a result of the job as it is now."""
    has_result = (remote.is_reachable and remote.has_result_of(job)) or save_result(job, remote)
    return bool(has_result) and not _has_outgrown(job, remote)


def _has_outgrown(job: ManagerJob, remote: Remote) -> bool:
    """Whether the job has gained Pods that its ended copy never ran."""
    if job.shape is Shape.POD_GROUP:
        return bool(remote.end and remote.lacks(job))
    adapter = job.adapter
    return any(
        _is_bound_to_succeed(adapter, copy)
        and not _is_bound_to_succeed(adapter, _updated_from(adapter, member, copy))
        for member, copy in remote.pairs(job)
        if not _is_bound_to_end(adapter, member)
    )


def _updated_from(adapter: JobAdapter, member: Json, copy: Json) -> Json:
    updated = {**member, "status": adapter.status_from(member, copy)}
    if updated["status"] == status_of(member):
        return member
    # The copy's cache may be behind the job's, and the API server refuses to undo an end.
    undoes_end = _is_bound_to_end(adapter, member) and not _is_bound_to_end(adapter, updated)
    return member if undoes_end else updated


def _is_bound_to_end(adapter: JobAdapter, member: Json) -> bool:
    return adapter.outcome(_without_copy(adapter, member)) is not None


def _is_bound_to_succeed(adapter: JobAdapter, member: Json) -> bool:
    outcome = adapter.outcome(_without_copy(adapter, member))
    return outcome is not None and outcome.succeeded


def _without_copy(adapter: JobAdapter, member: Json) -> Json:
    return {**member, "status": adapter.status_without_copy(member)}


def _write(
    job: ManagerJob, changes: Iterable[tuple[Json, Json]], *, may_be_refused: bool = False
) -> Steps:
    if job.has_lost_hold:  # the status is now that of the manager's operator
        return ()
    return tuple(
        SetJobStatus(member, status_of(wanted), may_be_refused)
        for member, wanted in changes
        if status_of(wanted) != status_of(member)
    )
