"""Making a mirror, keeping it up to date, and reading its state."""

from dispatcher.controllers.workload.decision.plan import AvoidWorker, Commit, Create, Patch, Steps
from dispatcher.controllers.workload.decision.removal import remove
from dispatcher.controllers.workload.decision.state import ObservedState, Remote
from dispatcher.kube.meta import is_terminating, merged
from dispatcher.kueue.api import OUT_OF_SYNC, WORKLOADS
from dispatcher.kueue.flavors import is_restricted_to, restricted_to
from dispatcher.kueue.mirroring import allowing_resize, mirror_edits, mirror_of
from dispatcher.kueue.preemption import ungating
from dispatcher.kueue.waiting import why_sent_back
from dispatcher.kueue.workload import Shape, Workload


def keep_mirrored(
    observed: ObservedState, workload: Workload, remote: Remote, *, gated: bool = False
) -> Steps:
    """Ensures that the worker has a mirror that it can admit.

    Only one that competes with others is `gated`. A follower or a later slice has one worker.
    """
    cluster, mirror = remote.cluster, remote.mirror
    if not remote.is_reachable:
        return ()
    if not mirror:
        wanted = mirror_of(workload, cluster, observed.policy.origin, gated=gated)
        if observed.job and observed.job.adapter.is_autoscaled(observed.job.json):
            wanted = merged(wanted, allowing_resize(Workload(wanted)))
        return (Create(cluster, WORKLOADS, restricted_to(observed.node_labels, wanted)),)
    if not _is_current(observed, mirror) or may_have_wrong_flavor(observed, remote):
        return remove(remote)
    if broken := why_broken(mirror) or why_sent_back(mirror):
        return (AvoidWorker(cluster, broken),)
    if mirror.eviction and mirror.has_quota:
        return remove(remote)  # Kueue frees the quota once the job stops, and there is no job
    return update_mirror(workload, remote, gated=gated)


def _is_current(observed: ObservedState, mirror: Workload) -> bool:
    """A Workload that we made can be resized within an attempt, while its queue is stopped."""
    digest = observed.workload.pod_sets_digest if observed.workload else None
    return observed.is_current(mirror.json) and mirror.pod_sets_digest == digest


def may_have_wrong_flavor(observed: ObservedState, remote: Remote) -> bool:
    """MultiKueue made the mirror, or a flavor was edited since. One with a copy is left alone."""
    mirror = None if remote.shows_a_copy else remote.mirror
    return mirror is not None and not is_restricted_to(observed.node_labels, mirror)


def update_mirror(workload: Workload, remote: Remote, *, gated: bool = False) -> Steps:
    if not (mirror := remote.mirror):
        return ()
    patch = mirror_edits(workload, mirror) or ungating(mirror, keep_ours=gated)
    if not patch and remote.scale_target and not mirror.replaces:  # we did not make it so
        patch = allowing_resize(mirror)
    return (Patch(remote.cluster, WORKLOADS, mirror.json, patch),) if patch else ()


def commit_to(cluster: str, mirror: Workload) -> Commit:
    placed = (a["name"] for a in mirror.pod_set_assignments if a.get("topologyAssignment"))
    return Commit(cluster, frozenset(placed))


def why_broken(mirror: Workload) -> str | None:
    """Why the worker will never admit this mirror again, if so."""
    if finish := mirror.finish:
        if finish["reason"] == OUT_OF_SYNC and mirror.pod_sets_digest:
            # Kueue does not know the job, so only a Pod that inherited its labels can cause this.
            return (
                "its Kueue took one of the job's Pods for a job. List the job's kind, and any "
                "between it and its Pods, in that Kueue's integrations.externalFrameworks"
            )
        return f"the mirror was finished as {finish['reason']}: {finish['message']}"
    if not mirror.is_active:
        cause = f": {mirror.eviction['message']}" if mirror.eviction else ""
        return f"the mirror was deactivated{cause}"
    return None


def why_not_admitted(observed: ObservedState, mirror: Workload | None) -> str | None:
    if not (mirror and _is_current(observed, mirror)):
        return "the mirror was deleted"
    if broken := why_broken(mirror):
        return broken
    if mirror.eviction:
        return f"the job was evicted: {mirror.eviction['message']}"
    return None if mirror.is_admitted else "the mirror is not admitted"


def why_not_running(observed: ObservedState, remote: Remote) -> str | None:
    """None if this attempt's copies may run on the worker now."""
    if trouble := why_not_admitted(observed, remote.mirror):
        return trouble
    is_group = observed.job is not None and observed.job.shape is Shape.POD_GROUP
    copies = [c.json for c in remote.copies if not (is_group and is_terminating(c.json))]
    if not all(map(observed.is_current, copies)):
        return "the job's copy is outdated or being deleted"
    return None
