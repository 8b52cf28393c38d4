"""Runs the scheduler: tells it which jobs wait, and wakes those that it has decided on."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import anyio
import structlog

from dispatcher.controllers.workload.decision.plan import Evict, Plan
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.controllers.workload.need_lookups import NeedLookups
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.placement_request import request_from
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.controllers.workload.running import running_job
from dispatcher.estimator.client import EstimatorClient
from dispatcher.estimator.errors import NoEstimate
from dispatcher.fleet.feed import SchedulerFeed, attempt_of
from dispatcher.jobs.dependencies import opts_in
from dispatcher.kube.errors import KubeError
from dispatcher.kube.meta import annotations_of, is_terminating, merged
from dispatcher.kube.needs import Need
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kueue.records import queue_entry_of
from dispatcher.kueue.workload import Workload
from dispatcher.placement import (
    Estimate,
    EstimateRequest,
    Handle,
    NeedLookup,
    Proposal,
    Request,
    Scheduler,
)
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

_SLICE_SECONDS = 0.005
_SLOW_SLICE_SECONDS = 0.02
_PAUSE_AFTER_FAULT_SECONDS = 0.1
_SHUTDOWN_SECONDS = 5


class _Charge(NamedTuple):
    """An evicted job's last admission. Without it, the job might seem to fit where it did not."""

    version: tuple[str, int]
    admission: Json

    @classmethod
    def of(cls, workload: Workload) -> "_Charge":
        generation = workload.json["metadata"].get("generation", 0)
        return cls((workload.uid, generation), workload.status.get("admission", {}))

    def restored_to(self, workload: Workload) -> Workload:
        return Workload(merged(workload.json, {"status": {"admission": self.admission}}))


class PlacementInputs(NamedTuple):
    """The objects on the manager that a waiting job's placement depends on."""

    check: str
    flavors: tuple[str, ...]

    @classmethod
    def of(cls, observed: ObservedState) -> "PlacementInputs":
        assignments = observed.workload.pod_set_assignments if observed.workload else ()
        flavors = (name for each in assignments for name in (each.get("flavors") or {}).values())
        return cls(observed.check.name if observed.check else "", tuple(flavors))


