"""What mirrors and job copies look like on a worker, and how they are recognised there."""

from typing import NamedTuple

from dispatcher.kube.meta import (
    LAST_APPLIED,
    annotations_of,
    controller_of,
    labels_of,
    merged,
    uid_of,
)
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.overhead import without_zero_overhead
from dispatcher.kueue.podsets import admitted_pod_sets, partial_counts
from dispatcher.kueue.preemption import GATE
from dispatcher.kueue.workload import Shape, Workload

_MAX_LABEL_LENGTH = 63
_NOBODY = "-"  # not a valid name
_PRIORITY_FIELDS = ("priority", "priorityClassRef")
_STAMP_KEYS = (names.CLUSTER, names.JOB_UID, names.WORKLOAD_UID, names.ATTEMPT)  # as its fields


class Stamp(NamedTuple):
    """What a mirror or a copy was made for. Those that MultiKueue made have none."""

    cluster: str
    job_uid: str
    workload_uid: str
    attempt: str

    @classmethod
    def on(cls, obj: Json) -> "Stamp | None":
        found = annotations_of(obj)
        is_stamped = names.WORKLOAD_UID in found
        return cls._make([found.get(key, "") for key in _STAMP_KEYS]) if is_stamped else None

    @classmethod
    def for_attempt(cls, workload: Workload, cluster: str) -> "Stamp":
        job_uid = owner.uid if (owner := workload.owner) else ""
        return cls(cluster, job_uid, workload.uid, str(workload.attempt))

    def is_for(self, workload: Workload) -> bool:
        """Whether it was made in that Workload's current attempt."""
        return (self.workload_uid, self.attempt) == (workload.uid, str(workload.attempt))

    @property
    def annotations(self) -> dict[str, str]:
        return dict(zip(_STAMP_KEYS, self, strict=True))


def mirror_of(
    workload: Workload,
    cluster: str,
    origin: str,
    *,
    replacing: ObjectKey | None = None,
    gated: bool = False,
) -> Json:
    metadata = _metadata(workload.json, Stamp.for_attempt(workload, cluster), origin)
    metadata["labels"].pop(api.JOB_UID, None)  # or the worker finishes it as an orphan
    if replacing:
        metadata["annotations"][api.REPLACEMENT_FOR] = str(replacing)
    # Nobody on the worker would open the manager's gates.
    spec = {field: value for field, value in workload.spec.items() if field != "preemptionGates"}
    if partial_counts(workload):
        spec["podSets"] = admitted_pod_sets(workload)
    spec = without_zero_overhead(spec)
    if gated:
        spec["preemptionGates"] = [{"name": GATE}]
    kind = {"apiVersion": api.WORKLOADS.api_version, "kind": api.WORKLOADS.kind}
    return {**kind, "metadata": metadata, "spec": spec}


def mirror_edits(workload: Workload, mirror: Workload) -> Json | None:
    """A mirror follows priority and shrinking. Other differences are the worker's own defaults."""
    if workload.spec.get("priority", 0) != mirror.spec.get("priority", 0):
        return {"spec": {field: workload.spec.get(field) for field in _PRIORITY_FIELDS}}
    counts = workload.counts if workload.shape is Shape.ELASTIC else {}
    pod_sets = mirror.spec["podSets"] if counts else []
    shrunk = [p | {"count": min(p["count"], counts.get(p["name"], p["count"]))} for p in pod_sets]
    if shrunk == pod_sets:
        return None
    # The copy shrinks a moment later.
    return {**allowing_resize(mirror), "spec": {"podSets": shrunk}}


def allowing_resize(mirror: Workload) -> Json:
    """A patch that lets the copy's size differ from the mirror's.

    Kueue allows that only in a replacement slice, and would finish any other as OutOfSync.
    """
    replaced = mirror.replaces or ObjectKey(mirror.key.namespace, _NOBODY)
    return {"metadata": {"annotations": {api.REPLACEMENT_FOR: str(replaced)}}}


def owned_by(copy: Json, mirror: Json) -> Json:
    """The mirror as the worker's Kueue will leave it once the copy names it."""
    name = ObjectKey.of(copy).name
    owner = {"apiVersion": copy["apiVersion"], "kind": copy["kind"], "name": name}
    references = [owner | {"uid": uid_of(copy), "controller": True}]
    metadata = {"ownerReferences": references, "labels": {api.JOB_UID: uid_of(copy)}}
    return merged(mirror, {"metadata": metadata})


def copy_of(wanted: Json, job_uid: str, workload: Workload, cluster: str, origin: str) -> Json:
    """`wanted` is what the adapter made of the job; the copy keeps no status and few metadata."""
    stamp = Stamp.for_attempt(workload, cluster)._replace(job_uid=job_uid)
    content = {field: value for field, value in wanted.items() if field != "status"}
    metadata = merged(_metadata(wanted, stamp, origin), _naming(workload))
    return {**content, "metadata": metadata}


def handover(workload: Workload, cluster: str, growth: Json) -> Json:
    """The patch that moves a running copy under an elastic job's next slice, as it grows."""
    metadata = _naming(workload)
    metadata["annotations"] |= Stamp.for_attempt(workload, cluster).annotations
    return {**growth, "metadata": metadata}


def has_origin(obj: Json, origin: str) -> bool:
    return labels_of(obj).get(api.ORIGIN) == origin


def workload_of_copy(obj: Json) -> ObjectKey | None:
    """None for an object that an operator made from a copy, and gave the copy's labels."""
    if controller_of(obj):
        return None
    label = api.PREBUILT_WORKLOAD
    name = annotations_of(obj).get(label) or labels_of(obj).get(label)
    return ObjectKey(obj["metadata"]["namespace"], name) if name else None


def _metadata(original: Json, stamp: Stamp, origin: str) -> Json:
    namespace, name = ObjectKey.of(original)
    annotations = annotations_of(original) | stamp.annotations
    annotations.pop(LAST_APPLIED, None)
    labels = labels_of(original) | {api.ORIGIN: origin}
    return {"namespace": namespace, "name": name, "labels": labels, "annotations": annotations}


def _naming(workload: Workload) -> Json:
    """A patch of metadata. Every Kueue reads the label; the annotation is for longer names."""
    name = workload.key.name
    label, annotation = (name, None) if len(name) <= _MAX_LABEL_LENGTH else (None, name)
    return {
        "labels": {api.PREBUILT_WORKLOAD: label},
        "annotations": {api.PREBUILT_WORKLOAD: annotation},
    }
