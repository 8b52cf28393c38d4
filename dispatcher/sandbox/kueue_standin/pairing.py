"""How a job and its Workload correspond."""

import hashlib

from dispatcher.kube import meta
from dispatcher.kube.meta import annotations_of, labels_of, owners_of, uid_of
from dispatcher.kube.resources import PRIORITY_CLASSES, Json, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import status
from dispatcher.sandbox.kueue_standin.quota import counts_of, granted_counts_of
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.kueue_standin.templates import PodSetInfo, TemplateConflict, info_for
from dispatcher.sandbox.manifests import PRIORITY_CLASS
from dispatcher.sandbox.resources import new, resource_of

_MAX_EXECUTION_TIME = f"{api.GROUP}/max-exec-time-seconds"
_LONGEST_PREFIX = 247


def prebuilt_name_of(job: Json) -> str | None:
    return (labels_of(job) | annotations_of(job)).get(api.PREBUILT_WORKLOAD)


def controller_of(obj: Json, resource: Resource | None = None) -> Json | None:
    """The reference to its controller, provided that this is of `resource`, if one is given."""
    owner = meta.controller_of(obj)
    return owner if owner and resource in (None, resource_of(owner)) else None


def is_owned_by(owner: Json, obj: Json) -> bool:
    return any(each["uid"] == uid_of(owner) for each in owners_of(obj))


def workload_name(resource: Resource, name: str, uid: str, *extra: str) -> str:
    identity = "\n".join([resource.kind, resource.group, name, uid, *extra])
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()[:5]
    return f"{resource.kind.lower()}-{name}"[:_LONGEST_PREFIX] + f"-{digest}"


def new_workload(job: Json, pod_sets: list[Json], store: Store, *extra: str) -> Json:
    """Controlled by the job. `extra` tells the slices of one job apart."""
    name = workload_name(resource_of(job), job["metadata"]["name"], uid_of(job), *extra)
    return adopted(unowned_workload(name, job, pod_sets, store), job)


def unowned_workload(name: str, job: Json, pod_sets: list[Json], store: Store) -> Json:
    namespace = job["metadata"]["namespace"]
    workload = new(api.WORKLOADS, name, namespace, spec=spec_for(job, pod_sets, store))
    workload["metadata"]["finalizers"] = [api.IN_USE_FINALIZER]
    return workload


def adopted(workload: Json, job: Json) -> Json:
    owner = _reference_to(job) | {"controller": True, "blockOwnerDeletion": True}
    workload = with_metadata(workload, labels={api.JOB_UID: uid_of(job)})
    return _with_references(workload, [owner])


def with_owners(workload: Json, *owners: Json) -> Json:
    """None of them controls it."""
    new_owners = [each for each in owners if not is_owned_by(each, workload)]
    return _with_references(workload, [*map(_reference_to, new_owners)])


def with_metadata(obj: Json, **additions: dict[str, str]) -> Json:
    """Adds `labels` or `annotations` to an object or a template."""
    metadata = obj.get("metadata", {})
    merged = {field: metadata.get(field, {}) | more for field, more in additions.items()}
    return {**obj, "metadata": metadata | merged}


def spec_for(job: Json, pod_sets: list[Json], store: Store) -> Json:
    spec = {"queueName": labels_of(job)[api.QUEUE_NAME], "podSets": pod_sets}
    limit = _time_limit_of(job)
    limits = {"maximumExecutionTimeSeconds": limit} if limit else {}
    return {**spec, **limits, **_priority_for(job, pod_sets, store)}


def edits_for(job: Json, workload: Json, store: Store) -> Json:
    """What follows from a change of the job's queue or priority class, if it is allowed."""
    if prebuilt_name_of(job):
        return {}
    spec, holding = workload["spec"], status.has(workload, "QuotaReserved")
    if not holding and spec["queueName"] != labels_of(job)[api.QUEUE_NAME]:
        return {"queueName": labels_of(job)[api.QUEUE_NAME]}
    old = spec.get("priorityClassRef")
    if _priority_class_of(job, spec["podSets"]) == old or (holding and not old):
        return {}
    return {"priorityClassRef": None, **_priority_for(job, spec["podSets"], store)}


