"""Making a job's copies, and keeping them in step with it."""

import math

from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    Create,
    Delete,
    Patch,
    ReportEdits,
    Steps,
)
from dispatcher.controllers.workload.decision.removal import is_removable
from dispatcher.controllers.workload.decision.starting import prepared, would_resize
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.jobs.adapter import shows_activity
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.copying import copy_for
from dispatcher.kube.meta import created_at, is_terminating, merged, uid_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import keys, names
from dispatcher.kueue.mirroring import Stamp, copy_of
from dispatcher.kueue.podsets import as_written, tolerations_to_forward
from dispatcher.kueue.workload import Shape, Workload

START_TIMEOUT_SECONDS = 60  # a worker's Kueue takes under a second, or some 20 to change leader


def create_copies(
    observed: ObservedState, workload: Workload, job: ManagerJob, remote: Remote
) -> Steps:
    """Must directly follow making or confirming the claim, since a cached claim may be stale."""

    def create(member: Json) -> Create:
        wanted = copy_for(job.adapter, member, workload, observed.siblings)
        if workload.shape is Shape.ELASTIC:
            wanted = merged(wanted, job.adapter.resize(job.json, wanted, workload.counts) or {})
        if isinstance(job.adapter, PodSetsAdapter):
            wanted = prepared(job.adapter, wanted, remote)
        copy = copy_of(wanted, uid_of(member), workload, remote.cluster, observed.policy.origin)
        return Create(remote.cluster, job.adapter.resource, copy)

    taken = {ObjectKey.of(copy.json) for copy in remote.copies}
    return tuple(create(each) for each in remote.lacks(job) if ObjectKey.of(each) not in taken)


def follow_edits(
    observed: ObservedState, workload: Workload, job: ManagerJob, remote: Remote
) -> tuple[Steps, Steps]:
    """The patches that forward the owner's edits, and the reports of those that cannot be."""
    adapter, cluster = job.adapter, remote.cluster
    patches: list[Patch] = []
    reports: list[ReportEdits] = []
    for member, copy in remote.pairs(job):
        written = as_written(member, workload, observed.siblings)
        shrinking = resizing(workload, job, copy)
        patch = shrinking or adapter.edits_to_forward(written, copy)
        if not (patch or adapter.is_suspended(copy)):
            patch = tolerations_to_forward(member, written, copy, observed.kueues_tolerations)
        if patch and would_resize(job, workload, copy, patch):
            reports.append(ReportEdits(member, cluster, "it would change the job's size"))
        elif patch and not observed.is_fenced_off(cluster):
            patches.append(Patch(cluster, adapter.resource, copy, patch, edited=member))
        elif shrinking := shrinking or _fewer_replicas(workload, copy, patch or {}):
            # The manager has freed that quota, and the patch holds nothing new.
            patches.append(Patch(cluster, adapter.resource, copy, shrinking))
        elif patch:
            if outside := observed.outside_fence.get(cluster):
                reports.append(ReportEdits(member, cluster, f"the worker is {outside}"))
        elif fields := adapter.edits_not_forwarded(written, copy):
            reports.append(ReportEdits(member, cluster, ", ".join(fields)))
    return tuple(patches), tuple(reports)


def _fewer_replicas(workload: Workload, copy: Json, patch: Json) -> Json | None:
    """The part of a LeaderWorkerSet's patch that removes replicas, if any."""
    wanted = patch.get("spec", {}).get("replicas")
    if workload.replica is None or wanted is None or wanted >= copy["spec"].get("replicas", 1):
        return None
    part: Json = {"spec": {"replicas": wanted}}
    digests = patch.get("metadata", {}).get("annotations", {}).get(names.FIELD_DIGESTS)
    is_whole = patch == part | {"metadata": {"annotations": {names.FIELD_DIGESTS: digests}}}
    return patch if is_whole else part  # the digests would pass the other edits off as forwarded


def start_deadline(workload: Workload, job: ManagerJob, remote: Remote) -> float:
    """As a Unix time: when the worker should have started the job. Infinite if it has."""
    copies = [copy for _, copy in remote.pairs(job) if not job.adapter.outcome(copy)]
    if not (copies and workload.is_admitted and all(map(job.adapter.is_suspended, copies))):
        return math.inf
    return max(workload.admitted_at, *map(created_at, copies)) + START_TIMEOUT_SECONDS


def resizing(workload: Workload, job: ManagerJob, copy: Json) -> Json | None:
    """The Workload gives the size, since the job may ask for more than has quota."""
    if workload.shape is not Shape.ELASTIC or job.adapter.is_autoscaled(copy):
        return None
    return job.adapter.resize(job.json, copy, workload.counts)


def has_lost_a_copy(observed: ObservedState, job: ManagerJob, remote: Remote) -> bool:
    """For a committed job. A member that has only just joined its group never had one."""

    def has_just_joined(member: Json) -> bool:
        is_held = not job.adapter.why_not_held(member, observed.policy.controller_names)
        return is_held and not shows_activity(job.adapter, member)

    return not all(job.shape is Shape.POD_GROUP and has_just_joined(m) for m in remote.lacks(job))


def follow_membership(
    observed: ObservedState, workload: Workload, job: ManagerJob, remote: Remote
) -> Steps:
    """Copies the Pods that have joined a running group, and removes those that have left it."""
    if job.shape is not Shape.POD_GROUP:
        return ()
    # The Workload knows of a new member sooner than our cache of Pods may.
    staying = {owner.uid for owner in workload.owners}
    staying -= {uid_of(member) for member in job.members if is_terminating(member)}
    leaving = [c for c in remote.copies if (s := Stamp.on(c.json)) and s.job_uid not in staying]
    removals = [Delete(remote.cluster, c.resource, c.json) for c in leaving if is_removable(c.json)]
    # A new member waits for them to go: the worker finishes a mirror that has too many Pods.
    may_join = not why_new_members_wait(observed, job, remote)
    joining = create_copies(observed, workload, job, remote) if may_join and not leaving else ()
    steps = removals or joining
    return (ConfirmManager(), *steps) if steps else ()


def why_new_members_wait(observed: ObservedState, job: ManagerJob, remote: Remote) -> str | None:
    """A Pod that joins a running group must not be sent where its annotations or fence forbid."""
    if not (job.shape is Shape.POD_GROUP and (new_members := remote.lacks(job))):
        return None
    if observed.is_fenced_off(remote.cluster):
        return f'a new Pod is not sent to "{remote.cluster}": {observed.excluded[remote.cluster]}'
    running = [member for member, _ in remote.pairs(job)][:1]
    return keys.problem_of_members(running + new_members)
