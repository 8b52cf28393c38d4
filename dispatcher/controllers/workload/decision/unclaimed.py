"""A Workload with no standing claim: nominate workers, mirror it there, claim one that admits."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.mirrors import (
    create_copy,
    follow_priority,
    why_broken,
    why_not_running,
)
from dispatcher.controllers.workload.decision.nomination import follow_proposal
from dispatcher.controllers.workload.decision.plan import (
    ConfirmWorker,
    Create,
    Nominate,
    Plan,
    PreBind,
    SetCheck,
    SetClaim,
    Shun,
    Steps,
)
from dispatcher.controllers.workload.decision.removal import remove, remove_strays
from dispatcher.controllers.workload.decision.reporting import explain, save_result, show_inactive
from dispatcher.controllers.workload.decision.situation import Job, Remote, Situation
from dispatcher.kueue import names
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp, mirror_of
from dispatcher.kueue.workload import CheckState, Workload

_SETTLING_POLL_SECONDS = 0.5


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
        if refusal := job.adapter.why_not_held(job.json, situation.policy.controller_names):
            return self._reject(f"{job.adapter.resource.kind} {job.key.name}: {refusal}")
        if remote := next(filter(self._is_worth_adopting, self.remotes), None):
            return Plan.of(self._claim_on(remote))
        if holders := list(filter(self._may_run_an_earlier_copy, self.remotes)):
            return self._outlast_old_copies(holders)
        if inactive := show_inactive(job):
            if situation.fleet_is_settled:
                return Plan(inactive)
            return Plan(wake_at=situation.now + _SETTLING_POLL_SECONDS)  # its copy may yet show up
        return self._hold_back() or self._dispatch()

    def _is_worth_adopting(self, remote: Remote) -> bool:
        """An earlier copy that got to the end, or one that stock made and had yet to commit."""
        if save_result(self.job, remote) or (
            remote.is_reachable and remote.has_result_of(self.job)
        ):
            return True
        copy = remote.copy_of(self.job)
        return bool(
            copy and not Stamp.on(copy) and self.situation.is_pending and self._admits(remote)
        )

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
        if situation.namespace_refusal:
            return self._reject(situation.namespace_refusal)
        if situation.may_run and not situation.is_pending:
            plan = Plan.of(SetCheck(CheckState.RETRY, "The check is Ready, but names no cluster"))
        elif not (situation.is_pending and situation.other_checks_are_ready):
            plan = Plan()
        elif self.job.on_worker_lost not in ("Retry", "Wait"):
            value = self.job.on_worker_lost[:64]
            plan = explain(
                situation, f"{names.ON_WORKER_LOST} must be Retry or Wait, not {value!r}"
            )
        else:
            return None
        return plan.with_errands(remove_strays(situation))

    def _reject(self, message: str) -> Plan:
        steps = (SetCheck(CheckState.REJECTED, message),) if self.situation.is_pending else ()
        return Plan(steps).with_errands(remove_strays(self.situation))

    def _dispatch(self) -> Plan:
        situation = self.situation
        nominees = [situation.remotes[c] for c in self.workload.nominations if situation.is_open(c)]
        winner = next(filter(self._admits, nominees), None)
        plan = self._claim(winner) if winner else follow_proposal(situation, self.workload)
        mirroring = {} if winner else {remote.cluster: self._mirror(remote) for remote in nominees}
        strays = remove_strays(situation, keep=[remote.cluster for remote in nominees])
        return replace(plan, awaits_placement=True).with_errands(mirroring | strays)

    def _admits(self, remote: Remote) -> bool:
        is_nominated = remote.cluster in self.workload.nominations
        return is_nominated and remote.is_reachable and not why_not_running(self.situation, remote)

    def _mirror(self, remote: Remote) -> Steps:
        situation, cluster, mirror = self.situation, remote.cluster, remote.mirror
        if not remote.is_reachable:
            return ()
        if not mirror:
            wanted = mirror_of(self.workload, cluster, situation.policy.origin)
            return (Create(cluster, WORKLOADS, wanted),)
        if not situation.is_current(mirror.json, cluster):
            return remove(remote)
        if broken := why_broken(mirror):
            return (Shun(cluster, broken),)
        if mirror.eviction and mirror.has_quota:
            return remove(remote)  # Kueue frees the quota once the job stops, and there is no job
        return follow_priority(self.workload, remote)

    def _claim(self, winner: Remote) -> Plan:
        """A copy sent under the last claim could land yet, and start under a new mirror there."""
        situation, former = self.situation, self.formerly_claimed
        create = create_copy(situation, self.workload, self.job, winner.cluster)
        claim = PreBind(winner.cluster), self._claim_on(winner), create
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

    def _claim_on(self, remote: Remote) -> SetClaim:
        return SetClaim(Claim(remote.cluster, self.workload.attempt, self.situation.policy.origin))
