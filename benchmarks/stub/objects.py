"""A Job, its Workload and the queues, with the defaults that real servers and Kueue give them."""

import re

from benchmarks.stub.usual_path import condition, now
from dispatcher.kube.resources import JOBS, PODS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new

NAMESPACE = "research"
QUEUE = "training"
"""Also the name of the flavor, the check and its config."""
SERIAL_DIGITS = 12
REQUESTS = {"cpu": "1", "memory": "1Gi"}
_SERIAL = re.compile(rf"train-([0-9]{{{SERIAL_DIGITS}}})")
_JOB_NAME = "batch.kubernetes.io/job-name"
_JOB_UID = "batch.kubernetes.io/controller-uid"


def job_key(serial: int) -> ObjectKey:
    return ObjectKey(NAMESPACE, f"train-{serial:0{SERIAL_DIGITS}}")


def workload_key(serial: int) -> ObjectKey:
    return ObjectKey(NAMESPACE, f"job-{job_key(serial).name}-5f3a1")


def serial_in(name: str) -> int | None:
    """The number of the Job that an object is named after."""
    return int(found[1]) if (found := _SERIAL.search(name)) else None


def serial_of(obj: Json) -> int:
    serial = serial_in(obj["metadata"]["name"])
    assert serial is not None, f"{ObjectKey.of(obj)} belongs to no Job of the stub's"
    return serial


def job(serial: int) -> Json:
    container = {
        "name": "main",
        "image": "registry.example/research/trainer:2.14.0",
        "imagePullPolicy": "IfNotPresent",
        "args": ["--epochs=40", "--checkpoints=/data/checkpoints"],
        "resources": {"requests": REQUESTS},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    pod = {
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Never",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    }
    spec = {
        "backoffLimit": 0,
        "completionMode": "NonIndexed",
        "completions": 1,
        "managedBy": api.MULTIKUEUE,
        "parallelism": 1,
        "podReplacementPolicy": "TerminatingOrFailed",
        "suspend": True,
        "template": {"metadata": {"annotations": {"example.com/project": "vision"}}, "spec": pod},
    }
    result = new(JOBS, job_key(serial).name, NAMESPACE, spec=spec)
    result["metadata"]["labels"] = {api.QUEUE_NAME: QUEUE}
    return result


def default_job(job: Json, uid: str) -> None:
    name, spec = job["metadata"]["name"], job["spec"]
    generated = {_JOB_UID: uid, _JOB_NAME: name, "controller-uid": uid, "job-name": name}
    spec["template"]["metadata"].setdefault("labels", {}).update(generated)
    spec |= {"manualSelector": False, "selector": {"matchLabels": {_JOB_UID: uid}}}
    job["metadata"]["uid"] = uid
    job["status"] = {}


def workload(job: Json) -> Json:
    template = job["spec"]["template"]
    metadata = template["metadata"] | {"labels": {_JOB_NAME: job["metadata"]["name"]}}
    pod_set = {
        "name": "main",
        "count": 1,
        "template": template | {"metadata": metadata},
        "topologyRequest": {"podIndexLabel": "batch.kubernetes.io/job-completion-index"},
    }
    spec = {"active": True, "podSets": [pod_set], "priority": 0, "queueName": QUEUE}
    result = new(api.WORKLOADS, workload_key(serial_of(job)).name, NAMESPACE, spec=spec)
    result["metadata"] |= ownership(job) | {"finalizers": [api.IN_USE_FINALIZER]}
    return result


def ownership(job: Json) -> Json:
    """The metadata that ties a Workload to its Job."""
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    owner = {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "name": name, "uid": uid}
    return {
        "labels": {api.JOB_UID: uid},
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }


def resumption(serial: int) -> Json:
    """The patch with which Kueue starts a Job."""
    labels = {
        f"{api.GROUP}/cluster-queue-name": QUEUE,
        f"{api.GROUP}/local-queue-name": QUEUE,
        f"{api.GROUP}/podset": "main",
        f"{api.GROUP}/multikueue-worker-workload-pod": "true",
    }
    annotations = {f"{api.GROUP}/workload": workload_key(serial).name}
    template = {"metadata": {"labels": labels, "annotations": annotations}}
    return {"spec": {"suspend": False, "template": template}}


def pod(job: Json) -> Json:
    """The one Pod of a Job that was resumed. It has the Job's name."""
    template = job["spec"]["template"]
    result = new(PODS, job["metadata"]["name"], NAMESPACE, spec=template["spec"])
    owners = ownership(job)["ownerReferences"]
    result["metadata"] |= template["metadata"] | {"ownerReferences": owners}
    return result | {"status": {"phase": "Pending", "qosClass": "Burstable"}}


def pod_status(phase: str) -> Json:
    """Pending on a node, Running or Succeeded."""
    ended = {"exitCode": 0, "reason": "Completed", "startedAt": now(), "finishedAt": now()}
    state = {
        "Pending": {"waiting": {"reason": "ContainerCreating"}},
        "Running": {"running": {"startedAt": now()}},
        "Succeeded": {"terminated": ended},
    }[phase]
    is_ready = phase == "Running"
    container = {"name": "main", "ready": is_ready, "restartCount": 0, "state": state}
    holding = dict.fromkeys(("PodScheduled", "Initialized", "PodReadyToStartContainers"), True)
    holding |= dict.fromkeys(("ContainersReady", "Ready"), is_ready)
    conditions = [_job_condition(kind, holds, "", "") for kind, holds in holding.items()]
    return {"phase": phase, "conditions": conditions, "containerStatuses": [container]}


def active_status() -> Json:
    resumed = _job_condition("Suspended", False, "JobResumed", "Job resumed")
    counts = {"active": 1, "ready": 1, "terminating": 0, "uncountedTerminatedPods": {}}
    return {"conditions": [resumed], "startTime": now(), **counts}


def complete_status(active: Json) -> Json:
    why = "CompletionsReached", "Reached expected number of succeeded pods"
    ends = [_job_condition(kind, True, *why) for kind in ("SuccessCriteriaMet", "Complete")]
    status = {name: value for name, value in active.items() if name != "active"}
    conditions = [*active["conditions"], *ends]
    return status | {"conditions": conditions, "completionTime": now(), "succeeded": 1, "ready": 0}


def cluster_queue(slots: int) -> Json:
    queue = manifests.cluster_queue(QUEUE, {"cpu": str(slots), "memory": f"{4 * slots}Gi"})
    queue["spec"] |= {
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
    }
    return queue


def queue_status(admitted: int, pending: int, active: Json) -> Json:
    totals = {"cpu": str(admitted), "memory": f"{admitted}Gi"}
    resources = [{"name": name, "total": total, "borrowed": "0"} for name, total in totals.items()]
    flavors = [{"name": QUEUE, "resources": resources}]
    return {
        "conditions": [active],
        "admittedWorkloads": admitted,
        "reservingWorkloads": admitted,
        "pendingWorkloads": pending,
        "flavorsReservation": flavors,
        "flavorsUsage": flavors,
    }


def _job_condition(kind: str, holds: bool, reason: str, message: str) -> Json:
    result = condition(kind, holds, reason, message) | {"lastProbeTime": now()}
    del result["observedGeneration"]
    return result
