"""Reports in our admission check why a job waits, or why it must start again."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.plan import Plan, ReportOutsideFence, SetCheck, Steps
from dispatcher.controllers.workload.decision.state import ObservedState, Remote
from dispatcher.fleet.outage import CLUSTER_DELETED, CONNECTING, CONNECTION_FAILED, symptom_of
from dispatcher.kueue import api, messages, names
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.records import Wait, WaitReason
from dispatcher.kueue.status import clip
from dispatcher.kueue.workload import Check, CheckState, Workload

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


def report_outside_fence(observed: ObservedState, cluster: str) -> Steps:
    why = observed.outside_fence.get(cluster)
    return (ReportOutsideFence(cluster, why),) if why else ()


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
    symptom = symptom_of(remote.outage.reason) or "is unreachable"
    return f'"{remote.cluster}" {symptom} ({remote.outage.message}). Waiting until {limit}'


def retract_fault(observed: ObservedState, cluster: str) -> Plan:
    """Gives a Ready check MultiKueue's message back. Kueue may have removed our `Wait` by now."""
    if not observed.check or observed.check.message.startswith(messages.ADMITTED_ON):
        return Plan()
    return _set_message(observed, messages.admitted_on(cluster), None)


def retry(remote: Remote, trouble: str) -> SetCheck:
    """Kueue keeps the message in the eviction, so our cause follows MultiKueue's text."""
    note = f'{messages.DISPATCHING_AGAIN}on "{remote.cluster}", {trouble}'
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
    if _is_stored(message, wait, workload, check):
        return Plan()
    if observed.now < observed.quiet_until:
        return Plan(wake_at=observed.quiet_until)
    return Plan.of(SetCheck(CheckState(check.state), message, wait=wait))


def _is_stored(message: str, wait: Wait | None, workload: Workload, check: Check) -> bool:
    """A new queue entry is worth a write, though the message lacks some of it. New scores are not.

    Those drift, and would have the head of the queue written again after every restart.
    """
    if wait and (workload.condition(names.WAITING) or {}).get("reason") != wait.reason:
        return False
    if wait and (record := wait.placement):
        stored = (found.placement if (found := Wait.on(workload)) else None) or PlacementRecord()
        if record.queued != stored.queued and record.to_json():
            return False
        if stored.scores:
            message = replace(record, scores=stored.scores).message
    return check.message == clip(message)
