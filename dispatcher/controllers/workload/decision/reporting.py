"""Telling the manager: the job's status, and why a job waits."""

from dispatcher.controllers.workload.decision.plan import Plan, SetCheck, SetJobStatus, Steps
from dispatcher.controllers.workload.decision.situation import Job, Remote, Situation
from dispatcher.kueue.status import clip
from dispatcher.kueue.workload import CheckState


def explain(situation: Situation, message: str) -> Plan:
    """Waits, and says why in the check's message, though not too often."""
    check = situation.check
    if not (check and situation.is_pending) or check.message == clip(message):
        return Plan()
    if situation.now < situation.quiet_until:
        return Plan(wake_at=situation.quiet_until)
    return Plan.of(SetCheck(CheckState.PENDING, message))


def copy_status(job: Job, remote: Remote) -> Steps:
    return _write(job, _updated_from(job, remote))


def show_inactive(job: Job) -> Steps:
    """Kueue frees an evicted job's quota, or replaces its Workload, only once it shows that."""
    return _write(job, _without_copy(job))


def save_result(job: Job, remote: Remote) -> Steps:
    """The write that must come before a copy goes, if the job has ended there or is bound to."""
    if job.has_ended or not remote.copy_of(job):
        return ()
    parting = _without_copy(_updated_from(job, remote))
    return _write(job, parting) if parting.has_ended else ()


def _updated_from(job: Job, remote: Remote) -> Job:
    copy = remote.copy_of(job)
    updated = job.with_status(job.adapter.status_from(job.json, copy)) if copy else job
    # The copy's cache may be behind the job's, and the API server lets nobody take an end back.
    return job if _is_bound_to_end(job) and not _is_bound_to_end(updated) else updated


def _is_bound_to_end(job: Job) -> bool:
    return _without_copy(job).has_ended


def _without_copy(job: Job) -> Job:
    return job.with_status(job.adapter.status_without_copy(job.json))


def _write(job: Job, wanted: Job) -> Steps:
    return () if wanted.status == job.status else (SetJobStatus(wanted.status),)
