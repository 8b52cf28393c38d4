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
from dispatcher.controllers.workload.decision.reporting import explain, retry
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.workload import CheckState, Workload

_BACKOFF_SECONDS = 3600  # the first replica's return ends it sooner


def decide_follower(observed: ObservedState, workload: Workload, job: ManagerJob) -> Plan:
    primary = next((each for each in observed.siblings if each.replica == 0), None)
    home = primary.cluster_name if primary and primary.has_quota else None
    if backing_off := _back_off_with(primary, observed, workload):
        plan = backing_off
    elif not observed.may_run:
        plan = Plan()
    elif not observed.is_pending:
        if home and home == workload.cluster_name:
            return _follow(observed, workload, observed.remotes[home])
        plan = Plan.of(SetCheck(CheckState.RETRY, "Dispatching again, with the first replica"))
    elif job.why_not_held(observed.policy.controller_names):
        plan = Plan(reject(observed, workload))
    elif primary and _lacks_room(primary):
        plan = Plan.of(SetCheck(CheckState.RETRY, "Making way for the first replica"))
    elif not (home and observed.other_checks_are_ready):
        plan = explain(observed, "Waiting for the first replica's worker, and for other checks")
    elif home in observed.excluded:
        plan = explain(observed, f'Waiting to join on "{home}": {observed.excluded[home]}')
    elif workload.nominations != (home,):
        plan = Plan.of(Nominate((home,), f'Joining the first replica on "{home}"'))
    else:
        return _join(observed, workload, observed.remotes[home])
    return plan.with_worker_actions(remove_strays(observed))


def _back_off_with(primary: Workload | None, observed: ObservedState, own: Workload) -> Plan | None:
    """While no worker can take the first replica, the others give their quota back too."""
    if not (check := observed.check):
        return None
    if primary and is_backing_off(primary, check.name):
        eviction = Evict("No worker can take the first replica", _BACKOFF_SECONDS)
        return Plan.of(eviction) if observed.is_pending else None
    if is_backing_off(own, check.name) and not own.has_quota:
        return Plan.of(Requeue("The first replica is queued again"))
    return None


def _lacks_room(primary: Workload) -> bool:
    """Kueue queues a retried Workload behind it, so the quota that we give up goes to it."""
    is_delayed = "requeueAt" in primary.status.get("requeueState", {})
    # After an eviction Kueue v0.20 says PendingEvaluation, which lasts in a StrictFIFO queue.
    was_evicted = primary.eviction is not None and not primary.has_quota
    lacks_quota = was_evicted or primary.why_no_quota is not None
    return primary.is_active and lacks_quota and not is_delayed


def _join(observed: ObservedState, workload: Workload, remote: Remote) -> Plan:
    cluster, mirror = remote.cluster, remote.mirror
    if mirror and remote.is_reachable and not why_not_running(observed, remote):
        plan = Plan.of(commit_to(cluster, mirror))
    elif steps := keep_mirrored(observed, workload, remote):
        plan = Plan(worker_actions={cluster: steps})
    elif mirror and mirror.why_no_quota:
        plan = explain(observed, f'Waiting to join on "{cluster}": {mirror.why_no_quota}')
    else:
        plan = Plan()
    return plan.with_worker_actions(remove_strays(observed, keep=[cluster]))


def _follow(observed: ObservedState, workload: Workload, remote: Remote) -> Plan:
    cluster = remote.cluster
    if not remote.is_reachable:
        plan = Plan()  # the first replica decides when the worker is lost
    elif trouble := why_not_running(observed, remote):
        plan = Plan.of(ConfirmWorker(cluster), retry(remote, trouble))
    else:
        plan = Plan().with_worker_actions({cluster: update_mirror(workload, remote)})
    return plan.with_worker_actions(remove_strays(observed, keep=[cluster]))
