"""The measurements. Each has a stub and a dispatcher of its own, and fills in plain JSON."""

import math
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import anyio

from benchmarks.scale.program import Failure, Program
from benchmarks.scale.rig import Rig
from benchmarks.scale.traffic import summary, total
from dispatcher.kube.resources import Json
from dispatcher.kube.watch import WATCH_SECONDS

IN_FLIGHT = 100
PACE = 120
"""Jobs a second where the dispatcher is compared with the bare loop: ten million a day."""
SLOTS_WHEN_FULL = 10


@dataclass(frozen=True)
class Sizes:
    fleets: Sequence[int] = (10, 100, 500)
    held: Sequence[int] = (1_000, 10_000, 100_000)
    workers: int = 10
    jobs: int = 2_000
    running: int = 10_000
    waiting: int = 10_000
    quiet_seconds: float = 65
    """Longer than the period of the dispatcher's garbage collection."""
    calm_seconds: float = 1
    """Without work for this long, the dispatcher is taken to be at rest."""
    profile: Path | None = None


async def fleet(sizes: Sizes, results: Json) -> None:
    """Jobs as fast as they are taken, on fleets of each size."""
    for workers in sizes.fleets:
        async with _with_room(workers, sizes.jobs) as rig:
            dispatcher = rig.start_dispatcher()
            await rig.until_calm(sizes.calm_seconds)
            idle = dispatcher.resident_bytes
            run = await run_jobs(rig, dispatcher, sizes, f"{workers} workers")
            results[str(workers)] = run | {"idle_bytes": idle}


async def floor(sizes: Sizes, results: Json) -> None:
    """Both at one pace: CPU for each job falls as load rises, and the stub would limit only one."""
    async with _with_room(sizes.workers, sizes.jobs) as rig:
        dispatcher = rig.start_dispatcher()
        await rig.until_calm(sizes.calm_seconds)
        results["dispatcher"] = await run_jobs(rig, dispatcher, sizes, "paced dispatcher", PACE)
    async with _with_room(sizes.workers, sizes.jobs) as rig:
        bare_loop = await rig.start_bare_loop()
        results["bare_loop"] = await run_jobs(rig, bare_loop, sizes, "paced bare loop", PACE)


