"""One contender's turn: some jobs one at a time, and then a burst."""

import secrets
import statistics
from dataclasses import dataclass

import anyio

from benchmarks.end_to_end.meters import cpu_seconds
from benchmarks.end_to_end.observer import Observer
from benchmarks.end_to_end.testbed import PATIENCE_SECONDS
from tests.support.waiting import eventually

QUIET_SECONDS = 1.2  # stock acts on a worker's event up to a second later


@dataclass(frozen=True, kw_only=True)
class Trial:
    contender: str
    workers: int
    single_seconds: list[float]
    """For each job, from quota reserved on the manager to unsuspended on a worker."""
    burst_seconds: list[float]
    started_again: int
    # The rest is of the burst alone.
    seconds: float
    worker_requests: int
    dispatcher_cpu: float | None
    kueue_cpu: float | None

    @property
    def jobs(self):
        return len(self.burst_seconds)

    def __str__(self):
        return (
            f"{self.contender}, {self.workers} workers: {self.jobs / self.seconds:.2f} jobs a "
            f"second, {self.worker_requests / self.jobs:.1f} requests each; "
            f"alone, {1000 * statistics.median(self.single_seconds):.0f} ms"
        )


async def run_trial(testbed, contender, jobs, single_jobs):
    prefix = f"job-{secrets.token_hex(3)}"
    warm_up, *names = (f"{prefix}-{n}" for n in range(1 + single_jobs + jobs))
    singles, burst = names[:single_jobs], names[single_jobs:]
    async with (
        contender.running(testbed.sandbox) as pids,
        testbed.joined(),
        Observer.watching(testbed.sandbox) as observer,
    ):
        for name in (warm_up, *singles):
            await _start([name], testbed, observer)
            await observer.wait_until_quiet(QUIET_SECONDS)

        requests_before = await _settle(testbed, observer)
        cpu_before = [pid and cpu_seconds(pid) for pid in pids]
        began = anyio.current_time()
        await _start(burst, testbed, observer)
        requests = await _settle(testbed, observer) - requests_before
        dispatcher_cpu, kueue_cpu = (
            pid and cpu_seconds(pid) - before for pid, before in zip(pids, cpu_before, strict=True)
        )
    return Trial(
        contender=contender.name,
        workers=len(testbed.sandbox.workers),
        single_seconds=[*map(observer.seconds_to_start, singles)],
        burst_seconds=[*map(observer.seconds_to_start, burst)],
        started_again=sum(len(times) > 1 for times in observer.starts.values()),
        seconds=max(observer.starts[name][0] for name in burst) - began,
        worker_requests=requests,
        dispatcher_cpu=dispatcher_cpu,
        kueue_cpu=kueue_cpu,
    )


async def _start(names, testbed, observer):
    def yet_to_start():
        testbed.sandbox.check()
        return [name for name in names if not observer.has_seen_start(name)]

    await testbed.submit(names)
    await eventually(yet_to_start, lambda left: not left, timeout=PATIENCE_SECONDS + len(names))


async def _settle(testbed, observer):
    """Waits until the contender has no more to do. Returns the count of worker requests."""
    await observer.wait_until_quiet(QUIET_SECONDS)
    await eventually(lambda: testbed.shows_running(len(observer.starts)), timeout=PATIENCE_SECONDS)
    before, count = None, await testbed.worker_requests()
    with anyio.fail_after(PATIENCE_SECONDS):
        while count != before:  # its reads cause no events
            await anyio.sleep(QUIET_SECONDS)
            before, count = count, await testbed.worker_requests()
    return count
