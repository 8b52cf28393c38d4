"""Finds the jobs that show activity although they have neither a Workload nor a known copy.

Kueue makes a job a new Workload only once it shows no activity. A mirror or a copy normally leads
the Workload controller to such a job, but not from a worker that it has never seen.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from dispatcher.controllers.workload.decision.ended import decide_without_workload
from dispatcher.controllers.workload.decision.plan import Steps
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.controllers.workload.observer import Observer
from dispatcher.kube.meta import owners_of, uid_of
from dispatcher.kube.resources import Json
from dispatcher.kube.workqueue import WorkQueue


class MissingWorkloadController:
    """Its keys are the UIDs of jobs."""

    def __init__(
        self, observer: Observer, execute: Callable[[ObservedState, Steps], Awaitable[None]]
    ) -> None:
        self._observer = observer
        self._execute = execute
        self._queue = WorkQueue("job", self._reconcile)
        self._waiting: set[str] = set()

    async def run(self) -> None:
        observer = self._observer
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(observer.manager.workloads.cache.changed.connected(self._on_workload))
            for jobs in observer.manager.jobs.values():
                listen(jobs.cache.changed.connected(self._on_job))
            listen(observer.fleet.worker_changed.connected(self._on_worker))
            for uid in observer.jobs_without_workload():
                self._queue.add_low_priority(uid)
            await self._queue.run()

    async def _reconcile(self, uid: str) -> None:
        self._waiting.discard(uid)
        job = self._observer.active_job_without_workload(uid)
        # `managedBy` is the same for every dispatcher, so only its queue shows whose it is.
        route = await self._observer.routes.of_job(job.json) if job else None
        if not (job and route):
            return
        self._waiting.add(uid)
        observed = self._observer.observe_without_workload(job, route)
        plan = decide_without_workload(observed, job)
        if plan.wake_at < math.inf:
            self._queue.add_after(uid, plan.wake_at - observed.now)
        await self._execute(observed, plan.steps)

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        for owner in owners_of(old) if old and not new else ():
            self._consider(owner["uid"])

    def _on_job(self, _old: Json | None, new: Json | None) -> None:
        if new:
            self._consider(uid_of(new))

    def _on_worker(self, _cluster: str) -> None:
        for uid in self._waiting:
            self._queue.add_low_priority(uid)

    def _consider(self, uid: str) -> None:
        if self._observer.active_job_without_workload(uid):
            self._queue.add(uid)
