"""One scheduling cycle of one ClusterQueue, as a pure function."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dispatcher.kube.meta import version_of
from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import Json, Key
from dispatcher.sandbox.kueue_standin import slices, status
from dispatcher.sandbox.kueue_standin.quota import DoesNotFit, Usage, admission_for, usage_of


@dataclass(slots=True)
class Cycle:
    """Workloads as they should be written."""

    reserved: Json | None = None
    preempted: list[Json] = field(default_factory=list)
    waiting: list[Json] = field(default_factory=list)


def schedule(queue: Json, pending: Iterable[Json], holders: Sequence[Json]) -> Cycle:
    """Reserves quota for at most one Workload, as Kueue does in a cycle."""
    cycle = Cycle()
    all_used = usage_of(holders)
    for workload in sorted(pending, key=_place_in_line):
        predecessor = slices.predecessor_of(workload, holders)
        used = all_used - usage_of([predecessor]) if predecessor else all_used
        try:
            reserved = status.reserved(workload, admission_for(workload, queue, used))
            return Cycle(reserved=slices.placed_like(predecessor, reserved))
        except (DoesNotFit, BadQuantity) as refusal:
            message = str(refusal)
        others = [each for each in holders if each is not predecessor] if predecessor else holders
        victims, waiting = _victims_for(workload, queue, others, used), workload
        if victims and status.has_closed_gate(workload):
            victims, message = [], "It needs preemption, but a gate is closed"
            waiting = status.blocked(workload, message)
        if victims:
            message += f". Pending the preemption of {len(victims)} workload(s)"
            cycle.preempted = [
                status.preempted(victim, f"Makes room for {Key.of(workload)}")
                for victim in victims
                if not status.has(victim, "Evicted")
            ]
        cycle.waiting.append(status.without_quota(waiting, "Pending", message))
        if victims or queue["spec"].get("queueingStrategy") == "StrictFIFO":
            break
    return cycle


def _priority_of(workload: Json) -> int:
    return int(workload["spec"].get("priority", 0))


def _place_in_line(workload: Json) -> tuple[int, str, int]:
    created = workload["metadata"]["creationTimestamp"]
    return -_priority_of(workload), created, int(version_of(workload))


def _victims_for(workload: Json, queue: Json, holders: Sequence[Json], used: Usage) -> list[Json]:
    """Just enough of lower priority: those already leaving, then the lowest, then the newest."""
    if queue["spec"].get("preemption", {}).get("withinClusterQueue", "Never") == "Never":
        return []
    victims = [each for each in holders if _priority_of(each) < _priority_of(workload)]
    if not victims or not _fits(workload, queue, used - usage_of(victims)):
        return []
    victims.sort(key=lambda each: (status.has(each, "Evicted"), _place_in_line(each)))
    for spared in list(victims):
        others = [each for each in victims if each is not spared]
        if _fits(workload, queue, used - usage_of(others)):
            victims = others
    return victims


def _fits(workload: Json, queue: Json, used: Usage) -> bool:
    try:
        admission_for(workload, queue, used)
    except (DoesNotFit, BadQuantity):
        return False
    return True