def in_sync(job: Json, pod_sets: list[Json], workload: Json) -> bool:
    def comparable(pod_set: Json) -> object:
        pod = pod_set["template"]["spec"]
        containers = [pod.get(field) or [] for field in ("initContainers", "containers")]
        tolerations = [] if status.has(workload, "Admitted") else pod.get("tolerations") or []
        counts = pod_set["count"], pod_set.get("minCount")
        return counts, [[*map(_defaulted, each)] for each in containers], tolerations

    spec = workload["spec"]
    same_limit = spec.get("maximumExecutionTimeSeconds") == _time_limit_of(job)
    whole, granted = spec["podSets"], granted_counts_of(workload)
    in_part = [
        each | {"count": granted[each["name"]]} if "minCount" in each else each for each in whole
    ]
    accepted = [[*map(comparable, each)] for each in (whole, in_part)]
    return same_limit and [*map(comparable, pod_sets)] in accepted


def out_of_sync(workload: Json) -> Json:
    return status.finished(workload, "OutOfSync", "The job differs from its prebuilt Workload")


def failed_to_start(workload: Json, conflict: TemplateConflict) -> Json:
    return status.finished(workload, "FailedToStart", str(conflict))


def pod_set_infos_of(workload: Json, store: Store) -> dict[str, PodSetInfo]:
    """By the name of the pod set, in the order of the spec."""
    infos = {}
    for assignment in workload["status"]["admission"]["podSetAssignments"]:
        given = sorted(set(assignment.get("flavors", {}).values()))
        flavors = filter(None, (store.named(api.RESOURCE_FLAVORS, name) for name in given))
        infos[assignment["name"]] = info_for(workload, assignment["name"], flavors)
    return {name: infos[name] for name in counts_of(workload["spec"]["podSets"])}


def _reference_to(owner: Json) -> Json:
    identity = {"name": owner["metadata"]["name"], "uid": uid_of(owner)}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}


def _with_references(workload: Json, references: list[Json]) -> Json:
    metadata = {**workload["metadata"], "ownerReferences": [*owners_of(workload), *references]}
    return {**workload, "metadata": metadata}


def _priority_class_of(job: Json, pod_sets: list[Json]) -> Json | None:
    resource, name = api.WORKLOAD_PRIORITY_CLASSES, labels_of(job).get(PRIORITY_CLASS)
    if not name:
        named = (each["template"]["spec"].get("priorityClassName") for each in pod_sets)
        resource, name = PRIORITY_CLASSES, next(filter(None, named), None)
    return {"group": resource.group, "kind": resource.kind, "name": name} if name else None


def _priority_for(job: Json, pod_sets: list[Json], store: Store) -> Json:
    """The fields of a Workload's spec that give its priority."""
    if not (reference := _priority_class_of(job, pod_sets)):
        return {"priority": 0}
    resource = (
        api.WORKLOAD_PRIORITY_CLASSES if reference["group"] == api.GROUP else PRIORITY_CLASSES
    )
    if not (priority_class := store.named(resource, reference["name"])):
        raise LookupError(f"there is no {resource.kind} {reference['name']}")
    return {"priority": priority_class["value"], "priorityClassRef": reference}


def _defaulted(container: Json) -> Json:
    """The Workload's CRD has this default, but an AppWrapper's has none."""
    ports = [{"protocol": "TCP", **port} for port in container.get("ports", ())]
    return {**container, "ports": ports}


def _time_limit_of(job: Json) -> int | None:
    seconds = labels_of(job).get(_MAX_EXECUTION_TIME)
    return int(seconds) if seconds else None
