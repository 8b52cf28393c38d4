"""What the dispatcher writes to start a Job, said in as few steps as can be.

The bare loop sends these, and seeding plays them. A test holds them equal to the product's.
"""

import json
import time
from functools import lru_cache
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

DISPATCHER = "multicluster-dispatcher"
ADMISSION = "kueue-admission"
ORIGIN = {"kueue.x-k8s.io/multikueue-origin": "multikueue"}
PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
MANAGER_UID = "00000000-0000-4000-8000-000000000001"
_OURS = "multicluster-dispatcher.dev"
# Every Job of the stub has the same spec, so these are the same too.
_FIELD_DIGESTS = json.dumps(
    {
        "spec": {
            "backoffLimit": "34069224",
            "completionMode": "951514fb",
            "podReplacementPolicy": "2a0e0157",
            "suspend": "6d05e552",
            "template": {
                "spec": {
                    "containers": {
                        "main": {
                            "name": "598edbfa",
                            "image": "9175657d",
                            "imagePullPolicy": "afb7b01e",
                            "args": "60346daa",
                            "resources": {"requests": "62c46106"},
                            "terminationMessagePath": "b61b06b5",
                            "terminationMessagePolicy": "2aae067c",
                        }
                    },
                    "dnsPolicy": "3c29fa2d",
                    "restartPolicy": "7d4dfb21",
                    "schedulerName": "f273fed1",
                    "securityContext": {},
                    "terminationGracePeriodSeconds": "005792a4",
                }
            },
        },
        "metadata": {"labels": {}, "annotations": {}},
    },
    separators=(",", ":"),
)


def now() -> str:
    return _timestamp(int(time.time()))


def condition(kind: str, holds: bool, reason: str, message: str) -> Json:
    return {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": now(),
        "observedGeneration": 1,
    }


def holds(obj: Json, kind: str) -> bool:
    conditions = obj.get("status", {}).get("conditions", ())
    return any(each["type"] == kind and each["status"] == "True" for each in conditions)


def reservation(workload: Json, **check: str) -> Json:
    """The status that Kueue owns until it admits, with changes to the check."""
    status = workload["status"]
    return {
        "admission": status["admission"],
        "admissionChecks": [status["admissionChecks"][0] | check],
        "conditions": [each for each in status["conditions"] if each["type"] == "QuotaReserved"],
    }


def nomination(workload: Json, worker: str) -> Json:
    status = reservation(workload, message=_message(worker))
    check = status["admissionChecks"][0]["name"]
    fields = f"check={check} attempt=0 placement={_record(worker, 'HasRoom')}"
    status["conditions"].append(condition(f"{_OURS}/Waiting", True, "Placing", fields))
    return _apply(workload, status | {"nominatedClusterNames": [worker]})


def mirror(workload: Json, worker: str) -> Json:
    metadata = _metadata(workload, workload, worker, ORIGIN)
    spec = workload["spec"] | {"preemptionGates": [{"name": "kueue.x-k8s.io/multikueue"}]}
    return {**_kind(workload), "metadata": metadata, "spec": spec}


def claim(workload: Json, worker: str) -> Json:
    message = f"cluster={worker} attempt=0 origin=multikueue"
    claimed = condition(f"{_OURS}/Claimed", True, "Claimed", message)
    fields = f"attempt=0 placement={_record(worker, 'Admitted')}"
    placed = condition(f"{_OURS}/Placement", True, "Placed", fields)
    return _apply(workload, {"conditions": [claimed, placed]})


def copy(job: Json, workload: Json, worker: str) -> Json:
    labels = job["metadata"]["labels"] | ORIGIN | {PREBUILT: workload["metadata"]["name"]}
    local = ("managedBy", "manualSelector", "selector")
    spec = {name: value for name, value in job["spec"].items() if name not in local}
    template = spec["template"]
    spec["template"] = template | {"metadata": template["metadata"] | {"labels": {}}}
    metadata = _metadata(job, workload, worker, labels)
    metadata["annotations"][f"{_OURS}/field-digests"] = _FIELD_DIGESTS
    return {**_kind(job), "metadata": metadata, "spec": spec}


def commit(workload: Json, worker: str) -> Json:
    message = f'The workload was admitted on "{worker}"'
    status = reservation(workload, state="Ready", message=message, lastTransitionTime=now())
    return _apply(workload, status | {"clusterName": worker, "nominatedClusterNames": []})


def status_copy(job: Json, job_copy: Json) -> list[Json]:
    version = job["metadata"]["resourceVersion"]
    return [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": "/status", "value": job_copy["status"]},
    ]


def events(job: Json, workload: Json) -> list[Json]:
    status = workload["status"]
    message = status["admissionChecks"][0]["message"]
    note = f"{message}. {_message(status['clusterName'])}"
    related = _kind(job) | _picked(job, "namespace", "name", "uid")
    return [
        _event(job, "Dispatch", "Dispatched", note),
        _event(workload, "Dispatch", "Dispatched", note) | {"related": related},
        _event(workload, "MultiKueue", "MultiKueue", message),
    ]


def _event(workload: Json, action: str, reason: str, note: str) -> Json:
    metadata = workload["metadata"]
    name = f"{metadata['name']}.{time.time_ns():x}"
    return {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"namespace": metadata["namespace"], "name": name},
        "eventTime": now().replace("Z", ".000000Z"),
        "reportingController": DISPATCHER,
        "reportingInstance": "bare-loop",
        "type": "Normal",
        "action": action,
        "reason": reason,
        "note": note,
        "regarding": _kind(workload) | _picked(workload, "namespace", "name", "uid"),
    }


@lru_cache(maxsize=1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


@lru_cache(maxsize=1024)
def _record(worker: str, state: str) -> str:
    nominees = [{"cluster": worker, "state": state, "message": "has room"}]
    scores = [{"cluster": worker, "plugins": {"LeastAllocated": 99}}] * 3
    return json.dumps({"nominees": nominees, "scores": scores}, separators=(",", ":"))


def _message(worker: str) -> str:
    """As long as the dispatcher's, which names its three best candidates."""
    scores = ", ".join([f"{worker} 99 (LeastAllocated 99)"] * 3)
    return f"Nominated {worker} (has room). Scores: {scores}."


def _kind(obj: Json) -> Json:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}


def _picked(obj: Json, *names: str) -> Json:
    return {name: obj["metadata"][name] for name in names}


def _apply(workload: Json, status: Json) -> Json:
    metadata = _picked(workload, "namespace", "name", "resourceVersion")
    return {**_kind(workload), "metadata": metadata, "status": status}


def _metadata(original: Json, workload: Json, worker: str, labels: Json) -> Json:
    stamp = {
        f"{_OURS}/cluster": worker,
        f"{_OURS}/job-uid": workload["metadata"]["ownerReferences"][0]["uid"],
        f"{_OURS}/workload-uid": workload["metadata"]["uid"],
        f"{_OURS}/attempt": "0",
        f"{_OURS}/manager-uid": MANAGER_UID,
    }
    return _picked(original, "namespace", "name") | {"labels": labels, "annotations": stamp}
