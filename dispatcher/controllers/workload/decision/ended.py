"""A Workload that is finished or deleted: save the result, and leave nothing behind."""

from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.plan import ConfirmManager, ConfirmWorker, Plan, Steps
from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.controllers.workload.decision.removal import remove, remove_mirror, remove_strays
from dispatcher.controllers.workload.decision.reporting import save_result, show_inactive
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.workload import Workload

# Without a Workload, a change to the job brings no decision about.
_RECHECK_SECONDS = 1


def decide_finished(situation: Situation, workload: Workload, claim: Claim | None) -> Plan:
    """The claim is left standing, as the record of where the job ran."""
    removals = {cluster: remove(remote) for cluster, remote in situation.remotes.items()}
    if not (claim and claim.cluster in situation.remotes and (job := situation.job)):
        return Plan().with_errands(removals)
    home = situation.claimed_by(claim)
    if write := save_result(job, home):
        return Plan(write)
    retained_for = _retention_left(situation, workload)
    if not (retained_for > 0 and _is_at_rest(job, home)):
        return Plan().with_errands(removals)
    removals[home.cluster] = () if home.end else remove_mirror(home)  # or it could hold quota
    return Plan(wake_at=situation.now + retained_for).with_errands(removals)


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
    inactive = show_inactive(job)
    if not inactive:
        return Plan().with_errands(remove_strays(situation))
    remote = max(holders, key=lambda each: each.shows_a_copy)
    plan = _stop(situation, remote, inactive)
    return plan.with_errands(remove_strays(situation, keep=[remote.cluster]))


def _stop(situation: Situation, remote: Remote, inactive: Steps) -> Plan:
    if remote.is_reachable:
        confirmations = ConfirmManager(), ConfirmWorker(remote.cluster)
        return Plan.of(*confirmations, *remove(remote, meanwhile=inactive))
    if situation.is_lost(remote):
        return Plan.of(ConfirmManager(), *inactive)
    return Plan(wake_at=situation.lost_at(remote))
