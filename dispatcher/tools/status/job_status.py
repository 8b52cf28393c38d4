"""Where a job is, or why it waits, from its Workload alone.

What the dispatcher did is read from its records. Its messages are shown, but never parsed. So a
Workload that has no record of the current attempt gets a general reason, such as `Pending`.
"""

from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.jobs.adapter import Outcome
from dispatcher.kube.meta import condition_of, is_terminating, labels_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.checks import bypass_of, has_flavor
from dispatcher.kueue.placement_record import NomineeState, PlacementRecord
from dispatcher.kueue.records import BadClaim, Claim, Wait, WaitReason
from dispatcher.kueue.workload import Check, CheckState, Workload
from dispatcher.placement.plugins import BUILT_IN

_BUILT_IN_PLUGINS = {each.name for each in BUILT_IN}
_WITHOUT_ROOM = (NomineeState.NO_ROOM, NomineeState.REFUSED)
_UNREACHABLE_ADVICE = (
    "It moves to another worker once this one has not answered for the dispatcher's "
    "workerLostTimeout, if another could hold it and its on-worker-lost is not Wait. It does not "
    "move while the worker answers with errors, or if the dispatcher's credentials or proxy fail."
)
_REACTIVATE = "To queue it again, set the Workload's spec.active to true."


class JobState(StrEnum):
    WAITING = "Waiting"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPED = "Stopped"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


@dataclass(frozen=True, slots=True)
class JobStatus:
    state: JobState
    reason: str
    """One word for programs, as in a condition."""
    message: str
    worker: str = ""
    advice: str = ""


def job_status_without_workload(job: Json, outcome: Outcome | None) -> JobStatus:
    if outcome:  # Kueue may be set to delete finished Workloads
        reason = "Succeeded" if outcome.succeeded else "Failed"
        return _finished({"reason": reason, "message": outcome.message}, worker="")
    if job.get("spec", {}).get("replicas") == 0:
        return JobStatus(JobState.STOPPED, "OnHold", "It is scaled to zero.")
    if queue := labels_of(job).get(api.QUEUE_NAME):
        return _waiting(
            "NoWorkload",
            f"Kueue has not made a Workload for it yet, so it is not waiting in queue {queue}.",
            "If this lasts, check that Kueue runs, and manages this kind and namespace.",
        )
    return JobStatus(
        JobState.STOPPED,
        "NoQueue",
        "It names no queue and has no Workload, so it is not dispatched.",
        advice=f"Submit it with the label {api.QUEUE_NAME}.",
    )


def job_status(
    workload: Workload, unreachable: Container[str] = (), *, is_held: bool | None = None
) -> JobStatus:
    """`unreachable` names the workers that are Inactive, if the user may read that.

    `is_held` says whether the job is kept from running on the manager, as by `managedBy`. It is
    None if the job was not read.
    """
    try:
        claim = Claim.on(workload)
    except BadClaim as error:
        return JobStatus(JobState.STOPPED, "BadClaim", _sentence(f"Its {error}"))
    claim = claim if claim and claim.stands else None
    worker = workload.cluster_name or (claim.cluster if claim else "")
    if workload.finish:
        return _finished(workload.finish, worker)
    if stopped := _stopped(workload, worker):
        return stopped
    wait = Wait.on(workload)
    is_reported = wait is not None and wait.reason is WaitReason.WORKER_UNREACHABLE
    is_unreachable = is_reported or worker in unreachable
    lacks_quota = workload.eviction or not workload.has_quota
    if claim and (lacks_quota or claim.attempt != workload.attempt):
        return _evicted_from(workload, claim.cluster, is_unreachable)
    if lacks_quota:
        return _without_quota(workload)
    if retry := _check_in(workload, CheckState.RETRY):
        message = _sentence(retry.message or f"Admission check {retry.name} asks for another try")
        return _waiting("Evicted", message)
    if worker:
        return _placed(workload, worker, wait, is_unreachable)
    return _not_dispatched(workload, is_held) if workload.is_admitted else _unplaced(workload, wait)


