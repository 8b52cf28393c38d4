"""Taking mirrors and copies off workers."""

from collections.abc import Collection

from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Delete,
    Steps,
)
from dispatcher.controllers.workload.decision.situation import Remote, Situation
from dispatcher.kube.meta import is_terminating, uid_of
from dispatcher.kueue.api import IN_USE_FINALIZER, WORKLOADS
from dispatcher.kueue.mirroring import Stamp


def remove(remote: Remote, *, meanwhile: Steps = ()) -> Steps:
    """The mirror goes first, which stops a copy even if that changes too often to be deleted.

    The copy goes last, as it is all that leads to the job should the Workload be deleted.
    """
    return (*_remove_mirror(remote), *meanwhile, *_remove_copy(remote))


def _remove_mirror(remote: Remote) -> Steps:
    if not (remote.is_reachable and remote.mirror):
        return ()
    mirror = remote.mirror.json
    if is_terminating(mirror) and IN_USE_FINALIZER not in mirror["metadata"].get("finalizers", ()):
        return ()
    return (Delete(remote.cluster, WORKLOADS, mirror),)


def _remove_copy(remote: Remote) -> Steps:
    copy = remote.copy
    if not (remote.is_reachable and copy) or is_terminating(copy.json):
        return ()
    return (Delete(remote.cluster, copy.resource, copy.json),)


def remove_strays(situation: Situation, *, keep: Collection[str] = ()) -> dict[str, Steps]:
    """Errands that empty all workers but those to keep."""
    kept = [situation.remotes[cluster] for cluster in keep]
    errands: dict[str, Steps] = {}
    for cluster, remote in situation.remotes.items():
        if cluster in keep or any(_may_be_one_worker(remote, other) for other in kept):
            continue
        if steps := remove(remote):
            errands[cluster] = (*_confirm_stray(remote), *steps)
    return errands


def _confirm_stray(remote: Remote) -> Steps:
    """A mirror that no copy has adopted needs no check: adoption would change its version."""
    if not remote.shows_a_copy:
        return ()
    # If our view of the manager lags, this could be the job's rightful copy. If our view of the
    # copies lags, the mirror is our only sign of one, and must not go before we have seen it.
    return (ConfirmManager(),) if remote.copy else (ConfirmManager(), ConfirmWorker(remote.cluster))


def _may_be_one_worker(remote: Remote, kept: Remote) -> bool:
    """Two MultiKueueClusters may lead to one worker, and stock's objects show under both names."""
    unstamped = {uid_of(obj) for obj in remote.objects if not Stamp.on(obj)}
    if unstamped and not kept.is_reachable:
        return True
    return any(uid_of(obj) in unstamped for obj in kept.objects)
