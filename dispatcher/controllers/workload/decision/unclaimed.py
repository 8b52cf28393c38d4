"""A Workload with no standing claim: nominate workers, mirror it there, claim one that admits."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.copies import create_copies
from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.mirrors import (
    keep_mirrored,
    may_have_wrong_flavor,
    why_not_running,
)
from dispatcher.controllers.workload.decision.nomination import follow_proposal
from dispatcher.controllers.workload.decision.plan import (
    ConfirmWorker,
    Evict,
    Nominate,
    Plan,
    PreBind,
    SetCheck,
    SetClaim,
)
from dispatcher.controllers.workload.decision.rejection import reject, rejection_of
from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.controllers.workload.decision.removal import remove_strays
from dispatcher.controllers.workload.decision.reporting import explain, save_result, show_inactive
from dispatcher.controllers.workload.decision.situation import SETTLING_POLL_SECONDS, Situation
from dispatcher.controllers.workload.decision.turns import Turns
from dispatcher.controllers.workload.decision.unplaceable import await_return, gave_quota_back, hold
from dispatcher.kueue import keys
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import CheckState, Workload

_TAKEN = (
    'Another dispatcher sent the job to "{}", where it may still run. Once it is gone from there, '
    "deactivate and reactivate the Workload"
)


def decide_unclaimed(
    situation: Situation, workload: Workload, job: Job, released: Claim | None
) -> Plan:
    return _Unclaimed(situation, workload, job, released).decide()


class _Unclaimed:
    def __init__(
        self, situation: Situation, workload: Workload, job: Job, released: Claim | None
    ) -> None:
        self.situation = situation
        self.workload = workload
        self.job = job
        self.remotes = list(situation.remotes.values())
        self.formerly_claimed = situation.remotes[released.cluster] if released else None

    def decide(self) -> Plan:
        situation, job = self.situation, self.job
        if job.why_not_held(situation.policy.controller_names):
            return self._reject()
        if remote := next(filter(self._is_worth_adopting, self.remotes), None):
            return Plan.of(self._claim_on(remote))
        if holders := list(filter(self._may_run_an_earlier_copy, self.remotes)):
            return self._outlast_old_copies(holders)
        if situation.is_pending and self._was_committed_by_another():
            return explain(situation, _TAKEN.format(self.workload.cluster_name))
        if inactive := show_inactive(job):
            if situation.fleet_is_settled:
                return Plan(inactive)
            return Plan(wake_at=situation.now + SETTLING_POLL_SECONDS)  # its copy may yet show up
        return self._hold_back() or self._dispatch()

    def _was_committed_by_another(self) -> bool:
        """Its queue's check was swapped for ours. A slice has its predecessor's clusterName."""
        workload = self.workload
        return bool(workload.cluster_name) and not (self.formerly_claimed or workload.replaces)

    def _is_worth_adopting(self, remote: Remote) -> bool:
        """An earlier copy that got to the end, or one that stock made and had yet to commit."""
        if save_result(self.job, remote) or (
            remote.is_reachable and remote.has_result_of(self.job)
        ):
            return True
        is_stocks = any(not Stamp.on(copy) for _, copy in remote.pairs(self.job))
        return is_stocks and self.situation.is_pending and self._admits(remote)

    def _may_run_an_earlier_copy(self, remote: Remote) -> bool:
        """A deleted Workload took its claim along, so any of its mirrors may get a copy yet."""
        stamp = Stamp.on(remote.mirror.json) if remote.mirror else None
        is_left_over = stamp is not None and stamp.workload_uid != self.workload.uid
        return (remote.shows_a_copy or is_left_over) and not self.situation.is_lost(remote)

    def _outlast_old_copies(self, holders: list[Remote]) -> Plan:
        situation = self.situation
        inactive = () if situation.may_run else show_inactive(self.job)
        message = f'Waiting for an earlier copy on "{holders[0].cluster}" to be removed'
        plan = Plan(inactive) if inactive else explain(situation, message)
        lost_at = min(map(situation.lost_at, holders))
        return plan.with_errands(remove_strays(situation)).waking_by(lost_at)

    def _hold_back(self) -> Plan | None:
        situation = self.situation
        if rejection_of(situation, self.workload):
            return self._reject()
        if situation.may_run and not situation.is_pending:
            plan = Plan.of(SetCheck(CheckState.RETRY, "The check is Ready, but names no cluster"))
        elif gave_quota_back(situation):
            plan = Plan() if self._problem() else await_return(situation, self.workload)
        elif not (situation.is_pending and situation.other_checks_are_ready and self.job.runnable):
            plan = Plan()
        elif problem := self._problem():
            plan = hold(situation, self.workload, f"Held until this is corrected: {problem}")
        else:
            return None
        return plan.with_errands(remove_strays(situation))

    def _problem(self) -> str | None:
        return keys.problem_of_members(self.job.runnable)

    def _reject(self) -> Plan:
        steps = reject(self.situation, self.workload)
        return Plan(steps).with_errands(remove_strays(self.situation))

    def _dispatch(self) -> Plan:
        situation = self.situation
        nominees = [situation.remotes[c] for c in self.workload.nominations if situation.is_open(c)]
        if nominees and not any(remote.mirror for remote in nominees):
            # A rehearsal: an adapter that fails should do so before a worker's quota is taken.
            create_copies(situation, self.workload, self.job, Remote(cluster=""))
        fitting = (each for each in nominees if not may_have_wrong_flavor(situation, each))
        winner = next(filter(self._admits, fitting), None)
        plan = self._claim(winner) if winner else self._await_admission(nominees)
        strays = remove_strays(situation, keep=[remote.cluster for remote in nominees])
        return replace(plan, awaits_placement=True).with_errands(strays)

    def _await_admission(self, nominees: list[Remote]) -> Plan:
        situation, workload = self.situation, self.workload
        if not situation.policy.orchestrates_preemption:
            mirroring = {r.cluster: keep_mirrored(situation, workload, r) for r in nominees}
            return follow_proposal(situation, workload).with_errands(mirroring)
        turns = Turns(situation, workload)
        plan = Plan() if turns.is_news_to_placement() else follow_proposal(situation, workload)
        granting = turns.grant_next(nominees)
        if granting.steps and not any(isinstance(step, Nominate | Evict) for step in plan.steps):
            plan = granting
        errands = {
            remote.cluster: keep_mirrored(situation, workload, remote, gated=True)
            or turns.open_gate(remote.cluster)
            for remote in nominees
        }
        return plan.with_errands(errands).waking_by(granting.wake_at)

    def _admits(self, remote: Remote) -> bool:
        is_named = self.workload.may_commit_to(remote.cluster)
        return is_named and remote.is_reachable and not why_not_running(self.situation, remote)

    def _claim(self, winner: Remote) -> Plan:
        """A copy sent under the last claim could land yet, and start under a new mirror there."""
        situation, former = self.situation, self.formerly_claimed
        creations = create_copies(situation, self.workload, self.job, winner)
        last_said = situation.check.message if situation.check else ""
        account = situation.proposal.account if situation.proposal else last_said
        claim = PreBind(winner.cluster), self._claim_on(winner, account), *creations
        if not former or former is winner or situation.is_lost(former):
            return Plan(claim)
        if situation.check and former.cluster in self.workload.nominations:
            return Plan.of(Nominate((winner.cluster,), situation.check.message))
        if former.mirror:
            message = f'Waiting for the mirror on "{former.cluster}" to be removed'
            return explain(situation, message).waking_by(situation.lost_at(former))
        return (
            Plan.of(ConfirmWorker(former.cluster), *claim) if former.is_reachable else Plan(claim)
        )

    def _claim_on(self, remote: Remote, account: str = "") -> SetClaim:
        claim = Claim(remote.cluster, self.workload.attempt, self.situation.policy.origin)
        return SetClaim(claim, account)