class Placer:
    def __init__(
        self,
        observer: Observer,
        handles: Sequence[Handle],
        *,
        grow_only: bool,
        on_proposal: Callable[[ObjectKey], None],
        estimators: EstimatorClient | None,
        moved_from: Callable[[ObservedState], tuple[str, ...]],
    ) -> None:
        self.waiting: dict[ObjectKey, PlacementInputs] = {}
        self._charged: dict[ObjectKey, _Charge] = {}
        """Of the jobs that are about to give their quota back, or have."""
        self._observer = observer
        self._grow_only = grow_only
        self._on_proposal = on_proposal
        self._estimators = estimators
        self._moved_from = moved_from
        self._scheduler = Scheduler(
            handles,
            self._wake,
            self._request_estimate if estimators else None,
            look_up_need=self._request_lookup,
            epoch=time.time() - anyio.current_time(),
        )
        assert self._scheduler.need_cache
        self._needs = NeedLookups(
            self._scheduler.need_cache, observer.fleet, observer.manager.fences, self._wake
        )
        self._is_loaded = anyio.Event()
        self._estimate_arrived: Signal[[]] = Signal()
        self._tasks = anyio.create_task_group()
        self._woken = anyio.Event()
        self._plugins = anyio.Lock(fast_acquire=True)

    async def run(self, queue_loaded: Callable[[], Awaitable[None]]) -> None:
        """It places nothing until `queue_loaded` returns."""
        observer = self._observer
        with ExitStack() as listening:
            listen = listening.enter_context
            sources = observer.manager, observer.fleet, observer.adapters
            listen(SchedulerFeed(*sources, self._scheduler, self._wake).connected())
            if self._estimators and (estimate_cache := self._scheduler.estimate_cache):
                listen(self._estimators.changed.connected(estimate_cache.reset_backoff))
            listen(observer.manager.flavors.cache.changed.connected(self._on_flavor))
            listen(observer.manager.namespaces.cache.changed.connected(self._on_namespace))
            for kind, informer in observer.manager.dependencies.items():
                listen(informer.cache.changed.connected(partial(self._on_dependency, kind)))
            try:
                async with self._tasks:
                    await queue_loaded()
                    self._is_loaded.set()
                    await self._keep_deciding()
            finally:
                await self._shut_down()

    def use(self, handles: Sequence[Handle]) -> None:
        self._scheduler.set_handles(handles)
        self._wake()

    def proposal_for(self, workload: Workload) -> Proposal | None:
        proposal = self._scheduler.proposal_for(workload.key)
        return proposal if proposal and proposal.attempt == attempt_of(workload) else None

    def track(self, observed: ObservedState, plan: Plan, retries: RetryState) -> None:
        """Keeps the scheduler's queue and reservations in step with what was just decided."""
        key, workload = observed.key, observed.workload
        is_unplaced = workload and observed.is_pending and not workload.is_claimed
        if is_unplaced and observed.fence_unknown:
            return  # it keeps its turn and its reservation
        was_waiting = self.waiting.pop(key, None) is not None
        charge = self._charged.pop(key, None)
        if workload and plan.awaits_placement and not observed.may_run:
            if charge and charge.version == _Charge.of(workload).version:
                self._charged[key] = charge
                observed = replace(observed, workload=charge.restored_to(workload))
            self.waiting[key] = PlacementInputs.of(observed)
            self._scheduler.submit_evicted(self._request(observed, retries))
        elif (
            not (workload and observed.may_run) or workload.finish or is_terminating(workload.json)
        ):
            self._scheduler.withdraw(key)
        elif plan.awaits_placement:
            self.waiting[key] = PlacementInputs.of(observed)
            if any(isinstance(step, Evict) for step in plan.steps):
                self._charged[key] = _Charge.of(workload)
            self._submit(observed, workload, retries, is_new=not was_waiting)
        elif workload.cluster_name and observed.check:
            annotations = annotations_of(observed.job.json) if observed.job else {}
            self._scheduler.bound(key, workload.cluster_name, annotations, observed.now)
            # Of an elastic job's slices, only the one that is in charge counts.
            running = None if plan.defers_to else running_job(observed, workload)
            self._scheduler.set_running(key, running)
        elif not workload.is_claimed:  # or it is about to be bound
            self._scheduler.withdraw(key)
        self._wake()

    def set_aside(self, key: ObjectKey) -> None:
        """A waiting job that cannot be decided on must not be promised room that others lack."""
        if key in self.waiting:
            del self.waiting[key]
            self._scheduler.withdraw(key)
            self._wake()

    async def why_not_bind(
        self, observed: ObservedState, retries: RetryState, cluster: str
    ) -> str | None:
        """Raises if it is too early to say. A job that starts without its needs never moves."""
        request = self._request(observed, retries)
        await self._needs.refresh(request, cluster)  # its mirror may have waited there for hours
        has_failed = self._scheduler.snapshot.needs.has_failed(request.job, cluster)
        if has_failed and not retries.note_failed_lookup(cluster, observed.now):
            raise KubeError(f'"{cluster}" did not say whether it has what the job needs')
        async with self._time_slice():
            self._wake()
            return self._scheduler.pre_bind(request, cluster, anyio.current_time())

    async def room_elsewhere(
        self, observed: ObservedState, retries: RetryState, avoiding: Collection[str]
    ) -> str | None:
        await self._is_loaded.wait()
        excluded = {**observed.excluded, **dict.fromkeys(avoiding, "the job is leaving it")}
        request = replace(self._request(observed, retries), excluded=excluded)
        if estimate_cache := self._scheduler.estimate_cache:
            awaited = estimate_cache.prefetch(request, anyio.current_time(), may_be_stale=False)
            # Wait for each only once, although another job may send it again meanwhile.
            while awaited := set(filter(estimate_cache.is_in_flight, awaited)):
                await self._estimate_arrived.next()
        find = self._scheduler.room_elsewhere
        return await self._with_its_needs(request, lambda: find(request, anyio.current_time()))

    async def could_hold_elsewhere(
        self,
        observed: ObservedState,
        retries: RetryState,
        avoiding: Collection[str],
        *,
        for_certain: bool = False,
    ) -> bool:
        """Whether another reachable, eligible worker could ever hold the job, full or not."""
        if for_certain:  # otherwise a reconcile asks, and loading waits for that
            await self._is_loaded.wait()
        request = self._request(observed, retries)
        find = partial(self._scheduler.possible_cluster, request, avoiding, for_certain=for_certain)
        cluster = await self._with_its_needs(request, find)
        await anyio.lowlevel.checkpoint()  # it may be asked for every job of a worker in a row
        return cluster is not None

    async def _with_its_needs(self, request: Request, find: Callable[[], str | None]) -> str | None:
        async def choose() -> str | None:
            async with self._time_slice():
                return find()

        return await self._needs.confirmed(request, choose)

    def _request_lookup(self, lookup: NeedLookup) -> None:
        self._tasks.start_soon(self._needs.answer, lookup)

    def _submit(
        self, observed: ObservedState, workload: Workload, retries: RetryState, *, is_new: bool
    ) -> None:
        request = self._request(observed, retries)
        if is_new and (stored := queue_entry_of(workload)):
            request = replace(request, stored=stored)
        self._scheduler.submit(request, observed.now)
        if self.proposal_for(workload) != observed.proposal:
            self._on_proposal(observed.key)

    def _on_dependency(self, kind: Resource, old: Json | None, new: Json | None) -> None:
        """What the manager lacked may now be sent with the jobs that wait for it."""
        if new and not old:
            for each in self._needs.cache.subscribers_of(Need(kind, ObjectKey.of(new))):
                self._on_proposal(each.request.job.key)

    def _on_namespace(self, old: Json | None, new: Json | None) -> None:
        """Its jobs' service accounts are now sent, or are now needs."""
        if old and new and opts_in(old) != opts_in(new):
            for key in (each for each in self.waiting if each.namespace == ObjectKey.of(new).name):
                self._on_proposal(key)

    def _on_flavor(self, old: Json | None, new: Json | None) -> None:
        if old and new and old.get("spec") == new.get("spec"):
            return
        flavor = ObjectKey.of(new or old or {}).name
        for key, each in self.waiting.items():
            if flavor in each.flavors:
                self._on_proposal(key)

    def _request_estimate(self, request: EstimateRequest) -> None:
        self._tasks.start_soon(self._fetch_estimate, request)

    async def _fetch_estimate(self, request: EstimateRequest) -> None:
        assert self._estimators
        assert self._scheduler.estimate_cache
        closed = self._observer.manager.fences.closed(request.namespace, (request.cluster,))
        if why := closed.get(request.cluster):  # the scheduler may have yet to hear
            estimate = Estimate(None, why)
        else:
            estimate = await _estimate(self._estimators, request)
        self._scheduler.estimate_cache.put(request, estimate, anyio.current_time())
        self._estimate_arrived.emit()
        self._wake()

    async def _keep_deciding(self) -> None:
        while True:
            self._woken = anyio.Event()
            await self._decide_some()
            due = self._scheduler.next_due()
            with anyio.CancelScope(deadline=math.inf if due is None else due):
                await self._woken.wait()

    async def _decide_some(self) -> None:
        """Runs cycles for a time slice, since one for each pass of the event loop is too slow."""
        try:
            async with self._time_slice():
                hooks, until = self._scheduler.hooks, time.perf_counter() + _SLICE_SECONDS
                while proposal := self._scheduler.next_proposal(anyio.current_time()):
                    self._on_proposal(proposal.key)
                    while hooks and time.perf_counter() <= until:
                        hooks.call_next()
                    if time.perf_counter() > until:
                        break
        except Exception:  # a crash here would also stop the jobs that need no placing
            log.error("A placement cycle failed", **traceback())
            await anyio.sleep(_PAUSE_AFTER_FAULT_SECONDS)

    @asynccontextmanager
    async def _time_slice(self) -> AsyncIterator[None]:
        """Plugins block the event loop. Slow ones get half of it, or the Lease could starve."""
        async with self._plugins:
            await self._call_pending_hooks()
            began = time.perf_counter()
            yield
            if (spent := time.perf_counter() - began) > _SLOW_SLICE_SECONDS:
                await anyio.sleep(spent)

    async def _call_pending_hooks(self) -> None:
        hooks, began = self._scheduler.hooks, time.perf_counter()
        while hooks:
            hooks.call_next()
            if (spent := time.perf_counter() - began) > _SLICE_SECONDS:
                await anyio.sleep(spent if spent > _SLOW_SLICE_SECONDS else 0)
                began = time.perf_counter()

    async def _shut_down(self) -> None:
        """Unreserves everything, since plugins outlive a term as leader."""
        self._scheduler.withdraw_all()
        with anyio.move_on_after(_SHUTDOWN_SECONDS, shield=True):
            await self._call_pending_hooks()

    def _request(self, observed: ObservedState, retries: RetryState) -> Request:
        moved_from = self._moved_from(observed)
        return request_from(self._observer, observed, retries, self._grow_only, moved_from)

    def _wake(self) -> None:
        self._woken.set()


async def _estimate(estimators: EstimatorClient, request: EstimateRequest) -> Estimate:
    cluster, namespace = request.cluster, request.namespace
    try:
        match request.pod_sets:
            case [only]:  # the server need not pack one pod set
                return Estimate(await estimators.replicas(cluster, namespace, only) / only.count)
            case several:
                return Estimate(await estimators.sets(cluster, namespace, several))
    except NoEstimate as error:
        return Estimate(None, str(error))
    except Exception:  # one odd pod template must not stop all placement
        log.error("Cannot ask an estimator", cluster=cluster, **traceback())
        return Estimate(None, "the pod template cannot be sent to the estimator")


class Profiles:
    """The placement profiles in force, which a reload replaces as a whole."""

    def __init__(self, handles: Sequence[Handle]) -> None:
        self.handles = handles
        self.changed: Signal[[Sequence[Handle]]] = Signal()

    def replace(self, handles: Sequence[Handle]) -> None:
        self.handles = handles
        self.changed.emit(handles)
