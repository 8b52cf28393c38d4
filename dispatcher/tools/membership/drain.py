"""Moves a worker's jobs elsewhere.

Without a grace period, this evicts them itself. With one, it stores a deadline and only watches:
the dispatcher evicts, so that owners are told the truth whatever becomes of this process.
"""

import itertools
import math
from collections.abc import Collection
from contextlib import suppress

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.plugins import handles_for
from dispatcher.fleet.drain_rules import (
    RUN_BY_ANOTHER,
    DrainedJob,
    awaits_eviction,
    causes_to_stay,
    own_check,
)
from dispatcher.fleet.live import LiveFleet
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Conflict, KubeError, NotFound
from dispatcher.kube.meta import timestamp
from dispatcher.kube.owners import kind_named
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.namespaces import UPDATE_ROLE
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Scheduler
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.changes import Progress, Side
from dispatcher.tools.membership.cordon import cordon_with
from dispatcher.tools.membership.drain_watch import PAUSES, DrainWatch, require_valid
from dispatcher.tools.membership.multikueue_config import MultiKueueConfigs
from dispatcher.tools.membership.workloads import (
    WorkerWorkloads,
    title_of,
)
from dispatcher.wasm import WasmFactory

_MOST_NAMED = 3
_CANNOT_TELL = "cannot tell whether another worker could hold it"


class Drain:
    def __init__(
        self,
        manager: Side,
        workloads: WorkerWorkloads,
        progress: Progress,
        *,
        force: bool,
        grace: float | None = None,
        reason: str | None = None,
    ) -> None:
        """Without a `grace` or a `reason`, the stored one stands."""
        self._manager = manager
        self._workloads = workloads
        self._worker = workloads.worker
        self._progress = progress
        self._force = force
        self._grace = grace
        self._reason = reason
        self._our_checks: Collection[str] = ()
        self._staying_groups: set[ObjectKey] = set()
        self._handled: set[str] = set()  # by UID: a job that comes back is not evicted again

    async def run(self, timeout: float) -> list[Workload]:
        """Returns what is still there `timeout` seconds after the grace. 0 means no limit."""
        # With --grace or --force, the dispatcher may evict jobs before we list them.
        is_sudden = self._grace is not None or self._force
        before = await self._workloads.unfinished(self._manager.client) if is_sudden else []
        cordon = await self._cordon()
        configs = await MultiKueueConfigs.read(self._manager, self._workloads.configuration)
        self._our_checks = configs.our_checks
        if cordon.deadline is None:
            remaining = await self._evict_all(cordon, timeout or math.inf)
        else:
            remaining = await self._watch(cordon, before, timeout or math.inf)
        if not remaining:
            self._progress.tell(f"{self._worker} drained")
        return [] if self._progress.dry_run else remaining

    async def _cordon(self) -> Cordon:
        client, given = self._manager.client, dict[str, str | None]()
        if self._reason is not None:
            given[names.CORDON_REASON] = self._reason or None
        if self._grace is not None:
            given[names.DRAIN_DEADLINE] = timestamp(await client.time() + self._grace)
            given[names.DRAIN_FORCE] = "true" if self._force else None
        elif self._force:
            cluster = await client.find(api.MULTIKUEUE_CLUSTERS, ObjectKey("", self._worker))
            if cluster and (stored := Cordon.on(cluster)) and stored.deadline is not None:
                given[names.DRAIN_FORCE] = "true"
        return require_valid(await cordon_with(self._manager, self._worker, given, self._progress))

    async def _evict_all(self, cordon: Cordon, timeout: float) -> list[Workload]:
        deadline, rounds = anyio.current_time() + timeout, itertools.count(1)
        while remaining := await self._workloads.unfinished(self._manager.client):
            await self._evict([w for w in remaining if w.uid not in self._handled], cordon)
            if self._progress.dry_run or (left := deadline - anyio.current_time()) <= 0:
                break
            await anyio.sleep(min(left, PAUSES.delay(next(rounds))))
        return remaining

    async def _evict(self, workloads: list[Workload], cordon: Cordon) -> None:
        for each in await self._leaving(workloads, "stays", force=self._force):
            with suppress(Conflict, NotFound):  # the next round sees what became of it
                if not self._progress.dry_run:
                    write = each.eviction(self._worker, cordon)
                    await self._manager.client.apply(
                        api.WORKLOADS, write.body, manager=write.manager, subresource="status"
                    )
                self._progress.tell(f"{title_of(each.workload)} evicted")
                self._handled.add(each.workload.uid)

    async def _watch(
        self, cordon: Cordon, before: list[Workload], timeout: float
    ) -> list[Workload]:
        watch = DrainWatch(self._manager, self._workloads, self._progress, cordon)
        if remaining := await watch.begin(before):
            # The dispatcher decides, and may know more about the other workers.
            leaving = await self._leaving(remaining, "may stay", force=cordon.force)
            if not self._progress.dry_run:
                return await watch.wait(timeout)
            for each in leaving:
                self._progress.tell(f"{title_of(each.workload)} evicted at {cordon.when}")
        return remaining

    async def _leaving(
        self, workloads: list[Workload], stays: str, *, force: bool
    ) -> list[DrainedJob]:
        """Those to evict. It names the others that run, and says why each `stays`."""
        configuration, running = self._workloads.configuration, []
        for workload in workloads:
            check = own_check(self._worker, workload, self._our_checks, configuration)
            if not check:
                self._skip(workload, f"{stays}: going by the settings, {RUN_BY_ANOTHER}")
            elif awaits_eviction(workload, check):
                job = None if force else await self._job_of(workload)
                running.append(DrainedJob(workload, check.name, job))
        if force:
            return running
        others = LiveDestinations(self._manager.client.rest_config, configuration, self._worker)
        causes = await causes_to_stay(running, others, self._staying_groups)
        for each in running:
            if cause := causes.get(each.workload.uid):
                self._skip(each.workload, f"{stays}: {cause}; --force evicts it")
        return [each for each in running if each.workload.uid not in causes]

    def _skip(self, workload: Workload, why: str) -> None:
        self._progress.tell(f"{title_of(workload)} {why}")
        self._handled.add(workload.uid)

    async def _job_of(self, workload: Workload) -> Json | None:
        if not (owner := workload.owner):
            return None
        kind = kind_named(owner.api_version, owner.kind)
        return await self._manager.client.find(kind, ObjectKey(workload.key.namespace, owner.name))


