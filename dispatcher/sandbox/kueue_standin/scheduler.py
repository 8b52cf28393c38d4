"""One scheduling cycle of one ClusterQueue, as a pure function: flavors, quota and preemption."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from dispatcher.kube.meta import version_of
from dispatcher.kube.quantity import BadQuantity, from_milli, to_milli
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.selectors import Selector
from dispatcher.sandbox.kueue_standin import slices, status
from dispatcher.sandbox.kueue_standin.configuration import FeatureGates, Resources
from dispatcher.sandbox.kueue_standin.queues import checks_for
from dispatcher.sandbox.kueue_standin.quota import (
    Usage,
    groups_of,
    needed_counts_of,
    requests_of,
    usage_of,
)

_FULL, _TOO_SMALL, _UNSUITED = _MILDEST_FIRST = (
    "WaitingForQuota",
    "ExceedsMaxQuota",
    "NoMatchingFlavor",
)


_DEFAULT_GATES = FeatureGates()


class DoesNotFit(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class FlavorAssigner:
    """Gives each pod set a flavor for each resource that it requests."""

    queue: Json
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By the name of the flavor."""
    resources: Resources = field(default_factory=Resources)

    def admission_for(self, workload: Json, used: Usage, pods_left_out: int = 0) -> Json:
        """`pods_left_out` is taken from the pod set that has a `minCount`."""
        used, needed = used.copy(), needed_counts_of(workload)
        assignments = []
        for pod_set in workload["spec"]["podSets"]:
            count = needed[pod_set["name"]] - (pods_left_out if "minCount" in pod_set else 0)
            assignments.append(self._assign({**pod_set, "count": count}, used))
        return {"clusterQueue": self.queue["metadata"]["name"], "podSetAssignments": assignments}

    def _assign(self, pod_set: Json, used: Usage) -> Json:
        """Takes the first flavor of each resource group that suits it and has room."""
        requests = requests_of(pod_set, self.resources.transformations)
        flavors: dict[str, str] = {}
        for group in groups_of(self.queue):
            covered = group["coveredResources"]
            if "pods" in covered:
                requests["pods"] = to_milli(pod_set["count"])
            if wanted := {name: milli for name, milli in requests.items() if name in covered}:
                flavor = self._first_that_fits(group["flavors"], pod_set, wanted, used)
                flavors |= dict.fromkeys(wanted, flavor)
                used.update({(flavor, name): milli for name, milli in wanted.items()})
        undeclared = sorted(name for name in requests.keys() - flavors.keys() if requests[name])
        if undeclared and self.resources.quota_check_strategy == "BlockUndeclared":
            raise DoesNotFit(_UNSUITED, f"resource {undeclared[0]} unavailable in ClusterQueue")
        usage = {name: from_milli(requests[name]) for name in flavors}
        charges = {"flavors": flavors, "resourceUsage": usage} if flavors else {}
        return {"name": pod_set["name"], "count": pod_set["count"], **charges}

    def _first_that_fits(
        self, flavors: Iterable[Json], pod_set: Json, wanted: dict[str, int], used: Usage
    ) -> str:
        """If none fits, the reason is that of the flavor that came closest."""
        reasons, messages = [], []
        for flavor in flavors:
            name: str = flavor["name"]
            if not _suits(pod_set["template"].get("spec", {}), self.node_labels.get(name, {})):
                reasons.append(_UNSUITED)
                messages.append(f"flavor {name} doesn't match node affinity")
            elif shortages := _shortages_in(flavor, wanted, used):
                reasons.append(max(shortages.values(), key=_MILDEST_FIRST.index))
                messages += shortages
            else:
                return name
        raise DoesNotFit(min(reasons, key=_MILDEST_FIRST.index), ", ".join(messages))


def _shortages_in(flavor: Json, wanted: dict[str, int], used: Usage) -> dict[str, str]:
    """Each message with its reason."""
    name, shortages = flavor["name"], {}
    nominal = {each["name"]: to_milli(each["nominalQuota"]) for each in flavor["resources"]}
    for resource, milli in wanted.items():
        quota = nominal.get(resource, 0)
        if milli > max(quota - used[name, resource], 0):
            lacking, reason = ("quota", _TOO_SMALL) if milli > quota else ("unused quota", _FULL)
            shortages[f"insufficient {lacking} for {resource} in flavor {name}"] = reason
    return shortages


def _suits(pod: Json, node_labels: Mapping[str, str]) -> bool:
    """What the Pod asks of labels that the flavor does not set is ignored."""

    def matches(term: Json) -> bool:
        known = [each for each in term.get("matchExpressions", ()) if each["key"] in node_labels]
        return Selector.from_json({"matchExpressions": known}).matches(node_labels)

    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = required.get("nodeSelectorTerms") or [{}]
    selector = pod.get("nodeSelector", {})
    selected = all(node_labels.get(key, value) == value for key, value in selector.items())
    return selected and any(map(matches, terms))


@dataclass(slots=True)
class CycleWrites:
    """Workloads as they should be written."""

    reserved: Json | None = None
    preempted: list[Json] = field(default_factory=list)
    waiting: list[Json] = field(default_factory=list)


def schedule(
    assigner: FlavorAssigner,
    pending: Iterable[Json],
    holders: Sequence[Json],
    gates: FeatureGates = _DEFAULT_GATES,
) -> CycleWrites:
    """Reserves quota for at most one Workload, as Kueue does in a cycle."""
    cycle, queue = CycleWrites(), assigner.queue
    all_used = usage_of(holders)
    for workload in sorted(pending, key=_queue_order):
        predecessor = slices.predecessor_of(workload, holders)
        used = all_used - usage_of([predecessor]) if predecessor else all_used
        others = [each for each in holders if each is not predecessor] if predecessor else holders
        for pods_left_out in range(_optional_pods_of(workload) + 1):
            admission_given = partial(assigner.admission_for, workload, pods_left_out=pods_left_out)
            try:
                admission = admission_given(used)
                reserved = status.reserved(workload, admission, checks_for(queue, admission))
                return CycleWrites(reserved=slices.placed_like(predecessor, reserved))
            except DoesNotFit as error:
                reason, message = error.reason, str(error)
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
                status.preempted(victim, f"Makes room for {ObjectKey.of(workload)}")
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


def _queue_order(workload: Json) -> tuple[int, str, int]:
    created = workload["metadata"]["creationTimestamp"]
    return -_priority_of(workload), created, int(version_of(workload))


def _preemptible(workload: Json, queue: Json, holders: Sequence[Json]) -> list[Json]:
    if queue["spec"].get("preemption", {}).get("withinClusterQueue", "Never") == "Never":
        return []
    return [each for each in holders if _priority_of(each) < _priority_of(workload)]


def _victims_among(
    candidates: list[Json], admission_given: Callable[[Usage], Json], used: Usage
) -> list[Json]:
    """No more than needed. Prefers the evicted, then the lowest priority, then the newest."""

    def fits_without(victims: list[Json]) -> bool:
        try:
            admission_given(used - usage_of(victims))
        except (DoesNotFit, BadQuantity):
            return False
        return True

    if not candidates or not fits_without(candidates):
        return []
    victims = sorted(candidates, key=lambda each: (status.has(each, "Evicted"), _queue_order(each)))
    for spared in list(victims):
        if fits_without(others := [each for each in victims if each is not spared]):
            victims = others
    return victims