def _finished(finish: Json, worker: str) -> JobStatus:
    where = f" on {worker}" if worker else ""
    if finish["reason"] == "Succeeded":
        return JobStatus(JobState.SUCCEEDED, "Succeeded", f"It succeeded{where}.", worker)
    message = _sentence(f"It failed{where}", finish["message"])
    return JobStatus(JobState.FAILED, finish["reason"], message, worker)


def _stopped(workload: Workload, worker: str) -> JobStatus | None:
    if is_terminating(workload.json):
        return JobStatus(JobState.STOPPED, "Deleted", "Its Workload is being deleted.", worker)
    eviction = workload.eviction or {}
    rejection = _check_in(workload, CheckState.REJECTED)
    # Kueue resets a rejected check, and copies its message into the eviction.
    if rejection or (workload.was_rejected and not workload.is_active):
        cause = rejection.message if rejection else eviction["message"]
        advice = f"Fix the cause first, unless that takes a new job. {_REACTIVATE}"
        message = _sentence("It was rejected", cause)
        return JobStatus(JobState.STOPPED, "Rejected", message, advice=advice)
    if workload.is_active:
        return _on_hold(workload, worker)
    message = _sentence("It is deactivated", eviction.get("message", ""))
    if worker:
        message += f" Its copy on {worker} has yet to be removed."
    return JobStatus(JobState.STOPPED, "Deactivated", message, worker, _REACTIVATE)


def _on_hold(workload: Workload, worker: str) -> JobStatus | None:
    """Kueue does this to a StatefulSet that is scaled to zero, and to an invalid RayJob."""
    quota = condition_of(workload.json, "QuotaReserved") or {}
    if quota.get("reason") != "OnHold":
        return None
    message = _sentence("It is on hold, and is not waiting for quota", quota["message"])
    return JobStatus(JobState.STOPPED, "OnHold", message, worker)


def _evicted_from(workload: Workload, worker: str, is_unreachable: bool) -> JobStatus:
    if is_unreachable:
        message = (
            f"It was evicted, but {worker} is unreachable and may still run it. "
            "It waits, so that it does not run twice."
        )
        return JobStatus(JobState.WAITING, "ClaimHeld", message, worker, _UNREACHABLE_ADVICE)
    cause = (workload.condition("Evicted") or {}).get("message", "")
    message = _sentence(f"It was evicted from {worker}", cause.removeprefix("Previously: "))
    advice = f"It is placed again once {worker} confirms that its copy is gone."
    return JobStatus(JobState.WAITING, "Evicted", message, worker, advice)


def _without_quota(workload: Workload) -> JobStatus:
    cause = workload.why_no_quota or ""
    if check := next((c for c in workload.checks if is_backing_off(workload, c.name)), None):
        advice = "It holds no quota meanwhile, and is queued again when a worker could take it."
        return _waiting("Unplaceable", _sentence(check.message), advice)
    if eviction := workload.eviction:
        message = _sentence("It was evicted", eviction["message"])
        if cause and cause != eviction["message"]:
            message += " " + _sentence("Now it waits for quota on the manager", cause)
        due = workload.status.get("requeueState", {}).get("requeueAt")
        advice = f"Kueue queues it again at {due}." if due else "Kueue queues it again."
        return _waiting("Evicted", message, advice)
    subject = "Its growth" if workload.replaces else "It"
    message = _sentence(f"{subject} waits for quota on the manager", cause)
    queue = workload.spec.get("queueName", "")
    advice = f"No worker is asked until Kueue gives it quota from LocalQueue {queue}."
    return _waiting("NoQuota", message, advice)


def _placed(workload: Workload, worker: str, wait: Wait | None, is_unreachable: bool) -> JobStatus:
    is_growing = bool(workload.replaces and not workload.attempt and not workload.is_admitted)
    state = JobState.RUNNING if workload.is_admitted or is_growing else JobState.STARTING
    # Placement's message is out of date once the job has a worker.
    problem = wait.message_on(workload) if wait and wait.reason is not WaitReason.PLACING else ""
    if is_unreachable:
        message = f"It was last seen on {worker}, which is unreachable."
        message += f" {_sentence(problem)}" if problem else ""
        return JobStatus(state, "WorkerUnreachable", message, worker, _UNREACHABLE_ADVICE)
    if not problem and true_condition(workload.json, "WaitingForReplacementPods"):
        problem = "It waits for Pods to replace those that failed"
    if is_growing:
        reason, lead = "Growing", f"It runs on {worker} at its old size."
    elif state is JobState.RUNNING:
        reason, lead = "Impaired" if problem else "Running", f"It runs on {worker}."
    else:
        reason, lead = "Starting", f"It was admitted on {worker}, and is being started there."
    return JobStatus(state, reason, f"{lead} {_sentence(problem)}" if problem else lead, worker)


