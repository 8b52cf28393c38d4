"""The changes that Kueue makes to a Workload's status, each as a function of the Workload."""

from collections.abc import Set
from datetime import UTC, datetime, timedelta

from dispatcher.kube.meta import (
    condition_of,
    new_condition,
    status_of,
    timestamp,
    true_condition,
    with_entry,
)
from dispatcher.kube.resources import Json
from dispatcher.sandbox.kueue_standin.configuration import RequeuingStrategy

FIELD_MANAGER = "kueue-admission"

_APPLIED_FIELDS = (
    "admission",
    "admissionChecks",
    "clusterName",
    "nominatedClusterNames",
    "requeueState",
    "resourceRequests",
    "accumulatedPastExecutionTimeSeconds",
    "schedulingStats",
    "unhealthyNodes",
    "preemptionGates",
)
_APPLIED_CONDITIONS = (
    "QuotaReserved",
    "Admitted",
    "Evicted",
    "Preempted",
    "Requeued",
    "DeactivationTarget",
    "Finished",
    "PodsReady",
    "BlockedOnPreemptionGates",
)


def as_applied(workload: Json, *, conditional: bool = True) -> Json:
    """The fields that Kueue sends in every apply, whoever set them. It releases those it omits."""
    status = status_of(workload)
    fields = {name: status[name] for name in _APPLIED_FIELDS if status.get(name)}
    conditions = [c for c in status.get("conditions", ()) if c["type"] in _APPLIED_CONDITIONS]
    identity = ["namespace", "name", "uid", *(["resourceVersion"] if conditional else [])]
    return {
        "apiVersion": workload["apiVersion"],
        "kind": workload["kind"],
        "metadata": {name: workload["metadata"][name] for name in identity},
        "status": {**fields, "conditions": conditions},
    }


def has(workload: Json, condition: str) -> bool:
    return true_condition(workload, condition) is not None


def is_active(workload: Json) -> bool:
    return bool(workload["spec"].get("active", True))


def is_on_hold(workload: Json) -> bool:
    return (condition_of(workload, "QuotaReserved") or {}).get("reason") == "OnHold"


def has_closed_gate(workload: Json) -> bool:
    """A preemption gate that the status does not mention is closed."""
    states = status_of(workload).get("preemptionGates", ())
    opened = {each["name"] for each in states if each["position"] == "Open"}
    return any(each["name"] not in opened for each in workload["spec"].get("preemptionGates", ()))


def checks_of(workload: Json, state: str | None = None) -> list[Json]:
    checks = status_of(workload).get("admissionChecks", ())
    return [check for check in checks if state in (None, check["state"])]


def requeue_time_of(workload: Json) -> datetime | None:
    moment = status_of(workload).get("requeueState", {}).get("requeueAt")
    return datetime.fromisoformat(moment) if moment else None


def retry_time_of(workload: Json) -> datetime | None:
    """The latest that a check in state Retry asks for."""
    moments = (
        datetime.fromisoformat(check["lastTransitionTime"]) + timedelta(seconds=seconds)
        for check in checks_of(workload, "Retry")
        if (seconds := check.get("requeueAfterSeconds"))
    )
    return max(moments, default=None)


def pending_check(name: str, message: str = "") -> Json:
    return {"name": name, "state": "Pending", "message": message, "lastTransitionTime": timestamp()}


def with_fields(workload: Json, **fields: object) -> Json:
    """A field that is given as None is removed."""
    status = {**status_of(workload), **fields}
    return {**workload, "status": {k: value for k, value in status.items() if value is not None}}


def with_condition(workload: Json, kind: str, holds: bool, reason: str, message: str) -> Json:
    condition = new_condition(workload, kind, holds, reason, message)
    conditions = with_entry(status_of(workload).get("conditions"), condition, key="type")
    return with_fields(workload, conditions=conditions)


def without_condition(workload: Json, kind: str) -> Json:
    conditions = status_of(workload).get("conditions", ())
    return with_fields(workload, conditions=[each for each in conditions if each["type"] != kind])


