"""One chaos run, on a sandbox that is already up."""

import math
import shutil
import traceback
from contextlib import suppress
from functools import partial
from itertools import count

import anyio

from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue.names import ON_WORKER_LOST, PREFERRED_CLUSTERS
from dispatcher.sandbox.manifests import FOREVER, RUN_SECONDS
from tests.chaos.faults import Faults
from tests.chaos.history import MANAGER
from tests.chaos.judge import judge, surplus
from tests.chaos.replicas import Replicas
from tests.chaos.report import Report
from tests.chaos.script import Fault, Job, Kind, write_script
from tests.chaos.watcher import Watcher
from tests.support.fleet import Fleet, Worker
from tests.support.waiting import eventually

WORKERS = ("worker1", "worker2", "worker3")
_WORKER_CPU = "12"  # enough at most times, but not while the other workers are away
_PHASE_LIMIT_SECONDS = 120
_BACKLOG = 15  # a slow machine gets calm between rounds, until no more jobs than this are left
_STALL_SECONDS = 90
_CLEAN_UP_LIMIT_SECONDS = 60
_PROGRESS_SECONDS = 10


async def run_chaos(sandbox, *, jobs, seed, evidence, progress=lambda _: None):
    """Returns a `Report`. If that has problems, the folder `evidence` has logs and histories."""
    script = write_script(jobs, WORKERS, seed)
    clients = {
        each.name: each.client for each in (sandbox.manager, *map(sandbox.workers.get, WORKERS))
    }
    async with (
        Fleet.carve(sandbox, *(Worker(name, cpu=_WORKER_CPU) for name in WORKERS)) as fleet,
        Watcher.start(clients, fleet.namespace) as watcher,
    ):
        run = _Run(fleet, watcher, seed, progress)
        report = await run.play(script)
        if report.problems:
            run.keep_evidence(report, evidence)
        return report


