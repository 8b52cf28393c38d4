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
from dispatcher.controllers.workload.decision.proposal import Proposal
from dispatcher.controllers.workload.decision.situation import Situation
from dispatcher.controllers.workload.fleet_feed import FleetFeed
from dispatcher.controllers.workload.inquirer import inquire
from dispatcher.controllers.workload.notes import Notes
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.placement_request import attempt_of, request_for
from dispatcher.estimator.client import Estimators
from dispatcher.kube.merge import merged
from dispatcher.kube.meta import annotations_of, is_terminating, true_condition
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.signal import Signal
from dispatcher.kueue.flavors import charged_node_labels
from dispatcher.kueue.names import CLAIMED
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Handle, Question, Request, Scheduler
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
    def of(cls, situation: Situation) -> "Waiting":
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
        on_decision: Callable[[Key], None],
        estimators: Estimators | None,
        moved_from: Callable[[Situation], tuple[str, ...]],
    ) -> None:
        self.waiting: dict[Key, Waiting] = {}
        self._charged: dict[Key, _Charge] = {}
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
            if self._estimators and (inquiries := self._scheduler.inquiries):
                listen(self._estimators.changed.connected(inquiries.pardon))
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

    def track(self, situation: Situation, plan: Plan, notes: Notes) -> None:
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

    def set_aside(self, key: Key) -> None:
        """A waiting job that cannot be decided on must not be promised room that others lack."""
        if key in self.waiting:
            del self.waiting[key]
            self._scheduler.withdraw(key)
            self._stir()

    async def why_not_bind(self, situation: Situation, notes: Notes, cluster: str) -> str | None:
        request = self._request(situation, notes)
        async with self._turn():
            self._stir()
            return self._scheduler.pre_bind(request, cluster, anyio.current_time())

    async def room_elsewhere(
        self, situation: Situation, notes: Notes, avoiding: Collection[str]
    ) -> str | None:
        excluded = {**situation.excluded, **dict.fromkeys(avoiding, "the job is leaving it")}
        request = replace(self._request(situation, notes), excluded=excluded)
        if inquiries := self._scheduler.inquiries:
            asked = inquiries.ask_about(request, anyio.current_time(), may_be_stale=False)
            # One that was answered is done with, though another job may ask it again meanwhile.
            while asked := set(filter(inquiries.is_open, asked)):
                await self._answered.next()
        async with self._turn():
            self._stir()
            return self._scheduler.room_elsewhere(request, anyio.current_time())

    async def could_hold_elsewhere(
        self, situation: Situation, notes: Notes, avoiding: Collection[str]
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
        flavor = Key.of(new or old or {}).name
        for key, each in self.waiting.items():
            if flavor in each.flavors:
                self._on_decision(key)

    def _ask(self, question: Question) -> None:
        self._tasks.start_soon(self._get_answer, question)

    async def _get_answer(self, question: Question) -> None:
        assert self._estimators
        assert self._scheduler.inquiries
        answer = await inquire(self._estimators, question)
        self._scheduler.inquiries.take_answer(question, answer, anyio.current_time())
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

    def _request(self, situation: Situation, notes: Notes) -> Request:
        return request_for(
            self._observer,
            situation,
            grow_only=self._grow_only,
            moved_from=self._moved_from(situation),
            failed_on=notes.failed_on,
            backing_off=notes.shunned(situation.now),
        )

    def _stir(self) -> None:
        self._stirred.set()
