"""Holds placement back at the start of a term, until the scheduler knows the whole queue.

Otherwise the first job to be reconciled would take room that one ahead of it needs, and the stored
reservations would be dropped and made again. Each wait has a limit, so that neither a job that
cannot be reconciled nor a worker that hangs stops placement.
"""

from collections.abc import Callable, Iterable

import anyio
import structlog

from dispatcher.controllers.workload.observer import Observer
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.records import queue_entry_of
from dispatcher.kueue.workload import Workload

log = structlog.get_logger()

WORKERS_SECONDS = 10
STALLED_SECONDS = 5


class QueueLoader:
    def __init__(self, observer: Observer, enqueue: Callable[[ObjectKey], None]) -> None:
        self._observer = observer
        self._enqueue = enqueue
        self._awaited: set[ObjectKey] = set()
        self._has_queue = False
        self._all_seen = anyio.Event()

    def begin(self) -> None:
        """Enqueues the jobs that await a worker, in the order in which they arrived."""
        observer, arrivals = self._observer, []
        unplaced = observer.unplaced_workloads()
        for key in unplaced:
            workload = Workload(observer.manager.workloads.cache[key])
            created = workload.json["metadata"].get("creationTimestamp", "")
            arrivals.append((workload.reserved_at, created, key))
            self._has_queue = self._has_queue or queue_entry_of(workload) is not None
        # Placement must know where groups run before it places their other jobs.
        self._expect(key for key in observer.grouped_workloads() if key not in unplaced)
        self._expect(key for *_, key in sorted(arrivals))

    def note_seen(self, key: ObjectKey) -> None:
        """The scheduler has been told of that Workload, or its reconcile has failed."""
        self._awaited.discard(key)
        if not self._awaited:
            self._all_seen.set()

    async def wait(self) -> None:
        """Workers and running jobs are awaited only if some job was queued for room."""
        await self._wait_for_reconciles()
        if not self._has_queue:
            return
        fleet = self._observer.fleet
        with anyio.move_on_after(WORKERS_SECONDS):
            await fleet.wait_until_settled()
        if silent := sorted(filter(fleet.is_settling, fleet.workers)):
            log.warning("Placing jobs without the workers that have not answered", clusters=silent)
        self._expect(self._observer.workloads_with_workers())
        await self._wait_for_reconciles()

    def _expect(self, keys: Iterable[ObjectKey]) -> None:
        for key in keys:
            self._awaited.add(key)
            self._enqueue(key)

    async def _wait_for_reconciles(self) -> None:
        """For as long as they make progress."""
        while left := len(self._awaited):
            self._all_seen = anyio.Event()
            with anyio.move_on_after(STALLED_SECONDS):
                await self._all_seen.wait()
            if len(self._awaited) == left:
                log.warning("Placing jobs before all Workloads are reconciled", workloads=left)
                self._awaited.clear()
