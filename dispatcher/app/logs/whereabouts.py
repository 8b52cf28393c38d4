"""Which worker has a job, as its Workloads on the manager tell."""

from contextlib import suppress
from dataclasses import dataclass

from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import Key
from dispatcher.kueue.claim import BadClaim, Claim
from dispatcher.kueue.workload import Owner, Workload
from dispatcher.settings.errors import ConfigurationError
from dispatcher.survey.lookup import Found


@dataclass(frozen=True, slots=True)
class Stay:
    """A job's time on one worker."""

    cluster: str
    originals: tuple[Owner, ...]
    """The manager's objects that were copied there."""
    is_over: bool


def stays_of(found: Found, reference: str) -> list[Stay]:
    """One, except for a Deployment, whose Pods travel one by one. Raises if there is none."""
    by_cluster: dict[str, list[Workload]] = {}
    for workload in found.workloads:
        if cluster := _cluster_of(workload):
            by_cluster.setdefault(cluster, []).append(workload)
    if not by_cluster:
        raise ConfigurationError(f"{reference} {_why_nowhere(found.workloads, reference)}")
    return [
        Stay(cluster, _originals(found, workloads), all(each.finish for each in workloads))
        for cluster, workloads in sorted(by_cluster.items())
    ]


def _cluster_of(workload: Workload) -> str | None:
    """Eviction erases `clusterName` while the copy is still there. The claim outlasts that."""
    if workload.cluster_name:
        return workload.cluster_name
    with suppress(BadClaim):
        if (claim := Claim.on(workload)) and claim.stands:
            return claim.cluster
    return None


def _originals(found: Found, workloads: list[Workload]) -> tuple[Owner, ...]:
    job = found.job
    if job and job["kind"] != "Deployment":
        return (Owner(job["apiVersion"], job["kind"], Key.of(job).name, uid_of(job)),)
    return tuple(dict.fromkeys(owner for workload in workloads for owner in workload.owners))


def _why_nowhere(workloads: list[Workload], reference: str) -> str:
    if not workloads:
        return (
            "has no Workload, so nothing tells of a worker. If it is not queued, use kubectl logs"
        )
    if any(each.is_admitted for each in workloads):
        return "was admitted on the manager itself. Use kubectl logs"
    if all(each.finish for each in workloads):
        return "ended before it reached a worker"
    return f"is waiting, and runs on no worker yet. To see why: dispatcher explain {reference}"
