"""How a job and its Workload correspond."""

import hashlib
from copy import deepcopy

from dispatcher.kube.meta import annotations_of, labels_of, uid_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import status
from dispatcher.sandbox.kueue_standin.kind import JobKind
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.manifests import PRIORITY_CLASS
from dispatcher.sandbox.resources import PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES, new

_MAX_EXECUTION_TIME = f"{api.GROUP}/max-exec-time-seconds"
_POD_SET = f"{api.GROUP}/podset"


def prebuilt_name_of(job: Json) -> str | None:
    return (labels_of(job) | annotations_of(job)).get(api.PREBUILT_WORKLOAD)


def controller_of(workload: Json) -> Json | None:
    owners = workload["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), None)


def new_workload(job: Json, kind: JobKind, store: Store) -> Json:
    name, resource = job["metadata"]["name"], kind.resource
    identity = "\n".join([resource.kind, resource.group, name, uid_of(job)])
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()[:5]
    workload = new(
        api.WORKLOADS,
        f"{resource.kind.lower()}-{name}-{digest}",
        job["metadata"]["namespace"],
        spec=spec_for(job, kind, store),
    )
    workload["metadata"]["finalizers"] = [api.IN_USE_FINALIZER]
    return adopted(workload, job)


def adopted(workload: Json, job: Json) -> Json:
    owner = {
        "apiVersion": job["apiVersion"],
        "kind": job["kind"],
        "name": job["metadata"]["name"],
        "uid": uid_of(job),
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {
        **workload["metadata"],
        "labels": {**labels_of(workload), api.JOB_UID: uid_of(job)},
        "ownerReferences": [*workload["metadata"].get("ownerReferences", ()), owner],
    }
    return {**workload, "metadata": metadata}


def spec_for(job: Json, kind: JobKind, store: Store) -> Json:
    pod_sets = kind.pod_sets(job)
    spec = {"queueName": labels_of(job)[api.QUEUE_NAME], "podSets": pod_sets}
    limit = _time_limit_of(job)
    limits = {"maximumExecutionTimeSeconds": limit} if limit else {}
    return {**spec, **limits, **priority_for(job, kind, store)}


def priority_class_of(job: Json, kind: JobKind) -> Json | None:
    resource, name = WORKLOAD_PRIORITY_CLASSES, labels_of(job).get(PRIORITY_CLASS)
    if not name:
        pod = kind.pod_sets(job)[0]["template"]["spec"]
        resource, name = PRIORITY_CLASSES, pod.get("priorityClassName")
    return {"group": resource.group, "kind": resource.kind, "name": name} if name else None


def priority_for(job: Json, kind: JobKind, store: Store) -> Json:
    """The fields of a Workload's spec that give its priority."""
    if not (reference := priority_class_of(job, kind)):
        return {"priority": 0}
    resource = WORKLOAD_PRIORITY_CLASSES if reference["group"] == api.GROUP else PRIORITY_CLASSES
    if not (priority_class := store.named(resource, reference["name"])):
        raise LookupError(f"there is no {resource.kind} {reference['name']}")
    return {"priority": priority_class["value"], "priorityClassRef": reference}


def in_sync(job: Json, kind: JobKind, workload: Json) -> bool:
    compared = ["containers", "initContainers"]
    if not status.has(workload, "Admitted"):
        compared.append("tolerations")

    def essence(pod_sets: list[Json]) -> object:
        return [
            (each["count"], [each["template"]["spec"].get(name) or [] for name in compared])
            for each in pod_sets
        ]

    spec = workload["spec"]
    same_limit = spec.get("maximumExecutionTimeSeconds") == _time_limit_of(job)
    return same_limit and essence(kind.pod_sets(job)) == essence(spec["podSets"])


def pod_sets_as_admitted(workload: Json, store: Store) -> list[Json]:
    """Labelled, and bound to the nodes of their flavors."""
    pod_sets: list[Json] = deepcopy(workload["spec"]["podSets"])
    assignments = workload["status"]["admission"]["podSetAssignments"]
    for pod_set, assignment in zip(pod_sets, assignments, strict=True):
        template = pod_set["template"]
        template.setdefault("metadata", {}).setdefault("labels", {})[_POD_SET] = pod_set["name"]
        for name in assignment.get("flavors", {}).values():
            flavor = store.named(api.RESOURCE_FLAVORS, name) or {}
            node_labels = flavor.get("spec", {}).get("nodeLabels", {})
            template["spec"].setdefault("nodeSelector", {}).update(node_labels)
    return pod_sets


def _time_limit_of(job: Json) -> int | None:
    seconds = labels_of(job).get(_MAX_EXECUTION_TIME)
    return int(seconds) if seconds else None
