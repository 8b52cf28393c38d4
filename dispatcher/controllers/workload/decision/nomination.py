"""Storing what placement proposes. In Nominate mode this is the whole decision."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.plan import Nominate, Plan, SetCheck
from dispatcher.controllers.workload.decision.reporting import explain
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.controllers.workload.decision.unplaceable import (
    await_return,
    gave_quota_back,
    give_quota_back,
)
from dispatcher.kube.meta import is_terminating
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.placement.scheduling.request import MAX_NOMINATIONS


def follow_proposal(situation: Situation, workload: Workload, *, grow_only: bool = False) -> Plan:
    proposal, stored = situation.proposal, workload.nominations
    if proposal is None:
        return Plan()
    if eviction := give_quota_back(situation, workload):
        return eviction
    wanted = proposal.clusters
    if grow_only:
        wanted = tuple(dict.fromkeys((*stored, *wanted)))[:MAX_NOMINATIONS]
    if set(wanted) == set(stored):
        return explain(situation, proposal.account)
    return Plan.of(Nominate(wanted, proposal.account))


def decide_nominations(situation: Situation) -> Plan:
    """Stock does the mirroring, and could never commit a cluster that we had dropped."""
    workload = situation.workload
    if not workload or is_terminating(workload.json) or workload.finish or workload.cluster_name:
        return Plan()
    if workload.replica:
        return Plan()  # stock sends it after the first replica
    if gave_quota_back(situation):
        return await_return(situation, workload)
    if not (situation.is_pending and situation.other_checks_are_ready):
        return Plan()
    if situation.has_adapter and not situation.job:
        return Plan()  # its annotations may narrow the choice, and its event is on the way
    if situation.namespace_refusal and not workload.nominations:
        return Plan.of(SetCheck(CheckState.REJECTED, situation.namespace_refusal))
    return replace(follow_proposal(situation, workload, grow_only=True), awaits_placement=True)
