"""The writes to a Workload that Kueue refuses, whether by its webhook or by its CRD's rules."""

from collections.abc import Iterator

from dispatcher.kube.meta import annotations_of, status_of
from dispatcher.kube.resources import Json
from dispatcher.kueue.api import GROUP
from dispatcher.sandbox.kueue_standin.names import ELASTIC, REPLACEMENT_FOR
from dispatcher.sandbox.kueue_standin.quota import counts_of, granted_counts_of, reclaimable_of
from dispatcher.sandbox.kueue_standin.status import checks_of, has

_TOPOLOGY_FIELDS = ("topologyAssignment", "delayedTopologyRequest")


def refusals(old: Json | None, new: Json) -> Iterator[str]:
    """Each begins with the path of the field at fault."""
    status = status_of(new)
    if status.get("clusterName") and status.get("nominatedClusterNames"):
        yield "status.clusterName: cannot be set together with nominatedClusterNames"
    if has(new, "QuotaReserved") and not status.get("admission"):
        yield "status.admission: is required while QuotaReserved is true"
    if old:
        yield from _of_cluster_name(old, new)
        yield from _of_admission(old, new)
        if has(old, "QuotaReserved"):
            yield from _of_spec_under_quota(old, new)
        if has(old, "QuotaReserved") and has(new, "QuotaReserved"):
            yield from _of_reclaimable_pods(old, new)


def _of_cluster_name(old: Json, new: Json) -> Iterator[str]:
    before, after = status_of(old).get("clusterName"), status_of(new).get("clusterName")
    if not after or after == before:
        return
    nominated = after in status_of(old).get("nominatedClusterNames", ())
    if before:
        yield "status.clusterName: can be removed, but not changed"
    elif not nominated and REPLACEMENT_FOR not in annotations_of(new):
        yield "status.clusterName: must be among the stored nominatedClusterNames"


def _of_admission(old: Json, new: Json) -> Iterator[str]:
    before, after = status_of(old).get("admission"), status_of(new).get("admission")
    if before and after and _without_topology(before) != _without_topology(after):
        yield "status.admission: cannot be changed, except for its topology"
    ready = {check["name"]: check.get("podSetUpdates") for check in checks_of(old, "Ready")}
    for check in checks_of(new, "Ready"):
        if check["name"] in ready and ready[check["name"]] != check.get("podSetUpdates"):
            yield "status.admissionChecks: podSetUpdates cannot be changed while Ready"


def _of_spec_under_quota(old: Json, new: Json) -> Iterator[str]:
    before, after = old["spec"], new["spec"]
    if not _same_or_smaller(before["podSets"], after["podSets"]):
        yield "spec.podSets: under quota, only their counts can be lowered"
    if _fixed_part_of_priority(before) != _fixed_part_of_priority(after):
        yield "spec.priorityClassRef: under quota, only a WorkloadPriorityClass's name can change"
    if has(new, "QuotaReserved") and before.get("queueName") != after.get("queueName"):
        yield "spec.queueName: cannot be changed under quota"
    limit = "maximumExecutionTimeSeconds"
    if has(old, "Admitted") and has(new, "Admitted") and before.get(limit) != after.get(limit):
        yield f"spec.{limit}: cannot be changed while admitted"


def _of_reclaimable_pods(old: Json, new: Json) -> Iterator[str]:
    sizes, granted = counts_of(new["spec"]["podSets"]), granted_counts_of(new)
    is_elastic = annotations_of(new).get(ELASTIC) == "true"
    for name, before in reclaimable_of(old).items():
        scaled_down = is_elastic and granted[name] > sizes[name]
        if reclaimable_of(new).get(name, 0) < before and not scaled_down:
            yield f"status.reclaimablePods[{name}]: cannot be less than {before} under quota"


def _without_topology(admission: Json) -> Json:
    assignments = [
        {name: value for name, value in each.items() if name not in _TOPOLOGY_FIELDS}
        for each in admission.get("podSetAssignments", ())
    ]
    return {**admission, "podSetAssignments": assignments}


def _same_or_smaller(before: list[Json], after: list[Json]) -> bool:
    return len(before) == len(after) and all(
        new["count"] <= old["count"] and {**new, "count": old["count"]} == old
        for old, new in zip(before, after, strict=True)
    )


def _fixed_part_of_priority(spec: Json) -> Json:
    reference: Json = spec.get("priorityClassRef") or {}
    return {**reference, "name": ""} if reference.get("group") == GROUP else reference
