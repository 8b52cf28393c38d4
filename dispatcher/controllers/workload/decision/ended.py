"""A Workload that is finished or deleted: save the result, and leave nothing behind."""

from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    Plan,
    ReportMissingWorkload,
    Steps,
)
from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.controllers.workload.decision.removal import remove, remove_mirror, remove_strays
from dispatcher.controllers.workload.decision.reporting import (
    describe_outage,
    save_result,
    show_inactive,
)
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.workload import Workload

# Without a Workload, a change to the job brings no decision about.
_RECHECK_SECONDS = 1
_COPY_POLL_SECONDS = 10


def decide_finished(situation: Situation, workload: Workload, claim: Claim | None) -> Plan:
    """The claim is left standing, as the record of where the job ran."""
    if not (claim and claim.cluster in situation.remotes and (job := situation.job)):
        return Plan().with_errands(_removals(situation))
    home = situation.claimed_by(claim)
    if write := save_result(job, home):
        return Plan(write)
    return _retain(situation, job, home, ended=workload)


def _retain(situation: Situation, job: Job, home: Remote, *, ended: Workload) -> Plan:
    """Leaves a finished copy and its Pods' logs until `retainFinished` has passed."""
    removals = _removals(situation)
    retained_for = _retention_left(situation, ended)
    if home.is_leaving or not (retained_for > 0 and _is_at_rest(job, home)):
        return Plan().with_errands(removals)
    removals[home.cluster] = () if home.end else remove_mirror(home)  # or it could hold quota
    return Plan(wake_at=situation.now + retained_for).with_errands(removals)


def _removals(situation: Situation) -> dict[str, Steps]:
    return {cluster: remove(remote) for cluster, remote in situation.remotes.items()}


def _retention_left(situation: Situation, workload: Workload) -> float:
    retention = situation.policy.retain_finished
    return retention and workload.finished_at + retention - situation.unix_time


def _is_at_rest(job: Job, remote: Remote) -> bool:
    outcomes = [job.adapter.outcome(copy) for _, copy in remote.pairs(job)]
    return bool(outcomes and (remote.end or all(outcomes)))


def decide_deleted(situation: Situation) -> Plan:
    """If the job outlives its Workload, Kueue makes it a new one, once it shows no activity."""
    if not (situation.policy.collects_orphans or situation.saw_deletion or situation.workload):
        return Plan()
    job = situation.job
    holders = [remote for remote in situation.remotes.values() if remote.objects]
    if not (job and holders):
        return Plan().with_errands(remove_strays(situation))
    if write := next(filter(None, (save_result(job, remote) for remote in holders)), None):
        return Plan((ConfirmManager(), *write), wake_at=situation.now + _RECHECK_SECONDS)
    home = max(holders, key=lambda each: each.shows_a_copy)
    if job.outcome and home.mirror and home.end:  # Kueue may be set to delete finished Workloads
        return _retain(situation, job, home, ended=home.mirror)
    if not show_inactive(job):
        return Plan().with_errands(remove_strays(situation))
    return _stop(situation, job, home).with_errands(remove_strays(situation, keep=[home.cluster]))


def decide_without_workload(situation: Situation, job: Job) -> Plan:
    """For an active job that nothing leads to. Any worker that is out of sight may run it."""
    if any(remote.copies and remote.is_reachable for remote in situation.remotes.values()):
        return Plan(wake_at=situation.now + _COPY_POLL_SECONDS)  # that copy's removal comes first
    unseen = [r for r in situation.remotes.values() if r.outage and not situation.is_lost(r)]
    if not unseen:
        return Plan(show_inactive(job))
    wake_at = min(map(situation.lost_at, unseen))
    if not situation.fleet_is_settled:
        return Plan(wake_at=wake_at)
    message = f"Its Workload is gone, and it may still run: {describe_outage(situation, unseen[0])}"
    return Plan((ReportMissingWorkload(job.json, message),), wake_at=wake_at)


def _stop(situation: Situation, job: Job, remote: Remote) -> Plan:
    if remote.is_reachable:
        confirmations = ConfirmManager(), ConfirmWorker(remote.cluster)
        return Plan.of(*confirmations, *remove(remote, job, shows_inactive=True))
    if situation.is_lost(remote):
        return Plan.of(ConfirmManager(), *show_inactive(job))
    return Plan(wake_at=situation.lost_at(remote))