def _not_dispatched(workload: Workload, is_held: bool | None) -> JobStatus:
    cause, remedy = bypass_of(workload)
    if is_held:
        message = f"No controller will start it. {cause}"
        return JobStatus(JobState.STOPPED, "Stranded", message, advice=remedy)
    if not has_flavor(workload):
        state = JobState.WAITING if is_held is None else JobState.RUNNING
        advice = f"If it was meant for a worker, none will run it. {remedy}"
        return JobStatus(state, "NotDispatched", cause, advice=advice)
    message = "It runs on the manager itself, since its queue is not dispatched."
    return JobStatus(JobState.RUNNING, "NotDispatched", message)


def _unplaced(workload: Workload, wait: Wait | None) -> JobStatus:
    pending = [check for check in workload.checks if check.state != CheckState.READY]
    if len(pending) > 1:
        checks = ", ".join(f"{c.name} ({c.message})" if c.message else c.name for c in pending)
        advice = "A worker is chosen once all but the dispatcher's own are Ready."
        message = f"It waits for admission checks {checks}."
        return _waiting("OtherChecks", message, advice)
    if not pending:
        return _waiting("Pending", "It has quota, and waits for Kueue to admit it.")
    [check] = pending
    if wait and wait.placement:
        return _in_placement(wait.placement)
    if wait and wait.reason is WaitReason.HELD:
        return _waiting("Held", _sentence(check.message))
    if check.message and (wait or not _is_reset(workload, check)):
        return _waiting("Pending", _sentence(check.message))
    message = f"It has quota on the manager, and admission check {check.name} has yet to answer."
    advice = "If this lasts, check that the dispatcher runs: dispatcher doctor"
    return _waiting("Pending", message, advice)


def _in_placement(record: PlacementRecord) -> JobStatus:
    if cause := record.failure or record.held_for:
        return _waiting("Held", _sentence("Placement holds it", cause))
    if record.has_no_candidate:
        causes = "; ".join(
            each.message if each.plugin in _BUILT_IN_PLUGINS else each.reason
            for each in record.refusals
        )
        message = _sentence("No worker is eligible", causes or "none is configured")
        return _waiting("NoEligibleWorker", message, "It waits until the job or the fleet changes.")
    if preempting := [n.cluster for n in record.nominees if n.state is NomineeState.PREEMPTING]:
        message = f"It waits for other jobs to be preempted on {' or '.join(preempting)}."
        return _waiting("Nominated", message)
    if undecided := [n.cluster for n in record.nominees if n.state not in _WITHOUT_ROOM]:
        message = f"It is offered to {', '.join(undecided)}, and waits to be admitted."
        return _waiting("Nominated", message)
    if full := [each for each in record.nominees if each.lacking]:
        resources = " and ".join(dict.fromkeys(name for each in full for name in each.lacking))
        message = f"It waits for free {resources} on {' or '.join(n.cluster for n in full)}."
    else:
        causes = "; ".join(dict.fromkeys(each.message for each in record.nominees))
        message = _sentence("No worker has taken it yet", causes)
    return _waiting("Refused", message, "It starts on the first eligible worker that admits it.")


def _waiting(reason: str, message: str, advice: str = "") -> JobStatus:
    return JobStatus(JobState.WAITING, reason, message, advice=advice)


def _is_reset(workload: Workload, check: Check) -> bool:
    """Whether the message is Kueue's own, from resetting the check at an eviction."""
    return workload.attempt > 0 and "eviction" in check.message


def _check_in(workload: Workload, state: CheckState) -> Check | None:
    return next((check for check in workload.checks if check.state == state), None)


def _sentence(lead: str, cause: str = "") -> str:
    text = (f"{lead}: {cause}" if cause else lead).rstrip(". ")
    return text if text.endswith("?") else f"{text}."
