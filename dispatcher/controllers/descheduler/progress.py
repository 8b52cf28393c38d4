"""Signs that work has begun. A false alarm only leaves a job where it is, so they are generous."""

import re
from collections.abc import Iterator

from dispatcher.kube.meta import condition_of, status_of
from dispatcher.kube.resources import Json
from dispatcher.kueue.workload import Workload

# Operators share no schema, but they do share a vocabulary: `succeeded`, `completedIndexes`,
# `readyReplicas`, `restarts`, `HeadPodReady`. Not so `active`, which counts waiting Pods too.
_OF_WORK = {"available", "ready", "running", "provisioned"}
_OF_ENDS = {"complete", "completed", "done", "failed", "finished", "succeeded"}
_OF_RESTARTS = {"resetting", "restart", "restarting", "restarts", "retries"}
_IN_CONDITIONS = _OF_WORK | _OF_ENDS | _OF_RESTARTS
_IN_FIELDS = _IN_CONDITIONS | {"progress"}  # a condition is `InProgress` from the very start
_WORD = re.compile(r"[A-Z]?[a-z]+")
_CONTAINERS = ("initContainerStatuses", "containerStatuses")


def has_run(pod: Json) -> bool:
    status = status_of(pod)
    containers = (each for field in _CONTAINERS for each in status.get(field) or ())
    return status.get("phase", "Pending") != "Pending" or any(map(_has_started, containers))


def sign_in_status(job: Json) -> str | None:
    """The name of a field or a condition, at any depth, that tells of Pods that run or ran."""
    for part in _parts_of(status_of(job)):
        if isinstance(part, dict):
            kind = part.get("type")
            if part.get("status") == "True" and isinstance(kind, str):
                if _mentions(kind, _IN_CONDITIONS):
                    return kind
            elif field := next((f for f in part if _is_sign(f, part[f])), None):
                return str(field)
    return None


def sign_in_mirror(mirror: Workload) -> str | None:
    """Kueue knows the kinds too, and remembers that all Pods were once ready."""
    ready = condition_of(mirror.json, "PodsReady") or {}
    if ready.get("status") == "True" or ready.get("reason") == "WaitForRecovery":
        return "PodsReady"
    reclaimable = mirror.status.get("reclaimablePods") or ()
    return "reclaimablePods" if any(each["count"] for each in reclaimable) else None


def _has_started(container: Json) -> bool:
    states = {*(container.get("state") or ()), *(container.get("lastState") or ())}
    return bool(states & {"running", "terminated"} or container.get("restartCount"))


def _is_sign(field: str, value: object) -> bool:
    leaves = (each for each in _parts_of(value) if not isinstance(each, dict | list))
    return _mentions(field, _IN_FIELDS) and any(leaves)


def _mentions(name: str, words: set[str]) -> bool:
    return any(word.lower() in words for word in _WORD.findall(name))


def _parts_of(value: object) -> Iterator[object]:
    pending = [value]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, dict | list):
            pending += part.values() if isinstance(part, dict) else part
