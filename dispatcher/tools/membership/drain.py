"""Moves a worker's jobs elsewhere.

Setting our check to Retry is all that a drain does to a job. Kueue then evicts it, and the
dispatcher removes its copy and places it again, as after any eviction.
"""

import itertools
from collections.abc import Collection
from contextlib import suppress

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.plugins import handles_for
from dispatcher.fleet.live import LiveFleet
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Conflict, KubeError, NotFound
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.owners import kind_named
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, messages, status
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.placement import Scheduler
from dispatcher.placement.job import group_of
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.changes import Progress, Side
from dispatcher.tools.membership.cordon import set_cordon
from dispatcher.tools.membership.multikueue_config import MultiKueueConfigs
from dispatcher.tools.membership.workloads import (
    WorkerWorkloads,
    is_running,
    title_of,
    why_it_stays,
)
from dispatcher.wasm import WasmFactory

_MOST_NAMED = 3
_CANNOT_TELL = "cannot tell whether another worker could hold it"
_PAUSES = Backoff(first=0.2, longest=5)


class Drain:
    def __init__(
        self, manager: Side, workloads: WorkerWorkloads, progress: Progress, *, force: bool
    ) -> None:
        self._manager = manager
        self._workloads = workloads
        self._progress = progress
        self._force = force
        self._staying_groups: set[ObjectKey] = set()
        self._handled: set[str] = set()  # by UID: a job that comes back is not evicted again

    async def run(self, timeout: float) -> list[Workload]:
        """Returns what is still there after `timeout` seconds, of which 0 means no limit."""
        manager, workloads = self._manager, self._workloads
        deadline = anyio.current_time() + (timeout or float("inf"))
        await set_cordon(manager, workloads.worker, True, self._progress)
        our_checks = (await MultiKueueConfigs.read(manager, workloads.configuration)).our_checks
        rounds = itertools.count(1)
        while remaining := await workloads.unfinished(manager.client):
            await self._evict([w for w in remaining if w.uid not in self._handled], our_checks)
            if self._progress.dry_run:
                return []
            if (left := deadline - anyio.current_time()) <= 0:
                return remaining
            await anyio.sleep(min(left, _PAUSES.delay(next(rounds))))
        self._progress.tell(f"{workloads.worker} drained")
        return []

    async def _evict(self, workloads: list[Workload], our_checks: Collection[str]) -> None:
        running = []
        for workload in workloads:
            check = self._workloads.own_check(workload, our_checks)
            if not check:
                self._skip(workload, "going by --config, another controller runs it")
            # Otherwise it has yet to start, is leaving already, or goes with its first replica.
            elif is_running(workload, check) and not workload.is_follower:
                running.append((workload, check.name))
        causes = {} if self._force else await self._causes_to_stay([w for w, _ in running])
        for workload, check_name in running:
            if cause := causes.get(workload.uid):
                self._skip(workload, f"{cause}; --force evicts it")
                continue
            with suppress(Conflict, NotFound):  # the next round sees what became of it
                if not self._progress.dry_run:
                    await self._retry(workload, check_name)
                self._progress.tell(f"{title_of(workload)} evicted")
                self._handled.add(workload.uid)

    async def _causes_to_stay(self, workloads: list[Workload]) -> dict[str, str]:
        """By UID. A group's jobs run on one worker, so those that left would wait for the rest."""
        worker, configuration = self._workloads.worker, self._workloads.configuration
        others = Destinations(self._manager.client.rest_config, configuration, worker)
        causes, groups = {}, {}
        for workload in workloads:
            job = await self._job_of(workload)
            group = group_of(workload.key.namespace, annotations_of(job)) if job else None
            if cause := why_it_stays(workload, job) or await others.why_none(workload, job):
                causes[workload.uid] = cause
                self._staying_groups.update([group] if group else ())
            elif group:
                groups[workload.uid] = group
        return causes | {
            uid: f"another job of its group, {group.name}, stays"
            for uid, group in groups.items()
            if group in self._staying_groups
        }

    def _skip(self, workload: Workload, cause: str) -> None:
        self._progress.tell(f"{title_of(workload)} stays: {cause}")
        self._handled.add(workload.uid)

    async def _retry(self, workload: Workload, check: str) -> None:
        message = f'{messages.DISPATCHING_AGAIN}"{self._workloads.worker}" is being drained'
        write = status.set_check(workload, check, CheckState.RETRY, message)
        await self._manager.client.apply(
            api.WORKLOADS, write.body, manager=write.manager, subresource="status"
        )

    async def _job_of(self, workload: Workload) -> Json | None:
        if not (owner := workload.owner):
            return None
        kind = kind_named(owner.api_version, owner.kind)
        return await self._manager.client.find(kind, ObjectKey(workload.key.namespace, owner.name))


class Destinations:
    """Asks placement whether a job has another worker to go to. It reads the fleet only once."""

    def __init__(self, manager: RestConfig, configuration: Configuration, leaving: str) -> None:
        self._manager = manager
        self._options = Options(configuration)
        self._leaving = leaving
        self._profiles: list[str] = []
        self._view: tuple[LiveFleet, Scheduler] | str | None = None

    async def why_none(self, workload: Workload, job: Json | None) -> str | None:
        """None if another worker is known to be able to hold it, now or once it has room."""
        self._view = self._view or await self._read()
        if isinstance(self._view, str):
            return f"{_CANNOT_TELL}: {self._view}"
        fleet, scheduler = self._view
        request = fleet.request_of(workload, job)
        if scheduler.could_fit(request, [self._leaving], for_certain=True):
            return None
        if scheduler.could_fit(request, [self._leaving]):
            return f"{_CANNOT_TELL}: their quota is hidden, or leaves out a resource that it needs"
        if request.profile and request.profile not in self._profiles:
            return f"its placement profile, {request.profile}, is not in --config"
        others = (name for name in request.clusters if name != self._leaving)
        causes = [f"{n}: {request.excluded[n]}" for n in others if n in request.excluded]
        detail = request.job.problem or "; ".join(causes[:_MOST_NAMED])
        return "no other worker could hold it" + (f" ({detail})" if detail else "")

    async def _read(self) -> tuple[LiveFleet, Scheduler] | str:
        options = self._options
        try:
            handles = handles_for(options, WasmFactory())
            self._profiles, scheduler = [each.name for each in handles], Scheduler(handles)
            fleet = await LiveFleet.read(
                self._manager, options.configuration, build_registry(options), [scheduler]
            )
        except (ConfigurationError, KubeError) as error:
            return str(error)
        return fleet, scheduler
