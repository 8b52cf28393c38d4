"""A Pod's status, in the words of a real scheduler and kubelet."""

from enum import Enum, auto

from dispatcher.kube.meta import condition_of, status_of, timestamp, uid_of, with_entry
from dispatcher.kube.resources import Json
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.kubelet_standin.script import CRASH_LOOP, Script
from dispatcher.sandbox.manifests import UNSCHEDULABLE_ON

_POD_IP = "192.0.2.1"  # reserved for documentation, so no host has it
_NO_IMAGE = 'failed to pull and unpack image "{image}": {image}: not found'
_WAITING_MESSAGES = {
    "ErrImagePull": _NO_IMAGE,
    "ImagePullBackOff": 'Back-off pulling image "{image}": ErrImagePull: ' + _NO_IMAGE,
    "InvalidImageName": 'Failed to apply default image tag "{image}": invalid reference format',
    "CreateContainerConfigError": 'secret "absent" not found',
    CRASH_LOOP: "back-off {delay} restarting failed container={name} pod={pod}",
}
_CRASH_DELAYS = ("10s", "20s", "40s", "1m20s", "2m40s", "5m0s")


class Stage(Enum):
    CREATING = auto()
    WAITING = auto()
    RUNNING = auto()
    ENDED = auto()


def container_status(pod: Json, name: str) -> Json:
    """Empty if none has been reported."""
    status = status_of(pod)
    reported = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next((each for each in reported if each["name"] == name), {})


def unschedulable(pod: Json) -> Json:
    message = f"0/1 nodes are available: the Pod is annotated {UNSCHEDULABLE_ON}."
    condition = _condition(pod, "PodScheduled", False, reason="Unschedulable", message=message)
    return {"phase": "Pending", "conditions": _with_conditions(pod, condition)}


def status_at(stage: Stage, pod: Json, script: Script) -> Json:
    """A merge patch for the Pod's status."""
    inits: list[Json] = []
    initialized = True
    for container in pod["spec"].get("initContainers", ()):
        inits.append(_init_status(pod, container, stage, script, blocked=not initialized))
        is_ended_sidecar = container.get("restartPolicy") == "Always" and stage is Stage.ENDED
        initialized = initialized and (inits[-1]["ready"] or is_ended_sidecar)
    mains = [
        _main_status(pod, container, stage, script, blocked=not initialized)
        for container in pod["spec"]["containers"]
    ]
    phase = _phase(stage, script, mains)
    unready = [each["name"] for each in mains if not each["ready"]]
    why: Json = {}
    if stage is Stage.ENDED:
        why = {"reason": "PodFailed" if phase == "Failed" else "PodCompleted"}
    elif unready:
        message = f"containers with unready status: [{' '.join(unready)}]"
        why = {"reason": "ContainersNotReady", "message": message}
    return {
        "phase": phase,
        "startTime": status_of(pod).get("startTime") or timestamp(),
        "hostIP": LOOPBACK,
        "podIP": _POD_IP,
        "conditions": _with_conditions(
            pod,
            _condition(pod, "PodScheduled", True),
            _condition(pod, "Initialized", initialized),
            _condition(pod, "ContainersReady", not unready, **why),
            _condition(pod, "Ready", not unready, **why),
        ),
        "initContainerStatuses": inits,
        "containerStatuses": mains,
    }


def _phase(stage: Stage, script: Script, mains: list[Json]) -> str:
    if stage is Stage.ENDED:
        return "Failed" if script.exit_code else "Succeeded"
    never_ran = any("waiting" in each["state"] and not each["lastState"] for each in mains)
    return "Pending" if never_ran else "Running"


def _init_status(
    pod: Json, container: Json, stage: Stage, script: Script, *, blocked: bool
) -> Json:
    if blocked or stage is Stage.CREATING:
        return _status(pod, container, {"waiting": {"reason": "PodInitializing"}})
    is_sidecar = container.get("restartPolicy") == "Always"
    is_chosen = container["name"] == script.only_container
    fails = stage is Stage.WAITING or (stage is Stage.ENDED and script.exit_code)
    if is_sidecar or (is_chosen and fails):
        return _main_status(pod, container, stage, script if is_chosen else Script(), blocked=False)
    return _status(pod, container, _terminated(pod, container, 0)) | {"ready": True}


def _main_status(
    pod: Json, container: Json, stage: Stage, script: Script, *, blocked: bool
) -> Json:
    if blocked or stage is Stage.CREATING:
        reason = "PodInitializing" if pod["spec"].get("initContainers") else "ContainerCreating"
        return _status(pod, container, {"waiting": {"reason": reason}})
    if script.only_container not in ("", container["name"]):
        script = Script()
    if stage is Stage.ENDED:
        state = _terminated(pod, container, script.exit_code, script.exit_reason)
    elif stage is Stage.WAITING and script.waiting_reason:
        state = _waiting(pod, container, script)
    else:
        state = {"running": {"startedAt": _started_at(pod, container)}}
    status = _status(pod, container, state)
    if script.restarts > status["restartCount"]:
        crash = _terminated(pod, container, script.exit_code or 1, script.exit_reason)
        status |= {"restartCount": script.restarts, "lastState": crash}
    return status


def _status(pod: Json, container: Json, state: Json) -> Json:
    before = container_status(pod, container["name"])
    return {
        "name": container["name"],
        "image": container["image"],
        "ready": "running" in state,
        "started": "running" in state,
        "state": state,
        "restartCount": before.get("restartCount", 0),
        "lastState": before.get("lastState", {}),
    }


def _waiting(pod: Json, container: Json, script: Script) -> Json:
    metadata = pod["metadata"]
    message = _WAITING_MESSAGES.get(script.waiting_reason, "").format(
        name=container["name"],
        image=container["image"],
        pod=f"{metadata['name']}_{metadata['namespace']}({uid_of(pod)})",
        delay=_CRASH_DELAYS[min(script.restarts, len(_CRASH_DELAYS)) - 1],
    )
    return {"waiting": {"reason": script.waiting_reason, "message": message}}


def _terminated(pod: Json, container: Json, exit_code: int, reason: str = "") -> Json:
    return {
        "terminated": {
            "exitCode": exit_code,
            "reason": (reason or "Error") if exit_code else "Completed",
            "startedAt": _started_at(pod, container),
            "finishedAt": timestamp(),
        }
    }


def _started_at(pod: Json, container: Json) -> str:
    state = container_status(pod, container["name"]).get("state", {})
    started: str = state.get("running", {}).get("startedAt") or timestamp()
    return started


def _condition(pod: Json, kind: str, holds: bool, **why: str) -> Json:
    before = condition_of(pod, kind) or {}
    since = before.get("lastTransitionTime") if before.get("status") == str(holds) else None
    return {"type": kind, "status": str(holds), "lastTransitionTime": since or timestamp(), **why}


def _with_conditions(pod: Json, *ours: Json) -> list[Json]:
    """Those of others stay, such as `DisruptionTarget`."""
    conditions: list[Json] = status_of(pod).get("conditions", [])
    for condition in ours:
        conditions = with_entry(conditions, condition, key="type")
    return conditions
