"""A Workload with a standing claim: start the copy, follow it, and in the end give the claim up."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.autoscaling import (
    charge_size,
    runs_beyond_quota,
    why_not_charged,
)
from dispatcher.controllers.workload.decision.copies import (
    create_copies,
    follow_edits,
    follow_membership,
    has_lost_a_copy,
    start_deadline,
    why_new_members_wait,
)
from dispatcher.controllers.workload.decision.job_status import (
    can_take_result,
    copy_status,
    save_result,
    show_inactive,
)
from dispatcher.controllers.workload.decision.mirrors import (
    commit_to,
    update_mirror,
    why_not_running,
)
from dispatcher.controllers.workload.decision.nomination import await_fence
from dispatcher.controllers.workload.decision.plan import (
    Action,
    AvoidWorker,
    ConfirmManager,
    ConfirmWorker,
    Finish,
    Nominate,
    Plan,
    SetClaim,
    Steps,
)
from dispatcher.controllers.workload.decision.removal import remove, remove_strays
from dispatcher.controllers.workload.decision.reporting import (
    describe_outage,
    report_fault,
    report_outage,
    report_outside_fence,
    report_wait,
    retract_fault,
    retry,
)
from dispatcher.controllers.workload.decision.slices import inherited_copy, may_take_over, take_over
from dispatcher.controllers.workload.decision.starting import (
    confirm_no_copy,
    is_as_charged,
    show_pods_ready,
    start_copy,
    why_not_prepared,
)
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState
from dispatcher.jobs.holds import other_status_writer
from dispatcher.kueue.records import Claim, Wait, WaitReason, placement_of
from dispatcher.kueue.time_limits import deactivation_due_by
from dispatcher.kueue.workload import Shape, Workload

_BEYOND_QUOTA = "its autoscaler keeps more pods than have quota on the manager"
_NOT_STARTED = (
    "Kueue admitted the job and then left it suspended. "
    "Check that Kueue runs there, and manages this kind and namespace; its log has the cause"
)


def decide_claimed(
    observed: ObservedState, workload: Workload, job: ManagerJob, claim: Claim
) -> Plan:
    stage = _Claimed(observed, workload, job, claim)
    keep = [stage.cluster, *stage.earlier_results]
    return stage.decide().on_workers(remove_strays(observed, keep=keep))


class _Claimed:
    def __init__(
        self, observed: ObservedState, workload: Workload, job: ManagerJob, claim: Claim
    ) -> None:
        self.observed = observed
        self.workload = workload
        self.job = job
        self.claim = claim
        self.remote = observed.claimed_by(claim)
        self.cluster = self.remote.cluster
        self.is_outdated = claim.attempt != workload.attempt or not observed.may_run
        self.is_committed = workload.cluster_name == claim.cluster and not observed.is_pending
        self.is_running = self.is_committed and not self.is_outdated
        self.earlier_results = self._find_earlier_results()

    def decide(self) -> Plan:
        # The claim follows a renamed cluster, but not while the immutable clusterName holds it.
        if self.cluster != self.claim.cluster and (self.is_outdated or not self.is_committed):
            renamed = replace(self.claim, cluster=self.cluster)
            return Plan.of(SetClaim(renamed, placement_of(self.workload)))
        if not self.remote.is_reachable:
            return self._wait_out_outage()
        if self.remote.has_result_of(self.job):
            return self._collect_result()
        if self.is_outdated:
            return self._remove_and_release()
        return self._follow() if self.is_committed else self._start()

    def _find_earlier_results(self) -> list[str]:
        """Other workers where the job ended while they were lost. Releasing the claim adopts one.

        None counts once there is a replacement, which could be stopped with its output half
        written.
        """
        if self.is_running or self.remote.shows_a_copy:
            return []
        job = self.job
        others = [each for each in self.observed.remotes.values() if each is not self.remote]
        if job.shape is Shape.POD_GROUP:
            others = [each for each in others if each.end]
        return [each.cluster for each in others if can_take_result(job, each)]

    def _start(self) -> Plan:
        observed, check, mirror = self.observed, self.observed.check, self.remote.mirror
        copy = inherited_copy(observed, self.job, self.remote)
        if check and copy and may_take_over(self.remote):
            return take_over(observed, self.workload, self.job, self.remote, copy)
        if not (check and mirror) or why_not_running(observed, self.remote):
            return self._remove_and_release()
        if self.earlier_results:
            return self._remove_and_release()
        if self.remote.lacks(self.job) or not self.remote.copies:
            return self._create_copies()
        if not self.workload.may_commit_to(self.cluster):
            return Plan.of(Nominate((self.cluster,), check.message, Wait.on(self.workload)))
        return Plan.of(commit_to(self.cluster, mirror))

    def _create_copies(self) -> Plan:
        """The plan that made the claim was cut short, or the group has grown since."""
        observed, workload, job, remote = self.observed, self.workload, self.job, self.remote
        if remote.late_create_until is not None:
            return self._await_late_create()
        if observed.fence_unknown:
            return await_fence(observed)
        is_open = observed.is_open(self.cluster) and not why_not_prepared(job, remote)
        is_held = not (job.why_not_held(observed.policy.controller_names) or observed.kind_pause)
        may_create = is_open and is_held and is_as_charged(job, workload)
        creations = create_copies(observed, workload, job, remote) if may_create else ()
        if not creations:
            return self._remove_and_release()
        return Plan.of(*confirm_no_copy(job, remote), ConfirmManager(), *creations)

    def _await_late_create(self) -> Plan:
        return self._keep_claim(
            f'A request to create the job on "{self.cluster}" got no answer. Waiting until it '
            "has taken effect, or no longer can"
        )

    def _follow(self) -> Plan:
        observed, workload, job, remote = self.observed, self.workload, self.job, self.remote
        due_by = deactivation_due_by(workload, remote.mirror)
        if due_by and due_by > observed.unix_time:  # a Retry would start it again, for seconds
            return Plan(wake_at=observed.now + due_by - observed.unix_time)
        trouble = why_not_running(observed, remote)
        lacking = remote.lacks(job)
        if trouble or (lacking and has_lost_a_copy(observed, job, remote)):
            return self._retry(trouble or "the job's copy was deleted", ConfirmWorker(self.cluster))
        if job.has_lost_hold:
            return self._retry("the copy is stopped, since the manager may run the job too")
        if start := start_copy(job, remote):
            if outside := observed.outside_fence.get(self.cluster):  # it has no work to lose
                return self._retry(outside)
            return Plan() if observed.fence_unknown else Plan(start)
        refusal = observed.excluded.get(self.cluster)
        if lacking and refusal and not observed.is_fenced_off(self.cluster):
            return self._retry(refusal)
        if runs_beyond_quota(workload, job, remote):
            return self._charge_or_stop()
        starts_within = start_deadline(workload, job, remote) - observed.unix_time
        if starts_within <= 0:
            back_off = AvoidWorker(self.cluster, _NOT_STARTED)
            return self._retry(_NOT_STARTED, ConfirmWorker(self.cluster), back_off)
        # Kueue is about to admit the job and resume it, and a write of ours would only collide.
        status = copy_status(job, remote) if workload.is_admitted else ()
        wake_at = observed.now + starts_within
        # An operator on the manager may undo each of our writes, though it leaves the job held.
        if status and other_status_writer(job.json) and observed.now < observed.quiet_until:
            status, wake_at = (), observed.quiet_until
        steps = (*follow_membership(observed, workload, job, remote), *status)
        steps += charge_size(job, remote)
        patches, reports = follow_edits(observed, workload, job, remote)
        edits = (*(update_mirror(workload, remote) or show_pods_ready(job, remote)), *patches)
        plan = Plan(steps) if steps or edits else self._update_message()
        reports += report_outside_fence(observed, self.cluster)
        plan = replace(plan, steps=(*reports, *plan.steps))
        return plan.on_workers({self.cluster: edits}).waking_by(wake_at)

    def _charge_or_stop(self) -> Plan:
        """If the manager has the quota, a new slice is in charge before the wait is over."""
        if write := charge_size(self.job, self.remote):
            return Plan(write)
        if self.observed.now < self.observed.quiet_until:
            return Plan(wake_at=self.observed.quiet_until)
        return self._retry(_BEYOND_QUOTA, ConfirmManager(), ConfirmWorker(self.cluster))

    def _update_message(self) -> Plan:
        if problem := why_new_members_wait(self.observed, self.job, self.remote):
            return report_fault(self.observed, problem)
        if problem := why_not_charged(self.observed, self.workload, self.job, self.remote):
            return report_fault(self.observed, problem)
        for _, copy in self.remote.pairs(self.job):
            if problem := self.job.adapter.why_status_unreadable(copy):
                return report_fault(self.observed, problem)
        return retract_fault(self.observed, self.cluster)

    def _collect_result(self) -> Plan:
        if write := save_result(self.job, self.remote):
            return Plan(write)
        # The mirror shows that the job has ended, but we may not have the copy's last status.
        end = self.remote.end
        finish = (Finish(end["reason"], end["message"]),) if end else ()
        pairs = self.remote.pairs(self.job)
        last_status = copy_status(self.job, self.remote) if pairs else show_inactive(self.job)
        for _, copy in pairs if self.workload.pod_sets_digest else ():
            if outcome := self.job.adapter.outcome(copy):  # nothing finishes such a mirror
                finish = (Finish(outcome.reason, outcome.message),)
        return Plan.of(ConfirmWorker(self.cluster), *last_status, *finish)

    def _retry(self, trouble: str, *beforehand: Action) -> Plan:
        """Kueue answers with an eviction, which outdates the claim."""
        if not self.observed.check:
            return self._remove_and_release() if self.remote.is_reachable else self._release()
        return Plan.of(*beforehand, *self._back_off_if_at_fault(), retry(self.remote, trouble))

    def _remove_and_release(self) -> Plan:
        if write := save_result(self.job, self.remote):
            return Plan(write)
        if self.remote.late_create_until is not None:
            return self._await_late_create()
        if remove(self.remote, self.job):
            confirmations = ConfirmManager(), ConfirmWorker(self.cluster)
            removal = remove(self.remote, self.job, shows_inactive=True)
            return Plan.of(*confirmations, *self._back_off_if_at_fault(), *removal)
        if self.remote.objects:
            return self._keep_claim(f'Waiting for the last copy on "{self.cluster}" to terminate')
        return self._release(ConfirmWorker(self.cluster))

    def _wait_out_outage(self) -> Plan:
        if write := save_result(self.job, self.remote):  # it ended just before the outage
            return Plan(write)
        if self.observed.is_lost(self.remote):
            is_dead = self.remote.outage and self.remote.outage.is_dead
            cause = "the worker was declared dead" if is_dead else "the worker is lost"
            return self._retry(cause) if self.is_running else self._release()
        lost_at = self.observed.lost_at(self.remote)
        if self.is_running:
            return report_outage(self.observed, self.remote).waking_by(lost_at)
        message = f"An earlier copy may still run: {describe_outage(self.observed, self.remote)}"
        return self._keep_claim(message, WaitReason.WORKER_UNREACHABLE).waking_by(lost_at)

    def _keep_claim(self, message: str, reason: WaitReason = WaitReason.OTHER) -> Plan:
        """Keeps the claim, and lets Kueue free an evicted job's quota."""
        inactive = show_inactive(self.job)
        return Plan(inactive) if inactive else report_wait(self.observed, message, reason)

    def _release(self, *confirmation: ConfirmWorker) -> Plan:
        if inactive := show_inactive(self.job):
            return Plan.of(*confirmation, *inactive)
        release = SetClaim(replace(self.claim, stands=False))
        # The job must be read after the copy has gone, or we could miss its result.
        return Plan.of(*confirmation, ConfirmManager(), release)

    def _back_off_if_at_fault(self) -> Steps:
        """A worker that broke the mirror will do so again. One that only preempted it may not."""
        mirror = self.remote.mirror
        if self.is_outdated or not mirror or (mirror.is_active and not mirror.finish):
            return ()
        return (AvoidWorker(self.cluster, why_not_running(self.observed, self.remote) or ""),)
