"""What a stand-in Pod looks like. It takes from its remote Pod only the fields that are named here.

It has what kubectl reads, and nothing by which a controller would act on it: the job controls it,
so Kueue and ReplicaSets leave it alone; it has no address, so no Service sends to it; and it has
none of the annotations that operators' webhooks look for.
"""

from dispatcher.fleet.pod_lookup import PodLocation
from dispatcher.kube.meta import (
    annotations_of,
    labels_of,
    merge_patch,
    picked,
    reference_to,
    status_of,
    uid_of,
)
from dispatcher.kube.pods import DEFAULT_CONTAINER
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kueue import names

_FOREIGN_LABELS = ("kueue.x-k8s.io/", f"{names.PREFIX}/", "topology.kubernetes.io/")
_NO_SIDECAR_LABELS = {"sidecar.istio.io/inject": "false"}
_NO_SIDECAR_ANNOTATIONS = {"linkerd.io/inject": "disabled"}
# Explicit zeros satisfy a ResourceQuota that wants requests, and keep a LimitRange's defaults out.
_NOTHING = {"cpu": "0", "memory": "0", "ephemeral-storage": "0"}

_CONTAINER_FIELDS = ("name", "image", "tty", "stdin", "stdinOnce", "restartPolicy")
_PORT_FIELDS = ("name", "containerPort", "protocol")
_CONTAINER_STATUS_FIELDS = ("name", "image", "ready", "started", "restartCount")
_STATE_FIELDS = {
    "waiting": ("reason", "message"),
    "running": ("startedAt",),
    "terminated": ("reason", "exitCode", "signal", "startedAt", "finishedAt"),  # no log text
}
_CONDITION_FIELDS = ("type", "status", "reason", "message", "lastTransitionTime")
_CONDITIONS = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
_STATUS_FIELDS = ("phase", "reason", "message", "startTime")


def stand_in_for(remote: Json, *, job: Json, copy_uid: str, node: str, origin: str) -> Json:
    spec = remote["spec"]
    return {
        "apiVersion": PODS.api_version,
        "kind": PODS.kind,
        "metadata": {
            **ObjectKey.of(remote)._asdict(),
            "labels": _labels(remote, job, copy_uid) | {names.STAND_IN: origin},
            "annotations": picked(annotations_of(remote), DEFAULT_CONTAINER)
            | _NO_SIDECAR_ANNOTATIONS,
            "ownerReferences": [reference_to(job) | {"controller": True}],
        },
        "spec": {
            "nodeName": node,
            "restartPolicy": spec.get("restartPolicy", "Always"),
            "initContainers": [*map(_container, spec.get("initContainers") or ())],
            "containers": [*map(_container, spec["containers"])],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 0,  # so its deletion never waits for the dispatcher
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "tolerations": [
                {"key": names.VIRTUAL_NODE, "operator": "Exists"},
                {"operator": "Exists", "effect": "NoExecute"},
            ],
        },
    }


def has_label(pod: Json, origin: str) -> bool:
    """Anyone can give a Pod the label, so it is only ever a reason to delete one."""
    return labels_of(pod).get(names.STAND_IN) == origin


def with_default_resources(stand_in: Json) -> Json:
    """For a namespace whose LimitRange has a minimum, and so refuses zeros."""
    spec = dict(stand_in["spec"])
    for field in ("initContainers", "containers"):
        spec[field] = [each | {"resources": {}} for each in spec[field]]
    return {**stand_in, "spec": spec}


def with_generated_name(stand_in: Json) -> Json:
    metadata = dict(stand_in["metadata"])
    metadata["generateName"] = f"{metadata.pop('name')}-"
    return {**stand_in, "metadata": metadata}


def status_patch(stand_in: Json, remote: Json, location: PodLocation) -> Json:
    """Makes it show the remote Pod's status, and marks it as ours. Empty if it is up to date."""
    ours, theirs = status_of(stand_in), status_of(remote)
    patch = merge_patch(_shown(ours), _shown(theirs))
    if "conditions" in patch or PodLocation.marked_on(stand_in) != location:
        written = (*_CONDITIONS, names.STANDS_IN)
        others = [each for each in ours.get("conditions") or () if each["type"] not in written]
        patch["conditions"] = [*_conditions(theirs), *others, location.mark_for(stand_in)]
    return {"metadata": {"uid": uid_of(stand_in)}, "status": patch} if patch else {}


def _labels(remote: Json, job: Json, copy_uid: str) -> dict[str, str]:
    """Where a label has the copy's UID, the job's selector on the manager wants the job's."""
    return _NO_SIDECAR_LABELS | {
        key: uid_of(job) if value == copy_uid else value
        for key, value in labels_of(remote).items()
        if not key.startswith(_FOREIGN_LABELS) and key not in _NO_SIDECAR_LABELS
    }


def _container(remote: Json) -> Json:
    return {
        **picked(remote, *_CONTAINER_FIELDS),
        "ports": [picked(port, *_PORT_FIELDS) for port in remote.get("ports") or ()],
        "resources": {"requests": _NOTHING, "limits": _NOTHING},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _shown(status: Json) -> Json:
    shown = picked(status, *_STATUS_FIELDS) | {"conditions": _conditions(status)}
    for field in ("initContainerStatuses", "containerStatuses"):
        shown[field] = [*map(_container_status, status.get(field) or ())]
    return shown


def _container_status(status: Json) -> Json:
    shown = picked(status, *_CONTAINER_STATUS_FIELDS)
    for field in ("state", "lastState"):
        states = picked(status.get(field) or {}, *_STATE_FIELDS)
        shown[field] = {name: picked(state, *_STATE_FIELDS[name]) for name, state in states.items()}
    return shown


def _conditions(status: Json) -> list[Json]:
    conditions = status.get("conditions") or ()
    return [picked(each, *_CONDITION_FIELDS) for each in conditions if each["type"] in _CONDITIONS]
