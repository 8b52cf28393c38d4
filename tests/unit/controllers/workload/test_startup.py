"""What placement waits for at the start of a term, and for how long."""

import asyncio
from types import SimpleNamespace

import anyio
import pytest

from dispatcher.controllers.workload.startup import STALLED_SECONDS, WORKERS_SECONDS, QueueLoader
from dispatcher.kube.meta import condition_of, timestamp
from dispatcher.kube.resources import ObjectKey
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

pytestmark = pytest.mark.looptime

QUEUED = s.waiting_with(s.RESERVED, s.queueing())


def arrived(reserved, created=0):
    condition = condition_of(s.RESERVED, "QuotaReserved") | {
        "lastTransitionTime": timestamp(reserved)
    }
    workload = o.with_status(s.RESERVED, conditions=[condition])
    return o.with_metadata(workload, creationTimestamp=timestamp(created))


async def load(waiting, *, connecting=0, stuck=(), pace=1):
    """Returns the jobs that were reconciled before placement could begin, and when that was."""
    workloads = {ObjectKey("team", name): each for name, each in waiting.items()}
    fleet = SimpleNamespace(
        workers=["a"],
        is_settling=lambda _: False,
        wait_until_settled=lambda: anyio.sleep(connecting),
    )
    observer = SimpleNamespace(
        fleet=fleet,
        manager=SimpleNamespace(workloads=SimpleNamespace(cache=workloads)),
        unplaced_workloads=lambda: workloads,
        grouped_workloads=list,
        workloads_with_workers=lambda: [ObjectKey("team", "running")],
    )
    due, seen, began = asyncio.Queue(), [], anyio.current_time()
    loader = QueueLoader(observer, due.put_nowait)

    async def reconcile():
        while True:
            if (key := await due.get()).name not in stuck:
                await anyio.sleep(pace)
                seen.append(key.name)
                loader.note_seen(key)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(reconcile)
        loader.begin()
        await loader.wait()
        tasks.cancel_scope.cancel()
    return seen, anyio.current_time() - began


async def test_waiting_jobs_are_submitted_oldest_first_however_long_that_takes():
    waiting = {"a": arrived(9), "b": arrived(5, created=2), "c": arrived(5, created=1)}

    assert await load(waiting, connecting=60, pace=4) == (["c", "b", "a"], 12)


async def test_without_waiting_jobs_nothing_is_awaited():
    assert await load({}, connecting=60) == ([], 0)


async def test_a_stored_queue_awaits_the_workers_and_then_the_running_jobs():
    assert await load({"a": QUEUED}, connecting=3) == (["a", "running"], 1 + 3 + 1)


async def test_a_worker_that_hangs_holds_placement_up_only_so_long():
    assert await load({"a": QUEUED}, connecting=600) == (["a", "running"], 2 + WORKERS_SECONDS)


async def test_and_so_does_a_job_that_is_never_reconciled():
    waiting = {"a": arrived(1), "b": arrived(2)}

    assert await load(waiting, stuck=["a"]) == (["b"], 2 * STALLED_SECONDS)
