"""A replica of a LeaderWorkerSet other than the first.

Each replica has a Workload, but there is one copy, which the first one's Workload places, claims
and removes. A follower only needs its mirror admitted on that worker.
"""

from dispatcher.controllers.workload.decision.job import Job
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
from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.controllers.workload.decision.removal import remove_strays
from dispatcher.controllers.workload.decision.reporting import explain, retry
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.workload import CheckState, Workload

_BACKOFF_SECONDS = 3600  # the first replica's return ends it sooner


def decide_follower(situation: Situation, workload: Workload, job: Job) -> Plan:
    primary = next((each for each in situation.siblings if each.replica == 0), None)
    home = primary.cluster_name if primary and primary.has_quota else None
    if backing_off := _back_off_with(primary, situation, workload):
        plan = backing_off
    elif not situation.may_run:
        plan = Plan()
    elif not situation.is_pending:
        if home and home == workload.cluster_name:
            return _follow(situation, workload, situation.remotes[home])
        plan = Plan.of(SetCheck(CheckState.RETRY, "Dispatching again, with the first replica"))
    elif job.why_not_held(situation.policy.controller_names):
        plan = Plan(reject(situation, workload))
    elif primary and _lacks_room(primary):
        plan = Plan.of(SetCheck(CheckState.RETRY, "Making way for the first replica"))
    elif not (home and situation.other_checks_are_ready):
        plan = explain(situation, "Waiting for the first replica's worker, and for other checks")
    elif home in situation.excluded:
        plan = explain(situation, f'Waiting to join on "{home}": {situation.excluded[home]}')
    elif workload.nominations != (home,):
        plan = Plan.of(Nominate((home,), f'Joining the first replica on "{home}"'))
    else:
        return _join(situation, workload, situation.remotes[home])
    return plan.with_errands(remove_strays(situation))


def _back_off_with(primary: Workload | None, situation: Situation, own: Workload) -> Plan | None:
    """While no worker can take the first replica, the others give their quota back too."""
    if not (check := situation.check):
        return None
    if primary and is_backing_off(primary, check.name):
        eviction = Evict("No worker can take the first replica", _BACKOFF_SECONDS)
        return Plan.of(eviction) if situation.is_pending else None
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


def _join(situation: Situation, workload: Workload, remote: Remote) -> Plan:
    cluster, mirror = remote.cluster, remote.mirror
    if mirror and remote.is_reachable and not why_not_running(situation, remote):
        plan = Plan.of(commit_to(cluster, mirror))
    elif steps := keep_mirrored(situation, workload, remote):
        plan = Plan(errands={cluster: steps})
    elif mirror and mirror.why_no_quota:
        plan = explain(situation, f'Waiting to join on "{cluster}": {mirror.why_no_quota}')
    else:
        plan = Plan()
    return plan.with_errands(remove_strays(situation, keep=[cluster]))


def _follow(situation: Situation, workload: Workload, remote: Remote) -> Plan:
    cluster = remote.cluster
    if not remote.is_reachable:
        plan = Plan()  # the first replica decides when the worker is lost
    elif trouble := why_not_running(situation, remote):
        plan = Plan.of(ConfirmWorker(cluster), retry(remote, trouble))
    else:
        plan = Plan().with_errands({cluster: update_mirror(workload, remote)})
    return plan.with_errands(remove_strays(situation, keep=[cluster]))
