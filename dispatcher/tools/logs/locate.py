"""Finds the worker that runs a job, and then the job's Pods, on the manager or there."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from dispatcher.app.permissions import Permission
from dispatcher.app.preflight import denied
from dispatcher.fleet.lookup import FoundJob, pods_answering_for
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.meta import labels_of, uid_of
from dispatcher.kube.owners import OwnedPods, kind_named, pods_owned_by
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import CheckState, Owner, Workload
from dispatcher.settings.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class JobLocation:
    """A worker that has the job, or a part of it."""

    cluster: str
    originals: tuple[Owner, ...]
    """The manager's objects that were copied there."""
    has_finished: bool


def locate_job(found: FoundJob, reference: str) -> list[JobLocation]:
    """Raises if it is on no worker. Only a Deployment can be on several, Pod by Pod."""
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
    """Eviction erases `clusterName` before the copy is gone. The claim still names it."""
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
        return "has no Workload, so its worker is unknown. If it is not queued, use kubectl logs"
    if any(each.is_admitted for each in workloads):
        return "was admitted on the manager itself. Use kubectl logs"
    if all(each.finish for each in workloads):
        return "ended before it reached a worker"
    explain = f"To see why: dispatcher explain {reference} -n {workloads[0].key.namespace}"
    if any(map(_is_rejected, workloads)):
        return f"was rejected, and runs on no worker. {explain}"
    if not any(each.is_active for each in workloads):
        return f"is deactivated, and runs on no worker. {explain}"
    return f"is waiting, and runs on no worker yet. {explain}"


def _is_rejected(workload: Workload) -> bool:
    """Kueue resets a rejected check as it deactivates the Workload."""
    is_marked = any(check.state == CheckState.REJECTED for check in workload.checks)
    return is_marked or (workload.was_rejected and not workload.is_active)


async def shown_pods(
    manager: Client, namespace: str, locations: Iterable[JobLocation]
) -> dict[Owner, list[Json]]:
    """For each original, the manager's Pods that answer for its remote ones, by `remotePods`.

    It is empty if there are none at all, or the user may not read their logs.
    """
    originals = [each for location in locations for each in location.originals]
    shown = await pods_answering_for(manager, namespace, originals)
    to_read = Permission("get", "", "pods/log", namespace)
    return shown if any(shown.values()) and not await denied(manager, [to_read]) else {}


async def copies_on(worker: Client, namespace: str, location: JobLocation) -> list[Json]:
    copies = []
    for original in location.originals:
        kind = kind_named(original.api_version, original.kind)
        if copy := await worker.find(kind, ObjectKey(namespace, original.name)):
            if not _is_copy_of(original, copy):
                raise ConfigurationError(
                    f"{original.kind} {ObjectKey.of(copy)} on {worker.server} is not this job's "
                    f"copy. Check that the context leads to {location.cluster}"
                )
            copies.append(copy)
    return copies


async def pods_of(worker: Client, namespace: str, copies: Iterable[Json]) -> OwnedPods:
    """Lists only metadata, and then gets the copies' own Pods whole."""
    listed = (await worker.list(PODS, Scope(namespace, metadata_only=True))).items
    owned = await pods_owned_by(worker, namespace, set(map(uid_of, copies)), listed, are_all=True)
    keys = sorted({ObjectKey.of(pod) for each in owned.values() for pod in each.pods})
    pods = [pod for key in keys if (pod := await worker.find(PODS, key))]
    return OwnedPods(pods, sorted({kind for each in owned.values() for kind in each.hidden}))


def _is_copy_of(original: Owner, copy: Json) -> bool:
    stamp = Stamp.on(copy)
    return api.ORIGIN in labels_of(copy) and (not stamp or stamp.job_uid == original.uid)
