"""Observe, decide, act: once for each change to a Workload, its job, its mirrors or its copies."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial

import anyio

from dispatcher.controllers.dependencies import DependencyController
from dispatcher.controllers.workload.decision.plan import Action, Plan, SetCheck, Steps
from dispatcher.controllers.workload.decision.removal import withdraw_mirrors
from dispatcher.controllers.workload.decision.reporting import report_fault
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.controllers.workload.executor import Executor
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.placer import Placer, Profiles
from dispatcher.controllers.workload.pruned_holds import PrunedHolds
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.controllers.workload.startup import QueueLoader
from dispatcher.controllers.workload.worker_executor import WorkerExecutor
from dispatcher.estimator.client import EstimatorClient
from dispatcher.kube.codec import LARGE_BYTES
from dispatcher.kube.errors import ApiError, KubeError
from dispatcher.kube.flowcontrol import ByteBudget
from dispatcher.kube.meta import annotations_of, version_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.names import PREFIX
from dispatcher.kueue.placement_record import PlacementRecord, QueueEntry
from dispatcher.kueue.records import Wait

_REFUSED = (400, 403, 422)
_LARGE_JOBS_BYTES = 2 << 20  # of JSON, in all reconciles at once


class WorkloadController:
    """Each worker has a queue of its own for its actions, so a slow worker delays no other."""

    def __init__(
        self,
        observer: Observer,
        profiles: Profiles,
        decide: Callable[[ObservedState], Plan],
        *,
        dependencies: DependencyController,
        grow_only: bool,
        estimators: EstimatorClient | None,
        moved_from: Callable[[ObservedState], tuple[str, ...]],
    ) -> None:
        self.performed: Signal[[ObservedState, Action]] = Signal()
        self.faulted: Signal[[ObservedState, str]] = Signal()
        self._observer = observer
        self._profiles = profiles
        self._decide = decide
        self._dependencies = dependencies
        self._queue = self._queue_for(self._reconcile)
        self._worker_queues: dict[str, WorkQueue[ObjectKey]] = {}
        self._retries: dict[ObjectKey, RetryState] = {}
        self._has_alternative: dict[ObjectKey, bool] = {}
        """For each Workload with an overdue worker, as of its last reconcile."""
        self._awaiting_fence: set[ObjectKey] = set()
        self._held_by_fence: set[ObjectKey] = set()
        self._versions_seen: dict[ObjectKey, set[str]] = {}
        """Of each Workload, while its queue entry is being written."""
        self._budget = ByteBudget(_LARGE_JOBS_BYTES, exempt=LARGE_BYTES)
        self._shares = defaultdict[str, ByteBudget](
            partial(ByteBudget, _LARGE_JOBS_BYTES // 4, exempt=LARGE_BYTES)
        )
        """For each worker, so that a slow one leaves most of the budget to the others."""
        self._placer = Placer(
            observer,
            profiles.handles,
            grow_only=grow_only,
            on_proposal=self.enqueue,
            estimators=estimators,
            moved_from=moved_from,
        )
        self._pruned_holds = PrunedHolds(observer.manager.client)
        self._loader = QueueLoader(observer, self.enqueue)
        self._tasks = anyio.create_task_group()

    @property
    def queues(self) -> dict[str, WorkQueue[ObjectKey]]:
        """Each worker's queue by its name, and the main queue by the empty name."""
        return {"": self._queue, **self._worker_queues}

    def enqueue(self, key: ObjectKey) -> None:
        self._queue.add(key)

    async def room_elsewhere(self, key: ObjectKey, avoiding: Collection[str]) -> str | None:
        """The best worker, other than its own and those to avoid, that could start the job now."""
        observed, retries = self._observe(key)
        if not (observed.workload and observed.workload.cluster_name and observed.check):
            return None
        avoiding = {observed.workload.cluster_name, *avoiding}
        return await self._placer.room_elsewhere(observed, retries, avoiding)

    async def could_hold_elsewhere(
        self, key: ObjectKey, avoiding: Collection[str], *, for_certain: bool = False
    ) -> bool:
        """Whether a worker other than its own and those to avoid could ever hold the job."""
        observed, retries = self._observe(key)
        if not (observed.workload and observed.workload.cluster_name and observed.check):
            return False
        avoiding = {observed.workload.cluster_name, *avoiding}
        return await self._placer.could_hold_elsewhere(
            observed, retries, avoiding, for_certain=for_certain
        )

    def back_off(self, key: ObjectKey, cluster: str, reason: str) -> None:
        """Keeps the job from being placed on that worker for a while, longer each time."""
        observed, retries = self._observe(key)
        retries.back_off(cluster, reason, observed.now)

    async def execute(self, observed: ObservedState, steps: Steps) -> None:
        """For a plan about a job that has no Workload."""
        await self._execute(observed, RetryState(), steps)

    async def run(self) -> None:
        manager, fleet = self._observer.manager, self._observer.fleet
        self._observer.late_creates.begin_term(anyio.current_time())
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(manager.workloads.cache.changed.connected(self._on_workload))
            listen(manager.checks.cache.changed.connected(self._on_check))
            for jobs in manager.jobs.values():
                listen(jobs.cache.changed.connected(self._on_job))
            listen(fleet.index.changed.connected(self._on_remote_change))
            listen(fleet.worker_changed.connected(self._on_worker))
            listen(self._observer.routes.route_changed.connected(self._on_route))
            listen(self._observer.routes.namespace_changed.connected(self._on_namespace))
            listen(manager.fences.changed.connected(self._on_fence))
            listen(manager.fences.became_known.connected(self._on_fences_known))
            listen(self._profiles.changed.connected(self._placer.use))
            self._enqueue_everything()
            async with self._tasks:
                self._tasks.start_soon(self._placer.run, self._loader.wait)
                await self._queue.run()

    def _queue_for(
        self, work: Callable[[ObjectKey], Awaitable[None]], cluster: str = ""
    ) -> WorkQueue[ObjectKey]:
        return WorkQueue("workload", partial(self._run_within_budget, work, cluster))

    async def _run_within_budget(
        self, work: Callable[[ObjectKey], Awaitable[None]], cluster: str, key: ObjectKey
    ) -> None:
        size = self._observer.size_of(key)
        share = self._shares[cluster or self._observer.first_worker_of(key)]
        async with share.reserved(size), self._budget.reserved(size):
            try:
                await work(key)
            except Exception as error:
                self._loader.note_seen(key)
                await self._report_fault(key, error)
                raise

    async def _report_fault(self, key: ObjectKey, error: Exception) -> None:
        """Reports what a person must fix: a refused write, a faulty adapter, a bad object."""
        observed, retries = self._observe(key)
        if not isinstance(error, KubeError):
            fault, withdrawal = repr(error), withdraw_mirrors(observed)
        elif isinstance(error, ApiError) and error.code in _REFUSED:
            fault, withdrawal = str(error), ()
        else:
            return
        try:
            steps = (*report_fault(observed, fault).steps, *withdrawal)
            await self._execute(observed, retries, steps)
        finally:
            self.faulted.emit(observed, fault)

    async def _reconcile(self, key: ObjectKey) -> None:
        observed, retries = self._observe(key)
        if _has_overdue_worker(observed):
            self._has_alternative[key] = await self._could_go_elsewhere(observed, retries)
            observed, retries = self._observe(key)
        else:
            self._has_alternative.pop(key, None)
        retries.given_up = observed.lost_workers()
        try:
            plan = self._decide(observed)
        except Exception:
            self._placer.set_aside(key)
            raise
        self._placer.track(observed, plan, retries)
        self._loader.note_seen(key)
        if plan.defers_to:
            self.enqueue(plan.defers_to)
        for cluster in plan.worker_actions:
            self._worker_queue(cluster).add(key)
        wake_at = min(plan.wake_at, retries.next_expiry(observed.now))
        if wake_at < math.inf:
            self._queue.add_after(key, wake_at - observed.now)
        if _only_says_it_is_queued(observed, plan):
            await self._say_it_is_queued(observed, retries, plan.steps)
        else:
            await self._execute(observed, retries, plan.steps)

    async def _say_it_is_queued(
        self, observed: ObservedState, retries: RetryState, steps: Steps
    ) -> None:
        """Thousands of jobs may do so at once, so the write itself causes no further reconcile."""
        key, written = observed.key, None
        self._versions_seen[key] = set()
        try:
            written = await self._execute(observed, retries, steps)
        finally:
            if self._versions_seen.pop(key) - {written and version_of(written)}:
                self.enqueue(key)

    async def _could_go_elsewhere(self, observed: ObservedState, retries: RetryState) -> bool:
        fleet = self._observer.fleet
        kind = observed.job.adapter.resource if observed.job else None
        unreachable = {cluster for cluster in fleet.workers if fleet.outage(cluster, kind)}
        if len(unreachable) == len(fleet.workers):
            return False
        if not (observed.workload and observed.check):  # placement has nothing to go by
            return True
        return await self._placer.could_hold_elsewhere(observed, retries, unreachable)

    async def _act_on_worker(self, cluster: str, key: ObjectKey) -> None:
        """Decides afresh, since the key may have waited in the queue."""
        observed, retries = self._observe(key)
        observed.is_copy_tested = True  # by the reconcile that queued the key
        steps = self._decide(observed).worker_actions.get(cluster, ())
        await self._execute(observed, retries, steps)

    def _observe(self, key: ObjectKey) -> tuple[ObservedState, RetryState]:
        retries = self._retries.get(key) or RetryState()
        observed = self._observer.observe(key, retries, self._placer.proposal_for)
        observed.has_alternative = self._has_alternative.get(key, False)
        if observed.fence_unknown and observed.workload:
            self._awaiting_fence.add(key)
        is_held = observed.fence_problem and observed.workload
        (self._held_by_fence.add if is_held else self._held_by_fence.discard)(key)
        is_under_way = observed.workload and observed.check and not observed.workload.finish
        if is_under_way or (retries.saw_deletion and not observed.workload and observed.remotes):
            self._retries[key] = retries
        else:
            self._retries.pop(key, None)
        return observed, retries

    async def _execute(
        self, observed: ObservedState, retries: RetryState, steps: Steps
    ) -> Json | None:
        """Returns the Workload, if that was written."""
        if not steps:
            return None
        backing_off = retries.backing_off(observed.now)
        why_not_bind = partial(self._placer.why_not_bind, observed, retries)
        manager, fleet = self._observer.manager, self._observer.fleet
        shared = fleet, manager.fences, self._dependencies, self._observer.late_creates
        on_worker = partial(WorkerExecutor, *shared, observed, retries)
        on_done = partial(self.performed.emit, observed)
        executor = Executor(manager, on_worker, observed, retries, why_not_bind, on_done)
        await executor.run(await self._pruned_holds.explained(observed, steps))
        if retries.backing_off(observed.now) != backing_off:
            self.enqueue(observed.key)
        return executor.written

    def _worker_queue(self, cluster: str) -> WorkQueue[ObjectKey]:
        if cluster not in self._worker_queues:
            queue = self._queue_for(partial(self._act_on_worker, cluster), cluster)
            self._worker_queues[cluster] = queue
            self._tasks.start_soon(queue.run)
        return self._worker_queues[cluster]

    def _enqueue_everything(self) -> None:
        observer = self._observer
        self._loader.begin()
        for key in (*observer.manager.workloads.cache, *observer.fleet.index.workloads()):
            self._queue.add_low_priority(key)

    def _enqueue_all(self, keys: Iterable[ObjectKey]) -> None:
        for key in keys:
            self.enqueue(key)

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._retries[ObjectKey.of(old)] = RetryState(saw_deletion=True)
        changed, *others = self._observer.concerned_by(new or old or {})
        if new and changed in self._versions_seen:
            self._versions_seen[changed].add(version_of(new))
        else:
            self.enqueue(changed)
        self._enqueue_all(others)

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        keys = self._observer.workloads_of(new or old or {})
        if old and new and _our_annotations(old) != _our_annotations(new):
            for key in filter(self._retries.__contains__, keys):  # the edit may fix the cause
                self._retries[key].forget_refusals()
        self._enqueue_all(keys)

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        routes = self._observer.routes
        if routes.is_ours(old) != routes.is_ours(new):  # which Workloads are ours has changed
            self._enqueue_everything()

    def _on_worker(self, cluster: str) -> None:
        for key in (*self._observer.workloads_on(cluster), *self._has_alternative):
            self._queue.add_low_priority(key)

    def _on_remote_change(self, key: ObjectKey, is_live: bool) -> None:
        """A list reports every object that a worker holds, so its keys get low priority."""
        (self._queue.add if is_live else self._queue.add_low_priority)(key)

    def _on_route(self, check: str) -> None:
        waiting = (key for key, each in self._placer.waiting.items() if each.check == check)
        self._enqueue_all((*waiting, *self._has_alternative, *self._held_by_fence))

    def _on_namespace(self, namespace: str) -> None:
        keys = (*self._placer.waiting, *self._has_alternative)
        self._enqueue_all(key for key in keys if key.namespace == namespace)

    def _on_fence(self, namespace: str) -> None:
        """It also concerns the jobs that are held, and those that run."""
        keys = self._observer.manager.workloads.cache
        self._enqueue_all(key for key in keys if key.namespace == namespace)

    def _on_fences_known(self) -> None:
        keys, self._awaiting_fence = self._awaiting_fence, set()
        self._enqueue_all(keys)


def _only_says_it_is_queued(observed: ObservedState, plan: Plan) -> bool:
    match plan.steps:
        case [SetCheck(wait=Wait(placement=PlacementRecord(queued=QueueEntry())))]:
            return not observed.remotes
    return False


def _has_overdue_worker(observed: ObservedState) -> bool:
    """Not for a job that has ended: a silent worker may hold a whole day's finished jobs."""
    workload, job = observed.workload, observed.job
    if not any(map(observed.is_overdue, observed.remotes.values())):
        return False
    return not ((workload and workload.finish) or (job and job.outcome))


def _our_annotations(job: Json) -> dict[str, str]:
    return {key: value for key, value in annotations_of(job).items() if key.startswith(PREFIX)}
