"""Performs a plan's actions, and puts each answer into the cache that the next decision reads."""

from collections.abc import Awaitable, Callable, Mapping
from typing import assert_never

import anyio
import structlog

from dispatcher.controllers.workload.decision import plan
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.controllers.workload.worker_executor import WorkerExecutor, WorkerRefused, confirm
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.jobs.holds import other_status_writer
from dispatcher.kube.errors import ApiError, Conflict, NotFound
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import backoff, status
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.workload import CheckState, Workload

log = structlog.get_logger()


class Executor:
    """Performs one plan. Each conditional write names the version that the decision saw."""

    def __init__(
        self,
        manager: ManagerCluster,
        worker_executor: Callable[[str], WorkerExecutor],
        observed: ObservedState,
        retries: RetryState,
        why_not_bind: Callable[[str], Awaitable[str | None]],
        on_done: Callable[[plan.Action], None],
        clock: Callable[[], float] = anyio.current_time,
    ) -> None:
        self.written: Json | None = None
        """The Workload, as its latest write left it."""
        self._manager = manager
        self._worker_executor = worker_executor
        self._observed = observed
        self._retries = retries
        self._why_not_bind = why_not_bind
        self._on_done = on_done
        self._clock = clock

    async def run(self, steps: plan.Steps) -> None:
        postponed: ApiError | None = None
        for action in steps:
            try:
                await self._perform(action)
            except WorkerRefused as refusal:
                self._back_off(refusal.cluster, str(refusal))
                self._on_done(plan.AvoidWorker(refusal.cluster, str(refusal)))
                break
            except ApiError as error:
                self._report_refused_edit(action, error)
                may_be_refused = isinstance(action, plan.SetJobStatus) and action.may_be_refused
                if not may_be_refused or isinstance(error, Conflict):
                    raise
                postponed = error
            else:
                self._on_done(action)
        if postponed:
            raise postponed

    async def _perform(self, action: plan.Action) -> None:
        match action:
            case plan.ConfirmManager():
                await self._confirm_manager()
            case plan.SetJobStatus(member, job_status):
                await self._set_job_status(member, job_status)
            case plan.AnnotateJob(member, annotations):
                await self._annotate_job(member, annotations)
            case (
                plan.Nominate()
                | plan.GrantTurn()
                | plan.SetClaim()
                | plan.Commit()
                | plan.SetCheck()
                | plan.LiftRejection()
                | plan.Evict()
                | plan.Requeue()
                | plan.ReleaseQuota()
                | plan.Finish()
            ):
                apply = status_apply_for(action, self._observed)
                self.written = await self._manager.write_workload(apply)
                self._remember_and_log(action)
            case plan.ConfirmWorker() | plan.Create() | plan.Patch() | plan.Delete():
                await self._perform_on_worker(action)
            case plan.PreBind(cluster):
                if refusal := await self._why_not_bind(cluster):
                    raise WorkerRefused(cluster, refusal)
            case plan.AvoidWorker(cluster, reason):
                self._back_off(cluster, reason)
            case (
                plan.ReportEdits()
                | plan.ReportDroppedFields()
                | plan.ReportMissingWorkload()
                | plan.ReportOutsideFence()
            ):
                pass  # `on_done` makes an event of it
            case _:
                assert_never(action)

    async def _perform_on_worker(self, action: plan.WorkerRequest) -> None:
        if report := await self._worker_executor(action.cluster).perform(action):
            self._on_done(report)

    def _report_refused_edit(self, action: plan.Action, error: ApiError) -> None:
        is_race = isinstance(error, Conflict | NotFound)
        if isinstance(action, plan.Patch) and action.edited and error.is_refusal and not is_race:
            self._on_done(plan.ReportEdits(action.edited, action.cluster, str(error)))

    async def _confirm_manager(self) -> None:
        client, workload, job = self._manager.client, self._observed.workload, self._observed.job
        live = await client.find(WORKLOADS, self._observed.key)
        confirm(self._manager.workloads.cache, workload.json if workload else None, live)
        if job:
            kind = job.adapter.resource
            for member in job.members:
                live = await client.find(kind, ObjectKey.of(member))
                confirm(self._manager.jobs[kind].cache, member, live)

    async def _set_job_status(self, member: Json, job_status: Json) -> None:
        job = self._observed.job
        assert job
        kind = job.adapter.resource
        written = await self._manager.client.replace_status(kind, member, job_status)
        self._manager.jobs[kind].cache.record(written)
        if other_status_writer(member):
            self._retries.note_message(self._clock())

    async def _annotate_job(self, member: Json, annotations: Mapping[str, str]) -> None:
        job = self._observed.job
        assert job
        kind = job.adapter.resource
        patch = {"metadata": {"annotations": annotations}}
        written = await self._manager.client.patch_unchanged(kind, member, patch)
        self._manager.jobs[kind].cache.record(written)
        self._retries.note_message(self._clock())  # Kueue gets that long to answer

    def _remember_and_log(self, action: plan.WorkloadWrite) -> None:
        workload, key = self._observed.workload, str(self._observed.key)
        match action:
            case plan.Nominate(_, message) | plan.SetCheck(
                CheckState.PENDING | CheckState.READY, message
            ):
                self._retries.note_message(self._clock())
                log.debug("Wrote the check's message", workload=key, why=message)
            case plan.SetCheck(state, message, note) if self._observed.may_run:
                if workload and workload.cluster_name:
                    self._retries.note_interruption(workload.cluster_name)
                log.warning(f"Check set to {state}", workload=key, why=note or message)
            case plan.GrantTurn(turn):
                log.info("Letting a worker preempt", workload=key, cluster=turn.cluster)
            case plan.Commit(cluster):
                log.info("Dispatched", workload=key, cluster=cluster)

    def _back_off(self, cluster: str, reason: str) -> None:
        log.warning(
            "Avoiding a worker", workload=str(self._observed.key), cluster=cluster, why=reason
        )
        self._retries.back_off(cluster, reason, self._clock())


def status_apply_for(action: plan.WorkloadWrite, observed: ObservedState) -> status.StatusApply:
    workload = observed.workload
    assert workload
    match action:
        case plan.GrantTurn(turn):
            return status.grant_turn(workload, turn)
        case plan.SetClaim(claim, record):
            return status.set_claim(workload, claim, record)
        case plan.ReleaseQuota():
            return status.release(workload, observed.unix_time)
        case plan.Finish(reason, message):
            return status.finish(workload, reason, message)
        case _:
            return _check_apply_for(action, workload, observed.check.name if observed.check else "")


def _check_apply_for(action: plan.CheckWrite, workload: Workload, check: str) -> status.StatusApply:
    match action:
        case plan.Nominate(clusters, message, wait):
            return status.nominate(workload, check, clusters, message, wait)
        case plan.Commit(cluster, placed_pod_sets):
            return status.commit(workload, check, cluster, placed_pod_sets)
        case plan.SetCheck(state, message, wait=wait):
            return status.set_check(workload, check, state, message, wait)
        case plan.LiftRejection():
            return status.lift_rejection(workload, check)
        case plan.Evict(message, seconds):
            return backoff.evict(workload, check, message, seconds)
        case plan.Requeue(message):
            return backoff.requeue(workload, check, message)
