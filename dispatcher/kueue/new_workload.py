"""The Workload that Kueue would make for a job: its name, its priority and the rest."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dispatcher.kube.meta import annotations_of, labels_of, reference_to, uid_of
from dispatcher.kube.resources import PRIORITY_CLASSES, Json, ObjectKey, Resource
from dispatcher.kueue import api, names

SHORT_PREFIX = 57  # so that the whole name fits a label, as with Kueue's ShortWorkloadNames
LONG_PREFIX = 247
_PROVISIONING_PREFIX = "provreq.kueue.x-k8s.io/"


class PriorityClasses(NamedTuple):
    of_workloads: Mapping[ObjectKey, Json]
    of_pods: Mapping[ObjectKey, Json]


class MissingPriorityClass(LookupError):
    def __init__(self, kind: Resource, name: str) -> None:
        super().__init__(f"{kind.kind} {name[:253]} does not exist")


def workload_name(job: Json, prefix_length: int = SHORT_PREFIX) -> str:
    kind, group, name = job["kind"], job["apiVersion"].rpartition("/")[0], ObjectKey.of(job).name
    identity = "\n".join([kind, group, name, uid_of(job)]).encode()
    digest = hashlib.sha1(identity, usedforsecurity=False).hexdigest()[:5]
    return f"{f'{kind.lower()}-{name}'[:prefix_length].rstrip('.')}-{digest}"


def new_workload(job: Json, spec: Json, pod_sets_digest: str) -> Json:
    """It has no finalizer, which would outlast an uninstalled dispatcher."""
    passed_on = {
        key: value
        for key, value in annotations_of(job).items()
        if key == api.ADMISSION_GATED_BY or key.startswith(_PROVISIONING_PREFIX)
    }
    metadata = {
        "namespace": ObjectKey.of(job).namespace,
        "name": workload_name(job),
        "labels": {api.JOB_UID: uid_of(job)},
        "annotations": passed_on | {names.POD_SETS_DIGEST: pod_sets_digest},
        "ownerReferences": [reference_to(job) | {"controller": True}],
    }
    kind = {"apiVersion": api.WORKLOADS.api_version, "kind": api.WORKLOADS.kind}
    given = {field: value for field, value in spec.items() if value is not None}
    return {**kind, "metadata": metadata, "spec": given}


def priority_of(job: Json, pod_sets: Iterable[Json], classes: PriorityClasses) -> Json:
    """The fields of a Workload's spec. The job's label comes first, then its Pods' class."""
    if name := labels_of(job).get(api.PRIORITY_CLASS):
        return _priority(api.WORKLOAD_PRIORITY_CLASSES, name, classes.of_workloads)
    named = (each["template"]["spec"].get("priorityClassName") for each in pod_sets)
    if name := next(filter(None, named), None) or _default_among(classes.of_pods):
        return _priority(PRIORITY_CLASSES, str(name), classes.of_pods)
    return {"priority": 0, "priorityClassRef": None}


def _priority(kind: Resource, name: str, classes: Mapping[ObjectKey, Json]) -> Json:
    if not (found := classes.get(ObjectKey("", name))):
        raise MissingPriorityClass(kind, name)
    reference = {"group": kind.group, "kind": kind.kind, "name": name}
    return {"priority": found["value"], "priorityClassRef": reference}


def _default_among(classes: Mapping[ObjectKey, Json]) -> str | None:
    defaults = (each for each in classes.values() if each.get("globalDefault"))
    lowest = min(defaults, key=lambda each: each["value"], default=None)
    return ObjectKey.of(lowest).name if lowest else None
