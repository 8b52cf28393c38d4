"""A Workload that is finished or deleted: save the result, and leave nothing behind."""

from dispatcher.controllers.workload.decision.plan import ConfirmManager, Plan
from dispatcher.controllers.workload.decision.removal import (
    remove,
    remove_copy,
    remove_mirror,
    remove_strays,
)
from dispatcher.controllers.workload.decision.reporting import save_result, show_inactive
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.kueue.claim import Claim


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
    for remote in holders:
        if write := save_result(job, remote):
            return Plan.of(ConfirmManager(), *write)
    inactive = show_inactive(job)
    if not inactive:
        return Plan().with_errands(remove_strays(situation))
    # The claim went with the Workload. Only a copy still ties the job to a worker, so it goes last.
    remote = max(holders, key=lambda each: each.copy is not None)
    if remote.is_reachable or situation.is_lost(remote):
        return Plan.of(ConfirmManager(), *remove_mirror(remote), *inactive, *remove_copy(remote))
    return Plan(wake_at=situation.lost_at(remote))
