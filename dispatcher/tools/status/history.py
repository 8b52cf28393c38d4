"""What has happened to a Workload, from its conditions and the events that regard it.

A condition lasts, but tells only of its latest change. Events tell of each, for about an hour.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from dispatcher.kube.meta import condition_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import messages, names
from dispatcher.kueue.records import BadClaim, Claim, moved_from
from dispatcher.kueue.workload import Workload

# Times are in whole seconds, so these lists order the steps that share a second.
_STARTING = (
    "Created",
    "Pending",
    "QuotaReserved",
    "Nominated",
    "Claimed",
    "Dispatched",
    "Admitted",
    "PodsReady",
)
_STOPPING = (
    "WorkerLost",
    "Redispatching",
    "Descheduled",
    "Rejected",
    "AdmissionCheckRejected",
    "Preempted",
    "Evicted",
    "Released",
    "Requeued",
)
_ORDER = (*_STARTING, *_STOPPING, "Finished")
_SAME_STEP_SECONDS = 2


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    time: str
    """RFC 3339, in whole seconds."""
    reason: str
    message: str
    warning: bool = False
    count: int = 1


def history_of(workload: Workload, events: Iterable[Json]) -> list[HistoryEntry]:
    """Oldest first. An event that repeats a condition is left out."""
    conditions = list(_from_conditions(workload))
    entries = conditions.copy()
    for event in sorted(events, key=_time_of):
        entry = _from_event(event)
        if not (_is_for_multikueue(event) or any(_repeats(entry, each) for each in conditions)):
            entries.append(entry)
    if not any(each.reason == "Descheduled" for each in entries):  # the event says more
        entries += _moves(workload)
    # Kueue turns Evicted to False when a new attempt gets quota.
    evicted = condition_of(workload.json, "Evicted")
    restart = evicted["lastTransitionTime"] if evicted and evicted["status"] == "False" else None
    if evicted and restart and not any(each.reason.startswith("Evicted") for each in entries):
        entries.append(HistoryEntry(restart, "Evicted", evicted["message"], warning=True))

    def order(entry: HistoryEntry) -> tuple[str, bool, int]:
        is_of_new_attempt = entry.time == restart and not entry.reason.startswith(_STOPPING)
        return entry.time, is_of_new_attempt and entry.reason != "Created", _rank(entry)

    return sorted(entries, key=order)


def evictions_of(workload: Workload) -> dict[str, int]:
    """How often it was evicted, by reason."""
    counts: dict[str, int] = {}
    for each in workload.status.get("schedulingStats", {}).get("evictions") or ():
        counts[each["reason"]] = counts.get(each["reason"], 0) + each["count"]
    return counts


def _from_conditions(workload: Workload) -> Iterator[HistoryEntry]:
    created = workload.json["metadata"]["creationTimestamp"]
    yield HistoryEntry(created, "Created", f"Queued in {workload.spec.get('queueName', '')}")
    for kind in ("QuotaReserved", "Admitted", "PodsReady", "Evicted", "Requeued", "Finished"):
        if condition := true_condition(workload.json, kind):
            message = condition["message"] or condition["reason"]
            if kind == "Admitted" and workload.cluster_name:
                message = f"Admitted on {workload.cluster_name}"
            is_bad = kind in ("Evicted", "Finished") and condition["reason"] != "Succeeded"
            yield HistoryEntry(condition["lastTransitionTime"], kind, message, is_bad)
    with suppress(BadClaim):
        if claim := Claim.on(workload):
            time = (workload.condition(names.CLAIMED) or {})["lastTransitionTime"]
            if claim.stands:
                yield HistoryEntry(time, "Claimed", f"Only {claim.cluster} may run it")
            else:
                message = f"It no longer counts as running on {claim.cluster}"
                yield HistoryEntry(time, "Released", message)


def _moves(workload: Workload) -> Iterator[HistoryEntry]:
    condition = condition_of(workload.json, names.DESCHEDULED)
    if condition and (clusters := moved_from(workload)):
        message = f"Moved from {', '.join(clusters)}, where Pods were unschedulable"
        yield HistoryEntry(condition["lastTransitionTime"], "Descheduled", message, warning=True)


def _from_event(event: Json) -> HistoryEntry:
    count = (event.get("series") or {}).get("count") or event.get("deprecatedCount") or 1
    time = f"{_time_of(event)[:19]}Z"
    is_warning = event.get("type") == "Warning"
    return HistoryEntry(time, event.get("reason", ""), event.get("note", ""), is_warning, count)


def _is_for_multikueue(event: Json) -> bool:
    """Whether it is one of the duplicates that we write in MultiKueue's words."""
    is_ours = event.get("reportingController") == names.REPORTING_CONTROLLER
    return is_ours and event.get("reason") == messages.EVENT_REASON


def _time_of(event: Json) -> str:
    first: str | None = event.get("eventTime") or event.get("deprecatedFirstTimestamp")
    return first or event["metadata"]["creationTimestamp"]


def _repeats(event: HistoryEntry, condition: HistoryEntry) -> bool:
    """Kueue's event for an eviction is `EvictedDueTo...`, and ours for admission `Dispatched`."""
    reason = "Admitted" if event.reason == "Dispatched" else event.reason
    apart = datetime.fromisoformat(event.time) - datetime.fromisoformat(condition.time)
    is_close = abs(apart.total_seconds()) <= _SAME_STEP_SECONDS
    return is_close and reason.startswith(condition.reason)


def _rank(entry: HistoryEntry) -> int:
    """An unknown reason is most likely one of placement's."""
    ranks = (rank for rank, name in enumerate(_ORDER) if entry.reason.startswith(name))
    return next(ranks, _ORDER.index("Nominated"))
