"""The decision's entry point: which stage of its life is this Workload in?"""

from dataclasses import replace

from dispatcher.controllers.workload.decision.claimed import decide_claimed
from dispatcher.controllers.workload.decision.ended import decide_deleted, decide_finished
from dispatcher.controllers.workload.decision.follower import decide_follower
from dispatcher.controllers.workload.decision.job_status import can_take_result, save_result
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    Finish,
    Plan,
    ReleaseQuota,
    SetCheck,
    SetClaim,
)
from dispatcher.controllers.workload.decision.rejection import reject, review_rejection
from dispatcher.controllers.workload.decision.removal import remove_strays, withdraw_mirrors
from dispatcher.controllers.workload.decision.reporting import report_wait
from dispatcher.controllers.workload.decision.slices import (
    defer_to_slice,
    inherited_claim,
    slice_in_charge,
)
from dispatcher.controllers.workload.decision.state import ForeignJob, ManagerJob, ObservedState
from dispatcher.controllers.workload.decision.unclaimed import decide_unclaimed
from dispatcher.kube.meta import is_terminating
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import CheckState, Workload

_POLL_SECONDS = 5


def decide(observed: ObservedState) -> Plan:
    plan = _decide(observed)
    for remote in observed.remotes.values():
        if remote.late_create_until is not None:
            plan = plan.waking_by(remote.late_create_until)
    return plan


def _decide(observed: ObservedState) -> Plan:
    kinds = (copy.resource for remote in observed.remotes.values() for copy in remote.copies)
    if any(kind in observed.unlisted_kinds for kind in kinds):  # or we might discard a result
        return Plan(wake_at=observed.now + _POLL_SECONDS)
    if (in_charge := slice_in_charge(observed)) and in_charge != observed.key:
        return defer_to_slice(observed, in_charge)
    workload = observed.workload
    if workload is None or is_terminating(workload.json):
        return decide_deleted(observed)
    claim = Claim.on(workload)
    standing = claim if claim and claim.stands else None
    if workload.finish:
        last = standing if claim else inherited_claim(observed, workload)
        return decide_finished(observed, workload, last)
    if standing and standing.origin != observed.policy.origin:
        return _wait_for_other_dispatcher(observed, standing)
    if not (standing or observed.check):
        return _leave_to_others(observed, workload)
    plan = _decide_under_check(observed, workload, claim)
    review = () if plan.steps else review_rejection(observed, workload)
    return replace(plan, steps=review) if review else plan


def _decide_under_check(observed: ObservedState, workload: Workload, claim: Claim | None) -> Plan:
    if observed.job is None:
        return _decide_without_job(observed, workload, claim)
    if workload.is_follower:
        return decide_follower(observed, workload, observed.job)
    return _decide_for_job(observed, workload, observed.job, claim)


def _decide_for_job(
    observed: ObservedState, workload: Workload, job: ManagerJob, claim: Claim | None
) -> Plan:
    if outcome := job.outcome:
        # Go by the job's status, since a racing write of Kueue's can erase Finished.
        return Plan.of(Finish(outcome.reason, outcome.message))
    due = _committed_claim(observed, workload) or claim or inherited_claim(observed, workload)
    if due and due != claim:
        return Plan.of(SetClaim(due))
    if claim and claim.stands:
        return decide_claimed(observed, workload, job, claim)
    return decide_unclaimed(observed, workload, job, released=claim)


def _committed_claim(observed: ObservedState, workload: Workload) -> Claim | None:
    """The claim that a commit implies. It is not stored if MultiKueue made the commit."""
    is_ready = observed.check is not None and observed.check.state == CheckState.READY
    if is_ready and observed.may_run and workload.cluster_name:
        return Claim(workload.cluster_name, workload.attempt, observed.policy.origin)
    return None


def _wait_for_other_dispatcher(observed: ObservedState, claim: Claim) -> Plan:
    message = (
        f"Waiting for the dispatcher with origin {claim.origin} to release its claim on "
        f"{claim.cluster}, where a copy may still run"
    )
    return report_wait(observed, message).on_workers(remove_strays(observed))


def _leave_to_others(observed: ObservedState, workload: Workload) -> Plan:
    """Unstamped objects stay while it has quota: MultiKueue may run it, with our origin."""
    if workload.replaces and observed.may_run and not workload.is_admitted:
        return Plan()  # Kueue may give a slice quota, and so the copy, before it adds the checks
    if (job := observed.job) and not workload.has_quota:  # Kueue may have yet to add the checks
        for remote in observed.remotes.values():
            if can_take_result(job, remote) and (write := save_result(job, remote)):
                return Plan.of(ConfirmManager(), *write)
    unstamped = [
        cluster
        for cluster, remote in observed.remotes.items()
        if not all(map(Stamp.on, remote.objects))
    ]
    return Plan().on_workers(remove_strays(observed, keep=unstamped if workload.has_quota else ()))


def _decide_without_job(observed: ObservedState, workload: Workload, claim: Claim | None) -> Plan:
    if not observed.has_adapter:
        return Plan() if claim and claim.stands else _reject_without_adapter(observed, workload)
    if observed.foreign_job:
        return _leave_job_alone(observed, observed.foreign_job)
    return Plan()  # either its event is on the way, or the Workload's deletion is


def _reject_without_adapter(observed: ObservedState, workload: Workload) -> Plan:
    """If we made the Workload, its adapter was turned off, and nothing else frees its quota."""
    if not workload.pod_sets_digest:
        return Plan(reject(observed, workload))
    release = (ReleaseQuota(),) if workload.eviction and workload.has_quota else ()
    return Plan.of(*reject(observed, workload), *release, *withdraw_mirrors(observed))


def _leave_job_alone(observed: ObservedState, job: ForeignJob) -> Plan:
    if job.is_controller:
        plan = report_wait(observed, job.reason).waking_by(observed.now + _POLL_SECONDS)
    else:
        is_undecided = observed.check and observed.may_run
        plan = Plan.of(SetCheck(CheckState.REJECTED, job.reason)) if is_undecided else Plan()
    return plan.on_workers(remove_strays(observed))
