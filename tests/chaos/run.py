"""One chaos run, on a sandbox that is already up."""

import shutil
import traceback
from contextlib import suppress

import anyio

from dispatcher.kueue.names import ON_WORKER_LOST
from tests.chaos.faults import Faults
from tests.chaos.judge import judge
from tests.chaos.replicas import Replicas
from tests.chaos.report import Report
from tests.chaos.script import SUBMITTING_SECONDS, Fault, Job, Kind, write_script
from tests.chaos.watcher import Watcher
from tests.support.fleet import Fleet, Worker
from tests.support.waiting import eventually

WORKERS = ("worker1", "worker2", "worker3")
_WORKER_CPU = "12"  # enough at most times, but not while the other workers are away
_ROUND_LIMIT_SECONDS = 120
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

    async def play(self, script):
        watcher, faults = self._watcher, self._faults
        leaked, mishaps = [], []
        try:
            async with self._replicas.running(), anyio.create_task_group() as tasks:
                tasks.start_soon(self._show_progress, sum(len(each.jobs) for each in script))
                for each in script:
                    await self._wait_for_jobs(all_but=_BACKLOG)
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
        problems = "\n".join(report.problems)
        (folder / "report.txt").write_text(f"{report.table()}\n{problems}\n")
        (folder / "faults.txt").write_text("\n".join(self._faults.log) + "\n")
        sightings = sorted(self._watcher.sightings, key=lambda each: each.version)
        for job in self._submitted:
            if job.name in problems:
                lines = [job, *(each for each in sightings if each.job == job.name)]
                (folder / f"{job.name}.txt").write_text("".join(f"{each}\n" for each in lines))

    async def _play_round(self, round_):
        is_over = anyio.Event()
        with anyio.fail_after(_ROUND_LIMIT_SECONDS):
            async with anyio.create_task_group() as spares:
                spares.start_soon(self._feed_faults, is_over)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._submit_all, round_.jobs)
                    for lane in round_.lanes:
                        tasks.start_soon(self._faults.run, lane)
                is_over.set()
        self._fleet.sandbox.check()
        for site in self._fleet.sites:
            site.link.requests.clear()

    async def _submit_all(self, jobs):
        for job in jobs:
            await self._submit(job)
            await anyio.sleep(SUBMITTING_SECONDS / len(jobs))

    async def _feed_faults(self, is_over):
        """A fault that has yet to strike gets spare jobs, or a slow machine could miss it."""
        await anyio.sleep(SUBMITTING_SECONDS)
        while not is_over.is_set():
            if self._faults.lacks_a_victim:
                await self._submit_spare(seconds=3)
            with anyio.move_on_after(1):
                await is_over.wait()

    async def _make_up_for_misses(self):
        """One fault can spoil another, as when the leader dies before an error reaches it.

        And on a slow machine, every evicted job may end before the dispatcher can stop it.
        """
        with anyio.fail_after(_ROUND_LIMIT_SECONDS):
            while (missed := self._faults.never_struck) or not self._judge().redispatched:
                fault = Fault(missed[0] if missed else Kind.MANAGER_EVICTION, after=0, seconds=2)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._faults.run, [fault])
                    await self._submit_spare(seconds=8)
                    await anyio.sleep(2)

    def _judge(self):
        return judge(self._submitted, self._watcher.sightings, self._faults.partitions)

    async def _submit_spare(self, seconds):
        await self._submit(Job(f"chaos-0{len(self._submitted):04}", seconds=seconds))

    async def _submit(self, job):
        await self._fleet.submit(
            job.name,
            pods=job.pods,
            seconds=job.seconds,
            exit_code=job.exit_code,
            annotations={ON_WORKER_LOST: "Wait"} if job.waits else {},
        )
        self._submitted.append(job)

    async def _wait_for_jobs(self, *, all_but):
        """Waits for as long as jobs keep ending. The judge names those that never do."""
        ended = self._watcher.ended
        with suppress(AssertionError):
            while len(self._submitted) - (count := len(ended)) > all_but:
                await eventually(lambda: len(ended) > count, timeout=_STALL_SECONDS)

    async def _wind_down(self):
        """Gives the workers time to empty, and returns what they still hold."""
        watcher = self._watcher
        with suppress(AssertionError):
            await eventually(
                watcher.objects_on_workers, lambda left: not left, timeout=_CLEAN_UP_LIMIT_SECONDS
            )
        leaked = await watcher.objects_on_workers()
        await watcher.catch_up()
        return leaked

    async def _show_progress(self, total):
        began = anyio.current_time()
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            self._progress(
                f"{anyio.current_time() - began:4.0f} s: {len(self._submitted)} of {total} jobs "
                f"submitted, {len(self._watcher.ended)} ended, {self._faults.counts.total()} faults"
            )
