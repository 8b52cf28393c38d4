"""A small job of each kind that Kueue knows."""

from dispatcher.kube.resources import DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS
from dispatcher.sandbox import resources
from dispatcher.sandbox.kueue_standin import names
from dispatcher.sandbox.resources import new

REQUESTS = {"cpu": "100m", "memory": "100Mi"}
_IMAGE = "registry.k8s.io/pause:3.10"


def _template(container="main", **spec):
    return {"spec": {"containers": [{"name": container, "image": _IMAGE}], **spec}}


def _job_spec(parallelism, completions):
    template = _template(restartPolicy="Never")
    return {"parallelism": parallelism, "completions": completions, "template": template}


def _elastic_job():
    job = new(JOBS, "encode", spec=_job_spec(3, 50))
    job["metadata"]["annotations"] = {names.ELASTIC: "true"}
    return job


def _pod(name):
    return new(PODS, name, **_template(restartPolicy="Never"))


def _member(name):
    pod = _pod(name)
    pod["metadata"]["labels"] = {"kueue.x-k8s.io/pod-group-name": "pair"}
    pod["metadata"]["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": "2"}
    return pod


def _serving(resource, name):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, **_template()}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template}
    return new(resource, name, spec=spec)


def _leader_worker_set():
    group = {"size": 3, "leaderTemplate": _template(), "workerTemplate": _template()}
    spec = {"replicas": 2, "leaderWorkerTemplate": group}
    return new(resources.LEADER_WORKER_SETS, "sharded-language-model-server", spec=spec)


def _job_set():
    jobs = [
        {"name": name, "replicas": 1, "template": {"spec": _job_spec(1, 1)}}
        for name in ("workers", "driver")
    ]
    return new(resources.JOB_SETS, "simulate", spec={"replicatedJobs": jobs})


def _training(resource, field, container, **roles):
    specs = {role: {"replicas": n, "template": _template(container)} for role, n in roles.items()}
    return new(resource, "train", spec={"runPolicy": {}, field: specs})


def _pytorch_job():
    return _training(resources.PYTORCH_JOBS, "pytorchReplicaSpecs", "pytorch", Master=1, Worker=1)


def _train_job():
    trainer = {"image": _IMAGE, "numNodes": 2, "resourcesPerNode": {"requests": REQUESTS}}
    spec = {"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer}
    return new(resources.TRAIN_JOBS, "fine-tune", spec=spec)


def _app_wrapper():
    spec = {"components": [{"template": _pytorch_job()}]}
    return new(resources.APP_WRAPPERS, "wrapped", spec=spec)


def _ray_cluster_spec():
    group = {"groupName": "cpu", "replicas": 1, "minReplicas": 1, "maxReplicas": 5}
    return {
        "headGroupSpec": {"rayStartParams": {}, "template": _template()},
        "workerGroupSpecs": [{**group, "rayStartParams": {}, "template": _template()}],
    }


def _ray_job():
    spec = {
        "entrypoint": "python tune.py",
        "submissionMode": "HTTPMode",
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": _ray_cluster_spec(),
    }
    return new(resources.RAY_JOBS, "tune", spec=spec)


def _ray_service():
    spec = {
        "serveConfigV2": "applications: [{name: echo, import_path: echo.app}]",
        "rayClusterConfig": _ray_cluster_spec(),
    }
    return new(resources.RAY_SERVICES, "echo", spec=spec)


SAMPLES = {
    "job": [new(JOBS, "resize-images", spec=_job_spec(3, 3))],
    "elastic-job": [_elastic_job()],
    "pod": [_pod("step")],
    "pod-group": [_member("left"), _member("right")],
    "deployment": [_serving(DEPLOYMENTS, "web")],
    "statefulset": [_serving(STATEFUL_SETS, "store")],
    "leaderworkerset": [_leader_worker_set()],
    "jobset": [_job_set()],
    "tfjob": [_training(resources.TF_JOBS, "tfReplicaSpecs", "tensorflow", PS=1, Worker=2)],
    "pytorchjob": [_pytorch_job()],
    "xgboostjob": [
        _training(resources.XGBOOST_JOBS, "xgbReplicaSpecs", "xgboost", Master=1, Worker=2)
    ],
    "paddlejob": [_training(resources.PADDLE_JOBS, "paddleReplicaSpecs", "paddle", Worker=2)],
    "jaxjob": [_training(resources.JAX_JOBS, "jaxReplicaSpecs", "jax", Worker=2)],
    "mpijob": [_training(resources.MPI_JOBS, "mpiReplicaSpecs", "mpi", Launcher=1, Worker=2)],
    "trainjob": [_train_job()],
    "appwrapper": [_app_wrapper()],
    "rayjob": [_ray_job()],
    "raycluster": [new(resources.RAY_CLUSTERS, "notebook", spec=_ray_cluster_spec())],
    "rayservice": [_ray_service()],
}
