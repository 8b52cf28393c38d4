"""Where a job is or why it waits, in plain words, from its Workload alone."""

import re
from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.jobs.adapter import Outcome
from dispatcher.kube.meta import condition_of, is_terminating, labels_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.checks import bypass_of, has_flavor
from dispatcher.kueue.records import BadClaim, Claim, placement_of
from dispatcher.kueue.workload import Check, CheckState, Workload
from dispatcher.tools.status.account import Account

_BUILT_IN_PLUGIN = re.compile(r"^[A-Z][A-Za-z]+: ")
_LACKING = re.compile(r"(?:no room|insufficient unused quota) for ([^\s,;]+)")
_UNDECIDED = ("has room", "not yet checked", "quota unknown")
_UNTIL_LOST = (
    "It stays while that worker answers in any way, or the fault is in our credentials or proxy. "
    "It goes elsewhere once the worker has been silent for the dispatcher's workerLostTimeout, "
    "if another could hold it and its on-worker-lost is not Wait."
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
        return JobStatus(
            JobState.WAITING,
            "NoWorkload",
            f"Kueue has not made a Workload for it yet, so it is not in line in queue {queue}.",
            advice="If this lasts, check that Kueue runs, and manages this kind and namespace.",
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
    """`unreachable` has the workers that are known to be so.

    `is_held` says whether the job is left to a dispatcher. It is None if the job was not read.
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
    is_ousted = workload.eviction or not workload.has_quota
    if claim and (is_ousted or claim.attempt != workload.attempt):
        return _leaving(workload, claim.cluster, unreachable)
    if is_ousted:
        return _without_quota(workload)
    if retry := _check_in(workload, CheckState.RETRY):
        message = _sentence(retry.message or f"Admission check {retry.name} asks for another try")
        return JobStatus(JobState.WAITING, "Evicted", message)
    if worker:
        return _placed(workload, worker, unreachable)
    return _not_dispatched(workload, is_held) if workload.is_admitted else _unplaced(workload)


def account_of(workload: Workload) -> Account:
    """It is told by its wording, since few users may read which AdmissionCheck is whose."""
    texts = (
        *(check.message for check in workload.checks),
        r.message if (r := placement_of(workload)) else "",
    )
    return next(filter(None, map(Account.parse, texts)), Account())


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
    # Kueue answers a rejection by resetting the check, and keeps its words in the eviction.
    if rejection or (workload.was_rejected and not workload.is_active):
        cause = rejection.message if rejection else eviction["message"]
        advice = f"Fix the cause first. {_REACTIVATE}"
        message = _sentence("It was rejected", cause)
        return JobStatus(JobState.STOPPED, "Rejected", message, advice=advice)
    if workload.is_active:
        return _on_hold(workload, worker)
    message = _sentence("It is deactivated", eviction.get("message", ""))
    if worker:
        message += f" Its copy on {worker} has yet to be removed."
    return JobStatus(JobState.STOPPED, "Deactivated", message, worker, _REACTIVATE)


def _on_hold(workload: Workload, worker: str) -> JobStatus | None:
    """As Kueue leaves a StatefulSet that is scaled to zero, or a RayJob that is not valid."""
    quota = condition_of(workload.json, "QuotaReserved") or {}
    if quota.get("reason") != "OnHold":
        return None
    message = _sentence("It is on hold, and not in line for quota", quota["message"])
    return JobStatus(JobState.STOPPED, "OnHold", message, worker)


def _leaving(workload: Workload, worker: str, unreachable: Container[str]) -> JobStatus:
    if worker in unreachable or _is_said_to_be_unreachable(workload, worker):
        message = (
            f"It was evicted, but {worker} is unreachable and may still run it. "
            "It waits, so that it does not run twice."
        )
        return JobStatus(JobState.WAITING, "ClaimHeld", message, worker, _UNTIL_LOST)
    message = _sentence(f"It was evicted from {worker}", _cause_of_eviction(workload))
    advice = f"It is placed anew once {worker} confirms that its copy is gone."
    return JobStatus(JobState.WAITING, "Evicted", message, worker, advice)


def _without_quota(workload: Workload) -> JobStatus:
    cause = workload.why_no_quota or ""
    if check := next((c for c in workload.checks if is_backing_off(workload, c.name)), None):
        advice = "It holds no quota meanwhile, and is queued again when a worker could take it."
        return JobStatus(JobState.WAITING, "Unplaceable", _sentence(check.message), advice=advice)
    if eviction := workload.eviction:
        message = _sentence("It was evicted", eviction["message"])
        if cause and cause != eviction["message"]:
            message += " " + _sentence("Now it waits for quota on the manager", cause)
        due = workload.status.get("requeueState", {}).get("requeueAt")
        advice = f"Kueue queues it again at {due}." if due else "Kueue queues it again."
        return JobStatus(JobState.WAITING, "Evicted", message, advice=advice)
    subject = "Its growth" if workload.replaces else "It"
    message = _sentence(f"{subject} waits for quota on the manager", cause)
    queue = workload.spec.get("queueName", "")
    advice = f"No worker is asked until Kueue gives it quota from LocalQueue {queue}."
    return JobStatus(JobState.WAITING, "NoQuota", message, advice=advice)


def _placed(workload: Workload, worker: str, unreachable: Container[str]) -> JobStatus:
    is_growing = bool(workload.replaces and not workload.attempt and not workload.is_admitted)
    state = JobState.RUNNING if workload.is_admitted or is_growing else JobState.STARTING
    # These are the dispatcher's remarks that are no account.
    remarks = ("Cannot ", "Waiting ", "An earlier copy ")
    remark = next((c.message for c in workload.checks if c.message.startswith(remarks)), "")
    if worker in unreachable or _is_said_to_be_unreachable(workload, worker):
        message = f"It was last seen on {worker}, which is unreachable."
        message += f" {_sentence(remark)}" if remark else ""
        return JobStatus(state, "WorkerUnreachable", message, worker, _UNTIL_LOST)
    if not remark and true_condition(workload.json, "WaitingForReplacementPods"):
        remark = "It waits for Pods to replace those that failed"
    if is_growing:
        reason, lead = "Growing", f"It runs on {worker} at its old size."
    elif state is JobState.RUNNING:
        reason, lead = "Impaired" if remark else "Running", f"It runs on {worker}."
    else:
        reason, lead = "Starting", f"It was admitted on {worker}, and is being started there."
    return JobStatus(state, reason, f"{lead} {_sentence(remark)}" if remark else lead, worker)


def _not_dispatched(workload: Workload, is_held: bool | None) -> JobStatus:
    cause, remedy = bypass_of(workload)
    if is_held:
        return JobStatus(
            JobState.STOPPED, "Stranded", f"Nobody will start it. {cause}", advice=remedy
        )
    if not has_flavor(workload):
        state = JobState.WAITING if is_held is None else JobState.RUNNING
        advice = f"If it was meant for a worker, none will run it. {remedy}"
        return JobStatus(state, "NotDispatched", cause, advice=advice)
    message = "It runs on the manager itself, since its queue is not dispatched."
    return JobStatus(JobState.RUNNING, "NotDispatched", message)


def _unplaced(workload: Workload) -> JobStatus:
    pending = [check for check in workload.checks if check.state != CheckState.READY]
    if len(pending) > 1:
        checks = ", ".join(f"{c.name} ({c.message})" if c.message else c.name for c in pending)
        advice = "A worker is chosen once all but the dispatcher's own are Ready."
        message = f"It waits for admission checks {checks}."
        return JobStatus(JobState.WAITING, "OtherChecks", message, advice=advice)
    if not pending:
        return JobStatus(
            JobState.WAITING, "Pending", "It has quota, and waits for Kueue to admit it."
        )
    [check] = pending
    if account := Account.parse(check.message):
        return _being_placed(account)
    if check.message and not _is_reset(workload, check):
        return JobStatus(JobState.WAITING, "Pending", _sentence(check.message))
    message = f"It has quota on the manager, and admission check {check.name} has yet to answer."
    advice = "If this lasts, check that the dispatcher runs: dispatcher doctor"
    return JobStatus(JobState.WAITING, "Pending", message, advice=advice)


def _being_placed(account: Account) -> JobStatus:
    if account.waiting:
        return JobStatus(JobState.WAITING, "Held", _sentence("Placement holds it", account.waiting))
    if account.has_no_candidate:
        causes = "; ".join(_BUILT_IN_PLUGIN.sub("", each.reason) for each in account.refusals)
        advice = "It waits until the job or the fleet changes."
        message = _sentence("No worker is eligible", causes or "none is configured")
        return JobStatus(JobState.WAITING, "NoEligibleWorker", message, advice=advice)
    answers = account.nominees.items()
    hopes = [name for name, says in answers if says in _UNDECIDED or "the preemption" in says]
    if hopes or not answers:
        message = f"It is offered to {', '.join(hopes) or 'a worker'}, and waits to be admitted."
        return JobStatus(JobState.WAITING, "Nominated", message)
    causes = "; ".join(dict.fromkeys(account.nominees.values()))
    if lacking := dict.fromkeys(_LACKING.findall(causes)):
        message = f"It waits for free {' and '.join(lacking)} on {' or '.join(account.nominees)}."
    else:
        message = _sentence("No worker has taken it yet", causes)
    advice = "It starts on the first eligible worker that admits it."
    return JobStatus(JobState.WAITING, "Refused", message, advice=advice)


def _is_said_to_be_unreachable(workload: Workload, worker: str) -> bool:
    return any(f'"{worker}" is unreachable' in each.message for each in workload.checks)


def _is_reset(workload: Workload, check: Check) -> bool:
    """Whether the message is only the one that Kueue leaves at an eviction."""
    return workload.attempt > 0 and "eviction" in check.message


def _cause_of_eviction(workload: Workload) -> str:
    message: str = (condition_of(workload.json, "Evicted") or {}).get("message", "")
    return message.removeprefix("Previously: ")


def _check_in(workload: Workload, state: CheckState) -> Check | None:
    return next((check for check in workload.checks if check.state == state), None)


def _sentence(lead: str, cause: str = "") -> str:
    return (f"{lead}: {cause}" if cause else lead).rstrip(". ") + "."
