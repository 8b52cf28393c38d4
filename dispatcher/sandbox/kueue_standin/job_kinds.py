"""The kinds that Kueue runs by clearing `suspend`: their Pods, progress and outcome."""

from collections.abc import Iterator
from functools import partial

import orjson

from dispatcher.kube.meta import annotations_of, status_of, true_condition
from dispatcher.kube.resources import JOBS, Json
from dispatcher.kueue import api
from dispatcher.sandbox import resources
from dispatcher.sandbox.kueue_standin import names, pairing, slices
from dispatcher.sandbox.kueue_standin.kind import FinishReason, JobKind, Role

_KUBEFLOW_REPLICA_SPECS = {
    resources.TF_JOBS: "tfReplicaSpecs",
    resources.PYTORCH_JOBS: "pytorchReplicaSpecs",
    resources.XGBOOST_JOBS: "xgbReplicaSpecs",
    resources.PADDLE_JOBS: "paddleReplicaSpecs",
    resources.JAX_JOBS: "jaxReplicaSpecs",
    resources.MPI_JOBS: "mpiReplicaSpecs",
}
_KUBEFLOW_ROLES = ("Launcher", "Chief", "Master", "PS", "Worker", "Evaluator")
_RAY_SUBMITTER_REQUESTS = {"cpu": "500m", "memory": "200Mi"}


def _pods_of_job(job: Json) -> int:
    parallelism: int = job["spec"].get("parallelism", 1)
    completions: int = job["spec"].get("completions", parallelism)
    return min(parallelism, completions)


def _job_roles(job: Json) -> Iterator[Role]:
    least = annotations_of(job).get(names.MIN_PARALLELISM, "")
    min_pods = int(least) if least.isdecimal() else None
    yield Role("main", _pods_of_job(job), job["spec"]["template"], min_pods)


def _resize_job(job: Json, pods: int) -> None:
    job["spec"]["parallelism"] = pods
    if annotations_of(job).get(names.COMPLETIONS_FOLLOW) == "true":
        job["spec"]["completions"] = pods


def _job_is_ready(job: Json) -> bool:
    status = status_of(job)
    uncounted = status.get("uncountedTerminatedPods", {}).get("succeeded", ())
    pods: int = status.get("ready", 0) + status.get("succeeded", 0) + len(uncounted)
    return pods >= _pods_of_job(job)


def _reclaimable_of_job(job: Json) -> dict[str, int]:
    spec, status = job["spec"], status_of(job)
    parallelism, done = spec.get("parallelism", 1), status.get("succeeded", 0)
    if spec.get("completionMode") == "Indexed":
        done = sum(_size_of(status.get(each, "")) for each in ("completedIndexes", "failedIndexes"))
    remaining = max(spec.get("completions", parallelism) - done, 0)
    return {"main": max(parallelism - remaining, 0)} if done and parallelism > 1 else {}


def _size_of(indexes: str) -> int:
    """Of a list such as 1,3-5."""
    spans = [each.split("-") for each in indexes.split(",") if each]
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def _job_set_roles(job: Json) -> Iterator[Role]:
    for each in job["spec"]["replicatedJobs"]:
        child = each["template"]
        pods = each.get("replicas", 1) * _pods_of_job(child)
        yield Role(each["name"], pods, child["spec"]["template"])


def _job_set_is_ready(job: Json) -> bool:
    replicas: int = sum(each.get("replicas", 1) for each in job["spec"]["replicatedJobs"])
    return _count_children("replicatedJobsStatus", job, "ready", "succeeded") == replicas


def _reclaimable_of_job_set(job: Json) -> dict[str, int]:
    entries = status_of(job).get("replicatedJobsStatus") or ()
    succeeded = {each["name"]: each.get("succeeded", 0) for each in entries}
    return {
        each["name"]: succeeded[each["name"]] * _pods_of_job(each["template"])
        for each in job["spec"]["replicatedJobs"]
        if 0 < succeeded.get(each["name"], 0) <= each.get("replicas", 1)
    }


def _count_children(field: str, job: Json, *states: str) -> int:
    return sum(each.get(state, 0) for each in status_of(job).get(field) or () for state in states)


def _reclaimable_of_train_job(job: Json) -> dict[str, int]:
    [role] = _train_job_roles(job)
    return {role.name: role.pods} if _count_children("jobsStatus", job, "succeeded") else {}


def _kubeflow_roles(field: str, job: Json) -> Iterator[Role]:
    for name in _KUBEFLOW_ROLES:
        if replicas := job["spec"][field].get(name):
            yield Role(name, replicas.get("replicas", 1), replicas["template"])


def _train_job_roles(job: Json) -> Iterator[Role]:
    """Kueue would take these from the job's runtime, which the sandbox lacks."""
    trainer = job["spec"].get("trainer", {})
    template = _template("node", trainer.get("image", "runtime"), trainer.get("resourcesPerNode"))
    yield Role("node", trainer.get("numNodes", 1), template)


def _app_wrapper_roles(job: Json) -> Iterator[Role]:
    kinds = {(kind.resource.api_version, kind.resource.kind): kind for kind in JOB_KINDS}
    wrapped = [component["template"] for component in job["spec"]["components"]]
    roles = [
        role
        for each in wrapped
        if (kind := kinds.get((each["apiVersion"], each["kind"])))
        for role in kind.roles(each)
    ]
    for number, role in enumerate(roles):
        yield role._replace(name=f"{job['metadata']['name']}-{number}")


