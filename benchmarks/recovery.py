"""How soon dispatch goes on after something changes, on real API servers with default settings.

Run it with `python -m benchmarks.recovery`. It prints the median and the worst of each figure,
and fails if one is over its limit.
"""

import math
import statistics
import sys
from contextlib import AsyncExitStack
from signal import SIGKILL, SIGTERM

import anyio

from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import Sandbox
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.settings.configuration import Configuration
from tests.support.dispatchers import run_command
from tests.support.fleet import Fleet, Worker
from tests.support.outcomes import check_becomes, start_running

ROUNDS = 5
JOBS_TIMED = 30
WORKERS = [f"worker{number}" for number in range(1, 6)]


async def seconds_until_dispatched(fleet, job, since):
    """Polls more finely than the tests' waits do."""
    workload = await fleet.manager.workload_of(job)
    with anyio.fail_after(60):
        while not Workload(await fleet.manager.find(api.WORKLOADS, workload)).cluster_name:  # noqa: ASYNC110
            await anyio.sleep(0.01)
    return anyio.current_time() - since


async def failover(sandbox, how):
    figures = []
    async with (
        Fleet.carve(sandbox, Worker("worker1", cpu="100")) as fleet,
        AsyncExitStack() as stack,
    ):
        leader = await stack.enter_async_context(run_command(fleet))
        await leader.says("Became the leader")
        for _ in range(ROUNDS):
            standby = await stack.enter_async_context(run_command(fleet))
            await standby.says("standing by")
            began = anyio.current_time()
            leader.process.send_signal(how)
            job = await fleet.submit(seconds=FOREVER)
            figures.append(await seconds_until_dispatched(fleet, job, began))
            leader = standby
    return figures


async def dispatch(sandbox, strategy, hung):
    """`hung` says when the first of three workers stops answering."""
    workers = [Worker(name, cpu="100") for name in WORKERS[:3]]
    async with Fleet.carve(sandbox, *workers) as fleet:
        link = fleet.workers["worker1"].link
        if hung == "from the start":
            link.hang()
        async with run_command(fleet, placement={"strategy": strategy}):
            await start_running(fleet)
            if hung == "midway":
                link.hang()
            figures = []
            for _ in range(JOBS_TIMED):
                began = anyio.current_time()
                job = await fleet.submit(seconds=FOREVER)
                figures.append(await seconds_until_dispatched(fleet, job, began))
    return figures


async def room_appears(sandbox):
    """Five full workers. Room appears on one that the waiting job is not nominated to."""
    figures = []
    async with Fleet.carve(sandbox, *(Worker(name, cpu="1") for name in WORKERS)) as fleet:
        blockers = {site: await site.submit(seconds=FOREVER) for site in fleet.workers.values()}
        async with run_command(fleet):
            await check_becomes(fleet, "Active")
            for _ in range(ROUNDS - 1):
                job = await fleet.submit(seconds=FOREVER)
                await anyio.sleep(2)
                nominees = Workload(await fleet.manager.workload_of(job)).nominations
                site = min(blockers, key=lambda each, nominees=nominees: each.name in nominees)
                began = anyio.current_time()
                await site.client.delete(JOBS, blockers.pop(site))
                figures.append(await seconds_until_dispatched(fleet, job, began))
    return figures


def report(name, figures, limit=math.inf):
    """Returns whether the worst is within the limit."""
    median, worst = statistics.median(figures), max(figures)
    verdict = "" if worst <= limit else f", over the limit of {limit:g} s"
    print(f"{name:66} median {median:5.2f} s, worst {worst:5.2f} s{verdict}", flush=True)
    return not verdict


async def main():
    lease = Configuration().leader_election.lease_duration
    async with Sandbox.start(WORKERS) as sandbox:
        kept = [
            report("Leader killed, to a dispatch", await failover(sandbox, SIGKILL), lease + 2),
            report("Leader stopped, to a dispatch", await failover(sandbox, SIGTERM), 2),
            report("Room appears, to a waiting job's dispatch", await room_appears(sandbox), 2),
        ]
        for strategy in ("BestFit", "AllAtOnce"):
            for hung in ("never", "from the start", "midway"):
                figures = await dispatch(sandbox, strategy, hung)
                report(f"Submission to dispatch, {strategy}, a worker hung {hung}", figures)
    return all(kept)


if __name__ == "__main__":
    sys.exit(0 if anyio.run(main) else 1)