class LiveDestinations:
    """Asks placement whether a job has another worker to go to. It reads the fleet only once."""

    def __init__(self, manager: RestConfig, configuration: Configuration, leaving: str) -> None:
        self._manager = manager
        self._options = Options(configuration)
        self._leaving = leaving
        self._profiles: list[str] = []
        self._view: tuple[LiveFleet, Scheduler] | str | None = None

    async def workers(self) -> Collection[str]:
        self._view = self._view or await self._read()
        return () if isinstance(self._view, str) else self._view[1].snapshot.workers.keys()

    async def may_get(self, job: DrainedJob, avoiding: Collection[str]) -> bool:
        self._view = self._view or await self._read()
        if isinstance(self._view, str):
            return True
        fleet, scheduler = self._view
        request = fleet.request_of(job.workload, job.job)
        await fleet.look_up_needs([request], [scheduler])
        return scheduler.could_fit(request, {self._leaving, *avoiding})

    async def why_none(self, job: DrainedJob, avoiding: Collection[str] = ()) -> str | None:
        self._view = self._view or await self._read()
        if isinstance(self._view, str):
            return f"{_CANNOT_TELL}: {self._view}; --grace 0 has the dispatcher decide"
        fleet, scheduler = self._view
        request, leaving = fleet.request_of(job.workload, job.job), {self._leaving, *avoiding}
        await fleet.look_up_needs([request], [scheduler])
        if scheduler.could_fit(request, leaving, for_certain=True):
            return None
        answers = scheduler.snapshot.needs
        if possible := scheduler.possible_cluster(request, leaving):
            if answers.is_uncertain(request.job, possible):
                return f"{_CANNOT_TELL}: {possible} hides what the job needs. {UPDATE_ROLE}"
            return f"{_CANNOT_TELL}: their quota is hidden, or leaves out a resource that it needs"
        if request.profile and request.profile not in self._profiles:
            return f"its placement profile, {request.profile}, is not in the settings"
        others = [name for name in request.clusters if name not in leaving]
        causes = [f"{n}: {request.excluded[n]}" for n in others if n in request.excluded]
        if failed := next((n for n in others if answers.has_failed(request.job, n)), None):
            return f"{_CANNOT_TELL}: {failed} did not say whether it has what the job needs"
        missing = answers.missing_for(request.job)
        causes += [f"{n}: lacks {missing[n][0]}" for n in others if n in missing]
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
