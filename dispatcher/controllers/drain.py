"""Carries out a drain that has a deadline: tells the jobs' owners, and evicts once it is due.

The deadline is on the MultiKueueCluster, so the drain outlasts the command that began it, and any
leader. It stands until the worker is uncordoned. Notices are written apart from the rounds, since
thousands of them take minutes.
"""

import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import anyio
import structlog

from dispatcher.controllers.monitoring.events import REMIND_SECONDS
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.drain_rules import (
    RUN_BY_ANOTHER,
    DrainedJob,
    awaits_eviction,
    causes_to_stay,
    own_check,
    waits_to_grow,
)
from dispatcher.fleet.fleet import Fleet
from dispatcher.kube.errors import ApiError, Conflict, NotFound
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, keys, names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

RECHECK_SECONDS = 30  # not every change that lets another worker hold a job is announced
_SOON_SECONDS = 1  # one round serves all the jobs that have changed meanwhile
_NO_OTHER_WORKER = "no other worker is known to be able to hold it"


@dataclass(frozen=True, slots=True)
class DrainNotice:
    worker: str
    attempt: tuple[str, int]
    """The Workload's UID, and its attempt."""
    cordon: Cordon | None = None
    """None once the drain is called off."""
    fate: str = ""
    """What becomes of the job, as a sentence."""

    @property
    def message(self) -> str:
        """The reason comes last, as it may be long enough to be clipped."""
        if not self.cordon:
            return f'The drain of "{self.worker}" is called off, so it will not evict the job'
        reason = f" Reason: {self.cordon.reason}" if self.cordon.reason else ""
        return f'Worker "{self.worker}" is being drained. {self.fate}{reason}'

    @property
    def annotations(self) -> dict[str, str]:
        """For `status` and `explain`, whose user may not be allowed to read the worker's own."""
        place = {names.CLUSTER: self.worker, names.ATTEMPT: str(self.attempt[1])}
        return place | (self.cordon.as_annotations() if self.cordon else {})


class _Delivery(NamedTuple):
    notice: DrainNotice
    at: float


class DrainNotifier:
    """Delivers each job's notice when it is new, and again before its event expires."""

    def __init__(self, deliver: Callable[[ObjectKey, DrainNotice], Awaitable[bool]]) -> None:
        """`deliver` returns False if it should be tried again."""
        self._deliver = deliver
        self._notices: dict[ObjectKey, DrainNotice] = {}
        self._delivered: dict[ObjectKey, _Delivery] = {}
        self._changed = anyio.Event()

    def post(self, worker: str, notices: dict[ObjectKey, DrainNotice]) -> None:
        """They replace all earlier ones about that worker."""
        others = {key: each for key, each in self._notices.items() if each.worker != worker}
        self._notices = others | notices
        self._changed.set()

    def call_off(self, worker: str) -> None:
        for key, notice in self._notices.items():
            if notice.worker == worker:
                self._notices[key] = DrainNotice(worker, notice.attempt)
        self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed = anyio.Event()
            self._delivered = {k: d for k, d in self._delivered.items() if k in self._notices}
            for key in list(self._notices):
                await self._deliver_if_due(key)
            with anyio.move_on_after(RECHECK_SECONDS if self._notices else None):
                await self._changed.wait()

    async def _deliver_if_due(self, key: ObjectKey) -> None:
        notice, last, now = self._notices.get(key), self._delivered.get(key), anyio.current_time()
        if not notice or (last and last.notice == notice and now < last.at + REMIND_SECONDS):
            return
        self._delivered.pop(key, None)  # even a failure may have written one of its two events
        if await self._deliver(key, notice):
            self._delivered[key] = _Delivery(notice, now)
            if not notice.cordon and self._notices.get(key) == notice:
                del self._notices[key]


@dataclass(frozen=True, slots=True)
class _PlacerDestinations:
    fleet: Fleet
    workloads: WorkloadController

    async def workers(self) -> Collection[str]:
        return self.fleet.workers.keys()

    async def why_none(self, job: DrainedJob, avoiding: Collection[str] = ()) -> str | None:
        key = job.workload.key
        could_hold = await self.workloads.could_hold_elsewhere(key, avoiding, for_certain=True)
        return None if could_hold else _NO_OTHER_WORKER

    async def may_get(self, job: DrainedJob, avoiding: Collection[str]) -> bool:
        return await self.workloads.could_hold_elsewhere(job.workload.key, avoiding)


