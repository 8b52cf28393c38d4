"""What Workloads request, what they use, and what a ClusterQueue has."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from dispatcher.kube.meta import status_of
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.sandbox.kueue_standin.configuration import Transformation

Usage: TypeAlias = Counter[tuple[str, str]]
"""Thousandths, by flavor and resource."""


def requests_of(pod_set: Json, transformations: Sequence[Transformation] = ()) -> dict[str, int]:
    """For all of its Pods. A request of zero is kept, since it gets a flavor."""
    per_pod = _transformed(_requests_of_pod(pod_set["template"].get("spec", {})), transformations)
    return {name: milli * pod_set["count"] for name, milli in per_pod.items()}


def counts_of(pod_sets: Iterable[Json]) -> dict[str, int]:
    return {each["name"]: each["count"] for each in pod_sets}


def reclaimable_of(workload: Json) -> dict[str, int]:
    return counts_of(status_of(workload).get("reclaimablePods") or ())


def needed_counts_of(workload: Json) -> dict[str, int]:
    """How many Pods of each pod set still need quota."""
    reclaimable, counts = reclaimable_of(workload), counts_of(workload["spec"]["podSets"])
    return {name: max(count - reclaimable.get(name, 0), 0) for name, count in counts.items()}


def granted_counts_of(workload: Json) -> dict[str, int]:
    """Fewer than the spec's after a partial admission, and more after a scale-down."""
    assignments = status_of(workload).get("admission", {}).get("podSetAssignments", ())
    granted = counts_of(each for each in assignments if "count" in each)
    return counts_of(workload["spec"]["podSets"]) | granted


def usage_of(holders: Iterable[Json]) -> Usage:
    usage: Usage = Counter()
    for workload in holders:
        needed_counts, granted_counts = needed_counts_of(workload), granted_counts_of(workload)
        for assignment in workload["status"]["admission"]["podSetAssignments"]:
            needed, granted = needed_counts[assignment["name"]], granted_counts[assignment["name"]]
            for resource, flavor in assignment.get("flavors", {}).items():
                milli = to_milli(assignment["resourceUsage"][resource])
                usage[flavor, resource] += milli * needed // granted if needed < granted else milli
    return usage


def groups_of(queue: Json) -> list[Json]:
    effective = status_of(queue).get("effectiveQuotas")
    source: Json = queue["spec"] if effective is None else effective
    return source.get("resourceGroups") or []


def flavors_of(queue: Json) -> list[Json]:
    return [flavor for group in groups_of(queue) for flavor in group["flavors"]]


def flavors_in(admission: Json) -> set[str]:
    assignments = admission.get("podSetAssignments", ())
    return {flavor for each in assignments for flavor in each.get("flavors", {}).values()}


def _requests_of_pod(spec: Json) -> dict[str, int]:
    """Init containers run one at a time, beside the sidecars before them."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        requests = _requests_of_container(container)
        for name, milli in requests.items():
            peak[name] = max(peak[name], running[name] + milli)
        if container.get("restartPolicy") == "Always":
            running.update(requests)
    for container in spec.get("containers", ()):
        running.update(_requests_of_container(container))
    total = Counter({name: max(running[name], peak[name]) for name in (*running, *peak)})
    total.update({name: to_milli(amount) for name, amount in spec.get("overhead", {}).items()})
    return total


def _requests_of_container(container: Json) -> dict[str, int]:
    resources = container.get("resources", {})
    wanted = {**resources.get("limits", {}), **resources.get("requests", {})}
    return {name: to_milli(amount) for name, amount in wanted.items()}


def _transformed(requests: dict[str, int], rules: Sequence[Transformation]) -> dict[str, int]:
    replaced = {rule.input for rule in rules if rule.strategy == "Replace"}
    charged = Counter({name: milli for name, milli in requests.items() if name not in replaced})
    for rule in rules:
        if rule.input in requests:
            for name, factor in rule.outputs.items():
                charged[name] += requests[rule.input] * to_milli(factor) // 1000
    return charged
