"""An elastic job, which grows by a new Workload: a slice that replaces the last.

The job has one copy throughout. One slice at a time is in charge of it, and inherits it, with the
claim, from its predecessor.
"""

from dataclasses import replace

from dispatcher.controllers.workload.decision.autoscaling import charge_size
from dispatcher.controllers.workload.decision.copies import resizing
from dispatcher.controllers.workload.decision.job_status import copy_status
from dispatcher.controllers.workload.decision.mirrors import update_mirror, why_broken
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Create,
    Patch,
    Plan,
    Steps,
)
from dispatcher.controllers.workload.decision.removal import remove_mirror
from dispatcher.controllers.workload.decision.reporting import report_outside_fence, report_wait
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.kube.meta import is_terminating
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.api import REPLACEMENT_FOR, WORKLOADS
from dispatcher.kueue.mirroring import handover, mirror_edits, mirror_of, owned_by, workload_of_copy
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Shape, Workload


def slice_in_charge(observed: ObservedState) -> ObjectKey | None:
    """The oldest that is not over, or else the last. Kueue finishes each before the next begins."""
    slices = [w for w in (observed.workload, *observed.siblings) if w and w.shape is Shape.ELASTIC]
    older = {w.replaces for w in slices}  # a timestamp has only whole seconds
    slices = [w for w in slices if not (w.was_replaced or is_terminating(w.json))]
    slices.sort(key=lambda w: (w.json["metadata"]["creationTimestamp"], w.key not in older, w.key))
    live = {w.key: w for w in slices if not w.finish}
    first = next((key for key, w in live.items() if w.replaces not in live), None)
    return first or (slices[-1].key if slices else None)


def defer_to_slice(observed: ObservedState, in_charge: ObjectKey) -> Plan:
    """Leaves the copy alone, and our mirror too for as long as the copy runs on its quota."""
    worker_actions: dict[str, Steps] = {}
    for cluster, remote in observed.remotes.items():
        is_in_use = any(workload_of_copy(copy.json) == observed.key for copy in remote.copies)
        if remote.mirror and remote.former_mirror:
            is_in_use |= has_quota_of(remote.former_mirror, remote.mirror)
        if not is_in_use and (removal := remove_mirror(remote)):
            worker_actions[cluster] = (ConfirmManager(), ConfirmWorker(cluster), *removal)
    return Plan(worker_actions=worker_actions, defers_to=in_charge)


def has_quota_of(former: Workload, mirror: Workload) -> bool:
    """Whether the worker has passed the quota on, though the copy still names the former mirror.

    That lasts if the job grows again before the copy is handed over.
    """
    is_next = former.was_replaced or mirror.replaces == former.key
    return is_next and mirror.has_quota and not mirror.finish


def inherited_claim(observed: ObservedState, workload: Workload) -> Claim | None:
    """For a slice that has made none. It is outdated if the slice has been evicted meanwhile."""
    unvisited, older = {each.key: each for each in observed.siblings}, workload
    while older.replaces in unvisited:
        older = unvisited.pop(older.replaces)
        if claim := Claim.on(older):
            return Claim(claim.cluster, 0, claim.origin) if claim.stands else None
    if workload.replaces and workload.cluster_name:  # Kueue passes that on
        return Claim(workload.cluster_name, 0, observed.policy.origin)
    return None


def inherited_copy(observed: ObservedState, job: ManagerJob, remote: Remote) -> Json | None:
    """The copy, if it still runs under an earlier slice."""
    copies = (copy for _, copy in remote.pairs(job) if not is_terminating(copy))
    return next((copy for copy in copies if workload_of_copy(copy) != observed.key), None)


def may_take_over(remote: Remote) -> bool:
    """Not if the worker has evicted the new slice, or has stopped the copy under the old one."""
    new, old = remote.mirror, remote.former_mirror
    if new and (new.eviction or why_broken(new)):
        return False
    is_running = old and (old.was_replaced or not (old.eviction or why_broken(old)))
    return bool(is_running or (new and new.is_admitted))


def take_over(
    observed: ObservedState, workload: Workload, job: ManagerJob, remote: Remote, copy: Json
) -> Plan:
    """The copy keeps its old size until its worker has admitted the new one."""
    cluster, mirror = remote.cluster, remote.mirror
    if mirror and mirror.is_admitted:
        patch = handover(workload, cluster, growth=resizing(workload, job, copy) or {})
        return Plan.of(ConfirmManager(), Patch(cluster, job.adapter.resource, copy, patch))
    refusal = observed.excluded.get(cluster)
    # Not the slice that this one replaced on the manager, which may never have got here.
    in_use = remote.former_mirror.key if remote.former_mirror else workload_of_copy(copy)
    if not (mirror or refusal) and observed.other_checks_are_ready:
        wanted = mirror_of(workload, cluster, observed.policy.origin, replacing=in_use)
        if job.adapter.is_autoscaled(copy):
            # Kueue suspends what the copy controls if the copy owns no unfinished Workload, as it
            # would from this mirror's admission until the handover.
            wanted = owned_by(copy, wanted)
        return Plan.of(Create(cluster, WORKLOADS, wanted))
    is_unwanted = mirror and not mirror.has_quota and cluster in observed.outside_fence
    if is_unwanted and (removal := remove_mirror(remote)):
        return Plan(removal)
    if mirror and not mirror.has_quota and mirror.replaces != in_use:
        patch = {"metadata": {"annotations": {REPLACEMENT_FOR: str(in_use)}}}
        return Plan.of(Patch(cluster, WORKLOADS, mirror.json, patch))
    if steps := (
        *copy_status(job, remote),
        *(update_mirror(workload, remote) if mirror else _shrink(workload, job, remote, copy)),
        *charge_size(job, remote),
    ):
        return Plan(steps)
    cause = mirror.why_no_quota if mirror else refusal
    message = f'Waiting to grow on "{cluster}"'
    plan = report_wait(observed, f"{message}: {cause}" if cause else message)
    return replace(plan, steps=(*report_outside_fence(observed, cluster), *plan.steps))


def _shrink(workload: Workload, job: ManagerJob, remote: Remote, copy: Json) -> Steps:
    """For a slice that has no mirror. Kueue shrinks it in place, even below the former one."""
    former = remote.former_mirror
    if not former or former.key != workload_of_copy(copy) or job.adapter.is_autoscaled(copy):
        return ()
    if patch := mirror_edits(workload, former):
        return (Patch(remote.cluster, WORKLOADS, former.json, patch),)
    patch = resizing(former, job, copy)
    return (Patch(remote.cluster, job.adapter.resource, copy, patch),) if patch else ()
