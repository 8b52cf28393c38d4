"""A Workload that is finished or deleted: save the result, and leave nothing behind."""

from dispatcher.controllers.workload.decision.job_status import save_result, show_inactive
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Plan,
    ReportMissingWorkload,
    Steps,
)
from dispatcher.controllers.workload.decision.removal import remove, remove_mirror, remove_strays
from dispatcher.controllers.workload.decision.reporting import describe_outage
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload

# Without a Workload, a change to the job triggers no reconcile.
_RECHECK_SECONDS = 1
_COPY_POLL_SECONDS = 10
_RECORDING_SECONDS = 600  # enough for a restart of the dispatcher


def decide_finished(observed: ObservedState, workload: Workload, claim: Claim | None) -> Plan:
    """The claim is left standing, as the record of where the job ran."""
    if not (claim and claim.cluster in observed.remotes and (job := observed.job)):
        return Plan().on_workers(_removals(observed))
    remote = observed.claimed_by(claim)
    if write := save_result(job, remote):
        return Plan(write)
    return _retain(observed, job, remote, ended=workload)


def _retain(observed: ObservedState, job: ManagerJob, remote: Remote, *, ended: Workload) -> Plan:
    """Leaves a finished copy and its Pods' logs until `retainFinished` has passed."""
    removals = _removals(observed)
    retained_for = max(_retention_left(observed, ended), _wait_for_record(observed, remote, ended))
    if remote.is_leaving or not (retained_for > 0 and _has_stopped(job, remote)):
        return Plan().on_workers(removals)
    # A mirror that has not finished goes now, since it could hold quota.
    removals[remote.cluster] = () if remote.end else remove_mirror(remote)
    return Plan(wake_at=observed.now + retained_for).on_workers(removals)


def _removals(observed: ObservedState) -> dict[str, Steps]:
    return {cluster: remove(remote) for cluster, remote in observed.remotes.items()}


def _retention_left(observed: ObservedState, workload: Workload) -> float:
    retention = observed.policy.retain_finished
    return retention and workload.finished_at + retention - observed.unix_time


def _wait_for_record(observed: ObservedState, remote: Remote, workload: Workload) -> float:
    """A failed job's Pods stay until the Workload says how they failed, whatever the retention."""
    is_in_time = observed.unix_time < workload.finished_at + _RECORDING_SECONDS
    return _RECHECK_SECONDS if remote.has_unrecorded_failure and is_in_time else 0


def _has_stopped(job: ManagerJob, remote: Remote) -> bool:
    outcomes = [job.adapter.outcome(copy) for _, copy in remote.pairs(job)]
    return bool(outcomes and (remote.end or all(outcomes)))


def decide_deleted(observed: ObservedState) -> Plan:
    """If the job outlives its Workload, Kueue makes it a new one, once it shows no activity."""
    if not (observed.policy.collects_orphans or observed.saw_deletion or observed.workload):
        return Plan()
    job = observed.job
    holders = [remote for remote in observed.remotes.values() if remote.objects]
    if not (job and holders):
        return Plan().on_workers(remove_strays(observed))
    if write := next(filter(None, (save_result(job, each) for each in holders)), None):
        return Plan((ConfirmManager(), *write), wake_at=observed.now + _RECHECK_SECONDS)
    remote = max(holders, key=lambda each: each.shows_a_copy)
    if job.outcome and remote.mirror and remote.end:  # Kueue may delete finished Workloads
        return _retain(observed, job, remote, ended=remote.mirror)
    if not show_inactive(job):
        return Plan().on_workers(remove_strays(observed))
    return _stop(observed, job, remote).on_workers(remove_strays(observed, keep=[remote.cluster]))


def decide_without_workload(observed: ObservedState, job: ManagerJob) -> Plan:
    """For an active job with no Workload or mirror. Any unreachable worker may be running it."""
    if any(remote.copies and remote.is_reachable for remote in observed.remotes.values()):
        return Plan(wake_at=observed.now + _COPY_POLL_SECONDS)  # that copy's removal comes first
    unseen = [r for r in observed.remotes.values() if r.outage and not observed.is_lost(r)]
    if not unseen:
        return Plan(show_inactive(job))
    wake_at = min(map(observed.lost_at, unseen))
    if not observed.fleet_is_settled:
        return Plan(wake_at=wake_at)
    message = f"Its Workload is gone, and it may still run: {describe_outage(observed, unseen[0])}"
    return Plan((ReportMissingWorkload(job.json, message),), wake_at=wake_at)


def _stop(observed: ObservedState, job: ManagerJob, remote: Remote) -> Plan:
    if remote.is_reachable:
        confirmations = ConfirmManager(), ConfirmWorker(remote.cluster)
        return Plan.of(*confirmations, *remove(remote, job, shows_inactive=True))
    if observed.is_lost(remote):
        return Plan.of(ConfirmManager(), *show_inactive(job))
    return Plan(wake_at=observed.lost_at(remote))