class DrainController:
    def __init__(
        self,
        configuration: Configuration,
        observer: Observer,
        workloads: WorkloadController,
        deliver: Callable[[Workload, DrainNotice], Awaitable[bool]],
    ) -> None:
        self._configuration = configuration
        self._observer = observer
        self._manager = observer.manager
        self._destinations = _PlacerDestinations(observer.fleet, workloads)
        self._deliver = deliver
        self._notifier = DrainNotifier(self._deliver_if_current)
        self._queue = WorkQueue("cluster", self._reconcile)
        self._draining: set[str] = set()

    async def run(self) -> None:
        clusters, workloads = self._manager.clusters.cache, self._manager.workloads.cache
        with (
            clusters.changed.connected(self._on_cluster),
            workloads.changed.connected(self._on_workload),
            self._observer.fleet.worker_changed.connected(self._on_worker),
        ):
            for key in clusters:
                self._queue.add(key.name)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._notifier.run)
                await self._queue.run()

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        if not (old and new) or annotations_of(old) != annotations_of(new):
            self._queue.add(ObjectKey.of(new or old or {}).name)

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        """A job may have been on its way when the cordon was set."""
        worker = _where_it_runs(Workload(new)) if new and self._draining else None
        if worker in self._draining and not (old and _where_it_runs(Workload(old)) == worker):
            self._queue.add_after(worker, _SOON_SECONDS)

    def _on_worker(self, name: str) -> None:
        """It may hold jobs that had to stay, as when a new process has only now read it."""
        worker = self._observer.fleet.workers.get(name)
        if worker and worker.is_connected and worker.is_settled:
            for each in self._draining - {name}:
                self._queue.add_after(each, _SOON_SECONDS)

    async def _reconcile(self, worker: str) -> None:
        cluster = self._manager.clusters.cache.get(ObjectKey("", worker))
        if not (cordon := _drain_of(cluster)):
            self._draining.discard(worker)
            if cluster and not _is_dead(cluster):
                self._notifier.call_off(worker)
            else:  # its jobs move at once, and other events say so
                self._notifier.post(worker, {})
            return
        assert cordon.deadline is not None
        self._draining.add(worker)
        now = time.time()
        is_due = cordon.is_due(now)
        self._queue.add_after(worker, RECHECK_SECONDS)
        if not is_due:
            self._queue.add_after(worker, cordon.deadline - now)

        ours, others = await self._running_on(worker)
        # Until it is due, the fleet may change. The notices allow for that.
        destinations = self._destinations if is_due else None
        causes = {} if cordon.force else await causes_to_stay(ours, destinations, set())
        fates = [(each, fate_of_staying(cordon, RUN_BY_ANOTHER)) for each in others]
        leaving = []
        for each in ours:
            if cause := causes.get(each.workload.uid):
                fates.append((each.workload, fate_of_staying(cordon, cause)))
            else:  # also once it is due, so that a job which an uncordon saves is told
                fates.append((each.workload, fate_of_leaving(cordon, each)))
                leaving.append(each)
        notices = {w.key: DrainNotice(worker, (w.uid, w.attempt), cordon, f) for w, f in fates}
        self._notifier.post(worker, notices)
        if leaving and is_due:
            await self._evict(worker, cordon, leaving)

    async def _running_on(self, worker: str) -> tuple[list[DrainedJob], list[Workload]]:
        """Of the jobs behind our checks, those that we run, and those that MultiKueue does."""
        ours, others = [], []
        for key in sorted(set(self._observer.workloads_on(worker))):
            if not self._observer.first_worker_of(key):  # it has finished, or is gone
                continue
            await anyio.lowlevel.checkpoint()
            observed = self._observer.observe(key, RetryState(), lambda _: None)
            workload, check = observed.workload, observed.check
            if not (workload and check and awaits_eviction(workload, check)):
                continue
            if _where_it_runs(workload) != worker:
                continue
            if not own_check(worker, workload, [check.name], self._configuration):
                others.append(workload)
            elif observed.job:  # without it, we cannot tell whether it asks to stay
                ours.append(DrainedJob(workload, check.name, observed.job.json))
        return ours, others

    async def _evict(self, worker: str, cordon: Cordon, jobs: list[DrainedJob]) -> None:
        clusters, key = self._manager.clusters, ObjectKey("", worker)
        # An eviction cannot be taken back, and the cache may have yet to hear of an uncordon.
        if _drain_of(await self._manager.client.find(api.MULTIKUEUE_CLUSTERS, key)) != cordon:
            return
        for each in jobs:
            if _drain_of(clusters.cache.get(key)) != cordon:
                return
            about = {"workload": str(each.workload.key), "cluster": worker}
            try:
                await self._manager.write_workload(each.eviction(worker, cordon))
            except (Conflict, NotFound):
                self._queue.add_after(worker, _SOON_SECONDS)
            except ApiError as error:  # the other jobs must still leave
                log.warning("Cannot evict a job for a drain", error=str(error), **about)
            else:
                log.info("Evicted a job for a drain", **about)

    async def _deliver_if_current(self, key: ObjectKey, notice: DrainNotice) -> bool:
        """A job that has left since the last round needs no notice."""
        if not (found := self._manager.workloads.cache.get(key)):
            return True
        workload = Workload(found)
        is_same = (workload.uid, workload.attempt) == notice.attempt
        has_left = not is_same or _where_it_runs(workload) != notice.worker
        return has_left or await self._deliver(workload, notice)


def fate_of_staying(cordon: Cordon, cause: str) -> str:
    return f"It may go out of service from {cordon.when}. The job stays for now: {cause}."


def fate_of_leaving(cordon: Cordon, job: DrainedJob) -> str:
    evicted = f"If the job still runs at {cordon.when}, it is evicted"
    if cordon.force:
        return f"{evicted}, and loses its progress."
    who = "each job of its group" if job.group else "it"
    return f"{evicted} and starts again from its beginning, if another worker could hold {who}."


def _drain_of(cluster: Json | None) -> Cordon | None:
    cordon = Cordon.on(cluster) if cluster and not _is_dead(cluster) else None
    return cordon if cordon and cordon.deadline is not None else None


def _is_dead(cluster: Json) -> bool:
    return keys.is_yes(annotations_of(cluster), names.DEAD)


def _where_it_runs(workload: Workload) -> str | None:
    is_ready = any(each.state == CheckState.READY for each in workload.checks)
    is_over = workload.finish or workload.eviction
    return workload.cluster_name if (is_ready or waits_to_grow(workload)) and not is_over else None
