"""Jobs that cannot be dispatched, and keeping their check Rejected until they are reactivated.

Kueue answers a rejection by deactivating the Workload, and resets the check to Pending as it does.
"""

from dispatcher.controllers.workload.decision.plan import LiftRejection, SetCheck, Steps
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.kueue import api, messages
from dispatcher.kueue.workload import CheckState, Owner, Workload


def rejection_of(observed: ObservedState, workload: Workload) -> SetCheck | None:
    """The write that rejects the Workload, if there is cause."""
    if not observed.has_adapter:
        message = messages.no_adapter_for(workload.owner)
        return SetCheck(CheckState.REJECTED, message, _how_to_get_an_adapter(workload.owner))
    job = None if observed.namespace_refusal else observed.job
    if job and (cause := job.why_not_held(observed.policy.controller_names)):
        return SetCheck(CheckState.REJECTED, messages.not_managed(cause), is_unheld=True)
    refusal = _why_refused(observed)
    return SetCheck(CheckState.REJECTED, refusal) if refusal else None


def reject(observed: ObservedState, workload: Workload) -> Steps:
    rejection = rejection_of(observed, workload) if observed.is_pending else None
    return (rejection,) if rejection else ()


def review_rejection(observed: ObservedState, workload: Workload) -> Steps:
    """For a Workload that Kueue has deactivated because of a rejection."""
    check = observed.check
    if not (check and workload.was_rejected):
        return ()
    if workload.is_active:
        is_stuck = check.state == CheckState.REJECTED or _is_kept_out_of_queue(workload)
        return (LiftRejection(),) if is_stuck else ()
    rejection = rejection_of(observed, workload) if check.state == CheckState.PENDING else None
    return (rejection,) if rejection else ()


def _is_kept_out_of_queue(workload: Workload) -> bool:
    """Kueue queues a reactivated Workload again only if it was its owner who deactivated it."""
    requeued = workload.condition("Requeued") or {}
    return requeued.get("status") == "False" and requeued["reason"] == api.DEACTIVATED_BY_CHECK


def _why_refused(observed: ObservedState) -> str | None:
    job, foreign = observed.job, observed.foreign_job
    if not job:
        return foreign.reason if foreign and not foreign.is_controller else None
    if observed.namespace_refusal:
        return observed.namespace_refusal
    refusals = map(job.adapter.why_not_dispatchable, job.members)
    return observed.job_refusal or next(filter(None, refusals), None)


def _how_to_get_an_adapter(owner: Owner | None) -> str:
    if not owner:
        return "The Workload has no owner, so there is no job to dispatch"
    return (
        f"No adapter is enabled for {owner.kind} ({owner.api_version}). Install or enable "
        "one, or submit the job to a queue that is not dispatched"
    )
