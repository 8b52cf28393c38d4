"""Moves a job whose worker refuses to create its Pods, if it has done no work there.

This is always on: such a job holds quota, and would wait for ever. The Pods record says which jobs
are refused, so finding them costs no request.
"""

from typing import NamedTuple

import structlog

from dispatcher.controllers.descheduler.history import MoveHistory
from dispatcher.controllers.descheduler.rules import NO_ROOM, why_refused_job_stays
from dispatcher.controllers.descheduler.stuck import PlacedJob, placed_job
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import messages, records
from dispatcher.kueue.pods_record import PodTrouble, TroubleCode
from dispatcher.kueue.records import MoveCause
from dispatcher.kueue.workload import Workload

log = structlog.get_logger()

PASSING_REFUSAL_SECONDS = 60
"""A job waits this long from its admission for a refusal that may pass, as a ResourceQuota's."""
_RECHECK_SECONDS = 30  # no event tells that another worker could now hold the job
_NO_OTHER_WORKER = "no worker that it has yet to try could hold it"


class RefusalReport(NamedTuple):
    job: PlacedJob
    refusal: PodTrouble
    why_it_stays: str | None = None

    @property
    def message(self) -> str:
        problem = f'on "{self.job.cluster}", {self.refusal.headline}'
        if self.why_it_stays:
            return f"Not moved: {problem}, but {self.why_it_stays}"
        return f"{messages.DISPATCHING_AGAIN}{problem}: {self.refusal.message}"


class RefusedPodsController:
    def __init__(
        self, observer: Observer, history: MoveHistory, workloads: WorkloadController
    ) -> None:
        self.reported: Signal[[RefusalReport]] = Signal()
        self._observer = observer
        self._history = history
        self._workloads = workloads
        self._queue = WorkQueue("workload", self._reconcile)

    async def run(self) -> None:
        workloads = self._observer.manager.workloads.cache
        with workloads.changed.connected(self._on_workload):
            for key in self._observer.workloads_with_workers():
                self._queue.add_low_priority(key)
            await self._queue.run()

    def _on_workload(self, _old: Json | None, new: Json | None) -> None:
        if new and _refusal_of(Workload(new)):
            self._queue.add(ObjectKey.of(new))

    async def _reconcile(self, key: ObjectKey) -> None:
        report = self._judge(key)
        if report and not report.why_it_stays:
            cause = await self._why_nowhere_else(report)
            report = self._judge(key)  # asking took time, in which a Pod may have started
            if report and not report.why_it_stays:
                report = report._replace(why_it_stays=cause)
        if report:
            if not report.why_it_stays:
                await self._move(report)
            self.reported.emit(report)

    async def _why_nowhere_else(self, report: RefusalReport) -> str | None:
        """A refusal that may pass is no reason to wait for a full worker."""
        key, tried = report.job.workload.key, self._history.moved_from(report.job.observed)
        if report.refusal.is_lasting:
            could_hold = await self._workloads.could_hold_elsewhere(key, tried)
            return None if could_hold else _NO_OTHER_WORKER
        return None if await self._workloads.room_elsewhere(key, tried) else NO_ROOM

    def _judge(self, key: ObjectKey) -> RefusalReport | None:
        """None unless the job is refused, and it is time to decide."""
        cached, pods = self._observer.manager.workloads.cache.get(key), self._observer.fleet.pods
        if not (cached and (refusal := _refusal_of(workload := Workload(cached)))):
            return None
        self._queue.add_after(key, _RECHECK_SECONDS)
        observed = self._observer.observe(key, RetryState(), lambda _: None)
        job = placed_job(observed, workload.cluster_name or "")
        if not (job and pods.is_current(job.cluster)):
            return None
        left = workload.admitted_at + PASSING_REFUSAL_SECONDS - observed.unix_time
        if left > 0 and not refusal.is_lasting:
            self._queue.add_after(key, left)
            return None
        keys = {key, *(each.key for each in observed.siblings)}
        states = [pod.state for each in keys for pod in pods.of_workload(job.cluster, each)]
        return RefusalReport(job, refusal, why_refused_job_stays(job, refusal, states))

    async def _move(self, report: RefusalReport) -> None:
        job = report.job
        # Placement sends it back if the other workers turn it down, which must not loop quickly.
        reason = f"it refused to create the job's Pods: {report.refusal.message}"
        self._workloads.back_off(job.workload.key, job.cluster, reason)
        await self._history.move(job, MoveCause.NOT_CREATED, report.message)
        log.info("Moved a refused job", workload=str(job.workload.key), cluster=job.cluster)


def _refusal_of(workload: Workload) -> PodTrouble | None:
    record = None if workload.finish else records.pods_of(workload)
    return record.trouble(TroubleCode.NOT_CREATED) if record else None
