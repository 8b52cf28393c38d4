"""Telling the manager: the job's status, and why a job waits."""

from collections.abc import Iterable

from dispatcher.controllers.workload.decision.plan import Plan, SetCheck, SetJobStatus, Steps
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.fleet.outage import CLUSTER_DELETED, CONNECTING, CONNECTION_FAILED
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, messages
from dispatcher.kueue.status import clip
from dispatcher.kueue.workload import CheckState

_CANNOT_FOLLOW = "Cannot follow the running job: "
_BRIEF_OUTAGE_SECONDS = 5


def explain(observed: ObservedState, message: str) -> Plan:
    """Waits, and says why in the check's message, though not too often."""
    return _say(observed, message) if observed.is_pending else Plan()


def report_fault(observed: ObservedState, fault: str) -> Plan:
    """Leaves the check's state alone, and so a running job too."""
    if not observed.may_run:
        return Plan()
    return _say(observed, ("Cannot dispatch: " if observed.is_pending else _CANNOT_FOLLOW) + fault)


def report_outage(observed: ObservedState, remote: Remote) -> Plan:
    """Not for a brief one, which would cost two writes for every job on that worker."""
    assert remote.outage
    due = remote.outage.since + _BRIEF_OUTAGE_SECONDS
    if observed.now < due:
        return Plan(wake_at=due)
    return report_fault(observed, describe_outage(observed, remote))


def describe_outage(observed: ObservedState, remote: Remote) -> str:
    """What is wrong with the worker, and until when the job waits for it."""
    assert remote.outage
    may_be_silent = remote.outage.reason in (CONNECTING, CONNECTION_FAILED)
    if may_be_silent and observed.may_fail_over and not remote.outage.is_at_new_address:
        limit = "it returns, or workerLostTimeout passes and another worker could hold the job"
    elif may_be_silent or remote.outage.reason == CLUSTER_DELETED:
        limit = "it returns, or an operator declares it dead"
    else:
        limit = "an operator has repaired that; `dispatcher doctor` says how"
    return f'"{remote.cluster}" is unreachable ({remote.outage.message}). Waiting until {limit}'


def retract_fault(observed: ObservedState, cluster: str) -> Plan:
    was_reported = observed.check and observed.check.message.startswith(_CANNOT_FOLLOW)
    return _say(observed, messages.admitted_on(cluster)) if was_reported else Plan()


def retry(remote: Remote, trouble: str) -> SetCheck:
    """Kueue keeps the message in the eviction, so our cause follows MultiKueue's text."""
    note = f'Dispatching again: on "{remote.cluster}", {trouble}'
    interruption = _interruption_on(remote)
    message = f"{interruption.message}. {note}" if interruption else note
    return SetCheck(CheckState.RETRY, message, note, interruption)


def _interruption_on(remote: Remote) -> messages.Interruption | None:
    """None where MultiKueue would not have stopped the job."""
    mirror = remote.mirror
    if not remote.is_reachable:
        return messages.WORKER_LOST
    if mirror and mirror.finish and mirror.finish["reason"] == api.OUT_OF_SYNC:
        return messages.out_of_sync_on(remote.cluster)
    if mirror and mirror.eviction:
        return messages.evicted_on(remote.cluster)
    return None if mirror and mirror.is_admitted else messages.MIRROR_GONE


def _say(observed: ObservedState, message: str) -> Plan:
    check = observed.check
    if not check or check.message == clip(message):
        return Plan()
    if observed.now < observed.quiet_until:
        return Plan(wake_at=observed.quiet_until)
    return Plan.of(SetCheck(CheckState(check.state), message))


def copy_status(job: ManagerJob, remote: Remote) -> Steps:
    return _write((m, _updated_from(job.adapter, m, copy)) for m, copy in remote.pairs(job))


def show_inactive(job: ManagerJob, *, may_be_refused: bool = False) -> Steps:
    """Kueue frees an evicted job's quota, or replaces its Workload, only once it shows that."""
    changes = ((member, _without_copy(job.adapter, member)) for member in job.members)
    return _write(changes, may_be_refused=may_be_refused)


def save_result(job: ManagerJob, remote: Remote) -> Steps:
    """The writes that must come before a copy goes, if it has ended or is bound to."""
    adapter = job.adapter
    partings = (
        (member, _without_copy(adapter, _updated_from(adapter, member, copy)))
        for member, copy in remote.pairs(job)
        if not adapter.outcome(member)
    )
    return _write((member, parting) for member, parting in partings if adapter.outcome(parting))


def _updated_from(adapter: JobAdapter, member: Json, copy: Json) -> Json:
    updated = {**member, "status": adapter.status_from(member, copy)}
    if updated["status"] == status_of(member):
        return member
    # The copy's cache may be behind the job's, and the API server lets nobody take an end back.
    is_step_back = _is_bound_to_end(adapter, member) and not _is_bound_to_end(adapter, updated)
    return member if is_step_back else updated


def _is_bound_to_end(adapter: JobAdapter, member: Json) -> bool:
    return adapter.outcome(_without_copy(adapter, member)) is not None


def _without_copy(adapter: JobAdapter, member: Json) -> Json:
    return {**member, "status": adapter.status_without_copy(member)}


def _write(changes: Iterable[tuple[Json, Json]], *, may_be_refused: bool = False) -> Steps:
    return tuple(
        SetJobStatus(member, status_of(wanted), may_be_refused)
        for member, wanted in changes
        if status_of(wanted) != status_of(member)
    )
