"""Where a job is, or why it waits, from its Workload alone.

What the dispatcher did is read from its records. Its messages are shown, but decide nothing. So a
Workload that has no record of the current attempt gets a general reason, such as `Pending`.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from dispatcher.jobs.adapter import Outcome
from dispatcher.kube.meta import condition_of, is_terminating, labels_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.checks import bypass_of, has_flavor
from dispatcher.kueue.pods_record import PodsRecord, TroubleCode
from dispatcher.kueue.records import (
    BadClaim,
    Claim,
    PreemptionTurn,
    Wait,
    WaitReason,
    may_be_starting,
    pods_of,
)
from dispatcher.kueue.waiting import could_ever_fit, is_preempting, lacks_local_queue
from dispatcher.kueue.workload import Check, CheckState, NoQuota, Workload
from dispatcher.telemetry.text import sentence
from dispatcher.tools.status import pods
from dispatcher.tools.status.evictions import (
    FROM_THE_BEGINNING,
    cause_in,
    describe_eviction,
    has_run_before,
)
from dispatcher.tools.status.wait_causes import WaitCause, cause_of_wait, preempting_on

# Kueue's reasons for a Workload that is in no queue. It gives the first for all, unless its gate
# UnadmittedWorkloadsObservability is on.
_INADMISSIBLE = ("Inadmissible", NoQuota.MISCONFIGURED, "Suspended")
_KUEUES_DEACTIVATED = "The workload is deactivated due to "
_OUTAGE = (
    "Tell an administrator if this lasts. It moves only once the worker has not answered at all "
    "for workerLostTimeout, if another could hold it and its on-worker-lost is not Wait."
)
_INACTIVE_QUEUE = (
    "If this lasts, tell an administrator. A queue is inactive while it is stopped, and while none "
    "of its workers is active."
)
_REACTIVATE = "To queue it again, set its Workload's spec.active to true:"
_SLOW_START = "A large image, a volume or an init container can take minutes."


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
    warning: bool = False
    """Whether something is wrong. Waiting for room is not."""
    command: str = ""
    """One that the advice leads up to."""
    is_in_placement: bool = False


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
        warning=True,
    )


def job_status(
    workload: Workload, inactive: Container[str], is_held: bool | None, now: float
) -> JobStatus:
    """`inactive` names the workers that are so, if the user may read that.

    `is_held` says whether the job is kept from running on the manager, as by `managedBy`. It is
    None if the job was not read. `now` is a Unix time.
    """
    status = _status_of(workload, inactive, is_held, now)
    if status.state is JobState.WAITING and has_run_before(workload):
        return replace(status, advice=f"{FROM_THE_BEGINNING} {status.advice}".strip())
    return status


def is_in_placement(workload: Workload) -> bool:
    """Whether its placement record is what it waits for. One can outlast that by a write."""
    return _status_of(workload, (), None, now=0).is_in_placement


def _status_of(
    workload: Workload, inactive: Container[str], is_held: bool | None, now: float
) -> JobStatus:
    try:
        claim = Claim.on(workload)
    except BadClaim as error:
        return JobStatus(JobState.STOPPED, "BadClaim", sentence(f"Its {error}"), warning=True)
    claim = claim if claim and claim.stands else None
    worker = workload.cluster_name or (claim.cluster if claim else "")
    if workload.finish:
        record = pods_of(workload)
        verdict = {"reason": "Failed"} if _has_failed_for_good(workload, record) else {}
        return _finished(workload.finish | verdict, worker, record)
    if stopped := _stopped(workload, worker):
        return stopped
    wait = Wait.on(workload)
    outage = f"Worker {worker} is inactive." if worker in inactive else None
    if wait and wait.reason is WaitReason.WORKER_UNREACHABLE:
        outage = sentence(wait.message_on(workload))
    lacks_quota = workload.eviction or not workload.has_quota
    if claim and (lacks_quota or claim.attempt != workload.attempt):
        return _evicted_from(workload, claim.cluster, outage)
    if lacks_quota:
        return _without_quota(workload)
    if retry := _check_in(workload, CheckState.RETRY):
        cause = cause_in(retry.message) or f"Admission check {retry.name} asks for another try"
        return _waiting("Evicted", sentence(cause))
    if not worker:
        return _unplaced(workload, wait, is_held)
    status = _placed(workload, worker, wait, now)
    if outage is None:
        return status
    message = f"It was last seen on {worker}. {outage}"
    return JobStatus(status.state, "WorkerUnreachable", message, worker, _OUTAGE, warning=True)


def _has_failed_for_good(workload: Workload, record: PodsRecord | None) -> bool:
    """Kueue says that a group has succeeded even if no Pod replaced one that failed."""
    if not (record and record.is_final):
        return False
    return record.counts.succeeded < sum(workload.counts.values())


def _finished(finish: Json, worker: str, record: PodsRecord | None = None) -> JobStatus:
    where = f" on {worker}" if worker else ""
    if finish["reason"] == "Succeeded":
        return JobStatus(JobState.SUCCEEDED, "Succeeded", f"It succeeded{where}.", worker)
    message, advice = sentence(f"It failed{where}", finish["message"]), ""
    if record and record.troubles:
        trouble = pods.culprit_in(record) or record.troubles[0]
        message = sentence(f"It failed{where}", pods.describe_failure(trouble))
        message += f" {sentence(finish['message'])}" if finish["message"] else ""
        advice = pods.advice_on(trouble, worker)
    return JobStatus(JobState.FAILED, finish["reason"], message, worker, advice, warning=True)


def _stopped(workload: Workload, worker: str) -> JobStatus | None:
    if is_terminating(workload.json):
        return JobStatus(JobState.STOPPED, "Deleted", "Its Workload is being deleted.", worker)
    eviction = workload.eviction or {}
    namespace, name = workload.key
    patch = """--type=merge -p '{"spec":{"active":true}}'"""
    # With its group, since Kubernetes has a Workload too.
    command = f"kubectl patch {api.WORKLOADS} {name} -n {namespace} {patch}"
    stopped = partial(JobStatus, JobState.STOPPED, command=command)
    rejection = _check_in(workload, CheckState.REJECTED)
    # Kueue resets a rejected check, and copies its message into the eviction.
    if rejection or (workload.was_rejected and not workload.is_active):
        cause = rejection.message if rejection else cause_in(eviction["message"])
        advice = f"Fix the cause first, unless that takes a new job. {_REACTIVATE}"
        message = sentence("It was rejected", cause)
        return stopped("Rejected", message, advice=advice, warning=True)
    if workload.is_active:
        return _on_hold(workload, worker)
    # An earlier eviction's message stays if the job was waiting when it was deactivated.
    has_cause = eviction.get("reason", "").startswith("DeactivatedDueTo")
    cause = eviction["message"].removeprefix(_KUEUES_DEACTIVATED) if has_cause else ""
    message = sentence("It was deactivated", cause)
    if worker:
        message += f" Its copy on {worker} has yet to be removed."
    return stopped("Deactivated", message, worker, _REACTIVATE)


def _on_hold(workload: Workload, worker: str) -> JobStatus | None:
    """Kueue does this to a StatefulSet that is scaled to zero, and to an invalid RayJob."""
    quota = condition_of(workload.json, "QuotaReserved") or {}
    if quota.get("reason") != "OnHold":
        return None
    message = sentence("It is on hold, and is not waiting for quota", quota["message"])
    return JobStatus(JobState.STOPPED, "OnHold", message, worker)


def _evicted_from(workload: Workload, worker: str, outage: str | None) -> JobStatus:
    if outage is not None:
        message = f"It was evicted, and waits so that it does not run twice. {outage}"
        return JobStatus(JobState.WAITING, "ClaimHeld", message, worker, _OUTAGE, warning=True)
    message = describe_eviction(
        f"It was evicted from {worker}", workload.condition("Evicted") or {}
    )
    advice = f"It is placed again once {worker} confirms that its copy is gone."
    return JobStatus(JobState.WAITING, "Evicted", message, worker, advice)


def _without_quota(workload: Workload) -> JobStatus:
    cause, reason = workload.why_no_quota or "", workload.no_quota_reason or NoQuota.PENDING
    if check := next((c for c in workload.checks if is_backing_off(workload, c.name)), None):
        advice = "It is queued again by itself once the job or the fleet has changed."
        return _waiting("Unplaceable", sentence(check.message), advice, warning=True)
    queue = workload.spec.get("queueName", "")
    if reason in _INADMISSIBLE:
        return _inadmissible(workload, cause)
    if is_preempting(workload):
        return _waiting_for(preempting_on("the manager"))
    if eviction := workload.eviction:
        message = describe_eviction("It was evicted", eviction)
        if cause and cause != eviction["message"]:
            now = sentence("Now it waits for quota on the manager", cause)
            return _waiting("Evicted", f"{message} {now}")
        due = workload.status.get("requeueState", {}).get("requeueAt")
        advice = f"Kueue queues it again at {due}." if due else "Kueue queues it again."
        return _waiting("Evicted", message, advice)
    subject = "Its growth" if workload.replaces else "It"
    message = sentence(f"{subject} waits for quota on the manager", cause)
    if could_ever_fit(cause, reason) is False:
        advice = f"Queue {queue} could not admit it even when idle. Change the job, or its queue."
        return _waiting("NoQuota", message, advice, warning=True)
    advice = f"No worker is asked until Kueue gives it quota from LocalQueue {queue}."
    return _waiting("NoQuota", message, advice)


def _inadmissible(workload: Workload, cause: str) -> JobStatus:
    message = sentence("Kueue cannot queue it", cause)
    status = _waiting("Inadmissible", message, _INACTIVE_QUEUE, warning=True)
    if not lacks_local_queue(workload):
        return status
    advice = f"Correct its label {api.QUEUE_NAME}. To list the queues:"
    command = f"kubectl get localqueues -n {workload.key.namespace}"
    return replace(status, advice=advice, command=command)


def _placed(workload: Workload, worker: str, wait: Wait | None, now: float) -> JobStatus:
    """Placement's message is out of date once the job has a worker."""
    problem = wait.message_on(workload) if wait and wait.reason is not WaitReason.PLACING else ""
    if workload.is_admitted:
        status = _admitted(workload, worker, now)
    elif workload.replaces and not workload.attempt:
        message = f"It runs on {worker} at its old size."
        status = JobStatus(JobState.RUNNING, "Growing", message, worker)
    else:
        status = _starting(worker, "is being started there")
    if status.reason == "Running" and true_condition(workload.json, "WaitingForReplacementPods"):
        problem = problem or "It waits for Pods to replace those that failed"
    if not problem:
        return status
    return replace(
        status,
        reason="Impaired" if status.reason == "Running" else status.reason,
        message=f"{status.message} {sentence(problem)}",
        warning=status.warning or status.reason != "Growing",
    )


