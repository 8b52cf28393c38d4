"""Takes a queued RenderJob one step on. The same code runs on the manager and on the workers.

Every write causes an event, which brings the next step about.
"""

from renderjob import workloads
from renderjob.cluster import (
    JOBS,
    RENDER_JOBS,
    WORKLOADS,
    Cluster,
    Json,
    child_name,
    controller_of,
    reference_to,
    true_condition,
)

NAME = "render.example/operator"
_ENDS = {"Complete": "Succeeded", "Failed": "Failed"}


async def reconcile(cluster: Cluster, namespace: str, name: str) -> None:
    job = await cluster.find(RENDER_JOBS, namespace, name)
    if not job or workloads.QUEUE_NAME not in job["metadata"].get("labels", {}):
        return
    workload = await _workload_of(cluster, job)
    # Under another manager, the pods and the status are not ours. The Workload still is.
    if job["spec"].get("managedBy", NAME) == NAME and not _has_ended(job):
        phase = await _run_or_stop(cluster, job, bool(workload and workloads.may_run(workload)))
        if phase != _phase_of(job):
            await cluster.update_status(RENDER_JOBS, job, {"phase": phase})
            return
    if workload and not true_condition(workload, "Finished"):
        await _free_quota_if_due(cluster, job, workload)


async def _workload_of(cluster: Cluster, job: Json) -> Json | None:
    """Creates or adopts it if need be, and returns it once it is the job's."""
    workload = await cluster.find(WORKLOADS, job["metadata"]["namespace"], workloads.name_for(job))
    if not workload:
        if not (workloads.prebuilt_name(job) or _phase_of(job) == "Running" or _has_ended(job)):
            await cluster.create(WORKLOADS, workloads.new_for(job))
    elif not controller_of(workload):
        await cluster.update(WORKLOADS, workloads.owned_by(job, workload))
    elif controller_of(workload)["uid"] == job["metadata"]["uid"]:
        return workload
    return None


async def _run_or_stop(cluster: Cluster, job: Json, may_run: bool) -> str:
    """Returns the job's phase, which is Running for as long as there may be pods."""
    batch = await cluster.find(JOBS, job["metadata"]["namespace"], child_name(job))
    if not batch:
        if not may_run:
            return "Suspended"
        if _phase_of(job) == "Running":  # said first, so that the quota is never freed too soon
            await cluster.create(JOBS, _batch_job_for(job))
        return "Running"
    for condition, phase in _ENDS.items():
        if true_condition(batch, condition):
            return phase
    if not may_run and "deletionTimestamp" not in batch["metadata"]:
        await cluster.delete(JOBS, batch)
    return "Running"


async def _free_quota_if_due(cluster: Cluster, job: Json, workload: Json) -> None:
    eviction = true_condition(workload, "Evicted")
    if _has_ended(job):
        status = workloads.finished(workload, reason=_phase_of(job))
    elif eviction and true_condition(workload, "QuotaReserved") and _phase_of(job) != "Running":
        status = workloads.without_quota(workload, eviction)
    else:
        return
    await cluster.update_status(WORKLOADS, workload, status)


def _batch_job_for(job: Json) -> Json:
    metadata = {"namespace": job["metadata"]["namespace"], "name": child_name(job)}
    count, template = job["spec"]["renderers"], job["spec"]["template"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"ownerReferences": [reference_to(job)]},
        "spec": {
            "parallelism": count,
            "completions": count,
            "backoffLimit": 0,
            "template": template,
        },
    }


def _phase_of(job: Json) -> str:
    phase: str = job.get("status", {}).get("phase", "")
    return phase


def _has_ended(job: Json) -> bool:
    return _phase_of(job) in _ENDS.values()
