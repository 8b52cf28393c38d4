"""A replica of a LeaderWorkerSet other than the first.

Each replica has a Workload, but there is one copy, which the first one's Workload places, claims
and removes. A follower only needs its mirror admitted on that worker.
"""

from dispatcher.controllers.workload.decision.mirrors import (
    commit_to,
    keep_mirrored,
    update_mirror,
    why_not_running,
)
from dispatcher.controllers.workload.decision.plan import (
    ConfirmWorker,
    Evict,
    Nominate,
    Plan,
    Requeue,
    SetCheck,
)
from dispatcher.controllers.workload.decision.rejection import reject
from dispatcher.controllers.workload.decision.removal import remove_strays
from dispatcher.controllers.workload.decision.reporting import report_wait, retry
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.workload import CheckState, Workload

_BACKOFF_SECONDS = 3600  # it ends sooner when the first replica is queued again


def decide_follower(observed: ObservedState, workload: Workload, job: ManagerJob) -> Plan:
    first = next((each for each in observed.siblings if each.replica == 0), None)
    cluster = first.cluster_name if first and first.has_quota else None
    if backing_off := _back_off_with(first, observed, workload):
        plan = backing_off
    elif not observed.may_run:
        plan = Plan()
    elif not observed.is_pending:
        if cluster and cluster == workload.cluster_name:
            return _follow(observed, workload, observed.remotes[cluster])
        plan = Plan.of(SetCheck(CheckState.RETRY, "Dispatching again, with the first replica"))
    elif job.why_not_held(observed.policy.controller_names):
        plan = Plan(reject(observed, workload))
    elif first and _lacks_room(first):
        plan = Plan.of(SetCheck(CheckState.RETRY, "Making way for the first replica"))
    elif not (cluster and observed.other_checks_are_ready):
        plan = report_wait(observed, "Waiting for the first replica's worker, and for other checks")
    elif (refusal := observed.excluded.get(cluster)) is not None:
        plan = report_wait(observed, f'Waiting to join on "{cluster}": {refusal}')
        kept = workload.nominations if observed.fence_unknown else ()
        return plan.on_workers(remove_strays(observed, keep=kept))
    elif workload.nominations != (cluster,):
        plan = Plan.of(Nominate((cluster,), f'Joining the first replica on "{cluster}"'))
    else:
        return _join(observed, workload, observed.remotes[cluster])
    return plan.on_workers(remove_strays(observed))


def _back_off_with(first: Workload | None, observed: ObservedState, own: Workload) -> Plan | None:
    """While no worker can take the first replica, the others give their quota back too."""
    if not (check := observed.check):
        return None
    if first and is_backing_off(first, check.name):
        eviction = Evict("No worker can take the first replica", _BACKOFF_SECONDS)
        return Plan.of(eviction) if observed.is_pending else None
    if is_backing_off(own, check.name) and not own.has_quota:
        return Plan.of(Requeue("The first replica is queued again"))
    return None


def _lacks_room(first: Workload) -> bool:
    """Kueue queues a retried Workload behind it, so the quota that we give up goes to it."""
    is_delayed = "requeueAt" in first.status.get("requeueState", {})
    # After an eviction Kueue v0.20 says PendingEvaluation, which lasts in a StrictFIFO queue.
    was_evicted = first.eviction is not None and not first.has_quota
    lacks_quota = was_evicted or first.why_no_quota is not None
    return first.is_active and lacks_quota and not is_delayed


def _join(observed: ObservedState, workload: Workload, remote: Remote) -> Plan:
    cluster, mirror = remote.cluster, remote.mirror
    if mirror and remote.is_reachable and not why_not_running(observed, remote):
        plan = Plan.of(commit_to(cluster, mirror))
    elif steps := keep_mirrored(observed, workload, remote):
        plan = Plan(worker_actions={cluster: steps})
    elif mirror and mirror.why_no_quota:
        plan = report_wait(observed, f'Waiting to join on "{cluster}": {mirror.why_no_quota}')
    else:
        plan = Plan()
    return plan.on_workers(remove_strays(observed, keep=[cluster]))


def _follow(observed: ObservedState, workload: Workload, remote: Remote) -> Plan:
    cluster = remote.cluster
    if not remote.is_reachable:
        plan = Plan()  # the first replica decides when the worker is lost
    elif trouble := why_not_running(observed, remote):
        plan = Plan.of(ConfirmWorker(cluster), retry(remote, trouble))
    else:
        plan = Plan().on_workers({cluster: update_mirror(workload, remote)})
    return plan.on_workers(remove_strays(observed, keep=[cluster]))
