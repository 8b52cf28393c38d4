"""What Kueue does for the kinds that it knows, and leaves to the operator of any other."""

from datetime import UTC, datetime

from renderjob.cluster import Json, child_name, reference_to, true_condition

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
_JOB_UID = "kueue.x-k8s.io/job-uid"


def prebuilt_name(job: Json) -> str | None:
    """On a worker, the Workload is there first, and the copy names it."""
    marks = job["metadata"].get("labels", {}) | job["metadata"].get("annotations", {})
    name: str | None = marks.get(_PREBUILT)
    return name


def name_for(job: Json) -> str:
    return prebuilt_name(job) or f"renderjob-{child_name(job)}"


def new_for(job: Json) -> Json:
    metadata, spec = job["metadata"], job["spec"]
    pod_set = {"name": "main", "count": spec["renderers"], "template": spec["template"]}
    workload = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {"namespace": metadata["namespace"], "name": name_for(job)},
        "spec": {"queueName": metadata["labels"][QUEUE_NAME], "podSets": [pod_set]},
    }
    return owned_by(job, workload)


def owned_by(job: Json, workload: Json) -> Json:
    labels = workload["metadata"].get("labels", {}) | {_JOB_UID: job["metadata"]["uid"]}
    ownership = {"labels": labels, "ownerReferences": [reference_to(job)]}
    return workload | {"metadata": workload["metadata"] | ownership}


def may_run(workload: Json) -> bool:
    is_over = true_condition(workload, "Evicted") or true_condition(workload, "Finished")
    return bool(true_condition(workload, "Admitted")) and not is_over


def finished(workload: Json, reason: str) -> Json:
    """The status that frees the quota for good."""
    return _with_condition(workload.get("status", {}), "Finished", True, reason)


def without_quota(workload: Json, eviction: Json) -> Json:
    """The status that puts an evicted Workload back in its queue."""
    status = {field: value for field, value in workload["status"].items() if field != "admission"}
    status = _with_condition(status, "QuotaReserved", False, "Pending")
    status = _with_condition(status, "Admitted", False, "NoReservation")
    # After any other eviction, Kueue decides when it is time.
    is_due = eviction["reason"] in ("Preempted", "NodeFailures")
    return _with_condition(status, "Requeued", is_due, eviction["reason"])


def _with_condition(status: Json, kind: str, holds: bool, reason: str) -> Json:
    condition = {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": "Set by the render operator",
        "lastTransitionTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    others = [each for each in status.get("conditions", []) if each["type"] != kind]
    return status | {"conditions": [*others, condition]}
