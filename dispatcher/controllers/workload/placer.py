"""Runs the scheduler: tells it which jobs wait, and wakes those that it has decided on."""

import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

import anyio
import structlog

from dispatcher.controllers.workload.decision.plan import Evict, Plan
from dispatcher.controllers.workload.decision.preemption import PreemptionTurns
from dispatcher.controllers.workload.decision.state import ObservedState, Proposal, Remote
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.estimator.client import EstimatorClient
from dispatcher.estimator.errors import NoEstimate
from dispatcher.fleet.feed import FleetFeed
from dispatcher.kube.meta import annotations_of, is_terminating, merged, true_condition
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue.flavors import charged_node_labels
from dispatcher.kueue.keys import problem_of_members
from dispatcher.kueue.names import CLAIMED
from dispatcher.kueue.waiting import awaited_checks, why_sent_back
from dispatcher.kueue.workload import NoQuota, Workload
from dispatcher.placement import (
    Estimate,
    EstimateRequest,
    Handle,
    Job,
    Mirror,
    MirrorState,
    Request,
    Scheduler,
)
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

_TURN_SECONDS = 0.005
_SLOW_TURN_SECONDS = 0.02
_PAUSE_AFTER_FAULT_SECONDS = 0.1
_WINDING_UP_SECONDS = 5


class _Charge(NamedTuple):
    """Judged without its amounts and flavors, an evicted job might seem to fit where it did not."""

    version: tuple[str, int]
    admission: Json

    @classmethod
    def of(cls, workload: Workload) -> "_Charge":
        generation = workload.json["metadata"].get("generation", 0)
        return cls((workload.uid, generation), workload.status.get("admission", {}))

    def restored_to(self, workload: Workload) -> Workload:
        return Workload(merged(workload.json, {"status": {"admission": self.admission}}))


class Waiting(NamedTuple):
    """The objects on the manager that a waiting job's placement depends on."""

    check: str
    flavors: tuple[str, ...]

    @classmethod
    def of(cls, situation: ObservedState) -> "Waiting":
        assignments = situation.workload.pod_set_assignments if situation.workload else ()
        flavors = (name for each in assignments for name in (each.get("flavors") or {}).values())
        return cls(situation.check.name if situation.check else "", tuple(flavors))


