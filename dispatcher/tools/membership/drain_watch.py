"""Follows a drain that the dispatcher carries out. That may take hours, so it outlasts outages.

It goes by the wall clock, which also counts the time for which a laptop sleeps.
"""

import itertools
import time
from collections.abc import Iterable

import anyio

from dispatcher.fleet.drain_rules import waits_to_grow
from dispatcher.kube.errors import ApiError, KubeError
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import Workload
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.changes import Progress, Side
from dispatcher.tools.membership.workloads import WorkerWorkloads, title_of

LONGEST_OUTAGE_SECONDS = 900
PAUSES = Backoff(first=0.2, longest=5)


class DrainWatch:
    def __init__(
        self, manager: Side, workloads: WorkerWorkloads, progress: Progress, cordon: Cordon
    ) -> None:
        self._manager = manager
        self._workloads = workloads
        self._worker = workloads.worker
        self._progress = progress
        self._cordon = cordon
        self._skew = 0.0
        self._remaining: list[Workload] = []
        self._running: dict[str, int] = {}
        """By UID, the attempt in which each job was seen on the worker."""

    async def begin(self, before: Iterable[Workload] = ()) -> list[Workload]:
        """Returns what is on the worker. `before` is what was, before the deadline was stored."""
        self._running = _attempts_of(before)
        self._skew = await self._manager.client.time() - time.time()
        await self._list()
        if self._remaining:
            self._announce()
        return self._remaining

    async def wait(self, timeout: float) -> list[Workload]:
        """Returns what is left `timeout` seconds after the deadline, or after now if later."""
        began, rounds = self._now(), itertools.count(1)
        while self._remaining:
            now, deadline = self._now(), max(began, self._cordon.deadline or began)
            if now >= deadline + timeout:
                self._progress.note("the drain goes on. `dispatcher explain` says why a job stays")
                break
            await anyio.sleep(min(deadline + timeout - now, PAUSES.delay(next(rounds))))
            await self._look_despite_outages()
        return self._remaining

    async def _look_despite_outages(self) -> None:
        give_up = anyio.current_time() + LONGEST_OUTAGE_SECONDS
        for failures in itertools.count(1):
            try:
                await self._look()
            except KubeError as error:
                is_refused = isinstance(error, ApiError) and error.is_refusal
                if is_refused or anyio.current_time() >= give_up:
                    self._progress.note("the drain goes on. To follow it, run this without --grace")
                    raise
                if failures == 1:
                    self._progress.note(f"cannot read the manager; will retry: {error}")
            else:
                return
            await anyio.sleep(PAUSES.delay(failures))

    async def _look(self) -> None:
        cluster = await self._manager.client.find(
            api.MULTIKUEUE_CLUSTERS, ObjectKey("", self._worker)
        )
        cordon = Cordon.on(cluster) if cluster else None
        if cordon and require_valid(cordon).deadline is not None:
            if cordon != self._cordon:
                self._cordon = cordon
                self._announce()
            if cordon.is_due(self._now()) or not await self._still_has(self._remaining[0]):
                await self._list()
            return
        await self._list()
        if cluster or self._remaining:  # otherwise the worker has left
            raise ConfigurationError(f"the drain of {self._worker} was called off")

    async def _still_has(self, workload: Workload) -> bool:
        """While it does, it is not empty, and there is no need to list all Workloads."""
        found = await self._manager.client.find(api.WORKLOADS, workload.key)
        return found is not None and self._workloads.includes(Workload(found))

    async def _list(self) -> None:
        workloads = list(map(Workload, (await self._manager.client.list(api.WORKLOADS)).items))
        for each in workloads:
            if each.attempt > self._running.get(each.uid, each.attempt):
                self._progress.tell(f"{title_of(each)} evicted")
        self._remaining = [each for each in workloads if self._workloads.includes(each)]
        self._running = _attempts_of(self._remaining)

    def _announce(self) -> None:
        cordon, worker = self._cordon, self._worker
        which = "all jobs" if cordon.force else "the jobs that may move"
        ends = "ended" if cordon.is_due(self._now()) else "ends"
        self._progress.tell(cordon.with_reason(f"the grace for {worker} {ends} at {cordon.when}"))
        self._progress.note(
            f"from then on the dispatcher evicts {which}, even if this command has stopped. "
            f"`dispatcher uncordon {worker}` calls that off, and --grace sets another time"
        )

    def _now(self) -> float:
        """By the manager's clock."""
        return time.time() + self._skew


def _attempts_of(workloads: Iterable[Workload]) -> dict[str, int]:
    running = (each for each in workloads if each.is_admitted or waits_to_grow(each))
    return {each.uid: each.attempt for each in running if not (each.eviction or each.is_follower)}


def require_valid(cordon: Cordon) -> Cordon:
    if cordon.problem:
        raise ConfigurationError(
            f"nothing is evicted, as the MultiKueueCluster's {cordon.problem}. "
            "Correct that, or uncordon the worker and drain it again"
        )
    return cordon
