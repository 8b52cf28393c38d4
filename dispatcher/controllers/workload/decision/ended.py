"""A Workload that is finished or deleted: save the result, and leave nothing behind."""

from dispatcher.controllers.workload.decision.plan import ConfirmManager, ConfirmWorker, Plan, Steps
from dispatcher.controllers.workload.decision.removal import remove, remove_strays
from dispatcher.controllers.workload.decision.reporting import save_result, show_inactive
from dispatcher.controllers.workload.decision.situation import Remote, Situation
from dispatcher.kueue.claim import Claim

# Without a Workload, a change to the job brings no decision about.
_RECHECK_SECONDS = 1


def decide_finished(situation: Situation, claim: Claim | None) -> Plan:
    """The claim is left standing, as the record of where the job ran."""
    job = situation.job
    if job and claim and (write := save_result(job, situation.remotes[claim.cluster])):
        return Plan(write)
    remotes = situation.remotes.items()
    return Plan().with_errands({cluster: remove(remote) for cluster, remote in remotes})


def decide_deleted(situation: Situation) -> Plan:
    """If the job outlives its Workload, Kueue makes it a new one, once it shows no activity."""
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
