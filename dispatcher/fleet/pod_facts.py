"""What the cache of a worker's Pods keeps of each: a few typed facts, and no log text."""

import sys
from typing import NamedTuple

import structlog

from dispatcher.kube.codec import Packable
from dispatcher.kube.meta import annotations_of, controller_of, created_at, labels_of, picked
from dispatcher.kube.pods import DEFAULT_CONTAINER
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.pod_state import PodState
from dispatcher.kueue.workload import Owner
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

_IDENTITY = ("namespace", "name", "uid", "resourceVersion")
_OF_CONTAINER = ("name", "image", "ports", "tty", "stdin", "stdinOnce", "restartPolicy")
_OF_CONTAINER_STATUS = ("name", "image", "ready", "started", "restartCount")


class PodFacts(NamedTuple):
    """Of any Pod that the watch brings, whether or not it is ours."""

    controller: Owner | None
    workload: str
    """As Kueue annotated it, if that can be relied on."""
    created: float
    state: PodState
    details: Packable | None


def trimmed_pod(pod: Json, *, keeps_details: bool) -> Json:
    try:
        facts = _facts_of(pod, keeps_details)
    except Exception:  # one malformed Pod must not end the worker's watches
        log.error("Cannot read a Pod", pod=str(ObjectKey.of(pod)), **traceback())
        facts = PodFacts(None, "", 0, PodState(), None)
    return {"metadata": picked(pod["metadata"], *_IDENTITY), "facts": facts}


def _facts_of(pod: Json, keeps_details: bool) -> PodFacts:
    details = Packable(_details_of(pod)) if keeps_details else None
    if details:
        details.pack()
    reference = controller_of(pod)
    # A job's Pods share these strings.
    controller = (
        Owner._make(map(sys.intern, Owner.from_reference(reference))) if reference else None
    )
    workload = sys.intern(_workload_named_by(pod))
    return PodFacts(controller, workload, created_at(pod), PodState.of(pod), details)


def _workload_named_by(pod: Json) -> str:
    """An elastic job's Pod names the slice that it started in, which its copy may have left."""
    annotations = annotations_of(pod)
    if api.FIRST_SLICE in annotations:
        return ""
    group = annotations.get(api.POD_GROUP_NAME) or labels_of(pod).get(api.POD_GROUP_NAME, "")
    return annotations.get(api.WORKLOAD) or group


def _details_of(pod: Json) -> Json:
    """What kubectl shows of a Pod, or needs to reach it. No command, environment or log text."""
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    metadata = picked(pod["metadata"], *_IDENTITY, "labels")
    metadata["annotations"] = picked(annotations_of(pod), DEFAULT_CONTAINER)
    containers = picked(spec, "initContainers", "containers")
    statuses = picked(status, "initContainerStatuses", "containerStatuses")
    return {
        "metadata": metadata,
        "spec": picked(spec, "restartPolicy")
        | {key: [picked(c, *_OF_CONTAINER) for c in each] for key, each in containers.items()},
        "status": picked(status, "phase", "reason", "message", "conditions", "startTime")
        | {key: [_container_status(c) for c in each] for key, each in statuses.items()},
    }


def _container_status(status: Json) -> Json:
    kept = picked(status, *_OF_CONTAINER_STATUS, "state", "lastState")
    for state in kept.keys() & {"state", "lastState"}:
        if ended := kept[state].get("terminated"):  # whose message can be the end of the log
            fields = "exitCode", "signal", "reason", "startedAt", "finishedAt"
            kept[state] = {"terminated": picked(ended, *fields)}
    return kept
