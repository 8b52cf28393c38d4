"""A small job of each built-in kind, and statuses as its controller writes them."""

import dispatcher_adapters as built_in

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "busybox"}]}}
KUEUES_GATE = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
RAY_CLUSTER = {
    "headGroupSpec": {"template": TEMPLATE},
    "workerGroupSpecs": [
        {"groupName": "Small", "replicas": 2, "minReplicas": 1, "template": TEMPLATE},
    ],
}


def job_of(adapter, **spec):
    kind = {"apiVersion": adapter.resource.api_version, "kind": adapter.resource.kind}
    metadata = {"name": "sample", "labels": {"kueue.x-k8s.io/queue-name": "main"}}
    return {**kind, "metadata": metadata, "spec": spec}


def conditions(*types):
    since = {"lastTransitionTime": "2026-01-01T00:00:00Z", "reason": "Because", "message": "So"}
    return {"conditions": [{"type": each, "status": "True", **since} for each in types]}


def _made_of_jobs(field, success):
    counts = {"name": "main", "active": 1, "ready": 1, "failed": 0, "succeeded": 0, "suspended": 0}
    running = {field: [counts]}
    ends = {"succeeded": conditions(success), "failed": conditions("Failed")}
    return {"running": running, "reclaimed": {field: [counts | {"succeeded": 1}]}, **ends}


def _training(adapter):
    active = {"replicaStatuses": {"Worker": {"active": 2}}}
    spec = {
        "runPolicy": {"suspend": False, "ttlSecondsAfterFinished": 0},
        adapter.replicas_field: {"Worker": {"replicas": 2, "template": TEMPLATE}},
    }
    return spec, {
        "running": active | conditions("Created", "Running"),
        "succeeded": active | conditions("Created", "Succeeded"),
        "failed": active | conditions("Created", "Failed"),
    }


_STARTED = {"startTime": "2026-01-01T00:00:00Z"}
_TRAINING = ("TFJob", "PyTorchJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob")

# By the adapter's class: the spec, and the statuses.
SAMPLES = {
    **{name: _training(getattr(built_in, name)) for name in _TRAINING},
    "BatchJob": (
        {"suspend": False, "ttlSecondsAfterFinished": 0, "template": TEMPLATE},
        {
            "running": _STARTED | {"active": 1, "ready": 1},
            "reclaimed": _STARTED | {"active": 1, "ready": 1, "succeeded": 1},
            "succeeded": _STARTED | conditions("SuccessCriteriaMet", "Complete"),
            "failed": _STARTED | conditions("FailureTarget", "Failed"),
        },
    ),
    "Pod": (
        TEMPLATE["spec"] | KUEUES_GATE,
        {name: {"phase": name.title()} for name in ("running", "succeeded", "failed")},
    ),
    "StatefulSet": ({"replicas": 2, "template": TEMPLATE}, {"running": {"readyReplicas": 2}}),
    "LeaderWorkerSet": (
        {"replicas": 2, "leaderWorkerTemplate": {"workerTemplate": TEMPLATE}},
        {"running": {"readyReplicas": 2}},
    ),
    "JobSet": (
        {
            "suspend": False,
            "ttlSecondsAfterFinished": 0,
            "replicatedJobs": [
                {
                    "name": "main",
                    "replicas": 2,
                    "template": {
                        "spec": {"parallelism": 4, "completions": 3, "template": TEMPLATE}
                    },
                }
            ],
        },
        _made_of_jobs("replicatedJobsStatus", "Completed"),
    ),
    "TrainJob": (
        {"suspend": False, "runtimeRef": {"name": "torch"}},
        _made_of_jobs("jobsStatus", "Complete"),
    ),
    "AppWrapper": (
        {"suspend": False, "components": [{"template": {"kind": "Pod", **TEMPLATE}}]},
        {
            "running": {"phase": "Running"} | conditions("QuotaReserved", "ResourcesDeployed"),
            "succeeded": {"phase": "Succeeded"} | conditions("ResourcesDeployed"),
            "failed": {"phase": "Failed"},
        },
    ),
    "RayJob": (
        {"suspend": False, "shutdownAfterJobFinishes": True, "rayClusterSpec": RAY_CLUSTER},
        {
            "running": {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "failed": 0},
            "succeeded": {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"},
            "failed": {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED"},
        },
    ),
    "RayCluster": (
        {"suspend": False, **RAY_CLUSTER},
        {"running": {"state": "ready", "readyWorkerReplicas": 2} | conditions("HeadPodReady")},
    ),
    "RayService": (
        {
            "serveConfigV2": "applications: []",
            "rayClusterConfig": {"suspend": False, **RAY_CLUSTER},
        },
        {"running": {"serviceStatus": "Running", "numServeEndpoints": 2} | conditions("Ready")},
    ),
}


def sample_of(name, **changes):
    """The adapter, and its job."""
    adapter = getattr(built_in, name)()
    return adapter, job_of(adapter, **SAMPLES[name][0] | changes)
