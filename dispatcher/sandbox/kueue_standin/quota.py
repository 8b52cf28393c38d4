"""What Workloads ask for, what a ClusterQueue has, and whether the one fits in the other."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from dispatcher.kube.quantity import from_milli, to_milli
from dispatcher.kube.resources import Json

Usage: TypeAlias = Counter[tuple[str, str]]
"""Thousandths, by flavor and resource."""


class DoesNotFit(Exception):
    pass


def requests_of(pod_set: Json) -> Counter[str]:
    """For all of its Pods. Init containers run one at a time, beside the sidecars before them."""
    spec = pod_set["template"].get("spec", {})
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        peak |= running + _requests_of_container(container)
        if container.get("restartPolicy") == "Always":
            running += _requests_of_container(container)
    for container in spec.get("containers", ()):
        running += _requests_of_container(container)
    return Counter({name: milli * pod_set["count"] for name, milli in (running | peak).items()})


def counts_of(pod_sets: Iterable[Json]) -> dict[str, int]:
    return {each["name"]: each["count"] for each in pod_sets}


def usage_of(holders: Iterable[Json]) -> Usage:
    usage: Usage = Counter()
    for workload in holders:
        counts = counts_of(workload["spec"]["podSets"])
        for assignment in workload["status"]["admission"]["podSetAssignments"]:
            count = counts[assignment["name"]]
            granted = assignment.get("count", count)  # more than `count`, after a scale-down
            for resource, flavor in assignment.get("flavors", {}).items():
                milli = to_milli(assignment["resourceUsage"][resource])
                usage[flavor, resource] += milli * count // granted if count < granted else milli
    return usage


def admission_for(workload: Json, queue: Json, used: Usage) -> Json:
    """Gives each pod set the first flavor of each resource group that has room."""
    used = used.copy()
    assignments = [_assign(pod_set, queue, used) for pod_set in workload["spec"]["podSets"]]
    return {"clusterQueue": queue["metadata"]["name"], "podSetAssignments": assignments}


def groups_of(queue: Json) -> list[Json]:
    return queue["spec"].get("resourceGroups") or []


def flavors_of(queue: Json) -> list[Json]:
    return [flavor for group in groups_of(queue) for flavor in group["flavors"]]


def _requests_of_container(container: Json) -> Counter[str]:
    resources = container.get("resources", {})
    wanted = {**resources.get("limits", {}), **resources.get("requests", {})}
    return Counter({name: to_milli(amount) for name, amount in wanted.items()})


def _assign(pod_set: Json, queue: Json, used: Usage) -> Json:
    requests = requests_of(pod_set)
    flavors: dict[str, str] = {}
    for group in groups_of(queue):
        if "pods" in group["coveredResources"]:
            requests["pods"] = to_milli(pod_set["count"])
        if wanted := {n: milli for n, milli in requests.items() if n in group["coveredResources"]}:
            flavor = _first_with_room(group["flavors"], wanted, used)
            flavors |= dict.fromkeys(wanted, flavor)
            used.update({(flavor, name): milli for name, milli in wanted.items()})
    if uncovered := sorted(requests.keys() - flavors.keys()):
        raise DoesNotFit(f"the ClusterQueue has no quota for {', '.join(uncovered)}")
    return {
        "name": pod_set["name"],
        "count": pod_set["count"],
        "flavors": flavors,
        "resourceUsage": {name: from_milli(milli) for name, milli in requests.items()},
    }


def _first_with_room(flavors: Iterable[Json], wanted: dict[str, int], used: Usage) -> str:
    shortages = []
    for flavor in flavors:
        name: str = flavor["name"]
        nominal = {each["name"]: to_milli(each["nominalQuota"]) for each in flavor["resources"]}
        short = [r for r, milli in wanted.items() if used[name, r] + milli > nominal.get(r, 0)]
        if not short:
            return name
        for resource in short:
            lacking = "quota" if wanted[resource] > nominal.get(resource, 0) else "unused quota"
            shortages.append(f"insufficient {lacking} for {resource} in flavor {name}")
    raise DoesNotFit(", ".join(shortages))