class Placer:
    def __init__(
        self,
        observer: Observer,
        handles: Sequence[Handle],
        *,
        grow_only: bool,
        on_decision: Callable[[ObjectKey], None],
        estimators: EstimatorClient | None,
        moved_from: Callable[[ObservedState], tuple[str, ...]],
    ) -> None:
        self.waiting: dict[ObjectKey, Waiting] = {}
        self._charged: dict[ObjectKey, _Charge] = {}
        """Of the jobs that are about to give their quota back, or have."""
        self._observer = observer
        self._grow_only = grow_only
        self._on_decision = on_decision
        self._estimators = estimators
        self._moved_from = moved_from
        self._scheduler = Scheduler(handles, self._stir, self._ask if estimators else None)
        self._answered: Signal[[]] = Signal()
        self._tasks = anyio.create_task_group()
        self._stirred = anyio.Event()
        self._plugins = anyio.Lock(fast_acquire=True)

    async def run(self) -> None:
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(FleetFeed(self._observer, self._scheduler, self._stir).connected())
            if self._estimators and (estimate_cache := self._scheduler.estimate_cache):
                listen(self._estimators.changed.connected(estimate_cache.pardon))
            listen(self._observer.manager.flavors.cache.changed.connected(self._on_flavor))
            try:
                async with self._tasks:
                    await self._keep_deciding()
            finally:
                await self._wind_up()

    def use(self, handles: Sequence[Handle]) -> None:
        self._scheduler.set_handles(handles)
        self._stir()

    def proposal_for(self, workload: Workload) -> Proposal | None:
        decision = self._scheduler.decision_for(workload.key)
        if decision and decision.attempt == attempt_of(workload):
            return Proposal(
                decision.nominations, decision.account, decision.preemptors, decision.prospect
            )
        return None

    def track(self, situation: ObservedState, plan: Plan, notes: RetryState) -> None:
        """Keeps the scheduler's queue and reservations in step with what was just decided."""
        key, workload = situation.key, situation.workload
        self.waiting.pop(key, None)
        charge = self._charged.pop(key, None)
        if workload and plan.awaits_placement and not situation.may_run:
            if charge and charge.version == _Charge.of(workload).version:
                self._charged[key] = charge
                charged = charge.restored_to(workload)
                labels = charged_node_labels(charged, self._observer.manager.flavors.cache)
                situation = replace(situation, workload=charged, node_labels=labels)
            self.waiting[key] = Waiting.of(situation)
            self._scheduler.submit_evicted(self._request(situation, notes))
        elif (
            not (workload and situation.may_run) or workload.finish or is_terminating(workload.json)
        ):
            self._scheduler.withdraw(key)
        elif plan.awaits_placement:
            self.waiting[key] = Waiting.of(situation)
            if any(isinstance(step, Evict) for step in plan.steps):
                self._charged[key] = _Charge.of(workload)
            self._scheduler.submit(self._request(situation, notes), situation.now)
            if self.proposal_for(workload) != situation.proposal:
                self._on_decision(key)
        elif workload.cluster_name and situation.check:
            annotations = annotations_of(situation.job.json) if situation.job else {}
            self._scheduler.bound(key, workload.cluster_name, annotations, situation.now)
        elif not true_condition(workload.json, CLAIMED):  # or it is about to be bound
            self._scheduler.withdraw(key)
        self._stir()

    def set_aside(self, key: ObjectKey) -> None:
        """A waiting job that cannot be decided on must not be promised room that others lack."""
        if key in self.waiting:
            del self.waiting[key]
            self._scheduler.withdraw(key)
            self._stir()

    async def why_not_bind(
        self, situation: ObservedState, notes: RetryState, cluster: str
    ) -> str | None:
        request = self._request(situation, notes)
        async with self._turn():
            self._stir()
            return self._scheduler.pre_bind(request, cluster, anyio.current_time())

    async def room_elsewhere(
        self, situation: ObservedState, notes: RetryState, avoiding: Collection[str]
    ) -> str | None:
        excluded = {**situation.excluded, **dict.fromkeys(avoiding, "the job is leaving it")}
        request = replace(self._request(situation, notes), excluded=excluded)
        if estimate_cache := self._scheduler.estimate_cache:
            asked = estimate_cache.ask_about(request, anyio.current_time(), may_be_stale=False)
            # One that was answered is done with, though another job may ask it again meanwhile.
            while asked := set(filter(estimate_cache.is_open, asked)):
                await self._answered.next()
        async with self._turn():
            self._stir()
            return self._scheduler.room_elsewhere(request, anyio.current_time())

    async def could_hold_elsewhere(
        self, situation: ObservedState, notes: RetryState, avoiding: Collection[str]
    ) -> bool:
        """Whether another reachable, eligible worker could ever hold the job, full or not."""
        request = self._request(situation, notes)
        async with self._turn():
            could_hold = self._scheduler.could_hold(request, avoiding)
        await anyio.lowlevel.checkpoint()  # it may be asked for every job of a worker in a row
        return could_hold

    def _on_flavor(self, old: Json | None, new: Json | None) -> None:
        if old and new and old.get("spec") == new.get("spec"):
            return
        flavor = ObjectKey.of(new or old or {}).name
        for key, each in self.waiting.items():
            if flavor in each.flavors:
                self._on_decision(key)

    def _ask(self, question: EstimateRequest) -> None:
        self._tasks.start_soon(self._get_answer, question)

    async def _get_answer(self, question: EstimateRequest) -> None:
        assert self._estimators
        assert self._scheduler.estimate_cache
        answer = await inquire(self._estimators, question)
        self._scheduler.estimate_cache.take_answer(question, answer, anyio.current_time())
        self._answered.emit()
        self._stir()

    async def _keep_deciding(self) -> None:
        while True:
            self._stirred = anyio.Event()
            await self._decide_some()
            due = self._scheduler.next_due()
            with anyio.CancelScope(deadline=math.inf if due is None else due):
                await self._stirred.wait()

    async def _decide_some(self) -> None:
        """One cycle for each round of a busy event loop would be too few."""
        try:
            async with self._turn():
                hooks, until = self._scheduler.hooks, time.perf_counter() + _TURN_SECONDS
                while decision := self._scheduler.next_decision(anyio.current_time()):
                    self._on_decision(decision.key)
                    while hooks and time.perf_counter() <= until:
                        hooks.call_next()
                    if time.perf_counter() > until:
                        break
        except Exception:  # a crash here would also stop the jobs that need no placing
            log.error("A placement cycle failed", **traceback())
            await anyio.sleep(_PAUSE_AFTER_FAULT_SECONDS)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Plugins block the event loop. Slow ones get half of it, or the Lease could starve."""
        async with self._plugins:
            await self._call_pending_hooks()
            began = time.perf_counter()
            yield
            if (spent := time.perf_counter() - began) > _SLOW_TURN_SECONDS:
                await anyio.sleep(spent)

    async def _call_pending_hooks(self) -> None:
        hooks, began = self._scheduler.hooks, time.perf_counter()
        while hooks:
            hooks.call_next()
            if (spent := time.perf_counter() - began) > _TURN_SECONDS:
                await anyio.sleep(spent if spent > _SLOW_TURN_SECONDS else 0)
                began = time.perf_counter()

    async def _wind_up(self) -> None:
        """Plugins outlive a term as leader, and the next one reserves anew."""
        self._scheduler.withdraw_all()
        with anyio.move_on_after(_WINDING_UP_SECONDS, shield=True):
            await self._call_pending_hooks()

    def _request(self, situation: ObservedState, notes: RetryState) -> Request:
        return request_for(
            self._observer,
            situation,
            grow_only=self._grow_only,
            moved_from=self._moved_from(situation),
            failed_on=notes.failed_on,
            backing_off=notes.backing_off(situation.now),
        )

    def _stir(self) -> None:
        self._stirred.set()


# MERGED: Puts a Workload's `ObservedState` in the scheduler's terms.


def request_for(
    observer: Observer,
    situation: ObservedState,
    *,
    grow_only: bool = False,
    moved_from: tuple[str, ...] = (),
    failed_on: Sequence[str] = (),
    backing_off: Collection[str] = (),
) -> Request:
    workload, job, check = situation.workload, situation.job, situation.check
    assert workload
    turns = PreemptionTurns(situation, workload)
    route = observer.routes.of(check.name) if check else None
    members = (job.runnable or [job.json]) if job else []
    return Request(
        job=Job.from_workload(
            workload.json,
            kind=job.adapter.name if job and not grow_only else "",
            metadata=(members[0] if job else workload.json)["metadata"],
            failed_on=(*moved_from, *failed_on),
            claim_templates=observer.claim_templates_in(situation.key.namespace),
            node_labels=situation.node_labels,
            has_foreign_mirrors=grow_only,
            key_problem=(problem_of_members(members) or "") if job else None,
        ),
        attempt=attempt_of(workload),
        clusters=tuple(situation.candidates),
        profile=route.profile if route else None,
        excluded=situation.excluded,
        backing_off=frozenset(backing_off),
        moved_from=moved_from,
        grow_only=grow_only,
        nominations={
            c: _mirror_on(situation.remotes[c], situation, turns) for c in workload.nominations
        },
    )


def attempt_of(workload: Workload) -> tuple[str, int]:
    return workload.uid, workload.attempt


def _mirror_on(remote: Remote, situation: ObservedState, turns: PreemptionTurns) -> Mirror:
    mirror = remote.mirror
    if not (mirror and situation.is_current(mirror.json)):
        return Mirror(MirrorState.ABSENT)
    if mirror.is_admitted:
        return Mirror(MirrorState.HOLDS_QUOTA)
    if cause := why_sent_back(mirror):
        return Mirror(MirrorState.REFUSED, cause)
    if mirror.has_quota:
        return Mirror(MirrorState.AWAITS_CHECKS, awaited_checks(mirror))
    if turns.has_just_begun(remote.cluster):
        return Mirror(MirrorState.UNBLOCKED)
    if turns.is_waiting(remote.cluster):
        return Mirror(MirrorState.BLOCKED)
    if (refusal := mirror.why_no_quota) is None:
        return Mirror(MirrorState.PENDING)
    return Mirror(MirrorState.REFUSED, refusal, mirror.no_quota_reason or NoQuota.PENDING)


# MERGED: Puts placement's questions to the workers' estimators.


async def inquire(estimators: EstimatorClient, question: EstimateRequest) -> Estimate:
    cluster, namespace = question.cluster, question.namespace
    try:
        match question.pod_sets:
            case [only]:  # this needs no packing, and every version of Karmada's server has it
                return Estimate(await estimators.replicas(cluster, namespace, only) / only.count)
            case several:
                return Estimate(await estimators.sets(cluster, namespace, several))
    except NoEstimate as error:
        return Estimate(None, str(error))
    except Exception:  # one odd pod template must not stop all placement
        log.error("Cannot ask an estimator", cluster=cluster, **traceback())
        return Estimate(None, "the pod template cannot be put as a question")