def _admitted(workload: Workload, worker: str, now: float) -> JobStatus:
    record = pods_of(workload)
    if record and record.is_visible:
        return _by_pods(workload, record, worker)
    # Nobody records the Pods of a job that MultiKueue runs, and those are the ones without a claim.
    is_watched = not record and workload.condition(names.CLAIMED) is not None
    ready = workload.condition("PodsReady") or {}
    if workload.pod_sets_digest and may_be_starting(workload, now):
        # Its PodsReady is our own, and may say only that its copy was started.
        return _starting(worker, "is being started there")
    if is_watched:
        is_starting = ready.get("status") != "True" and may_be_starting(workload, now)
    else:
        is_starting = ready.get("reason") == "WaitForStart"
    if is_starting and not workload.replaces:
        return _starting(worker, "its Pods are not all ready yet")
    return JobStatus(JobState.RUNNING, "Running", f"It runs on {worker}.", worker)


def _by_pods(workload: Workload, record: PodsRecord, worker: str) -> JobStatus:
    runs = pods.any_runs(record)
    state = JobState.RUNNING if runs else JobState.STARTING
    if record.troubles:
        first = record.troubles[0]
        lead = f"It runs on {worker}, but" if runs else f"On {worker},"
        message, advice = sentence(f"{lead} {pods.describe(first)}"), pods.advice_on(first, worker)
        if first.code is TroubleCode.NOT_CREATED and not record.counts.total:
            advice = f"{advice} Meanwhile it moves to another worker if it can."
        return JobStatus(state, first.code.value, message, worker, advice, warning=True)
    if runs:
        message = f"It runs on {worker}, where more of its Pods are starting."
        return JobStatus(state, "Impaired", message, worker)
    if record.counts.total:
        return _starting(worker, "its Pods are starting", _SLOW_START)
    advice = (
        f"If this lasts, have an administrator check that this kind's controller runs on {worker}."
    )
    if workload.pod_sets_digest:  # no Kueue unsuspends such a job
        advice += " A field of the job's own may also pause it."
    return _starting(worker, "has no Pods there yet", advice)


