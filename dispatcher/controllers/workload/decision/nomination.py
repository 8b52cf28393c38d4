"""Storing what placement proposes. In Nominate mode this is the whole decision.

A job that no worker can take gives the manager's quota back, so that other jobs can run.
"""

from dataclasses import replace

from dispatcher.controllers.workload.decision.plan import Evict, Nominate, Plan, Requeue, SetCheck
from dispatcher.controllers.workload.decision.reporting import (
    report_outside_fence,
    report_wait,
    wait_for,
)
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.kube.meta import is_terminating
from dispatcher.kueue import messages
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.records import WaitReason
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.placement import Prospect
from dispatcher.placement.queue.queued_job import backoff
from dispatcher.placement.queue.unplaceable import AFTER_FILTERS
from dispatcher.placement.request import MAX_NOMINATIONS
from dispatcher.telemetry.text import sentence

_GIVES_BACK = "The job has given its quota back until a worker can take it."
_LONG_DELAY_SECONDS = 3600  # we see most fixes at once, but not one in Kueue's configuration


def follow_proposal(
    observed: ObservedState, workload: Workload, *, grow_only: bool = False
) -> Plan:
    proposal, stored = observed.proposal, workload.nominations
    if proposal is None or proposal.is_recheck:
        return Plan()
    if eviction := give_quota_back(observed, workload):
        return eviction
    wanted, record = proposal.nominations, proposal.record
    if grow_only:
        # The proposal may be older than a fence, and MultiKueue mirrors to any nominee at once.
        new = (each for each in wanted if each not in observed.excluded)
        wanted = tuple(dict.fromkeys((*stored, *new)))[:MAX_NOMINATIONS]
    if set(wanted) == set(stored):
        return report_wait(observed, record.message, WaitReason.PLACING, record)
    return Plan.of(Nominate(wanted, record.message, wait_for(observed, WaitReason.PLACING, record)))


def decide_nominations(observed: ObservedState) -> Plan:
    """MultiKueue does the mirroring, and could never commit a cluster that we had dropped."""
    workload = observed.workload
    if not workload or is_terminating(workload.json) or workload.finish:
        return Plan()
    if workload.cluster_name:
        return Plan(report_outside_fence(observed, workload.cluster_name) if observed.check else ())
    if workload.is_follower:
        return Plan()  # MultiKueue sends it after the first replica
    if gave_quota_back(observed):
        return Plan() if observed.fence_problem else await_return(observed, workload)
    if not (observed.is_pending and observed.other_checks_are_ready):
        return Plan()
    if observed.has_adapter and not observed.job:
        return Plan()  # its annotations may narrow the choice, and its event is on the way
    if observed.namespace_refusal and not workload.nominations:
        return Plan.of(SetCheck(CheckState.REJECTED, observed.namespace_refusal))
    if held := _hold_for_fence(observed, workload):
        return held
    return replace(follow_proposal(observed, workload, grow_only=True), awaits_placement=True)


def _hold_for_fence(observed: ObservedState, workload: Workload) -> Plan | None:
    if outside := next((c for c in workload.nominations if c in observed.outside_fence), None):
        # Only an eviction takes a nomination back, and makes MultiKueue remove its mirror.
        message = f'{messages.DISPATCHING_AGAIN}on "{outside}", {observed.outside_fence[outside]}'
        return Plan.of(SetCheck(CheckState.RETRY, message))
    if observed.fence_unknown:
        return await_fence(observed)
    return hold(observed, workload, observed.fence_problem) if observed.fence_problem else None


def give_quota_back(observed: ObservedState, workload: Workload) -> Plan | None:
    proposal = observed.proposal
    if not proposal or proposal.prospect is Prospect.SOMEWHERE:
        return None
    is_visible = proposal.prospect is Prospect.NOWHERE
    seconds = _LONG_DELAY_SECONDS if is_visible else int(backoff(60, 600, workload.attempt + 1))
    return Plan.of(Evict(f"{proposal.record.message} {_GIVES_BACK}", seconds))


def hold(observed: ObservedState, workload: Workload, problem: str) -> Plan:
    """For a job that placement may not see until something is edited."""
    message = f"Held until this is corrected: {problem}"
    if (left := workload.reserved_at + AFTER_FILTERS - observed.unix_time) > 0:
        return report_wait(observed, message, WaitReason.HELD).waking_by(observed.now + left)
    return Plan.of(Evict(f"{sentence(message)} {_GIVES_BACK}", _LONG_DELAY_SECONDS))


def await_fence(observed: ObservedState) -> Plan:
    message = f"Waiting to learn whether the namespace has a fence: {observed.fence_unknown}"
    return report_wait(observed, message)


def gave_quota_back(observed: ObservedState) -> bool:
    workload, check = observed.workload, observed.check
    return bool(workload and check and is_backing_off(workload, check.name))


def await_return(observed: ObservedState, workload: Workload) -> Plan:
    proposal = observed.proposal
    if proposal and proposal.prospect is Prospect.SOMEWHERE and not workload.has_quota:
        return Plan((Requeue(f"Queued again: {proposal.message}"),), awaits_placement=True)
    return Plan(awaits_placement=True)
