"""The decision's entry point: which stage of its life is this Workload in?"""

from dataclasses import replace

from dispatcher.controllers.workload.decision.claimed import decide_claimed
from dispatcher.controllers.workload.decision.ended import decide_deleted, decide_finished
from dispatcher.controllers.workload.decision.follower import decide_follower
from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.plan import Finish, Plan, SetCheck, SetClaim
from dispatcher.controllers.workload.decision.rejection import reject, review_rejection
from dispatcher.controllers.workload.decision.removal import remove_strays
from dispatcher.controllers.workload.decision.reporting import explain
from dispatcher.controllers.workload.decision.situation import ForeignJob, Situation
from dispatcher.controllers.workload.decision.slices import (
    inherited_claim,
    slice_in_charge,
    stand_aside,
)
from dispatcher.controllers.workload.decision.unclaimed import decide_unclaimed
from dispatcher.kube.meta import is_terminating
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import CheckState, Workload

_POLL_SECONDS = 5


def decide(situation: Situation) -> Plan:
    kinds = (copy.resource for remote in situation.remotes.values() for copy in remote.copies)
    if any(kind in situation.unlisted_kinds for kind in kinds):  # or we might discard a result
        return Plan(wake_at=situation.now + _POLL_SECONDS)
    if (in_charge := slice_in_charge(situation)) and in_charge != situation.key:
        return stand_aside(situation, in_charge)
    workload = situation.workload
    if workload is None or is_terminating(workload.json):
        return decide_deleted(situation)
    claim = Claim.on(workload)
    standing = claim if claim and claim.stands else None
    if workload.finish:
        last = standing if claim else inherited_claim(situation, workload)
        return decide_finished(situation, workload, last)
    if standing and standing.origin != situation.policy.origin:
        return _wait_for_other_dispatcher(situation, standing)
    if not (standing or situation.check):
        return _leave_to_others(situation, workload)
    plan = _decide_under_check(situation, workload, claim)
    review = () if plan.steps else review_rejection(situation, workload)
    return replace(plan, steps=review) if review else plan


def _decide_under_check(situation: Situation, workload: Workload, claim: Claim | None) -> Plan:
    if situation.job is None:
        return _decide_without_job(situation, workload, claim)
    if workload.replica:
        return decide_follower(situation, workload, situation.job)
    return _decide_for_job(situation, workload, situation.job, claim)


def _decide_for_job(
    situation: Situation, workload: Workload, job: Job, claim: Claim | None
) -> Plan:
    if outcome := job.outcome:
        # The job's status is the record, since a racing write of Kueue's can erase Finished.
        return Plan.of(Finish("Succeeded" if outcome.succeeded else "Failed", outcome.message))
    due = _committed_claim(situation, workload) or claim or inherited_claim(situation, workload)
    if due and due != claim:
        return Plan.of(SetClaim(due))
    if claim and claim.stands:
        return decide_claimed(situation, workload, job, claim)
    return decide_unclaimed(situation, workload, job, released=claim)


def _committed_claim(situation: Situation, workload: Workload) -> Claim | None:
    """The claim that a commit implies. It is not on record if stock MultiKueue made the commit."""
    is_ready = situation.check is not None and situation.check.state == CheckState.READY
    if is_ready and situation.may_run and workload.cluster_name:
        return Claim(workload.cluster_name, workload.attempt, situation.policy.origin)
    return None


def _wait_for_other_dispatcher(situation: Situation, claim: Claim) -> Plan:
    message = (
        f"Waiting for the dispatcher with origin {claim.origin} to release its claim on "
        f"{claim.cluster}, where a copy may still run"
    )
    return explain(situation, message).with_errands(remove_strays(situation))


def _leave_to_others(situation: Situation, workload: Workload) -> Plan:
    """Unstamped objects stay while it has quota: stock may be at work, under the same origin."""
    if workload.replaces and situation.may_run and not workload.is_admitted:
        return Plan()  # Kueue may give a slice quota, and so the copy, before it adds the checks
    unstamped = [
        cluster
        for cluster, remote in situation.remotes.items()
        if not all(map(Stamp.on, remote.objects))
    ]
    return Plan().with_errands(
        remove_strays(situation, keep=unstamped if workload.has_quota else ())
    )


def _decide_without_job(situation: Situation, workload: Workload, claim: Claim | None) -> Plan:
    if not situation.has_adapter:
        return Plan() if claim and claim.stands else Plan(reject(situation, workload))
    if situation.foreign_job:
        return _leave_job_alone(situation, situation.foreign_job)
    return Plan()  # either its event is on the way, or the Workload's deletion is


def _leave_job_alone(situation: Situation, job: ForeignJob) -> Plan:
    if job.is_controller:
        plan = explain(situation, job.reason).waking_by(situation.now + _POLL_SECONDS)
    else:
        is_undecided = situation.check and situation.may_run
        plan = Plan.of(SetCheck(CheckState.REJECTED, job.reason)) if is_undecided else Plan()
    return plan.with_errands(remove_strays(situation))
