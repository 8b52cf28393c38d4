"""Why a stuck job must stay where it is.

Signs that it has begun work are read generously, since a false alarm only leaves it in place.
"""

import re
from collections.abc import Collection, Iterator

from dispatcher.controllers.descheduler.stuck import PlacedJob, StuckJob
from dispatcher.controllers.workload.decision.state import ManagerJob
from dispatcher.fleet.pods import has_visible_pods
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.meta import condition_of, controller_of, created_at, status_of
from dispatcher.kube.resources import PODS, Json
from dispatcher.kueue.pod_state import PodState
from dispatcher.kueue.pods_record import PodTrouble
from dispatcher.kueue.workload import Shape, Workload
from dispatcher.placement.relocation import why_opted_out

# An operator makes a job's first Pods at once. Younger ones may replace some that ran.
FIRST_PODS_WITHIN_SECONDS = 120
NO_ROOM = "there is no room on a worker that it has yet to try"

# Operators share no schema, but they do share a vocabulary: `succeeded`, `completedIndexes`,
# `readyReplicas`, `restarts`, `HeadPodReady`. Not so `active`, which counts waiting Pods too.
_OF_WORK = {"available", "ready", "running", "provisioned"}
_OF_ENDS = {"complete", "completed", "done", "failed", "finished", "succeeded"}
_OF_RESTARTS = {"resetting", "restart", "restarting", "restarts", "retries"}
_IN_CONDITIONS = _OF_WORK | _OF_ENDS | _OF_RESTARTS
_IN_FIELDS = _IN_CONDITIONS | {"progress"}  # a condition is `InProgress` from the very start
# These repeat what was asked for: Volcano's `minAvailable`, Tekton's `pipelineSpec`.
_OF_SETTINGS = {"min", "max", "spec", "provenance"}
_NONE_OF_SEVERAL = re.compile(r"0/\d+")  # as Argo's `progress` begins
_WORD = re.compile(r"[A-Z]?[a-z]+")
_PODS_HAVE_RUN = "some of its Pods run or have run"


def why_it_stays(stuck: StuckJob, moved_from: Collection[str]) -> str | None:
    """Judged from the caches alone, without the job's Pods."""
    placed = stuck.placed
    if cause := _why_never_moved(placed):
        return cause
    if placed.cluster in moved_from:
        return "it was moved from there once already"
    return _work_in_status(placed, placed.job.json)


def why_refused_job_stays(
    placed: PlacedJob, refusal: PodTrouble, pods: Collection[PodState]
) -> str | None:
    """Work of an earlier attempt does not count: it is lost whether the job moves or not."""
    if cause := _why_never_moved(placed) or _work_in_status(placed):
        return cause
    if any(map(_has_run, pods)):
        return _PODS_HAVE_RUN
    if not (pods or has_visible_pods(placed.job.adapter, placed.copy)):
        return "Pods that the dispatcher cannot see may run"
    if refusal.since - created_at(placed.copy) > FIRST_PODS_WITHIN_SECONDS:
        return "the refusals began long after it started, so earlier Pods may have run"
    return None


def _why_never_moved(placed: PlacedJob) -> str | None:
    job = placed.job
    if opt_out := why_opted_out(job.json):
        return opt_out
    if job.shape is Shape.POD_GROUP:
        return "an eviction deletes the Pods of a group"
    if job.adapter.resource == PODS and not replica_set_of(job):
        return "an eviction deletes a Pod, and only a Deployment is sure to replace it"
    if any(each.shape is Shape.ELASTIC and not each.finish for each in placed.observed.siblings):
        return "it is being resized"
    return None


def _work_in_status(placed: PlacedJob, *more: Json) -> str | None:
    sign = next(filter(None, map(sign_in_status, (placed.copy, *more))), None)
    if not (sign or _is_always_ready(placed)):
        sign = sign_in_mirror(placed.mirror)
    return sign and f"it runs or has run, going by {sign} in its status"


def _is_always_ready(placed: PlacedJob) -> bool:
    """If the adapter cannot tell when Pods are ready, the mirror says so from the start."""
    adapter = placed.job.adapter
    return isinstance(adapter, PodSetsAdapter) and adapter.pods_ready(placed.copy | {"status": {}})


def why_its_pods_keep_it(stuck: StuckJob) -> str | None:
    """For a job whose Pods have all been read."""
    pods, hidden = stuck.owned.pods, stuck.owned.hidden
    if any(_has_run(PodState.of(pod)) for pod in pods):
        return _PODS_HAVE_RUN
    if min(map(created_at, pods)) - created_at(stuck.placed.copy) > FIRST_PODS_WITHIN_SECONDS:
        return "all its Pods are much younger than it is, so earlier ones may have run"
    if hidden and len(pods) < _pods_expected(stuck):
        return f"the worker forbids listing {', '.join(hidden)}, which may own more of its Pods"
    return None


def replica_set_of(job: ManagerJob) -> str | None:
    """Its UID, if the job is a Pod that one would replace."""
    controller = controller_of(job.json) or {}
    is_replica_set = controller.get("kind") == "ReplicaSet" and job.adapter.resource == PODS
    return controller["uid"] if is_replica_set else None


def _pods_expected(stuck: StuckJob) -> int:
    """Includes a LeaderWorkerSet's other replicas, which its first Workload does not count."""
    copy = stuck.placed.copy
    replicas = copy.get("spec", {}).get("replicas") if stuck.workload.replica == 0 else None
    return sum(stuck.workload.counts.values()) * (replicas or 1)


def _has_run(pod: PodState) -> bool:
    return pod.has_run or pod.phase != "Pending"


def sign_in_status(job: Json) -> str | None:
    """The name of a field or a condition, at any depth, that tells of Pods that run or ran."""
    for part in _parts_of(status_of(job)):
        if isinstance(part, dict):
            kind = part.get("type")
            if part.get("status") == "True" and isinstance(kind, str):
                if _mentions(kind, _IN_CONDITIONS):
                    return kind
            elif field := next((f for f in part if _is_sign(f, part[f])), None):
                return str(field)
    return None


def sign_in_mirror(mirror: Workload) -> str | None:
    """Kueue knows the kinds too, and remembers that all Pods were once ready."""
    ready = condition_of(mirror.json, "PodsReady") or {}
    if ready.get("status") == "True" or ready.get("reason") == "WaitForRecovery":
        return "PodsReady"
    reclaimable = mirror.status.get("reclaimablePods") or ()
    return "reclaimablePods" if any(each["count"] for each in reclaimable) else None


def _is_sign(field: str, value: object) -> bool:
    if not _mentions(field, _IN_FIELDS) or _mentions(field, _OF_SETTINGS):
        return False
    leaves = (each for each in _parts_of(value) if not isinstance(each, dict | list))
    return any(each and not _NONE_OF_SEVERAL.fullmatch(str(each)) for each in leaves)


def _mentions(name: str, words: set[str]) -> bool:
    return any(word.lower() in words for word in _WORD.findall(name))


def _parts_of(value: object) -> Iterator[object]:
    pending = [value]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, dict):
            pending += (each for field, each in part.items() if not _mentions(field, _OF_SETTINGS))
        elif isinstance(part, list):
            pending += part
