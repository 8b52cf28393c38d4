"""Keeps our admission check on a Workload that requests nothing which its ClusterQueue covers.

Kueue applies a check only to the flavors that it assigns, and assigns one only for a covered
resource. A request of zero is enough. It goes in the pods' `overhead`, because Kueue counts that
but does not compare it with the job, and a LimitRange neither defaults nor bounds it by container.
So the job itself stays as it was written.
"""

from collections.abc import Iterable, Iterator

from dispatcher.kube.meta import merged
from dispatcher.kube.resources import Json
from dispatcher.kueue.queues import resource_groups_of

_ZERO = "0"
_PREFERRED = ("cpu", "memory")  # their flavors are the least likely to have taints


def zero_overhead(spec: Json, cluster_queues: Iterable[Json]) -> Json:
    """What each pod set of that Workload spec needs, to get a flavor from one of those queues.

    It is one resource at most, since each could bring a flavor with taints or node labels.
    """
    requested = {"pods"}  # Kueue adds this one itself
    for pod_set in spec["podSets"]:
        requested.update(_resources_of(pod_set["template"].get("spec") or {}))
    covered = [name for queue in cluster_queues for name in _covered_by(queue)]
    if not covered or not requested.isdisjoint(covered):
        return {}
    return {next((each for each in _PREFERRED if each in covered), covered[0]): _ZERO}


def with_zero_overhead(spec: Json, cluster_queues: Iterable[Json]) -> Json:
    if not (zero := zero_overhead(spec, cluster_queues)):
        return spec
    patch = {"template": {"spec": {"overhead": zero}}}
    return {**spec, "podSets": [merged(each, patch) for each in spec["podSets"]]}


def without_zero_overhead(spec: Json) -> Json:
    """The Workload spec as the job's pods have it, which is what a worker's Kueue should judge."""
    if "podSets" not in spec:
        return spec
    return {**spec, "podSets": [_without_zero_overhead(each) for each in spec["podSets"]]}


def _without_zero_overhead(pod_set: Json) -> Json:
    template = pod_set.get("template") or {}
    pod = dict(template.get("spec") or {})
    overhead = pod.pop("overhead", None) or {}
    if _ZERO not in overhead.values():
        return pod_set
    if rest := {name: amount for name, amount in overhead.items() if amount != _ZERO}:
        pod["overhead"] = rest
    return {**pod_set, "template": {**template, "spec": pod}}


def _resources_of(pod: Json) -> Iterator[str]:
    """A limit stands in for a missing request."""
    yield from pod.get("overhead") or ()
    for each in pod, *(pod.get("initContainers") or ()), *(pod.get("containers") or ()):
        resources = each.get("resources") or {}
        yield from resources.get("requests") or ()
        yield from resources.get("limits") or ()


def _covered_by(cluster_queue: Json) -> list[str]:
    groups = resource_groups_of(cluster_queue)
    return [name for group in groups for name in group["coveredResources"]]
