"""Which worker has a job, as its Workloads on the manager tell."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from dispatcher.fleet.lookup import FoundJob
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.meta import labels_of, uid_of
from dispatcher.kube.owners import OwnedPods, kind_named, pods_owned_by
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Owner, Workload
from dispatcher.settings.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class JobLocation:
    """A job's time on one worker."""

    cluster: str
    originals: tuple[Owner, ...]
    """The manager's objects that were copied there."""
    is_over: bool


def locate_job(found: FoundJob, reference: str) -> list[JobLocation]:
    """One, except for a Deployment, whose Pods travel one by one. Raises if there is none."""
    by_cluster: dict[str, list[Workload]] = {}
    for workload in found.workloads:
        if cluster := _cluster_of(workload):
            by_cluster.setdefault(cluster, []).append(workload)
    if not by_cluster:
        raise ConfigurationError(f"{reference} {_why_nowhere(found.workloads, reference)}")
    return [
        JobLocation(cluster, _originals(found, workloads), all(each.finish for each in workloads))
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


def _originals(found: FoundJob, workloads: list[Workload]) -> tuple[Owner, ...]:
    job = found.job
    if job and job["kind"] != "Deployment":
        return (Owner(job["apiVersion"], job["kind"], ObjectKey.of(job).name, uid_of(job)),)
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


# MERGED: A job's copies on a worker, and their Pods.


async def copies_on(worker: Client, namespace: str, stay: JobLocation) -> list[Json]:
    copies = []
    for original in stay.originals:
        kind = kind_named(original.api_version, original.kind)
        if copy := await worker.find(kind, ObjectKey(namespace, original.name)):
            if not _is_copy_of(original, copy):
                raise ConfigurationError(
                    f"{original.kind} {ObjectKey.of(copy)} on {worker.server} is not this job's copy. "
                    f"Check that the context leads to {stay.cluster}"
                )
            copies.append(copy)
    return copies


async def family_of(worker: Client, namespace: str, copies: Iterable[Json]) -> OwnedPods:
    """Of the namespace's other Pods, only the metadata are read."""
    listed = (await worker.list(PODS, Scope(namespace, metadata_only=True))).items
    families = await pods_owned_by(
        worker, namespace, set(map(uid_of, copies)), listed, are_all=True
    )
    keys = sorted({ObjectKey.of(pod) for each in families.values() for pod in each.pods})
    pods = [pod for key in keys if (pod := await worker.find(PODS, key))]
    return OwnedPods(pods, sorted({kind for each in families.values() for kind in each.hidden}))


def _is_copy_of(original: Owner, copy: Json) -> bool:
    stamp = Stamp.on(copy)
    return api.ORIGIN in labels_of(copy) and (not stamp or stamp.job_uid == original.uid)
