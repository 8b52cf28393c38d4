"""What mirrors and job copies look like on a worker, and how they are recognised there."""

from dataclasses import dataclass

from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload

_MAX_LABEL_LENGTH = 63
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PRIORITY_FIELDS = ("priority", "priorityClassRef")


@dataclass(frozen=True, slots=True)
class Stamp:
    """What a mirror or a copy was made for. Those that stock MultiKueue made have none."""

    cluster: str
    job_uid: str
    workload_uid: str
    attempt: str

    @classmethod
    def on(cls, obj: Json) -> "Stamp | None":
        found = annotations_of(obj)
        if names.WORKLOAD_UID not in found:
            return None
        return cls(
            found.get(names.CLUSTER, ""),
            found.get(names.JOB_UID, ""),
            found[names.WORKLOAD_UID],
            found.get(names.ATTEMPT, ""),
        )

    @classmethod
    def for_attempt(cls, workload: Workload, cluster: str) -> "Stamp":
        job_uid = owner.uid if (owner := workload.owner) else ""
        return cls(cluster, job_uid, workload.uid, str(workload.attempt))

    @property
    def annotations(self) -> dict[str, str]:
        return {
            names.CLUSTER: self.cluster,
            names.JOB_UID: self.job_uid,
            names.WORKLOAD_UID: self.workload_uid,
            names.ATTEMPT: self.attempt,
        }


def mirror_of(workload: Workload, cluster: str, origin: str) -> Json:
    metadata = _metadata(workload.json, Stamp.for_attempt(workload, cluster), origin)
    metadata["labels"].pop(api.JOB_UID, None)  # or the worker finishes it as an orphan
    # Nobody on the worker would open the manager's gates.
    spec = {field: value for field, value in workload.spec.items() if field != "preemptionGates"}
    kind = {"apiVersion": api.WORKLOADS.api_version, "kind": api.WORKLOADS.kind}
    return {**kind, "metadata": metadata, "spec": spec}


def copy_of(job: Json, workload: Workload, cluster: str, origin: str) -> Json:
    """`job` is what its adapter wants on the worker; the copy keeps no status and few metadata."""
    metadata = _metadata(job, Stamp.for_attempt(workload, cluster), origin)
    metadata["labels"].pop(api.PREBUILT_WORKLOAD, None)
    metadata["annotations"].pop(api.PREBUILT_WORKLOAD, None)
    # Every Kueue reads the label; the annotation is for names that a label cannot hold.
    name = workload.key.name
    place = "labels" if len(name) <= _MAX_LABEL_LENGTH else "annotations"
    metadata[place][api.PREBUILT_WORKLOAD] = name
    content = {field: value for field, value in job.items() if field != "status"}
    return {**content, "metadata": metadata}


def priority_patch(workload: Workload, mirror: Workload) -> Json | None:
    """The one edit that a mirror follows. Other differences are the worker's own defaults."""
    if workload.spec.get("priority", 0) == mirror.spec.get("priority", 0):
        return None
    return {"spec": {field: workload.spec.get(field) for field in _PRIORITY_FIELDS}}


def has_origin(obj: Json, origin: str) -> bool:
    return labels_of(obj).get(api.ORIGIN) == origin


def workload_of_copy(obj: Json) -> Key | None:
    """None for an object that an operator made from a copy, and gave the copy's labels."""
    if any(owner.get("controller") for owner in obj["metadata"].get("ownerReferences") or ()):
        return None
    label = api.PREBUILT_WORKLOAD
    name = annotations_of(obj).get(label) or labels_of(obj).get(label)
    return Key(obj["metadata"]["namespace"], name) if name else None


def _metadata(original: Json, stamp: Stamp, origin: str) -> Json:
    namespace, name = Key.of(original)
    annotations = annotations_of(original) | stamp.annotations
    annotations.pop(_LAST_APPLIED, None)
    labels = labels_of(original) | {api.ORIGIN: origin}
    return {"namespace": namespace, "name": name, "labels": labels, "annotations": annotations}
