"""Taking a Workload's quota away for a while, and ending that wait early.

A check in Retry with `requeueAfterSeconds` is not enough: Kueue v0.19 evicts the Workload only once
the delay is over. Without the delay it reserves the quota again at once. So one write records what
Kueue would for an eviction by that check, together with the delay. Kueue then frees the quota.
"""

from datetime import datetime, timedelta

from dispatcher.kube.meta import new_condition, timestamp, with_entry
from dispatcher.kube.resources import Json
from dispatcher.kueue.status import KUEUE_FIELD_MANAGER, StatusApply, clip, echo, status_apply
from dispatcher.kueue.workload import CheckState, Workload

EVICTED_BY_CHECK = "AdmissionCheck"


def evict(workload: Workload, check: str, message: str, seconds: int) -> StatusApply:
    now, status = timestamp(), echo(workload)
    evicted = new_condition(workload.json, "Evicted", True, EVICTED_BY_CHECK, clip(message))
    status["conditions"] = with_entry(status.get("conditions"), evicted, key="type")
    status["schedulingStats"] = {"evictions": _counting_one_more(workload)}
    status["requeueState"] = _requeue_state(workload, _after(now, seconds))
    status["nominatedClusterNames"] = []
    reset = {"state": CheckState.PENDING.value, "lastTransitionTime": now}
    ours = {"message": clip(message), "requeueAfterSeconds": seconds}
    status["admissionChecks"] = [
        {"name": each.name, **reset, **(ours if each.name == check else {"message": ""})}
        for each in workload.checks
    ]
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def requeue(workload: Workload, check: str, message: str) -> StatusApply:
    """Kueue queues the Workload again once `requeueAt` has passed."""
    status = echo(workload)
    entry = {**_entry_of(workload, check), "message": clip(message)}
    del entry["requeueAfterSeconds"]
    status["admissionChecks"] = with_entry(status.get("admissionChecks"), entry, key="name")
    status["requeueState"] = _requeue_state(workload, timestamp())
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def is_backing_off(workload: Workload, check: str) -> bool:
    """Whether it waits out the delay that `evict` set, and not that of another check."""
    until = workload.status.get("requeueState", {}).get("requeueAt")
    if not (until and workload.eviction and workload.is_active):
        return False
    entry = _entry_of(workload, check)
    seconds = entry.get("requeueAfterSeconds")
    return seconds is not None and until == _after(entry["lastTransitionTime"], seconds)


def _entry_of(workload: Workload, check: str) -> Json:
    entries: list[Json] = workload.status.get("admissionChecks") or []
    return next((each for each in entries if each["name"] == check), {})


def _requeue_state(workload: Workload, until: str) -> Json:
    return {**workload.status.get("requeueState", {}), "requeueAt": until}


def _after(moment: str, seconds: int) -> str:
    return f"{datetime.fromisoformat(moment) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"


def _counting_one_more(workload: Workload) -> list[Json]:
    counted = workload.status.get("schedulingStats", {}).get("evictions") or ()
    counts = {(each["reason"], each.get("underlyingCause", "")): each["count"] for each in counted}
    counts[EVICTED_BY_CHECK, ""] = counts.get((EVICTED_BY_CHECK, ""), 0) + 1
    return [
        {"reason": reason, "underlyingCause": cause, "count": count}
        for (reason, cause), count in counts.items()
    ]
