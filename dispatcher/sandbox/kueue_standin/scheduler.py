"""One scheduling cycle of one ClusterQueue, as a pure function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from dispatcher.kube.meta import version_of
from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import Json, Key
from dispatcher.sandbox.kueue_standin import slices, status
from dispatcher.sandbox.kueue_standin.assigner import DoesNotFit, FlavorAssigner
from dispatcher.sandbox.kueue_standin.configuration import FeatureGates
from dispatcher.sandbox.kueue_standin.queues import checks_for
from dispatcher.sandbox.kueue_standin.quota import Usage, needed_counts_of, usage_of

_DEFAULT_GATES = FeatureGates()


@dataclass(slots=True)
class Cycle:
    """Workloads as they should be written."""

    reserved: Json | None = None
    preempted: list[Json] = field(default_factory=list)
    waiting: list[Json] = field(default_factory=list)


def schedule(
    assigner: FlavorAssigner,
    pending: Iterable[Json],
    holders: Sequence[Json],
    gates: FeatureGates = _DEFAULT_GATES,
) -> Cycle:
    """Reserves quota for at most one Workload, as Kueue does in a cycle."""
    cycle, queue = Cycle(), assigner.queue
    all_used = usage_of(holders)
    for workload in sorted(pending, key=_place_in_line):
        predecessor = slices.predecessor_of(workload, holders)
        used = all_used - usage_of([predecessor]) if predecessor else all_used
        others = [each for each in holders if each is not predecessor] if predecessor else holders
        for pods_left_out in range(_optional_pods_of(workload) + 1):
            admission_given = partial(assigner.admission_for, workload, pods_left_out=pods_left_out)
            try:
                admission = admission_given(used)
                reserved = status.reserved(workload, admission, checks_for(queue, admission))
                return Cycle(reserved=slices.placed_like(predecessor, reserved))
            except DoesNotFit as refusal:
                reason, message = refusal.reason, str(refusal)
            except BadQuantity as error:
                reason, message = "Misconfigured", str(error)
            if victims := _victims_among(
                _preemptible(workload, queue, others), admission_given, used
            ):
                break
        waiting = workload
        if victims and gates.honours_preemption_gates and status.has_closed_gate(workload):
            victims, reason, message = [], "AdmissionGated", "It needs preemption, but is gated"
            waiting = status.blocked(workload, message)
        if victims:
            reason = "WaitingForPreemptedWorkloads"
            message += f". Pending the preemption of {len(victims)} workload(s)"
            cycle.preempted = [
                status.preempted(victim, f"Makes room for {Key.of(workload)}")
                for victim in victims
                if not status.has(victim, "Evicted")
            ]
        cycle.waiting.append(status.without_quota(waiting, gates.reason(reason), message))
        if victims or queue["spec"].get("queueingStrategy") == "StrictFIFO":
            break
    return cycle


def _optional_pods_of(workload: Json) -> int:
    """How many a partial admission may leave out. Only one pod set can have a `minCount`."""
    needed = needed_counts_of(workload)
    partial_sets = (each for each in workload["spec"]["podSets"] if "minCount" in each)
    return sum(max(needed[each["name"]] - each["minCount"], 0) for each in partial_sets)


def _priority_of(workload: Json) -> int:
    return int(workload["spec"].get("priority", 0))


def _place_in_line(workload: Json) -> tuple[int, str, int]:
    created = workload["metadata"]["creationTimestamp"]
    return -_priority_of(workload), created, int(version_of(workload))


def _preemptible(workload: Json, queue: Json, holders: Sequence[Json]) -> list[Json]:
    if queue["spec"].get("preemption", {}).get("withinClusterQueue", "Never") == "Never":
        return []
    return [each for each in holders if _priority_of(each) < _priority_of(workload)]


def _victims_among(
    candidates: list[Json], admission_given: Callable[[Usage], Json], used: Usage
) -> list[Json]:
    """Just enough: those already leaving, then the lowest, then the newest."""

    def fits_without(victims: list[Json]) -> bool:
        try:
            admission_given(used - usage_of(victims))
        except (DoesNotFit, BadQuantity):
            return False
        return True

    if not candidates or not fits_without(candidates):
        return []
    victims = sorted(
        candidates, key=lambda each: (status.has(each, "Evicted"), _place_in_line(each))
    )
    for spared in list(victims):
        if fits_without(others := [each for each in victims if each is not spared]):
            victims = others
    return victims
