"""A Workload with a standing claim: start the copy, follow it, and in the end give the claim up."""

import math
from dataclasses import replace

from dispatcher.controllers.workload.decision.mirrors import (
    create_copy,
    follow_priority,
    why_not_running,
)
from dispatcher.controllers.workload.decision.plan import (
    Commit,
    ConfirmManager,
    ConfirmWorker,
    Finish,
    Nominate,
    Patch,
    Plan,
    SetCheck,
    SetClaim,
    Shun,
    Steps,
)
from dispatcher.controllers.workload.decision.removal import remove, remove_strays
from dispatcher.controllers.workload.decision.reporting import (
    copy_status,
    explain,
    save_result,
    show_inactive,
)
from dispatcher.controllers.workload.decision.situation import Job, Remote, Situation
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.workload import CheckState, Workload


def decide_claimed(situation: Situation, workload: Workload, job: Job, claim: Claim) -> Plan:
    plan = _Claimed(situation, workload, job, claim).decide()
    return plan.with_errands(remove_strays(situation, keep=[claim.cluster]))


class _Claimed:
    def __init__(self, situation: Situation, workload: Workload, job: Job, claim: Claim) -> None:
        self.situation = situation
        self.workload = workload
        self.job = job
        self.claim = claim
        self.cluster = claim.cluster
        self.remote: Remote = situation.remotes[claim.cluster]
        self.is_outdated = claim.attempt != workload.attempt or not situation.may_run
        self.is_committed = workload.cluster_name == claim.cluster and not situation.is_pending

    def decide(self) -> Plan:
        if not self.remote.is_reachable:
            return self._outlast_outage()
        if self.remote.has_result_of(self.job):
            return self._bring_result_home()
        if self.is_outdated:
            return self._vacate()
        return self._follow() if self.is_committed else self._start()

    def _start(self) -> Plan:
        situation, check, mirror = self.situation, self.situation.check, self.remote.mirror
        if not (check and mirror) or why_not_running(situation, self.remote):
            return self._vacate()
        if not self.remote.copy:
            return self._create_copy() if situation.is_open(self.cluster) else self._vacate()
        if self.cluster not in self.workload.nominations:  # Kueue accepts no other clusterName
            return Plan.of(Nominate((self.cluster,), check.message))
        account = situation.proposal.account if situation.proposal else check.message
        message = f'The workload was admitted on "{self.cluster}". {account}'.strip()
        placed = (a["name"] for a in mirror.pod_set_assignments if a.get("topologyAssignment"))
        return Plan.of(Commit(self.cluster, message, frozenset(placed)))

    def _create_copy(self) -> Plan:
        """The plan that made the claim was cut short."""
        create = create_copy(self.situation, self.workload, self.job, self.cluster)
        return Plan.of(ConfirmManager(), create)

    def _follow(self) -> Plan:
        copy = self.remote.copy_of(self.job)
        trouble = why_not_running(self.situation, self.remote)
        if trouble or not copy:
            return self._retry(trouble or "the job's copy was deleted", ConfirmWorker(self.cluster))
        edits = self.job.adapter.edits_to_forward(self.job.json, copy)
        forward = (Patch(self.cluster, self.job.adapter.resource, copy, edits),) if edits else ()
        errand = (*follow_priority(self.workload, self.remote), *forward)
        return Plan(copy_status(self.job, self.remote)).with_errands({self.cluster: errand})

    def _bring_result_home(self) -> Plan:
        if write := save_result(self.job, self.remote):
            return Plan(write)
        # Only the mirror tells of the end, and the copy's last status may not have reached us.
        end = self.remote.end
        finish = (Finish(end["reason"], end["message"]),) if end else ()
        has_copy = self.remote.copy_of(self.job) is not None
        last_status = copy_status(self.job, self.remote) if has_copy else show_inactive(self.job)
        return Plan.of(ConfirmWorker(self.cluster), *last_status, *finish)

    def _retry(self, trouble: str, *confirmation: ConfirmWorker) -> Plan:
        """Kueue answers with an eviction, which outdates the claim."""
        if not self.situation.check:
            return self._vacate() if self.remote.is_reachable else self._release()
        retry = SetCheck(CheckState.RETRY, f'Dispatching again: on "{self.cluster}", {trouble}')
        return Plan.of(*confirmation, *self._shun_if_at_fault(), retry)

    def _vacate(self) -> Plan:
        if write := save_result(self.job, self.remote):
            return Plan(write)
        if remove(self.remote):
            confirmations = ConfirmManager(), ConfirmWorker(self.cluster)
            removal = remove(self.remote, meanwhile=show_inactive(self.job))
            return Plan.of(*confirmations, *self._shun_if_at_fault(), *removal)
        if self.remote.objects:
            return self._hold(f'Waiting for finalizers on "{self.cluster}" to let the last copy go')
        return self._release(ConfirmWorker(self.cluster))

    def _outlast_outage(self) -> Plan:
        if write := save_result(self.job, self.remote):  # it ended just before we lost sight of it
            return Plan(write)
        is_running = self.is_committed and not self.is_outdated
        if self.situation.is_lost(self.remote):
            return self._retry("the worker is lost") if is_running else self._release()
        lost_at = self.situation.lost_at(self.remote)
        if is_running:
            return Plan(wake_at=lost_at)
        limit = "it returns" if lost_at == math.inf else "it returns or workerLostTimeout passes"
        message = f'"{self.cluster}" is unreachable and may hold a copy. Waiting until {limit}'
        return self._hold(message).waking_by(lost_at)

    def _hold(self, message: str) -> Plan:
        """Keeps the claim, but not an evicted job's quota."""
        inactive = show_inactive(self.job)
        return Plan(inactive) if inactive else explain(self.situation, message)

    def _release(self, *confirmation: ConfirmWorker) -> Plan:
        if inactive := show_inactive(self.job):
            return Plan.of(*confirmation, *inactive)
        release = SetClaim(replace(self.claim, stands=False))
        # Our last look at the job must be later than the copy's end, or we could miss its result.
        return Plan.of(*confirmation, ConfirmManager(), release)

    def _shun_if_at_fault(self) -> Steps:
        """A worker that broke the mirror will do so again. One that only preempted it may not."""
        mirror = self.remote.mirror
        if self.is_outdated or not mirror or (mirror.is_active and not mirror.finish):
            return ()
        return (Shun(self.cluster, why_not_running(self.situation, self.remote) or ""),)
