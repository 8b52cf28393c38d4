"""A Workload with no standing claim: nominate workers, mirror it there, claim one that admits."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.copies import create_copies
from dispatcher.controllers.workload.decision.job_status import can_take_result, show_inactive
from dispatcher.controllers.workload.decision.mirrors import (
    keep_mirrored,
    may_have_wrong_flavor,
    why_not_running,
)
from dispatcher.controllers.workload.decision.nomination import (
    await_fence,
    await_return,
    follow_proposal,
    gave_quota_back,
    hold,
)
from dispatcher.controllers.workload.decision.plan import (
    AvoidWorker,
    ConfirmWorker,
    Evict,
    Nominate,
    Plan,
    PreBind,
    SetCheck,
    SetClaim,
)
from dispatcher.controllers.workload.decision.preemption import PreemptionTurns
from dispatcher.controllers.workload.decision.rejection import reject, rejection_of
from dispatcher.controllers.workload.decision.removal import remove_strays
from dispatcher.controllers.workload.decision.reporting import report_wait
from dispatcher.controllers.workload.decision.starting import (
    confirm_hold,
    is_as_charged,
    why_not_prepared,
    why_not_sized,
)
from dispatcher.controllers.workload.decision.state import (
    SETTLING_POLL_SECONDS,
    ManagerJob,
    ObservedState,
    Remote,
)
from dispatcher.kueue import keys
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.records import Claim, Wait, placement_of
from dispatcher.kueue.workload import CheckState, Workload

_SENT_BY_ANOTHER = (
    'Another dispatcher sent the job to "{}", where it may still run. Once it is gone from there, '
    "deactivate and reactivate the Workload"
)


def decide_unclaimed(
    observed: ObservedState, workload: Workload, job: ManagerJob, released: Claim | None
) -> Plan:
    return _Unclaimed(observed, workload, job, released).decide()


class _Unclaimed:
    def __init__(
        self, observed: ObservedState, workload: Workload, job: ManagerJob, released: Claim | None
    ) -> None:
        self.observed = observed
        self.workload = workload
        self.job = job
        self.remotes = list(observed.remotes.values())
        self.formerly_claimed = observed.remotes[released.cluster] if released else None

    def decide(self) -> Plan:
        observed, job = self.observed, self.job
        if job.why_not_held(observed.policy.controller_names):
            return self._reject()
        if remote := next(filter(self._is_worth_adopting, self.remotes), None):
            return Plan.of(self._claim_on(remote))
        if holders := list(filter(self._may_run_an_earlier_copy, self.remotes)):
            return self._wait_for_earlier_copies(holders)
        if observed.is_pending and self._was_committed_by_another():
            return report_wait(observed, _SENT_BY_ANOTHER.format(self.workload.cluster_name))
        if inactive := show_inactive(job):
            if observed.fleet_is_settled:
                return Plan(inactive)
            return Plan(wake_at=observed.now + SETTLING_POLL_SECONDS)  # its copy may yet show up
        return self._hold_back() or self._dispatch()

    def _was_committed_by_another(self) -> bool:
        """Its queue's check was swapped for ours. A slice has its predecessor's clusterName."""
        workload = self.workload
        return bool(workload.cluster_name) and not (self.formerly_claimed or workload.replaces)

    def _is_worth_adopting(self, remote: Remote) -> bool:
        """An earlier copy that has finished, or one that MultiKueue made and had yet to commit."""
        if can_take_result(self.job, remote):
            return True
        is_multikueues = any(not Stamp.on(copy) for _, copy in remote.pairs(self.job))
        return is_multikueues and self.observed.is_pending and self._admits(remote)

    def _may_run_an_earlier_copy(self, remote: Remote) -> bool:
        """A deleted Workload's claim is gone, so any of its mirrors may still get a copy."""
        stamp = Stamp.on(remote.mirror.json) if remote.mirror else None
        is_left_over = stamp is not None and stamp.workload_uid != self.workload.uid
        may_get_one = is_left_over or remote.late_create_until is not None
        return (remote.shows_a_copy or may_get_one) and not self.observed.is_lost(remote)

    def _wait_for_earlier_copies(self, holders: list[Remote]) -> Plan:
        observed = self.observed
        inactive = () if observed.may_run else show_inactive(self.job)
        message = f'Waiting for an earlier copy on "{holders[0].cluster}" to be removed'
        plan = Plan(inactive) if inactive else report_wait(observed, message)
        lost_at = min(map(observed.lost_at, holders))
        return plan.on_workers(remove_strays(observed)).waking_by(lost_at)

    def _hold_back(self) -> Plan | None:
        observed = self.observed
        if rejection_of(observed, self.workload):
            return self._reject()
        if observed.may_run and not observed.is_pending:
            plan = Plan.of(SetCheck(CheckState.RETRY, "The check is Ready, but names no cluster"))
        elif gave_quota_back(observed):
            plan = Plan() if self._problem() else await_return(observed, self.workload)
        elif not (observed.is_pending and observed.other_checks_are_ready and self.job.runnable):
            plan = Plan()
        elif problem := self._problem():
            plan = hold(observed, self.workload, problem)
        elif not is_as_charged(self.job, self.workload):
            plan = report_wait(observed, "Waiting for a Workload that matches the job")
        elif observed.kind_pause:  # a new leader's first seconds, which cost no mirror its place
            return Plan(wake_at=observed.kind_pause.recheck_at)
        elif observed.fence_unknown:  # which costs no mirror its place either
            inside = [c for c in self.workload.nominations if c not in observed.outside_fence]
            return await_fence(observed).on_workers(remove_strays(observed, keep=inside))
        else:
            return None
        if observed.kind_pause:
            plan = plan.waking_by(observed.kind_pause.recheck_at)
        return plan.on_workers(remove_strays(observed))

    def _problem(self) -> str | None:
        job, pause = self.job, self.observed.kind_pause
        of_job = keys.problem_of_members(job.runnable) or why_not_sized(job, self.workload)
        return of_job or self.observed.fence_problem or (pause.cause if pause else None)

    def _reject(self) -> Plan:
        steps = reject(self.observed, self.workload)
        return Plan(steps).on_workers(remove_strays(self.observed))

    def _dispatch(self) -> Plan:
        observed = self.observed
        nominees = [observed.remotes[c] for c in self.workload.nominations if observed.is_open(c)]
        if nominees and not (observed.is_copy_tested or any(each.mirror for each in nominees)):
            # A dry run: an adapter that fails should do so before a worker's quota is taken.
            create_copies(observed, self.workload, self.job, Remote(cluster=""))
        fitting = (each for each in nominees if not may_have_wrong_flavor(observed, each))
        winner = next(filter(self._admits, fitting), None)
        plan = self._claim(winner) if winner else self._await_admission(nominees)
        strays = remove_strays(observed, keep=[remote.cluster for remote in nominees])
        return replace(plan, awaits_placement=True).on_workers(strays)

    def _await_admission(self, nominees: list[Remote]) -> Plan:
        observed, workload = self.observed, self.workload
        if not observed.policy.orchestrates_preemption:
            mirroring = {r.cluster: keep_mirrored(observed, workload, r) for r in nominees}
            return follow_proposal(observed, workload).on_workers(mirroring)
        turns = PreemptionTurns(observed, workload)
        plan = Plan() if turns.is_unknown_to_placement() else follow_proposal(observed, workload)
        granting = turns.grant_next(nominees)
        if granting.steps and not any(isinstance(step, Nominate | Evict) for step in plan.steps):
            plan = granting
        worker_actions = {
            remote.cluster: keep_mirrored(observed, workload, remote, gated=True)
            or turns.open_gate(remote.cluster)
            for remote in nominees
        }
        return plan.on_workers(worker_actions).waking_by(granting.wake_at)

    def _admits(self, remote: Remote) -> bool:
        is_named = self.workload.may_commit_to(remote.cluster)
        return is_named and remote.is_reachable and not why_not_running(self.observed, remote)

    def _claim(self, winner: Remote) -> Plan:
        """A late create from the last claim could start a copy, so its mirror is removed first."""
        observed, former = self.observed, self.formerly_claimed
        if refusal := why_not_prepared(self.job, winner):
            return Plan.of(AvoidWorker(winner.cluster, refusal))
        creations = create_copies(observed, self.workload, self.job, winner)
        record = observed.proposal.record if observed.proposal else placement_of(self.workload)
        placed = record.admitted_on(winner.cluster) if record else None
        claiming = *confirm_hold(self.job), self._claim_on(winner, placed)
        claim = PreBind(winner.cluster), *claiming, *creations
        if not former or former is winner or observed.is_lost(former):
            return Plan(claim)
        if observed.check and former.cluster in self.workload.nominations:
            wait = Wait.on(self.workload)
            return Plan.of(Nominate((winner.cluster,), observed.check.message, wait))
        if former.mirror:
            message = f'Waiting for the mirror on "{former.cluster}" to be removed'
            return report_wait(observed, message).waking_by(observed.lost_at(former))
        confirmation = (ConfirmWorker(former.cluster),) if former.is_reachable else ()
        return Plan.of(*confirmation, *claim)

    def _claim_on(self, remote: Remote, record: PlacementRecord | None = None) -> SetClaim:
        claim = Claim(remote.cluster, self.workload.attempt, self.observed.policy.origin)
        return SetClaim(claim, record)