async def held(sizes: Sizes, results: Json) -> None:
    """Jobs beside Workloads of which a tenth run, and the rest are queued or finished."""
    for count in sizes.held:
        running = count // 10
        queued = (count - running) // 2
        states = {"running": running, "queued": queued, "finished": count - running - queued}
        async with _with_room(sizes.workers, max(sizes.held) // 10 + sizes.jobs) as rig:
            for state, share in states.items():
                await rig.control("seed", state=state, count=share)
            dispatcher = rig.start_dispatcher()
            await rig.until_calm(sizes.calm_seconds)
            results[str(count)] = await run_jobs(rig, dispatcher, sizes, f"{count} held")


async def restart(sizes: Sizes, results: Json) -> None:
    """One dispatcher idles and stops. The next finds running jobs, and one that is new."""
    async with _with_room(sizes.workers, sizes.running) as rig:
        first = rig.start_dispatcher()
        await rig.until_calm(sizes.calm_seconds)
        idle = first.resident_bytes
        await first.stop()
        await rig.control("seed", state="running", count=sizes.running)
        await rig.control("reset")
        await rig.control("submit", count=1, in_flight=1)
        second = rig.start_dispatcher()
        async with _profiled(second, sizes, "restart"):
            progress = await rig.until(started=1)
            await rig.until_calm(sizes.calm_seconds)
        results |= {
            "workers": sizes.workers,
            "running": sizes.running,
            "seconds": progress["last_dispatch"] - second.began,
            "cpu_seconds": second.cpu_seconds,
            "idle_bytes": idle,
            "bytes_a_job": (second.resident_bytes - idle) / sizes.running,
        }
        # Events and garbage collection come later than rest.
        end = progress["last_dispatch"] + sizes.quiet_seconds
        await anyio.sleep(max(end - time.monotonic(), 0))
        results["writes"] = (await rig.progress())["writes_for_old_jobs"]


async def waiting(sizes: Sizes, results: Json) -> None:
    """The dispatcher finds jobs for a full fleet and comes to rest. Then one job ends."""
    running = sizes.workers * SLOTS_WHEN_FULL
    async with Rig.start(sizes.workers, SLOTS_WHEN_FULL) as rig:
        await rig.control("seed", state="running", count=running)
        await rig.control("seed", state="reserved", count=sizes.waiting)
        dispatcher = rig.start_dispatcher()
        # Longer than a check's message is held back, and than a queue's usage is.
        calm = 6 * sizes.calm_seconds
        async with _profiled(dispatcher, sizes, "waiting, until at rest"):
            await rig.until_calm(calm)
        if (written := (await rig.progress())["jobs_written"]) < sizes.waiting:
            raise Failure(f"it came to rest with a record for {written} of {sizes.waiting} jobs")
        settling = {
            "seconds": time.monotonic() - dispatcher.began - calm,
            "cpu_seconds": dispatcher.cpu_seconds,
            "cycles": await rig.cycles(),
            "mirrors": (await rig.progress())["refused_mirrors"],
            "requests": summary(await rig.requests()),
        }
        await rig.control("reset")
        async with _profiled(dispatcher, sizes, "waiting, at rest"):
            began, cpu = time.monotonic(), dispatcher.cpu_seconds
            await anyio.sleep(sizes.quiet_seconds)
            share = (dispatcher.cpu_seconds - cpu) / (time.monotonic() - began)
        results |= {
            "workers": sizes.workers,
            "waiting": sizes.waiting,
            # Read only now, since events come later than rest.
            "settling": settling | await rig.control("cost_of_waiting", first=running),
            "share_of_a_core": share,
            "quiet_requests": summary(await rig.requests()),
            "resident_bytes": dispatcher.resident_bytes,
        }
        results["freed_slot"] = await free_a_slot(rig, 2 * sizes.calm_seconds)


async def free_a_slot(rig: Rig, calm_seconds: float) -> Json:
    cycles = await rig.cycles()
    await rig.control("reset")
    await rig.control("finish", worker=0, count=1)
    await rig.until(finished=1, started=1)
    await rig.until_calm(calm_seconds)
    work = [each for each in await rig.requests() if each.is_work]
    return {"cycles": await rig.cycles() - cycles, "requests": total(work)}


def _with_room(workers: int, jobs: int) -> AbstractAsyncContextManager[Rig]:
    """Scores are whole percents, so with far more room they tie, and one worker gets every job."""
    return Rig.start(workers, slots=4 * math.ceil(jobs / workers))


async def run_jobs(
    rig: Rig, program: Program, sizes: Sizes, label: str, rate: float | None = None
) -> Json:
    """A tenth as many go first, so that connections are open and code is loaded."""
    jobs, warm_up = sizes.jobs, max(math.ceil(sizes.jobs / 10), rig.workers)
    await rig.control("reset")
    await rig.control("submit", count=warm_up, in_flight=IN_FLIGHT, rate=rate)
    await rig.until(started=warm_up)
    async with _profiled(program, sizes, label):
        await rig.control("reset")
        began, resident = time.monotonic(), program.resident_bytes
        cpu, stub_cpu = program.cpu_seconds, rig.stub.cpu_seconds
        await rig.control("submit", count=jobs, in_flight=IN_FLIGHT, rate=rate)
        progress = await rig.until(started=jobs)
        cpu, stub_cpu = program.cpu_seconds - cpu, rig.stub.cpu_seconds - stub_cpu
        requests = await rig.requests()
    to_workers = [each for each in requests if each.is_for_worker]
    seconds = progress["last_start"] - began
    polls = total(each for each in to_workers if each.is_upkeep and each.verb != "watch")
    # A run may be over before the first watch is renewed, so it is charged the long-run rate.
    renewals = await rig.control("worker_watches") * seconds / fmean(WATCH_SECONDS)
    result: Json = {
        "workers_used": progress["workers_used"],
        "jobs_a_second": jobs / seconds,
        "cpu_ms": 1000 * cpu / jobs,
        "stub_cpu_ms": 1000 * stub_cpu / jobs,
        "worker_requests": total(each for each in to_workers if each.is_work) / jobs,
        "worker_upkeep": (polls + renewals) / jobs,
        "manager_requests": (total(requests) - total(to_workers)) / jobs,
        "resident_bytes": program.resident_bytes,
        "bytes_a_job": (program.resident_bytes - resident) / jobs,
        "requests": summary(requests),
    }
    pace, cost = result["jobs_a_second"], result["cpu_ms"]
    print(f"{label}: {pace:.0f} jobs a second, {cost:.1f} ms of CPU each", file=sys.stderr)
    return result


def _profiled(program: Program, sizes: Sizes, label: str) -> AbstractAsyncContextManager[None]:
    return program.profiled(sizes.profile, label) if sizes.profile else nullcontext()


SCENARIOS: dict[str, Callable[[Sizes, Json], Awaitable[None]]] = {
    each.__name__: each for each in (fleet, floor, held, restart, waiting)
}
