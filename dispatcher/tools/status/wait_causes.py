"""Why a job that has quota on the manager has no worker yet, from its placement record."""

from typing import NamedTuple

from dispatcher.kueue.placement_record import (
    SHOWN,
    NomineeState,
    PlacementRecord,
    Refusal,
    RefusalCode,
)
from dispatcher.kueue.records import PreemptionTurn
from dispatcher.placement.plugins import BUILT_IN
from dispatcher.placement.plugins.tiers import Tiers
from dispatcher.telemetry.text import sentence

_BUILT_IN_PLUGINS = {each.name for each in BUILT_IN}
_WITHOUT_ROOM = (NomineeState.NO_ROOM, NomineeState.REFUSED)
_BEFORE_ITS_TURN = (NomineeState.AWAITS_TURN, NomineeState.PENDING, NomineeState.NO_ROOM)
_UNRESERVED = "It starts once a worker has room that is not reserved for another job."


class WaitCause(NamedTuple):
    """The fields are those of `JobStatus`."""

    reason: str
    message: str
    advice: str = ""
    warning: bool = False


def cause_of_wait(record: PlacementRecord, turn: PreemptionTurn | None) -> WaitCause:
    if cause := record.failure or record.held_for:
        message = sentence("Placement holds it", cause)
        return WaitCause("Held", message, warning=bool(record.failure))
    if record.has_no_candidate:
        return _without_candidate(record)
    states = {each.cluster: each.state for each in record.nominees}
    # A turn is stored at once, and the placement record only every few seconds.
    if turn and states.get(turn.cluster) in _BEFORE_ITS_TURN:
        states[turn.cluster] = NomineeState.PREEMPTING
    if preempting := [name for name in states if states[name] is NomineeState.PREEMPTING]:
        return preempting_on(" and ".join(preempting))
    if undecided := [name for name in states if states[name] not in _WITHOUT_ROOM]:
        message = f"It is offered to {', '.join(undecided)}, and waits to be admitted."
        return WaitCause("Nominated", message)
    message = " ".join([_why_no_room(record), *map(_describe_refusal, _later_tiers(record))])
    advice = (
        _UNRESERVED if record.queued else "It starts on the first eligible worker that admits it."
    )
    return WaitCause("Refused" if record.nominees else "Queued", message, advice)


def _why_no_room(record: PlacementRecord) -> str:
    queued, full = record.queued, [each for each in record.nominees if each.lacking]
    if record.nominees and not full:
        causes = "; ".join(f"on {each.cluster}, {each.message}" for each in record.nominees)
        return sentence("No worker has taken it yet", causes)
    lacking = [name for each in (*full, queued) if each for name in each.lacking]
    room = f"free {' and '.join(dict.fromkeys(lacking))}" if lacking else "room"
    workers = list(queued.clusters[:SHOWN]) if queued else [each.cluster for each in full]
    if queued and queued.total > len(workers):
        workers = [", ".join(workers), f"{queued.total - len(workers)} more"]
    return f"It waits for {room} on {' or '.join(workers)}."


def _without_candidate(record: PlacementRecord) -> WaitCause:
    causes = " ".join(map(_describe_refusal, record.refusals))
    if _later_tiers(record):
        advice = "It is placed once it has waited that long, or another worker becomes eligible."
        return WaitCause("AwaitsTier", f"It waits until it may use a later tier. {causes}", advice)
    message = f"No worker is eligible. {causes or 'None is configured.'}"
    advice = record.remedy or "It waits until the job or the fleet changes."
    return WaitCause("NoEligibleWorker", message, advice, warning=True)


def _later_tiers(record: PlacementRecord) -> list[Refusal]:
    """The refusals that end by themselves, once the job has waited long enough."""
    temporary = (each for each in record.refusals if each.code is RefusalCode.UNSCHEDULABLE)
    return [each for each in temporary if each.plugin == Tiers.name]


def _describe_refusal(refusal: Refusal) -> str:
    is_built_in = refusal.plugin in _BUILT_IN_PLUGINS
    return sentence(refusal.names, refusal.message if is_built_in else refusal.reason)


def preempting_on(where: str) -> WaitCause:
    message = f"It is preempting other jobs on {where}."
    return WaitCause("Preempting", message, "It goes on once they have stopped.")
