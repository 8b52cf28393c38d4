"""What Kueue writes on manager and workers alike, each under its own field manager."""

from benchmarks.stub import fields, objects
from benchmarks.stub.store import Collection
from benchmarks.stub.usual_path import ADMISSION, condition
from dispatcher.kube.meta import with_entry
from dispatcher.kube.resources import Json
from dispatcher.kueue.status import owned_status

KUEUE = "kueue"
REACTION_SECONDS = 0.01


def reservation() -> Json:
    assignment = {
        "name": "main",
        "count": 1,
        "flavors": dict.fromkeys(objects.REQUESTS, objects.QUEUE),
        "resourceUsage": objects.REQUESTS,
    }
    message = f"Quota reserved in ClusterQueue {objects.QUEUE}"
    return {
        "admission": {"clusterQueue": objects.QUEUE, "podSetAssignments": [assignment]},
        "conditions": [condition("QuotaReserved", True, "QuotaReserved", message)],
    }


def admit(workloads: Collection, workload: Json, reserved: Json) -> None:
    admitted = condition("Admitted", True, "Admitted", "The workload is admitted")
    apply(workloads, workload, reserved | {"conditions": [*reserved["conditions"], admitted]})


def refuse(workloads: Collection, workload: Json) -> None:
    message = f"Pod set main needs 1 more cpu than flavor {objects.QUEUE} has left of its quota"
    status = {
        "conditions": [condition("QuotaReserved", False, "Pending", message)],
        "resourceRequests": [{"name": "main", "resources": objects.REQUESTS}],
    }
    apply(workloads, workload, status)


def report_pods(workloads: Collection, workload: Json, *, are_ready: bool) -> None:
    if are_ready:
        ready = condition("PodsReady", True, "Started", "All of the workload's pods are ready")
    else:
        ready = condition("PodsReady", False, "WaitForStart", "Some pods are not ready yet")
    apply(workloads, workload, {"conditions": [ready]}, "kueue-job-controller-PodsReady")


def finish(workloads: Collection, workload: Json) -> None:
    finished = condition("Finished", True, "Succeeded", "Reached expected number of succeeded pods")
    workload["metadata"].pop("finalizers", None)
    status = owned_status(workload, ADMISSION)
    status["conditions"] = with_entry(status["conditions"], finished, key="type")
    apply(workloads, workload, status)


def resume(jobs: Collection, job: Json) -> None:
    fields.update(job, KUEUE, objects.resumption(objects.serial_of(job)))
    jobs.put(job)


def apply(workloads: Collection, workload: Json, status: Json, manager: str = ADMISSION) -> None:
    """Kueue's applies repeat the labels and annotations."""
    metadata = {name: workload["metadata"].get(name) for name in ("labels", "annotations")}
    fields.apply_status(workload, manager, {"metadata": metadata, "status": status})
    workloads.put(workload)
