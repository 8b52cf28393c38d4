"""What has happened to a Workload, from its conditions and the events that regard it.

A condition lasts, but tells only of its latest change. Events tell of each, for about an hour.
Kueue and the dispatcher both report most steps, so each attempt keeps the report that says most.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from dispatcher.kube.meta import true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import messages, names
from dispatcher.kueue.records import (
    BadClaim,
    Claim,
    MoveCause,
    PreemptionTurn,
    moved_from,
    placement_of,
)
from dispatcher.kueue.workload import CheckState, NoQuota, Workload
from dispatcher.telemetry.text import sentence
from dispatcher.tools.status.evictions import FROM_THE_BEGINNING, cause_in, has_run_before

_EVICTED = "Evicted"
# The reports of one step, of which the first says most.
_ADMISSION = ("Dispatched", "Admitted")
_EVICTION = (
    *("Descheduled", "WorkerLost", "Unplaceable", "Rejected"),
    *("Redispatching", "AdmissionCheckRejected", "Preempted", _EVICTED),
)
_SHOWN_AS = {
    "Dispatched": "Admitted",
    "Redispatching": _EVICTED,
    "AdmissionCheckRejected": "Rejected",
    "Preempted": _EVICTED,
    "PreemptedWorkload": "Preempting",
}
_PLACING = ("Nominated", "Waiting")
_RESERVING = ("RoomReserved", "RoomReleased")
_BEGINNINGS = ("Pending", "QuotaReserved", "Dispatched")
_MOVED_BECAUSE = {
    MoveCause.UNSCHEDULABLE: "were unschedulable",
    MoveCause.NOT_CREATED: "could not be created",
}

# Conditions have whole seconds, so this orders the steps of an attempt that share one.
_OTHER = ""
_ORDER = (
    *(("Created",), ("PreemptedWorkload",), ("Pending",), ("QuotaReserved",)),
    *((*_PLACING, *_RESERVING, "Refused"), ("Preempting",), ("Claimed",), _ADMISSION, (_OTHER,)),
    *(("PodsReady",), ("NotMoved",), _EVICTION, ("Requeued",), ("Finished",)),
)
_RANKS = {reason: rank for rank, reasons in enumerate(_ORDER) for reason in reasons}


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    time: str
    """RFC 3339, in whole seconds."""
    reason: str
    message: str
    warning: bool = False
    count: int = 1


_Attempt = list[HistoryEntry]


def history_of(workload: Workload, events: Iterable[Json]) -> list[HistoryEntry]:
    """Oldest first."""
    reports = [_from_event(e) for e in sorted(events, key=_time_of) if not _is_duplicate(e)]
    attempts = _by_attempt(reports)
    moves = [] if any(each.reason == "Descheduled" for each in reports) else _moves(workload)
    is_told = _has_ended(reports) or (moves and len(moved_from(workload)) >= workload.attempt)
    if not is_told and (eviction := _last_eviction(workload)):
        attempts = _around(eviction, reports, has_restarted=not workload.eviction)
    elif _has_ended(attempts[-1]) and _is_under_way(workload):
        attempts.append([])
    current = list(_from_conditions(workload))
    told = {*(each.reason for each in current), *(_ADMISSION if workload.is_admitted else ())}
    attempts[-1] = [*(each for each in attempts[-1] if each.reason not in told), *current]
    created = workload.json["metadata"]["creationTimestamp"]
    steps = [HistoryEntry(created, "Created", f"Queued in {workload.spec.get('queueName', '')}")]
    steps += moves
    # Where events have expired, the Workload still tells whether there was a run to lose.
    is_cut_short = not any(each.reason == "QuotaReserved" for each in attempts[0])
    for attempt in attempts:
        may_have_run = attempt is attempts[0] and is_cut_short and has_run_before(workload)
        steps += _each_once(attempt, may_have_run=may_have_run)
    return steps


def _by_attempt(reports: Iterable[HistoryEntry]) -> list[_Attempt]:
    attempts: list[_Attempt] = [[]]
    for report in reports:
        is_again = any(each.reason == report.reason for each in attempts[-1])
        if (report.reason in _BEGINNINGS and _has_ended(attempts[-1])) or (
            report.reason in ("QuotaReserved", _EVICTED) and is_again
        ):
            attempts.append([])
        attempts[-1].append(report)
    return attempts


def _around(eviction: HistoryEntry, reports: _Attempt, *, has_restarted: bool) -> list[_Attempt]:
    """For an eviction that no event tells of. A restarted job's last attempt comes after it."""
    if not has_restarted:
        return _by_attempt(sorted([*reports, eviction], key=lambda each: each.time))
    before = [each for each in reports if each.time < eviction.time]
    return [*_by_attempt([*before, eviction]), reports[len(before) :]]


def _has_ended(attempt: _Attempt) -> bool:
    return any(each.reason in _EVICTION for each in attempt)


def _is_under_way(workload: Workload) -> bool:
    """Whether it has quota in an attempt that nothing has ended."""
    is_ending = any(c.state in (CheckState.RETRY, CheckState.REJECTED) for c in workload.checks)
    return workload.has_quota and not (workload.eviction or is_ending)


