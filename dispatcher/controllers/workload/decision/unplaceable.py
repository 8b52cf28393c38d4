"""A job that no worker can take gives the manager's quota back, so that other jobs can run."""

from dispatcher.controllers.workload.decision.plan import Evict, Plan, Requeue
from dispatcher.controllers.workload.decision.reporting import explain
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Prospect
from dispatcher.placement.scheduling.attempt import backoff
from dispatcher.placement.scheduling.unplaceable import AFTER_FILTERS

_GIVES_BACK = "The job has given its quota back until a worker can take it. "
_LONG_DELAY_SECONDS = 3600  # we see most cures, but not a change to the configuration of Kueue


def give_quota_back(situation: Situation, workload: Workload) -> Plan | None:
    proposal = situation.proposal
    if not proposal or proposal.prospect is Prospect.SOMEWHERE:
        return None
    is_visible = proposal.prospect is Prospect.NOWHERE
    seconds = _LONG_DELAY_SECONDS if is_visible else int(backoff(60, 600, workload.attempt + 1))
    return Plan.of(Evict(_GIVES_BACK + proposal.account, seconds))


def hold(situation: Situation, workload: Workload, message: str) -> Plan:
    """For a job that must be edited before placement may see it."""
    if (left := workload.reserved_at + AFTER_FILTERS - situation.unix_time) > 0:
        return explain(situation, message).waking_by(situation.now + left)
    return Plan.of(Evict(_GIVES_BACK + message, _LONG_DELAY_SECONDS))


def gave_quota_back(situation: Situation) -> bool:
    workload, check = situation.workload, situation.check
    return bool(workload and check and is_backing_off(workload, check.name))


def await_return(situation: Situation, workload: Workload) -> Plan:
    proposal = situation.proposal
    if proposal and proposal.prospect is Prospect.SOMEWHERE and not workload.has_quota:
        return Plan((Requeue(f"Queued again: {proposal.account}"),), awaits_placement=True)
    return Plan(awaits_placement=True)
