"""Each round finds the stuck jobs, picks some by priority, checks those again and moves them.

A move only sets our check to Retry. Kueue then evicts the job, and the Workload controller removes
its copy and places it again, as after any eviction.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
import structlog

from dispatcher.controllers.descheduler.history import MoveHistory
from dispatcher.controllers.descheduler.inspector import Inspector
from dispatcher.controllers.descheduler.rules import NO_ROOM, why_it_stays, why_its_pods_keep_it
from dispatcher.controllers.descheduler.stuck import MoveOutcome, MoveReport, StuckJob, confined_to
from dispatcher.controllers.workload.observer import Observer
from dispatcher.kube.errors import Conflict, Forbidden, KubeError, NotFound, Unreachable
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue.records import MoveCause
from dispatcher.settings import configuration
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

RoomFinder = Callable[[ObjectKey, Collection[str]], Awaitable[str | None]]
"""Names a worker that could start the job, other than its own and those given."""
_Search = Callable[[Inspector], Awaitable[list[StuckJob]]]

WORKER_DEADLINE_SECONDS = 20


class DeschedulerController:
    def __init__(
        self,
        settings: configuration.DeschedulerSettings,
        observer: Observer,
        history: MoveHistory,
        room_elsewhere: RoomFinder,
    ) -> None:
        self.reported: Signal[[MoveReport]] = Signal()
        """Each report is emitted once, for as long as it holds."""
        self._settings = settings
        self._observer = observer
        self._history = history
        self._room_elsewhere = room_elsewhere
        self._failures: dict[str, type[Exception]] = {}
        self._reported: set[Hashable] = set()
        self._reported_last_round: set[Hashable] = set()

    async def run(self) -> None:
        while True:
            await anyio.sleep(self._settings.interval)
            try:
                await self.run_round()
            except Exception:  # dispatch must go on
                log.error("A round of descheduling failed", **traceback())

    async def run_round(self) -> None:
        self._reported_last_round, self._reported = self._reported, set()
        moves: dict[str, list[MoveReport]] = defaultdict(list)
        for move in await self._choose(await self._find_movable()):
            moves[move.stuck.cluster].append(move)
        async with anyio.create_task_group() as tasks:
            for cluster, from_there in moves.items():
                tasks.start_soon(self._move_from, cluster, from_there)

    async def _find_movable(self) -> list[StuckJob]:
        movable = []

        async def search(inspector: Inspector) -> list[StuckJob]:
            return await self._confirm(self._movable(await inspector.candidates()), inspector)

        async def visit(cluster: str) -> None:
            movable.extend(await self._inspect(cluster, search))

        async with anyio.create_task_group() as tasks:
            for cluster, worker in self._observer.fleet.workers.items():
                if worker.is_connected and any(each.cache for each in worker.copies.values()):
                    tasks.start_soon(visit, cluster)
        return movable

    async def _choose(self, movable: Iterable[StuckJob]) -> list[MoveReport]:
        outcome = MoveOutcome.WOULD_MOVE if self._settings.dry_run else MoveOutcome.MOVED
        chosen: list[MoveReport] = []
        for stuck in sorted(movable, key=lambda each: each.order):
            identity = MoveReport(stuck, MoveOutcome.WOULD_MOVE, "").identity
            if identity in self._reported_last_round:
                self._reported.add(identity)  # a real run would have moved it by now
            elif len(chosen) < self._settings.max_moves:
                with confined_to(stuck.workload.key):
                    avoiding = self._history.moved_from(stuck.placed.observed)
                    if room := await self._room_elsewhere(stuck.workload.key, avoiding):
                        chosen.append(MoveReport(stuck, outcome, room))
                    else:
                        self._report(MoveReport(stuck, MoveOutcome.STAYS, NO_ROOM))
        return chosen

    async def _move_from(self, cluster: str, moves: list[MoveReport]) -> None:
        """Choosing took time, in which a Pod may have started."""
        chosen = {move.stuck.attempt: move for move in moves}
        recheck = partial(self._confirm, [move.stuck for move in moves])
        async with anyio.create_task_group() as tasks:
            for stuck in await self._inspect(cluster, recheck):
                tasks.start_soon(self._move, replace(chosen[stuck.attempt], stuck=stuck))

    async def _move(self, move: MoveReport) -> None:
        stuck = move.stuck
        try:
            if move.outcome is MoveOutcome.MOVED:
                await self._history.move(stuck.placed, MoveCause.UNSCHEDULABLE, move.message)
        except (Conflict, NotFound):
            pass  # the next round sees what became of it
        except KubeError as error:
            log.warning("Cannot move a job", workload=str(stuck.workload.key), error=str(error))
        else:
            self._report(move)

    async def _confirm(self, candidates: list[StuckJob], inspector: Inspector) -> list[StuckJob]:
        return self._movable(await inspector.recheck(candidates), with_all_pods=True)

    def _movable(self, jobs: list[StuckJob], *, with_all_pods: bool = False) -> list[StuckJob]:
        free = []
        for stuck in jobs:
            with confined_to(stuck.workload.key):
                cause = why_it_stays(stuck, self._history.moved_from(stuck.placed.observed))
                if with_all_pods:
                    cause = cause or why_its_pods_keep_it(stuck)
                if cause:
                    self._report(MoveReport(stuck, MoveOutcome.STAYS, cause))
                else:
                    free.append(stuck)
        return free

    async def _inspect(self, cluster: str, search: _Search) -> list[StuckJob]:
        """Finds nothing on a worker that fails. A slow list does not mark it unhealthy."""
        threshold = self._settings.unschedulable_threshold
        if not (worker := self._observer.fleet.workers.get(cluster)):
            return []
        with suppress(Unreachable):  # it has just been disconnected, which the fleet reports
            async with worker.requesting() as client:
                try:
                    with anyio.fail_after(WORKER_DEADLINE_SECONDS):
                        found = await search(Inspector(self._observer, worker, client, threshold))
                except Exception as error:  # whatever one worker sends must not stop the others
                    self._note_failure(cluster, error)
                else:
                    self._failures.pop(cluster, None)
                    return found
        return []

    def _note_failure(self, cluster: str, error: Exception) -> None:
        if self._failures.get(cluster) is type(error):
            return
        self._failures[cluster] = type(error)
        if isinstance(error, Forbidden):
            message = "No job is moved from a worker that forbids reading Pods; grant list on pods"
            log.warning(message, cluster=cluster, error=str(error))
        elif isinstance(error, KubeError | TimeoutError):
            cause = str(error) or f"it took over {WORKER_DEADLINE_SECONDS} s"
            log.warning("Cannot look for stuck jobs on a worker", cluster=cluster, error=cause)
        else:
            log.error("Looking for stuck jobs failed", cluster=cluster, **traceback())

    def _report(self, report: MoveReport) -> None:
        if report.identity not in self._reported_last_round:
            workload, cluster = str(report.stuck.workload.key), report.stuck.cluster
            log.info(report.outcome.value, workload=workload, cluster=cluster, why=report.message)
            self.reported.emit(report)
        self._reported.add(report.identity)