def _each_once(attempt: _Attempt, *, may_have_run: bool) -> list[HistoryEntry]:
    steps: dict[tuple[str, str], HistoryEntry] = {}
    for entry in attempt:
        earlier = steps.get(key := _step_of(entry))
        if earlier and entry.reason not in _RESERVING:
            repeated = earlier.count if earlier.message == entry.message else 0
            entry = replace(entry, time=earlier.time, count=repeated + entry.count)
        steps[key] = entry
    reasons = {each.reason for each in steps.values()}
    repeats = {r for same in (_ADMISSION, _EVICTION) for r in [r for r in same if r in reasons][1:]}
    has_run = may_have_run or not reasons.isdisjoint(_ADMISSION)
    kept = (each for each in steps.values() if each.reason not in repeats)
    return [_as_shown(each, has_run=has_run) for each in sorted(kept, key=_order)]


def _step_of(entry: HistoryEntry) -> tuple[str, str]:
    """Why a job waits changes often, and only the latest cause matters. So with its room."""
    for reasons in _PLACING, _RESERVING:
        if entry.reason in reasons:
            return reasons[0], ""
    return entry.reason, "" if entry.reason in ("Pending", *_EVICTION) else entry.message


def _as_shown(entry: HistoryEntry, *, has_run: bool) -> HistoryEntry:
    if entry.reason in _EVICTION:
        cause = cause_in(entry.message)
        message = f"{sentence(cause)} {FROM_THE_BEGINNING}" if has_run else cause
        entry = replace(entry, message=message, warning=True, count=1)
    elif entry.reason == "PreemptedWorkload":
        entry = replace(entry, message=cause_in(entry.message))
    return replace(entry, reason=_SHOWN_AS.get(entry.reason, entry.reason))


def _order(entry: HistoryEntry) -> tuple[str, int]:
    return entry.time, _RANKS.get(entry.reason, _RANKS[_OTHER])


def _from_conditions(workload: Workload) -> Iterator[HistoryEntry]:
    """The steps of the latest attempt."""
    for kind in ("QuotaReserved", "Admitted", "PodsReady", "Finished"):
        if condition := true_condition(workload.json, kind):
            message = condition["message"] or condition["reason"]
            if kind == "Admitted" and workload.cluster_name:
                message = f"Admitted on {workload.cluster_name}"
            is_bad = kind == "Finished" and condition["reason"] != "Succeeded"
            yield HistoryEntry(condition["lastTransitionTime"], kind, message, is_bad)
    with suppress(BadClaim):
        claim = Claim.on(workload)
        claim = claim if claim and claim.stands and claim.attempt == workload.attempt else None
        if claim and not workload.is_admitted:
            time = _changed_at(workload, names.CLAIMED)
            yield HistoryEntry(time, "Claimed", f"Only {claim.cluster} may run it")
        yield from _preemption(workload, claim)


def _preemption(workload: Workload, claim: Claim | None) -> Iterator[HistoryEntry]:
    """A worker that ignores gates preempts without a turn. Only the placement record tells."""
    record, turn = placement_of(workload), PreemptionTurn.on(workload)
    clusters = [each.cluster for each in record.nominees if each.has_preempted] if record else []
    # A turn's time is rounded up, so it may be later than the claim's.
    times = [_changed_at(workload, names.PREEMPTION_TURN)] if turn else []
    times += [_changed_at(workload, names.CLAIMED)] if claim else []
    if times and (clusters := clusters or ([turn.cluster] if turn else [])):
        message = f"{' and '.join(clusters)} began to preempt other jobs for it"
        yield HistoryEntry(min(times), "Preempting", message)


def _last_eviction(workload: Workload) -> HistoryEntry | None:
    """Kueue turns Evicted to False when a new attempt gets quota, and so loses its time."""
    if not (evicted := workload.condition(_EVICTED)):
        return None
    time = (workload.condition("Requeued") or evicted)["lastTransitionTime"]
    return HistoryEntry(min(time, evicted["lastTransitionTime"]), _EVICTED, evicted["message"])


def _moves(workload: Workload) -> list[HistoryEntry]:
    if not (clusters := moved_from(workload)):
        return []
    cause = _MOVED_BECAUSE.get(
        (workload.condition(names.DESCHEDULED) or {})["reason"], "were stuck"
    )
    message = f"Moved from {', '.join(clusters)}, where Pods {cause}"
    return [HistoryEntry(_changed_at(workload, names.DESCHEDULED), "Descheduled", message, True)]


def _changed_at(workload: Workload, kind: str) -> str:
    time: str = (workload.condition(kind) or {})["lastTransitionTime"]
    return time


def _from_event(event: Json) -> HistoryEntry:
    count = (event.get("series") or {}).get("count") or event.get("deprecatedCount") or 1
    time = f"{_time_of(event)[:19]}Z"
    reason = event.get("reason", "")
    if reason.startswith("EvictedDueTo"):
        reason = _EVICTED
    elif reason == messages.EVENT_REASON:
        reason = "Dispatched"
    elif reason in list(NoQuota) and event.get("reportingController") != names.REPORTING_CONTROLLER:
        reason = NoQuota.PENDING.value
    return HistoryEntry(time, reason, event.get("note", ""), event.get("type") == "Warning", count)


def _is_duplicate(event: Json) -> bool:
    """We write some in MultiKueue's words. Of its own, Kueue repeats all but the worker's name."""
    is_ours = event.get("reportingController") == names.REPORTING_CONTROLLER
    names_worker = not is_ours and event.get("note", "").startswith(messages.ADMITTED_ON)
    return event.get("reason") == messages.EVENT_REASON and not names_worker


def _time_of(event: Json) -> str:
    first: str | None = event.get("eventTime") or event.get("deprecatedFirstTimestamp")
    return first or event["metadata"]["creationTimestamp"]
