"""Taking mirrors and copies off workers."""

from collections.abc import Collection

from dispatcher.controllers.workload.decision.job_status import show_inactive
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Delete,
    Steps,
)
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.meta import is_terminating, uid_of
from dispatcher.kube.resources import Json
from dispatcher.kueue.api import FINALIZERS, WORKLOADS
from dispatcher.kueue.mirroring import Stamp


def remove(remote: Remote, job: ManagerJob | None = None, *, shows_inactive: bool = False) -> Steps:
    """The mirror goes first, which stops a copy even if that changes too often to be deleted.

    If the job `shows_inactive` next, Kueue frees its quota even if the copy cannot be deleted.
    A kind that Kueue does not know runs until its copy is deleted, so there the mirror goes last.
    """
    copies = [c for c in remote.copies if remote.is_reachable and is_removable(c.json)]
    waits = job is not None and job.runs_at_most_once
    deletions = (Delete(remote.cluster, copy.resource, copy.json, waits) for copy in copies)
    inactive = show_inactive(job, may_be_refused=True) if job and shows_inactive else ()
    is_unknown_to_kueue = job is not None and isinstance(job.adapter, PodSetsAdapter)
    if is_unknown_to_kueue or (remote.mirror and remote.mirror.pod_sets_digest):
        mirror = () if job and _outlasts_deletion(job, remote) else remove_mirror(remote)
        return (*deletions, *inactive, *mirror)
    return (*remove_mirror(remote), *inactive, *deletions)


def _outlasts_deletion(job: ManagerJob, remote: Remote) -> bool:
    """Whether a finalizer keeps the copy, and so its Pods, running on the mirror's quota."""
    running = (copy for _, copy in remote.pairs(job) if not job.adapter.outcome(copy))
    return any(copy["metadata"].get("finalizers") for copy in running)


def remove_mirror(remote: Remote) -> Steps:
    if remote.late_create_until is not None:  # that copy would need the quota
        return ()
    if not (remote.is_reachable and remote.mirror and is_removable(remote.mirror.json)):
        return ()
    return (Delete(remote.cluster, WORKLOADS, remote.mirror.json),)


def is_removable(obj: Json) -> bool:
    """Whether it is not being deleted yet, or still has a finalizer of Kueue's."""
    finalizers = obj["metadata"].get("finalizers", ())
    return not is_terminating(obj) or any(each in FINALIZERS for each in finalizers)


def remove_strays(observed: ObservedState, *, keep: Collection[str] = ()) -> dict[str, Steps]:
    """For each worker but those to keep, the steps that remove our objects."""
    kept = [observed.remotes[cluster] for cluster in keep]
    worker_actions: dict[str, Steps] = {}
    for cluster, remote in observed.remotes.items():
        if cluster in keep or any(_may_be_one_worker(remote, other) for other in kept):
            continue
        if steps := remove(remote, observed.job):
            worker_actions[cluster] = (*_confirm_stray(remote), *steps)
    return worker_actions


def withdraw_mirrors(observed: ObservedState) -> Steps:
    """For a job whose decision fails, so that it holds no quota on a worker."""
    if not observed.workload or observed.workload.is_claimed:
        return ()
    remotes = observed.remotes.values()
    idle = (r for r in remotes if all(map(Stamp.on, r.objects)) and not r.shows_a_copy)
    return tuple(step for remote in idle for step in remove_mirror(remote))


def _confirm_stray(remote: Remote) -> Steps:
    """A mirror that no copy has adopted needs no check: adoption would change its version."""
    if not (remote.shows_a_copy or remote.may_hide_a_copy):
        return ()
    # If our view of the manager lags, this could be the job's rightful copy. If our view of the
    # copies lags, the mirror is our only sign of one, and must not go before we have seen it.
    return ConfirmManager(), *(() if remote.copies else (ConfirmWorker(remote.cluster),))


def _may_be_one_worker(remote: Remote, kept: Remote) -> bool:
    """Two MultiKueueClusters may lead to one worker, and unstamped objects show under both."""
    unstamped = {uid_of(obj) for obj in remote.objects if not Stamp.on(obj)}
    if unstamped and not kept.is_reachable:
        return True
    return any(uid_of(obj) in unstamped for obj in kept.objects)
