"""Writes to the manager that report: why a job waits, and the job's status."""

from collections.abc import Iterable

from dispatcher.controllers.workload.decision.plan import Plan, SetCheck, SetJobStatus, Steps
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.fleet.outage import CLUSTER_DELETED, CONNECTING, CONNECTION_FAILED
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, messages, names
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.records import Wait, WaitReason
from dispatcher.kueue.status import clip
from dispatcher.kueue.workload import CheckState

_BRIEF_OUTAGE_SECONDS = 5


def report_wait(
    observed: ObservedState,
    message: str,
    reason: WaitReason = WaitReason.OTHER,
    record: PlacementRecord | None = None,
) -> Plan:
    """Says in the pending check's message why the job waits."""
    wait = wait_for(observed, reason, record)
    return _set_message(observed, message, wait) if observed.is_pending else Plan()


def wait_for(
    observed: ObservedState, reason: WaitReason, record: PlacementRecord | None = None
) -> Wait | None:
    return Wait(reason, observed.check.name, record) if observed.check else None


def report_fault(
    observed: ObservedState, fault: str, reason: WaitReason = WaitReason.FAULT
) -> Plan:
    """Only changes the check's message, so a running job keeps running."""
    if not observed.may_run:
        return Plan()
    lead = "Cannot dispatch" if observed.is_pending else "Cannot follow the running job"
    return _set_message(observed, f"{lead}: {fault}", wait_for(observed, reason))


def report_outage(observed: ObservedState, remote: Remote) -> Plan:
    """Not for a brief one, which would cost two writes for every job on that worker."""
    assert remote.outage
    due = remote.outage.since + _BRIEF_OUTAGE_SECONDS
    if observed.now < due:
        return Plan(wake_at=due)
    return report_fault(observed, describe_outage(observed, remote), WaitReason.WORKER_UNREACHABLE)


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
    """Gives a Ready check MultiKueue's message back. Kueue may have removed our `Wait` by now."""
    if not observed.check or observed.check.message.startswith(messages.ADMITTED_ON):
        return Plan()
    return _set_message(observed, messages.admitted_on(cluster), None)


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


def _set_message(observed: ObservedState, message: str, wait: Wait | None) -> Plan:
    """It is rate-limited. It also restores a `Wait` that an apply of Kueue's has removed."""
    workload, check = observed.workload, observed.check
    if not (workload and check):
        return Plan()
    if check.message == clip(message) and (not wait or workload.condition(names.WAITING)):
        return Plan()
    if observed.now < observed.quiet_until:
        return Plan(wake_at=observed.quiet_until)
    return Plan.of(SetCheck(CheckState(check.state), message, wait=wait))


def copy_status(job: ManagerJob, remote: Remote) -> Steps:
    return _write((m, _updated_from(job.adapter, m, copy)) for m, copy in remote.pairs(job))


def show_inactive(job: ManagerJob, *, may_be_refused: bool = False) -> Steps:
    """Kueue frees an evicted job's quota, or replaces its Workload, only once it shows that."""
    changes = ((member, _without_copy(job.adapter, member)) for member in job.members)
    return _write(changes, may_be_refused=may_be_refused)


def save_result(job: ManagerJob, remote: Remote) -> Steps:
    """The writes that must come before a copy goes, if it has ended or is bound to."""
    adapter = job.adapter
    finals = (
        (member, _without_copy(adapter, _updated_from(adapter, member, copy)))
        for member, copy in remote.pairs(job)
        if not adapter.outcome(member)
    )
    return _write((member, final) for member, final in finals if adapter.outcome(final))


def _updated_from(adapter: JobAdapter, member: Json, copy: Json) -> Json:
    updated = {**member, "status": adapter.status_from(member, copy)}
    if updated["status"] == status_of(member):
        return member
    # The copy's cache may be behind the job's, and the API server refuses to undo an end.
    undoes_end = _is_bound_to_end(adapter, member) and not _is_bound_to_end(adapter, updated)
    return member if undoes_end else updated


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
