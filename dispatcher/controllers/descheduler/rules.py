"""Why a stuck job must stay where it is. In doubt, it stays."""

from collections.abc import Collection

from dispatcher.controllers.descheduler.progress import has_run, sign_in_mirror, sign_in_status
from dispatcher.controllers.descheduler.stuck import StuckJob
from dispatcher.controllers.workload.decision.job import Job
from dispatcher.kube.meta import annotations_of, controller_of, created_at
from dispatcher.kube.resources import PODS, Json
from dispatcher.kueue import flags, names

# An operator makes a job's first Pods at once. Any that are younger may stand for some that ran.
FIRST_PODS_WITHIN_SECONDS = 120


def wish_to_stay(job: Json) -> str | None:
    """In words, if its owner has asked that it not be moved. `drain` heeds this too."""
    annotations = annotations_of(job)
    if flags.is_yes(annotations, names.DESCHEDULE, default=True):
        return None
    unreadable = flags.why_unreadable(annotations, names.DESCHEDULE)
    return (
        unreadable or f"it is annotated {names.DESCHEDULE}: {annotations[names.DESCHEDULE][:64]!r}"
    )


def why_it_stays(stuck: StuckJob, moved_from: Collection[str]) -> str | None:
    """As far as the caches tell. It takes none of the job's Pods into account."""
    if wish := wish_to_stay(stuck.job.json):
        return wish
    if stuck.job.is_group:
        return "an eviction deletes the Pods of a group"
    if stuck.job.adapter.resource == PODS and not replica_set_of(stuck.job):
        return "an eviction deletes a Pod, and only a Deployment is sure to replace it"
    if stuck.cluster in moved_from:
        return "it was moved from there once already"
    if any(each.is_elastic and not each.finish for each in stuck.situation.siblings):
        return "it is being resized"
    signs = sign_in_status(stuck.copy), sign_in_status(stuck.job.json), sign_in_mirror(stuck.mirror)
    if sign := next(filter(None, signs), None):
        return f"it runs or has run, going by {sign} in its status"
    return None


def why_its_pods_keep_it(stuck: StuckJob) -> str | None:
    """For a job whose family has been read in full."""
    pods, hidden = stuck.family.pods, stuck.family.hidden
    if any(map(has_run, pods)):
        return "some of its Pods run or have run"
    if min(map(created_at, pods)) - created_at(stuck.copy) > FIRST_PODS_WITHIN_SECONDS:
        return "all its Pods are much younger than it is, so earlier ones may have run"
    if hidden and len(pods) < _pods_expected(stuck):
        return f"the worker forbids listing {', '.join(hidden)}, which may own more of its Pods"
    return None


def replica_set_of(job: Job) -> str | None:
    """Its UID, if the job is a Pod that one would replace."""
    controller = controller_of(job.json) or {}
    is_replica_set = controller.get("kind") == "ReplicaSet" and job.adapter.resource == PODS
    return controller["uid"] if is_replica_set else None


def _pods_expected(stuck: StuckJob) -> int:
    """With those of a LeaderWorkerSet's other replicas, which its first cannot see."""
    replicas = stuck.copy.get("spec", {}).get("replicas") if stuck.workload.replica == 0 else None
    return sum(stuck.workload.counts.values()) * (replicas or 1)
