"""Observe, decide, act: once for each change to a Workload, its job, its mirrors or its copies."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial

import anyio

from dispatcher.controllers.dependencies import Dependencies
from dispatcher.controllers.profiles import Profiles
from dispatcher.controllers.workload.decision.plan import Action, Plan, Steps
from dispatcher.controllers.workload.decision.removal import withdraw_mirrors
from dispatcher.controllers.workload.decision.reporting import report_fault
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.controllers.workload.executor import Executor
from dispatcher.controllers.workload.notes import Notes
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.on_worker import OnWorker
from dispatcher.controllers.workload.placer import Placer
from dispatcher.estimator.client import Estimators
from dispatcher.kube.budget import ByteBudget
from dispatcher.kube.errors import ApiError, KubeError
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.packing import LARGE_BYTES
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.names import PREFIX

_REFUSED = (400, 403, 422)
_LARGE_JOBS_BYTES = 2 << 20  # of JSON, in all reconciles at once


class WorkloadController:
    """Each worker has a queue of its own for errands, so a slow one holds up only its own."""

    def __init__(
        self,
        observer: Observer,
        profiles: Profiles,
        decide: Callable[[Situation], Plan],
        *,
        dependencies: Dependencies,
        grow_only: bool,
        estimators: Estimators | None,
        moved_from: Callable[[Situation], tuple[str, ...]],
    ) -> None:
        self.performed: Signal[[Situation, Action]] = Signal()
        self.faulted: Signal[[Situation, str]] = Signal()
        self._observer = observer
        self._profiles = profiles
        self._decide = decide
        self._dependencies = dependencies
        self._queue = self._queue_for(self._reconcile)
        self._errands: dict[str, WorkQueue[Key]] = {}
        self._notes: dict[Key, Notes] = {}
        self._has_alternative: dict[Key, bool] = {}
        """For each Workload with an overdue worker, as of its last reconcile."""
        self._budget = ByteBudget(_LARGE_JOBS_BYTES, exempt=LARGE_BYTES)
        self._shares = defaultdict[str, ByteBudget](
            partial(ByteBudget, _LARGE_JOBS_BYTES // 4, exempt=LARGE_BYTES)
        )
        """For each worker, so that a slow one leaves most of the budget to the others."""
        self._placer = Placer(
            observer,
            profiles.handles,
            grow_only=grow_only,
            on_decision=self.enqueue,
            estimators=estimators,
            moved_from=moved_from,
        )
        self._tasks = anyio.create_task_group()

    @property
    def queues(self) -> dict[str, WorkQueue[Key]]:
        """Each worker's errands by its name, and the main queue by the empty name."""
        return {"": self._queue, **self._errands}

    def enqueue(self, key: Key) -> None:
        self._queue.add(key)

    async def room_elsewhere(self, key: Key, avoiding: Collection[str]) -> str | None:
        """The best worker, other than its own and those to avoid, that could start the job now."""
        situation, notes = self._observe(key)
        if not (situation.workload and situation.workload.cluster_name and situation.check):
            return None
        avoiding = {situation.workload.cluster_name, *avoiding}
        return await self._placer.room_elsewhere(situation, notes, avoiding)

    async def execute(self, situation: Situation, steps: Steps) -> None:
        """For a plan about a job that has no Workload."""
        await self._execute(situation, Notes(), steps)

    async def run(self) -> None:
        manager, fleet = self._observer.manager, self._observer.fleet
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(manager.workloads.cache.changed.connected(self._on_workload))
            listen(manager.checks.cache.changed.connected(self._on_check))
            for jobs in manager.jobs.values():
                listen(jobs.cache.changed.connected(self._on_job))
            listen(fleet.holdings.changed.connected(self._on_holding))
            listen(fleet.worker_changed.connected(self._on_worker))
            listen(self._observer.routes.route_changed.connected(self._on_route))
            listen(self._observer.routes.namespace_changed.connected(self._on_namespace))
            listen(self._profiles.changed.connected(self._placer.use))
            self._enqueue_everything()
            async with self._tasks:
                self._tasks.start_soon(self._placer.run)
                await self._queue.run()

    def _queue_for(
        self, work: Callable[[Key], Awaitable[None]], cluster: str = ""
    ) -> WorkQueue[Key]:
        return WorkQueue("workload", partial(self._attempt, work, cluster))

    async def _attempt(
        self, work: Callable[[Key], Awaitable[None]], cluster: str, key: Key
    ) -> None:
        size = self._observer.size_of(key)
        share = self._shares[cluster or self._observer.first_worker_of(key)]
        async with share.reserved(size), self._budget.reserved(size):
            try:
                await work(key)
            except Exception as error:
                await self._contain(key, error)
                raise

    async def _contain(self, key: Key, error: Exception) -> None:
        """Reports what a person must mend: a refused write, a faulty adapter, a bad object."""
        situation, notes = self._observe(key)
        if not isinstance(error, KubeError):
            fault, withdrawal = repr(error), withdraw_mirrors(situation)
        elif isinstance(error, ApiError) and error.code in _REFUSED:
            fault, withdrawal = str(error), ()
        else:
            return
        try:
            steps = (*report_fault(situation, fault).steps, *withdrawal)
            await self._execute(situation, notes, steps)
        finally:
            self.faulted.emit(situation, fault)

    async def _reconcile(self, key: Key) -> None:
        situation, notes = self._observe(key)
        if _has_overdue_worker(situation):
            self._has_alternative[key] = await self._could_go_elsewhere(situation, notes)
            situation, notes = self._observe(key)
        else:
            self._has_alternative.pop(key, None)
        notes.given_up = situation.lost_workers()
        try:
            plan = self._decide(situation)
        except Exception:
            self._placer.set_aside(key)
            raise
        self._placer.track(situation, plan, notes)
        if plan.defers_to:
            self.enqueue(plan.defers_to)
        for cluster in plan.errands:
            self._errands_for(cluster).add(key)
        wake_at = min(plan.wake_at, notes.next_pardon(situation.now))
        if wake_at < math.inf:
            self._queue.add_after(key, wake_at - situation.now)
        await self._execute(situation, notes, plan.steps)

    async def _could_go_elsewhere(self, situation: Situation, notes: Notes) -> bool:
        fleet = self._observer.fleet
        kind = situation.job.adapter.resource if situation.job else None
        unreachable = {cluster for cluster in fleet.workers if fleet.outage(cluster, kind)}
        if len(unreachable) == len(fleet.workers):
            return False
        if not (situation.workload and situation.check):  # placement has nothing to go by
            return True
        return await self._placer.could_hold_elsewhere(situation, notes, unreachable)

    async def _run_errand(self, cluster: str, key: Key) -> None:
        """Decides afresh, since the errand may have waited for its turn."""
        situation, notes = self._observe(key)
        await self._execute(situation, notes, self._decide(situation).errands.get(cluster, ()))

    def _observe(self, key: Key) -> tuple[Situation, Notes]:
        notes = self._notes.get(key) or Notes()
        situation = self._observer.observe(key, notes, self._placer.proposal_for)
        situation.has_alternative = self._has_alternative.get(key, False)
        is_under_way = situation.workload and situation.check and not situation.workload.finish
        if is_under_way or (notes.saw_deletion and not situation.workload and situation.remotes):
            self._notes[key] = notes
        else:
            self._notes.pop(key, None)
        return situation, notes

    async def _execute(self, situation: Situation, notes: Notes, steps: Steps) -> None:
        if not steps:
            return
        shunned = notes.shunned(situation.now)
        why_not_bind = partial(self._placer.why_not_bind, situation, notes)
        on_worker = partial(OnWorker, self._observer.fleet, self._dependencies, situation, notes)
        manager, on_done = self._observer.manager, partial(self.performed.emit, situation)
        await Executor(manager, on_worker, situation, notes, why_not_bind, on_done).run(steps)
        if notes.shunned(situation.now) != shunned:
            self.enqueue(situation.key)

    def _errands_for(self, cluster: str) -> WorkQueue[Key]:
        if cluster not in self._errands:
            self._errands[cluster] = self._queue_for(partial(self._run_errand, cluster), cluster)
            self._tasks.start_soon(self._errands[cluster].run)
        return self._errands[cluster]

    def _enqueue_everything(self) -> None:
        """Placement must know where groups run before it places their other jobs."""
        observer = self._observer
        unplaced = observer.unplaced_workloads()
        self._enqueue_all(key for key in observer.grouped_workloads() if key not in unplaced)
        self._enqueue_all(sorted(unplaced))
        for key in (*observer.manager.workloads.cache, *observer.fleet.holdings.workloads()):
            self._queue.add_chore(key)

    def _enqueue_all(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.enqueue(key)

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._notes[Key.of(old)] = Notes(saw_deletion=True)
        self._enqueue_all(self._observer.concerned_by(new or old or {}))

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        keys = self._observer.workloads_of(new or old or {})
        if old and new and _our_annotations(old) != _our_annotations(new):
            for key in filter(self._notes.__contains__, keys):  # the edit may be the remedy
                self._notes[key].forget_refusals()
        self._enqueue_all(keys)

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        routes = self._observer.routes
        if routes.is_ours(old) != routes.is_ours(new):  # which Workloads are ours has changed
            self._enqueue_everything()

    def _on_worker(self, cluster: str) -> None:
        for key in (*self._observer.workloads_on(cluster), *self._has_alternative):
            self._queue.add_chore(key)

    def _on_holding(self, key: Key, is_live: bool) -> None:
        """A list, unlike a watch, tells of every object that a worker holds."""
        (self._queue.add if is_live else self._queue.add_chore)(key)

    def _on_route(self, check: str) -> None:
        waiting = (key for key, each in self._placer.waiting.items() if each.check == check)
        self._enqueue_all((*waiting, *self._has_alternative))

    def _on_namespace(self, namespace: str) -> None:
        keys = (*self._placer.waiting, *self._has_alternative)
        self._enqueue_all(key for key in keys if key.namespace == namespace)


def _has_overdue_worker(situation: Situation) -> bool:
    """Not for a job that has ended: a silent worker may hold a whole day's."""
    workload, job = situation.workload, situation.job
    if not any(map(situation.is_overdue, situation.remotes.values())):
        return False
    return not ((workload and workload.finish) or (job and job.outcome))


def _our_annotations(job: Json) -> dict[str, str]:
    return {key: value for key, value in annotations_of(job).items() if key.startswith(PREFIX)}