class _Run:
    def __init__(self, fleet, watcher, seed, progress):
        self._fleet = fleet
        self._watcher = watcher
        self._replicas = Replicas(fleet)
        self._faults = Faults(fleet, self._replicas, watcher, seed)
        self._progress = progress
        self._submitted = []
        self._spare_names = (f"chaos-0{number:04}" for number in count())
        self._deleting_from = math.inf

    async def play(self, script):
        watcher, faults = self._watcher, self._faults
        leaked, mishaps = [], []
        try:
            async with self._replicas.running(), anyio.create_task_group() as tasks:
                tasks.start_soon(self._show_progress)
                for each in script:
                    await self._play_round(each)
                await self._make_up_for_misses()
                await self._wait_for_jobs(all_but=0)
                leaked = await self._wind_down()
                tasks.cancel_scope.cancel()
        except Exception:  # the logs say why, and would go with the sandbox
            mishaps.append(f"the run was cut short:\n{traceback.format_exc()}")
        verdict = self._judge()
        mishaps += self._replicas.crashes
        return Report(len(self._submitted), verdict, faults.counts, leaked, watcher.gaps, mishaps)

    def keep_evidence(self, report, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for log in self._fleet.sandbox.folder.glob("*.log"):
            shutil.copy(log, folder)
        for number, command in enumerate(self._replicas.commands, 1):
            (folder / f"dispatcher-{number}.log").write_text(command.output)
        for number, command in enumerate(self._faults.second_manager.commands, 1):
            (folder / f"second-manager-{number}.log").write_text(command.output)
        problems = "\n".join(report.problems)
        (folder / "report.txt").write_text(f"{report.table()}\n{problems}\n")
        (folder / "faults.txt").write_text("\n".join(self._faults.log) + "\n")
        sightings = sorted(self._watcher.sightings, key=lambda each: each.version)
        for job in self._submitted:
            if job.name in problems:
                lines = [job, *(each for each in sightings if each.job == job.name)]
                (folder / f"{job.name}.txt").write_text("".join(f"{each}\n" for each in lines))

    async def _play_round(self, round_):
        await self._wait_for_jobs(all_but=_BACKLOG)
        await self._play_phase(round_.disruptive)
        await self._wait_for_jobs(all_but=_BACKLOG)
        long_jobs = []
        with anyio.fail_after(_PHASE_LIMIT_SECONDS):
            await all_of(map(partial(self._occupy, long_jobs), self._fleet.workers.values()))
        for phase in round_.harmless:
            await self._play_phase(phase)
        await all_of(map(self._let_end, long_jobs))

    async def _play_phase(self, phase):
        with anyio.fail_after(_PHASE_LIMIT_SECONDS):
            async with anyio.create_task_group() as tasks:
                for lane in phase.lanes:
                    tasks.start_soon(self._faults.run, lane)
                for job in phase.jobs:
                    await self._submit(job)
                    await anyio.sleep(phase.submitting_seconds / len(phase.jobs))
        self._fleet.sandbox.check()
        for site in self._fleet.sites:
            site.link.requests.clear()

    async def _occupy(self, long_jobs, site):
        """Starts a job on the worker that runs until it is told to end, but is free to move."""
        running_on = {}
        while site not in running_on:
            job = await self._submit(
                Job(next(self._spare_names), seconds=FOREVER, prefers=site.name)
            )
            long_jobs.append(job)
            running_on = await eventually(partial(self._pods_of, job), timeout=_STALL_SECONDS)

    async def _let_end(self, job):
        """Wherever it runs by now. The judge names it if it never ends."""

        async def has_ended():
            script = {"metadata": {"annotations": {RUN_SECONDS: "0"}}}
            for site, [pod, *_] in (await self._pods_of(job)).items():
                await site.client.patch(PODS, ObjectKey.of(pod), script)
            return ObjectKey.of(job).name in self._watcher.ended

        with suppress(AssertionError):
            await eventually(has_ended, timeout=_STALL_SECONDS)

    async def _pods_of(self, job):
        """Those that run, by worker."""
        sites = self._fleet.workers.values()
        return {site: pods for site in sites if (pods := await site.running_pods(job))}

    async def _make_up_for_misses(self):
        """One fault can spoil another, as when the leader dies before an error reaches it.

        And on a slow machine, every evicted job may end before the dispatcher can stop it.
        """
        with anyio.fail_after(_PHASE_LIMIT_SECONDS):
            while (missed := self._faults.never_struck) or not self._judge().redispatched:
                fault = Fault(missed[0] if missed else Kind.MANAGER_EVICTION, after=0, seconds=2)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._faults.run, [fault])
                    await self._submit(Job(next(self._spare_names), seconds=8))
                    await anyio.sleep(2)

    def _judge(self):
        """Our own deletion of the jobs is left out, or they would count as lost."""
        faults = self._faults
        sightings = [
            each
            for each in self._watcher.sightings
            if each.cluster != MANAGER or each.version <= self._deleting_from
        ]
        verdict = judge(self._submitted, sightings, faults.partitions, faults.evictions)
        verdict.thrown_away |= faults.second_manager.thrown_away
        return verdict

    async def _submit(self, job):
        annotations = {
            ON_WORKER_LOST: "Wait" if job.waits else None,
            PREFERRED_CLUSTERS: job.prefers,
        }
        created = await self._fleet.submit(
            job.name,
            pods=job.pods,
            seconds=job.seconds,
            exit_code=job.exit_code,
            annotations={key: value for key, value in annotations.items() if value},
        )
        self._submitted.append(job)
        return created

    async def _wait_for_jobs(self, *, all_but):
        """Waits for as long as jobs keep ending. The judge names those that never do."""
        ended = self._watcher.ended
        with suppress(AssertionError):
            while len(self._submitted) - (before := len(ended)) > all_but:
                await eventually(lambda: len(ended) > before, timeout=_STALL_SECONDS)

    async def _wind_down(self):
        """Returns what workers hold beyond finished copies, and what outlasts its deleted job."""
        watcher, manager = self._watcher, self._fleet.manager
        await watcher.catch_up()
        leaked = await _left_after_waiting(lambda: surplus(watcher.sightings))
        self._deleting_from = watcher.version
        submitted = {job.name for job in self._submitted}
        for job in await manager.list(JOBS):
            if ObjectKey.of(job).name in submitted:
                await manager.client.delete(JOBS, job)
        leaked += await _left_after_waiting(watcher.objects_on_workers)
        await watcher.catch_up()
        return leaked

    async def _show_progress(self):
        began = anyio.current_time()
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            self._progress(
                f"{anyio.current_time() - began:4.0f} s: {len(self._submitted)} jobs "
                f"submitted, {len(self._watcher.ended)} ended, {self._faults.counts.total()} faults"
            )


async def _left_after_waiting(probe):
    """Gives its list time to empty."""
    last = []

    def is_empty(found):
        last[:] = found
        return not found

    with suppress(AssertionError):
        await eventually(probe, is_empty, timeout=_CLEAN_UP_LIMIT_SECONDS)
    return last
