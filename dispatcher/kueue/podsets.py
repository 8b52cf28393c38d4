"""What Kueue does to a job's pod templates as it starts the job, and how that is undone.

A copy must carry none of it: the worker's Kueue refuses to start a job whose template names
another queue, and the manager's flavors may select nodes that the worker does not have.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dispatcher.kube.meta import cloned
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.api import ELASTIC_JOB, GROUP, POD_SET
from dispatcher.kueue.binding import as_unbound, owners_tolerations
from dispatcher.kueue.workload import Workload

_UNCONSTRAINED = f"{GROUP}/podset-unconstrained-topology"
_KUEUES_KEYS = {
    "labels": (POD_SET, f"{GROUP}/cluster-queue-name", f"{GROUP}/local-queue-name"),
    "annotations": (f"{GROUP}/workload", f"{GROUP}/workload-slice-name"),
}
# The worker's Kueue adds its own, if it will remove them too.
_KUEUES_GATES = (f"{GROUP}/topology", ELASTIC_JOB)


def as_written(job: Json, workload: Workload, slices: Iterable[Workload] = ()) -> Json:
    """The job without what Kueue and binding put in it. `slices` are its other Workloads."""
    written = cloned(as_unbound(job))
    for _, template in templates_in(written):
        if name := _pod_set_that_started(template):
            pod_set = _pod_set_as_written(name, (workload, *slices))
            _restore(template, pod_set, _updates_for(name, workload), is_pod=template is written)
        gates = template["spec"].get("schedulingGates") or ()
        kept = [gate for gate in gates if gate.get("name") not in _KUEUES_GATES]
        _set(template["spec"], "schedulingGates", kept)
    return written


def partial_counts(workload: Workload) -> dict[str, int]:
    """The pods that have quota, in each pod set that was admitted in part."""
    admitted = {each["name"]: each.get("count") for each in workload.pod_set_assignments}
    return {
        each["name"]: count
        for each in workload.spec.get("podSets") or ()
        if "minCount" in each
        and (count := admitted.get(each["name"])) is not None
        and count < each["count"]
    }


def admitted_pod_sets(workload: Workload) -> list[Json]:
    """The pod sets for a mirror, which may ask for no more than has quota on the manager."""
    counts = partial_counts(workload)

    def admitted(pod_set: Json) -> Json:
        if (count := counts.get(pod_set["name"])) is None:
            return pod_set
        smaller = pod_set | {"count": count}
        if smaller["minCount"] >= count:  # Kueue refuses a job with no room to shrink
            del smaller["minCount"]
        return smaller

    return [admitted(each) for each in workload.spec["podSets"]]


def gates_of(pod_spec: Json) -> list[str]:
    return [gate["name"] for gate in pod_spec.get("schedulingGates") or ()]


def templates_in(job: Json) -> Iterator[tuple[tuple[str, ...], Json]]:
    """Each pod template, or the Pod itself, with the fields that lead to it."""
    return ((path[:-1], parent) for path, parent, _ in _walk(job) if path[-1:] == ("spec",))


def pod_specs_in(job: Json) -> list[Json]:
    """Also those that are in no template."""
    return [spec for _, _, spec in _walk({"spec": job.get("spec")})]


def _walk(
    value: object, path: tuple[str, ...] = (), parent: Any = None
) -> Iterator[tuple[tuple[str, ...], Any, Json]]:
    """Each pod spec, after the fields that lead to it and the value that holds it."""
    if isinstance(value, list):
        for each in value:
            yield from _walk(each, (*path, "*"), value)
    elif isinstance(value, dict) and isinstance(value.get("containers"), list):
        yield path, parent, value
    elif isinstance(value, dict):
        for field, each in list(value.items()):  # a caller may change what is yielded
            if isinstance(each, dict | list) and field not in ("metadata", "status"):
                yield from _walk(each, (*path, field), value)


def _pod_set_that_started(template: Json) -> str | None:
    return ((template.get("metadata") or {}).get("labels") or {}).get(POD_SET)


def _pod_set_as_written(name: str, workloads: Iterable[Workload]) -> Json | None:
    """An elastic job's later slices are made from the running job, so they are skipped."""
    newest_first = sorted(
        workloads, key=lambda each: each.json["metadata"].get("creationTimestamp", ""), reverse=True
    )
    pod_sets = (each for workload in newest_first for each in workload.spec.get("podSets") or ())
    named = (each for each in pod_sets if each["name"] == name)
    return next((each for each in named if not _pod_set_that_started(each["template"])), None)


def _updates_for(name: str, workload: Workload) -> list[Json]:
    checks = workload.status.get("admissionChecks") or ()
    updates = (each for check in checks for each in check.get("podSetUpdates") or ())
    return [each for each in updates if each["name"] == name]


def _restore(template: Json, pod_set: Json | None, updates: list[Json], *, is_pod: bool) -> None:
    metadata = template["metadata"]
    if pod_set:
        for field in "nodeSelector", "tolerations":
            _set(template["spec"], field, pod_set["template"]["spec"].get(field))
        if not (pod_set.get("topologyRequest") or {}).get("unconstrained"):
            (metadata.get("annotations") or {}).pop(_UNCONSTRAINED, None)
    for field, kueues in _KUEUES_KEYS.items():
        found = metadata.get(field) or {}
        if pod_set and not is_pod:  # a Pod's pod set has no metadata
            found = (pod_set["template"].get("metadata") or {}).get(field) or {}
        added = {*kueues, *(key for update in updates for key in update.get(field) or ())}
        _set(metadata, field, {key: value for key, value in found.items() if key not in added})


def _set(parent: Json, field: str, value: object) -> None:
    if value:
        parent[field] = value
    else:
        parent.pop(field, None)


def added_by_kueue(workload: Workload, flavors: Mapping[ObjectKey, Json]) -> list[Json] | None:
    """The tolerations of the Workload's flavors and checks. None if a flavor cannot be read."""
    sources = [
        update
        for check in workload.status.get("admissionChecks") or ()
        for update in check.get("podSetUpdates") or ()
    ]
    for assignment in workload.pod_set_assignments:
        for name in (assignment.get("flavors") or {}).values():
            if not (flavor := flavors.get(ObjectKey("", name))):
                return None
            sources.append(flavor.get("spec") or {})
    return [each for source in sources for each in _tolerations_of(source)]


def tolerations_to_forward(
    pod: Json, written: Json, copy: Json, kueues: Sequence[Json] | None
) -> Json | None:
    """A patch that gives a started copy the tolerations that the Pod's owner has added since.

    `written` is the Pod as its Workload has it, and `kueues` are those that Kueue added.
    """
    if kueues is None or pod.get("kind") != "Pod":
        return None
    found, wanted = _tolerations_of(copy["spec"]), owners_tolerations(pod)
    known = [*_tolerations_of(written["spec"]), *kueues, *found]
    if not (added := [each for each in wanted if each not in known]):
        return None
    # Kubernetes lets no toleration be removed, but lets its tolerationSeconds change.
    replaced = list(map(_without_seconds, added))
    kept = [each for each in found if each in wanted or _without_seconds(each) not in replaced]
    return {"spec": {"tolerations": [*kept, *added]}}


def _tolerations_of(spec: Json) -> list[Json]:
    return spec.get("tolerations") or []


def _without_seconds(toleration: Json) -> Json:
    return {field: value for field, value in toleration.items() if field != "tolerationSeconds"}