def _starting(worker: str, progress: str, advice: str = "") -> JobStatus:
    message = f"It was admitted on {worker}, and {progress}."
    return JobStatus(JobState.STARTING, "Starting", message, worker, advice)


def _not_dispatched(workload: Workload, is_held: bool | None) -> JobStatus:
    cause, remedy = bypass_of(workload)
    if is_held:
        message = f"No controller will start it. {cause}"
        return JobStatus(JobState.STOPPED, "Stranded", message, advice=remedy, warning=True)
    if not has_flavor(workload):
        state = JobState.WAITING if is_held is None else JobState.RUNNING
        advice = f"If it was meant for a worker, none will run it. {remedy}"
        return JobStatus(state, "NotDispatched", cause, advice=advice, warning=True)
    message = "It runs on the manager itself, since its queue is not dispatched."
    return JobStatus(JobState.RUNNING, "NotDispatched", message)


def _unplaced(workload: Workload, wait: Wait | None, is_held: bool | None) -> JobStatus:
    if workload.is_admitted:
        return _not_dispatched(workload, is_held)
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
        status = _waiting_for(cause_of_wait(wait.placement, PreemptionTurn.on(workload)))
        return replace(status, is_in_placement=True)
    if wait and wait.reason is WaitReason.HELD:
        return _waiting("Held", sentence(check.message), warning=True)
    if check.message and (wait or not _is_reset(workload, check)):
        is_fault = wait is not None and wait.reason is WaitReason.FAULT
        return _waiting("Pending", sentence(check.message), warning=is_fault)
    message = f"It has quota on the manager, and admission check {check.name} has yet to answer."
    advice = "If this lasts, check that the dispatcher runs: dispatcher doctor"
    return _waiting("Pending", message, advice)


def _waiting_for(cause: WaitCause) -> JobStatus:
    return _waiting(cause.reason, cause.message, cause.advice, warning=cause.warning)


def _waiting(reason: str, message: str, advice: str = "", *, warning: bool = False) -> JobStatus:
    return JobStatus(JobState.WAITING, reason, message, advice=advice, warning=warning)


def _is_reset(workload: Workload, check: Check) -> bool:
    """Whether the message is Kueue's own, from resetting the check at an eviction."""
    return workload.attempt > 0 and "eviction" in check.message


def _check_in(workload: Workload, state: CheckState) -> Check | None:
    return next((check for check in workload.checks if check.state == state), None)
