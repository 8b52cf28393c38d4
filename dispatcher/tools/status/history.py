"""What has happened to a Workload, from its conditions and the events that regard it.

Conditions last, but keep only the latest of each step. Events keep every step, for an hour.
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

# Conditions have whole seconds, and a job takes several steps in one. These give their order.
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
    recorded = list(_recorded(workload))
    told = [_told(event) for event in sorted(events, key=_time_of) if not _is_repeat(event)]
    steps = [*recorded, *(s for s in told if not any(_is_same(s, each) for each in recorded))]
    if not any(step.reason == "Descheduled" for step in steps):  # the event says more
        steps += _moves(workload)
    past = condition_of(workload.json, "Evicted")
    restart = past["lastTransitionTime"] if past and past["status"] == "False" else None
    if past and restart and not any(step.reason.startswith("Evicted") for step in steps):
        steps.append(HistoryEntry(restart, "Evicted", past["message"], warning=True))

    def place(step: HistoryEntry) -> tuple[str, bool, int]:
        is_of_new_attempt = step.time == restart and not step.reason.startswith(_STOPPING)
        return step.time, is_of_new_attempt and step.reason != "Created", _rank(step)

    return sorted(steps, key=place)


def evictions_of(workload: Workload) -> dict[str, int]:
    """How often it was evicted, by reason."""
    counts: dict[str, int] = {}
    for each in workload.status.get("schedulingStats", {}).get("evictions") or ():
        counts[each["reason"]] = counts.get(each["reason"], 0) + each["count"]
    return counts


def _recorded(workload: Workload) -> Iterator[HistoryEntry]:
    queue = workload.spec.get("queueName", "")
    yield HistoryEntry(
        workload.json["metadata"]["creationTimestamp"], "Created", f"Queued in {queue}"
    )
    for kind in ("QuotaReserved", "Admitted", "PodsReady", "Evicted", "Requeued", "Finished"):
        if condition := true_condition(workload.json, kind):
            message = condition["message"] or condition["reason"]
            if kind == "Admitted" and workload.cluster_name:
                message = f"Admitted on {workload.cluster_name}"
            is_bad = kind in ("Evicted", "Finished") and condition["reason"] != "Succeeded"
            yield HistoryEntry(condition["lastTransitionTime"], kind, message, is_bad)
    with suppress(BadClaim):
        if claim := Claim.on(workload):
            conditions = workload.status["conditions"]
            time = next(c["lastTransitionTime"] for c in conditions if c["type"] == names.CLAIMED)
            if claim.stands:
                yield HistoryEntry(time, "Claimed", f"Only {claim.cluster} may run it")
            else:
                yield HistoryEntry(
                    time, "Released", f"It no longer counts as running on {claim.cluster}"
                )


def _moves(workload: Workload) -> Iterator[HistoryEntry]:
    condition = condition_of(workload.json, names.DESCHEDULED)
    if condition and (clusters := moved_from(workload)):
        message = f"Moved from {', '.join(clusters)}, where Pods were unschedulable"
        yield HistoryEntry(condition["lastTransitionTime"], "Descheduled", message, warning=True)


def _told(event: Json) -> HistoryEntry:
    count = (event.get("series") or {}).get("count") or event.get("deprecatedCount") or 1
    time = f"{_time_of(event)[:19]}Z"
    is_warning = event.get("type") == "Warning"
    note = event.get("note", "").partition(" Scores: ")[0]  # the latest are shown beside it
    return HistoryEntry(time, event.get("reason", ""), note, is_warning, count)


def _is_repeat(event: Json) -> bool:
    """Whether it only says in MultiKueue's words what another event of ours says."""
    is_ours = event.get("reportingController") == names.REPORTING_CONTROLLER
    return is_ours and event.get("reason") == messages.EVENT_REASON


def _time_of(event: Json) -> str:
    first: str | None = event.get("eventTime") or event.get("deprecatedFirstTimestamp")
    return first or event["metadata"]["creationTimestamp"]


def _is_same(told: HistoryEntry, recorded: HistoryEntry) -> bool:
    """Kueue's event for an eviction is `EvictedDueTo...`, and ours for admission `Dispatched`."""
    reason = "Admitted" if told.reason == "Dispatched" else told.reason
    apart = datetime.fromisoformat(told.time) - datetime.fromisoformat(recorded.time)
    is_close = abs(apart.total_seconds()) <= _SAME_STEP_SECONDS
    return is_close and reason.startswith(recorded.reason)


def _rank(step: HistoryEntry) -> int:
    """Steps of other names are mostly placement's."""
    ranks = (rank for rank, name in enumerate(_ORDER) if step.reason.startswith(name))
    return next(ranks, _ORDER.index("Nominated"))