def _ray_roles(field: str | None, job: Json) -> Iterator[Role]:
    cluster = job["spec"][field] if field else job["spec"]
    is_dispatched = job["spec"].get("managedBy") == api.MULTIKUEUE
    is_autoscaled = slices.is_elastic(job) and cluster.get("enableInTreeAutoscaling")
    reported = _reported_ray_sizes(job) if is_dispatched and is_autoscaled else {}
    yield Role("head", 1, cluster["headGroupSpec"]["template"])
    for group in cluster.get("workerGroupSpecs", ()):
        pods = group.get("replicas", 1) * max(group.get("numOfHosts", 1), 1)
        name = group["groupName"]
        yield Role(name, reported.get(name.lower(), pods), group["template"])


def _reported_ray_sizes(job: Json) -> dict[str, int]:
    """Kueue ignores an annotation that it cannot read."""
    try:
        sizes = orjson.loads(annotations_of(job).get(names.RAY_SIZES, "[]"))
        return {each["name"]: int(each["count"]) for each in sizes if each["count"] >= 0}
    except (ValueError, KeyError, TypeError):
        return {}


def _is_part_of_ray_job_or_service(cluster: Json) -> bool:
    parents = resources.RAY_JOBS, resources.RAY_SERVICES
    return any(pairing.controller_of(cluster, parent) for parent in parents)


def _ray_job_roles(job: Json) -> Iterator[Role]:
    spec = job["spec"]
    if "rayClusterSpec" not in spec:
        return
    head, *workers = _ray_roles("rayClusterSpec", job)
    yield from (head, *workers)
    if spec.get("submissionMode") == "K8sJobMode":
        image = head.template["spec"]["containers"][0]["image"]
        default = _template("ray-job-submitter", image, {"requests": _RAY_SUBMITTER_REQUESTS})
        yield Role("submitter", 1, spec.get("submitterPodTemplate", default))


def _template(name: str, image: str, needs: Json | None) -> Json:
    return {"spec": {"containers": [{"name": name, "image": image, "resources": needs or {}}]}}


def _has_active(field: str, job: Json) -> bool:
    entries = status_of(job).get(field) or ()
    listed = entries.values() if isinstance(entries, dict) else entries
    return any(each.get("active") for each in listed)


def _shows(condition: str, job: Json) -> bool:
    return true_condition(job, condition) is not None


def _by_condition(success: str, job: Json) -> FinishReason | None:
    for kind, reason in ((success, "Succeeded"), ("Failed", "Failed")):
        if condition := true_condition(job, kind):
            return FinishReason(reason, condition.get("message", ""))
    return None


def _app_wrapper_outcome(job: Json) -> FinishReason | None:
    phase = status_of(job).get("phase")
    if phase == "Succeeded" or (phase == "Failed" and not true_condition(job, "ResourcesDeployed")):
        how = "finished successfully" if phase == "Succeeded" else "failed"
        return FinishReason(phase, f"AppWrapper {how}")
    return None


def _ray_job_outcome(job: Json) -> FinishReason | None:
    status = status_of(job)
    if status.get("jobDeploymentStatus") not in ("Complete", "Failed"):
        return None
    reason = "Succeeded" if status.get("jobStatus") == "SUCCEEDED" else "Failed"
    return FinishReason(reason, status.get("message", ""))


JOB_KINDS: tuple[JobKind, ...] = (
    JobKind(
        JOBS,
        _job_roles,
        is_active=lambda job: bool(status_of(job).get("active")),
        outcome=partial(_by_condition, "Complete"),
        is_ready=_job_is_ready,
        reclaimable=_reclaimable_of_job,
        resize=_resize_job,
        cleared_once_stopped="startTime",  # until then, Kubernetes lets no template change
    ),
    JobKind(
        resources.JOB_SETS,
        _job_set_roles,
        is_active=partial(_has_active, "replicatedJobsStatus"),
        is_ready=_job_set_is_ready,
        reclaimable=_reclaimable_of_job_set,
        outcome=partial(_by_condition, "Completed"),
    ),
    *(
        JobKind(
            resource,
            partial(_kubeflow_roles, field),
            is_active=partial(_has_active, "replicaStatuses"),
            is_ready=partial(_shows, "Running"),
            outcome=partial(_by_condition, "Succeeded"),
            suspend_under="runPolicy",
        )
        for resource, field in _KUBEFLOW_REPLICA_SPECS.items()
    ),
    JobKind(
        resources.TRAIN_JOBS,
        _train_job_roles,
        is_active=partial(_has_active, "jobsStatus"),
        is_ready=lambda job: _count_children("jobsStatus", job, "ready", "succeeded") == 1,
        reclaimable=_reclaimable_of_train_job,
        outcome=partial(_by_condition, "Complete"),
    ),
    JobKind(
        resources.APP_WRAPPERS,
        _app_wrapper_roles,
        is_active=partial(_shows, "QuotaReserved"),
        is_ready=partial(_shows, "PodsReady"),
        outcome=_app_wrapper_outcome,
    ),
    JobKind(
        resources.RAY_JOBS,
        _ray_job_roles,
        is_active=lambda job: (
            status_of(job).get("jobDeploymentStatus", "") not in ("", "Suspended")
        ),
        is_ready=lambda job: status_of(job).get("rayClusterStatus", {}).get("state") == "ready",
        outcome=_ray_job_outcome,
        is_skipped=lambda job: bool(job["spec"].get("clusterSelector")),
    ),
    JobKind(
        resources.RAY_CLUSTERS,
        partial(_ray_roles, None),
        is_child=_is_part_of_ray_job_or_service,
        is_active=lambda job: status_of(job).get("state") == "ready",
        is_ready=lambda job: status_of(job).get("state") == "ready",
    ),
    JobKind(
        resources.RAY_SERVICES,
        partial(_ray_roles, "rayClusterConfig"),
        is_active=partial(_shows, "Ready"),
        is_ready=partial(_shows, "Ready"),
        suspend_under="rayClusterConfig",
    ),
)
