"""The kinds of the shipped declarative adapters, and the statuses that their operators write."""

from dataclasses import dataclass

from dispatcher.jobs.declarative import adapter_for
from dispatcher.settings.custom_adapter import CustomAdapter

_MOMENT = "2025-01-01T00:00:00Z"


@dataclass(frozen=True)
class Statuses:
    running: dict
    evicted: dict
    """What the dispatcher makes of `running` once the copy is gone."""
    succeeded: dict
    failed: dict
    """Its message is `It broke`."""


def shipped(name):
    return adapter_for(CustomAdapter.model_validate({"use": name}))


def spark_status(state, **more):
    return {
        "applicationState": {"state": state, **more},
        "driverInfo": {"podName": "pi-driver"},
        "executorState": {"pi-exec-1": "RUNNING"},
        "sparkApplicationId": "spark-1",
        "submissionAttempts": 1,
    }


def _argo(phase, **more):
    nodes = {"a": {"id": "a", "name": "a", "type": "Pod", "phase": phase}}
    return {"phase": phase, "startedAt": _MOMENT, "progress": "0/1", "nodes": nodes, **more}


def _tekton(holds, reason, message=""):
    condition = {"type": "Succeeded", "status": holds, "reason": reason, "message": message}
    child = {"kind": "TaskRun", "name": "run-a", "pipelineTaskName": "a"}
    return {"startTime": _MOMENT, "conditions": [condition], "childReferences": [child]}


def _volcano(phase, message="", **counts):
    by_task = {"a": {"phase": {name.title(): count for name, count in counts.items()}}}
    state = {"phase": phase, "message": message, "lastTransitionTime": _MOMENT}
    return {"state": state, "minAvailable": 3, "taskStatusCount": by_task, **counts}


STATUSES = {
    "spark": Statuses(
        spark_status("RUNNING"),
        {"applicationState": {"state": "SUSPENDED"}, "driverInfo": {}, "submissionAttempts": 1},
        spark_status("COMPLETED"),
        spark_status("FAILED", errorMessage="It broke"),
    ),
    "argo": Statuses(
        _argo("Running"),
        {"phase": "Pending"},
        _argo("Succeeded"),
        _argo("Failed", message="It broke"),
    ),
    "tekton": Statuses(
        _tekton("Unknown", "Running"),
        {
            "conditions": [
                {"type": "Succeeded", "status": "Unknown", "reason": "PipelineRunPending"}
            ]
        },
        _tekton("True", "Succeeded"),
        _tekton("False", "Failed", "It broke"),
    ),
    "volcano": Statuses(
        _volcano("Running", running=3),
        {"state": {"phase": "Pending"}, "minAvailable": 3},
        _volcano("Completed", succeeded=3),
        _volcano("Failed", "It broke", failed=3),
    ),
}