def reserved(workload: Json, admission: Json, required_checks: Set[str] = frozenset()) -> Json:
    """It is not admitted while it lacks one of the checks that its flavors require."""
    message = f"Holds quota in ClusterQueue {admission['clusterQueue']}"
    workload = with_fields(workload, admission=admission, resourceRequests=None)
    workload = with_condition(workload, "QuotaReserved", True, "QuotaReserved", message)
    for kind in ("Evicted", "Preempted", "BlockedOnPreemptionGates"):
        if past := true_condition(workload, kind):
            message = f"Previously: {past['message']}"
            workload = with_condition(workload, kind, False, "QuotaReserved", message)
    present = {check["name"] for check in checks_of(workload)}
    return admitted_if_due(workload) if required_checks <= present else workload


def admitted_if_due(workload: Json) -> Json:
    assignments = status_of(workload).get("admission", {}).get("podSetAssignments", ())
    due = (
        has(workload, "QuotaReserved")
        and checks_of(workload) == checks_of(workload, "Ready")
        and all(each.get("delayedTopologyRequest") != "Pending" for each in assignments)
    )
    if not due or has(workload, "Admitted"):
        return workload
    return with_condition(workload, "Admitted", True, "Admitted", "Admitted")


def without_quota(workload: Json, reason: str, message: str) -> Json:
    workload = with_fields(workload, admission=None)
    if has(workload, "Admitted"):
        workload = with_condition(workload, "Admitted", False, "NoReservation", "Holds no quota")
    return with_condition(workload, "QuotaReserved", False, reason, message)


def blocked(workload: Json, message: str) -> Json:
    return with_condition(workload, "BlockedOnPreemptionGates", True, "PreemptionGated", message)


def evicted(workload: Json, reason: str, message: str, cause: str = "") -> Json:
    """Quota stays: the job's controller gives it up, once the job has stopped."""
    full_reason = f"{reason}DueTo{cause}" if reason == "Deactivated" and cause else reason
    return with_fields(
        with_condition(workload, "Evicted", True, full_reason, message),
        clusterName=None,
        nominatedClusterNames=None,
        admissionChecks=[_reset(check) for check in checks_of(workload)] or None,
        schedulingStats={"evictions": _evictions_with_one_more(workload, reason, cause)},
    )


def preempted(workload: Json, message: str) -> Json:
    workload = with_condition(workload, "Preempted", True, "InClusterQueue", message)
    return evicted(workload, "Preempted", message)


def with_requeue_time(workload: Json, moment: datetime | None) -> Json:
    state = {k: v for k, v in status_of(workload).get("requeueState", {}).items() if k == "count"}
    if moment:
        state["requeueAt"] = moment.strftime("%Y-%m-%dT%H:%M:%SZ")
    return with_fields(workload, requeueState=state or None)


def timed_out(workload: Json, cause: str, backoff: RequeuingStrategy) -> Json:
    """Evicted because its Pods are not ready. Each time, it waits twice as long to be requeued."""
    count = status_of(workload).get("requeueState", {}).get("count", 0)
    seconds = min(backoff.backoff_base_seconds * 2**count, backoff.backoff_max_seconds)
    workload = with_fields(workload, requeueState={"count": count + 1})
    workload = with_requeue_time(workload, datetime.now(UTC) + timedelta(seconds=seconds))
    return evicted(workload, "PodsReadyTimeout", "Its Pods were not ready in time", cause)


def released(workload: Json, eviction: Json, *, requeues: bool = True) -> Json:
    """A preempted Workload is requeued at once. Others wait for their own controller."""
    reason, message = eviction["reason"], eviction["message"]
    is_requeued = requeues and reason == "Preempted"
    workload = with_condition(workload, "Requeued", is_requeued, reason, message)
    return without_quota(workload, "Pending", message)


def finished(workload: Json, reason: str, message: str) -> Json:
    return with_condition(workload, "Finished", True, reason, message)


def _reset(check: Json) -> Json:
    if check["state"] == "Pending":
        return check
    fresh = pending_check(check["name"], f"Was {check['state']} before the eviction")
    if "requeueAfterSeconds" in check:
        fresh["requeueAfterSeconds"] = check["requeueAfterSeconds"]
    if check["state"] == "Retry":
        fresh["retryCount"] = check.get("retryCount", 0) + 1
    return fresh


def _evictions_with_one_more(workload: Json, reason: str, cause: str) -> list[Json]:
    entries = status_of(workload).get("schedulingStats", {}).get("evictions", ())
    counts = {(each["reason"], each["underlyingCause"]): each["count"] for each in entries}
    counts[reason, cause] = counts.get((reason, cause), 0) + 1
    return [
        {"reason": reason, "underlyingCause": cause, "count": count}
        for (reason, cause), count in counts.items()
    ]
