"""One Job and its Workload, and the edits that Kueue and the Job controller make to them.

Every edit returns a new object, since the old one may be in a cache.
"""

from dispatcher.kube.meta import condition_of, status_of, with_entry
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, messages, names
from dispatcher.kueue.records import Claim, Wait
from dispatcher.kueue.workload import Workload

ORIGIN = "ours"
CHECK = "dispatch"
JOB = ObjectKey("team", "train")
WORKLOAD = ObjectKey("team", "job-train-1a2b3")
LONG_AGO = "2025-01-01T00:00:00Z"


def new_job(*, waits=False):
    annotations = {names.ON_WORKER_LOST: "Wait"} if waits else {}
    metadata = {"namespace": JOB.namespace, "name": JOB.name, "annotations": annotations}
    metadata["creationTimestamp"] = LONG_AGO
    spec = {"managedBy": api.MULTIKUEUE, "suspend": True, "template": {}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def new_workload(job):
    metadata = {"namespace": WORKLOAD.namespace, "name": WORKLOAD.name}
    metadata["creationTimestamp"] = LONG_AGO
    workload = {
        "kind": "Workload",
        "metadata": metadata,
        "spec": {"queueName": "queue", "priority": 0},
    }
    return with_check(owned_by(workload, job), "Pending")


def with_metadata(obj, **fields):
    return _with(obj, "metadata", fields)


def with_spec(obj, **fields):
    return _with(obj, "spec", fields)


def with_status(obj, **fields):
    return _with(obj, "status", fields)


def _with(obj, part, fields):
    """None removes a field."""
    merged = obj.get(part, {}) | fields
    return {**obj, part: {name: value for name, value in merged.items() if value is not None}}


def with_condition(obj, kind, holds=True, reason="", message=""):
    condition = {"type": kind, "status": str(holds), "reason": reason, "message": message}
    return _with_condition(obj, condition | {"lastTransitionTime": LONG_AGO})


def _with_condition(obj, condition):
    conditions = with_entry(status_of(obj).get("conditions"), condition, key="type")
    return with_status(obj, conditions=conditions)


def owned_by(workload, job):
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "controller": True}
    owner |= {"name": job["metadata"]["name"], "uid": job["metadata"]["uid"]}
    return with_metadata(workload, ownerReferences=[owner])


def as_stock_makes_it(obj):
    return with_metadata(obj, annotations={})


def with_check(workload, state, message="", name=CHECK):
    entry = {"name": name, "state": str(state), "message": message}
    checks = with_entry(status_of(workload).get("admissionChecks"), entry, key="name")
    return with_status(workload, admissionChecks=checks)


def with_claim(workload, claim: Claim):
    condition = claim.as_condition(Workload(workload))
    return _with_condition(workload, condition | {"lastTransitionTime": LONG_AGO})


def with_wait(workload, wait: Wait):
    return _with_condition(workload, wait.as_condition(Workload(workload)))


def nominated(workload, *clusters, message=""):
    pending = with_check(workload, "Pending", message)
    return with_status(pending, nominatedClusterNames=list(clusters), clusterName=None)


def committed(workload, cluster, message=""):
    ready = with_check(workload, "Ready", message or messages.admitted_on(cluster))
    return with_status(ready, clusterName=cluster, nominatedClusterNames=None)


def reserved(workload):
    if condition_of(workload, "Evicted"):
        workload = with_condition(workload, "Evicted", False)
    return with_condition(workload, "QuotaReserved")


def admitted(workload):
    return with_condition(workload, "Admitted")


def evicted(workload, message="preempted"):
    """The quota stays until the job shows no activity."""
    for check in Workload(workload).checks:
        workload = with_check(workload, "Pending", name=check.name)
    return with_status(
        with_condition(workload, "Evicted", message=message),
        schedulingStats={"evictions": [{"count": evictions_of(workload) + 1}]},
        clusterName=None,
        nominatedClusterNames=None,
    )


def deactivated_by_check(workload):
    """As Kueue leaves it after a rejection."""
    inactive = with_spec(without_quota(evicted(workload)), active=False)
    return with_condition(inactive, "Evicted", reason="DeactivatedDueToAdmissionCheck")


def evictions_of(workload):
    stats = status_of(workload).get("schedulingStats")
    return stats["evictions"][0]["count"] if stats else 0


def without_quota(workload):
    return with_condition(with_condition(workload, "QuotaReserved", False), "Admitted", False)


def finished(workload, reason="Succeeded", message=""):
    return with_condition(workload, "Finished", reason=reason, message=message)


def suspended(job):
    return with_spec(job, suspend=True)


def unsuspended(job):
    return with_spec(job, suspend=False)


def with_pods(job):
    return with_status(job, active=1, startTime=LONG_AGO)


def with_verdict(job, *, succeeded=True):
    """Its fate is sealed, though its last pods have yet to stop."""
    counter = "succeeded" if succeeded else "failed"
    counted = with_status(job, **{counter: status_of(job).get(counter, 0) + 1})
    return with_condition(counted, "SuccessCriteriaMet" if succeeded else "FailureTarget")


def concluded(job):
    idle = with_status(job, active=None, startTime=LONG_AGO)
    if condition_of(job, "FailureTarget"):
        return with_condition(idle, "Failed")
    return with_condition(with_status(idle, completionTime=LONG_AGO), "Complete")
