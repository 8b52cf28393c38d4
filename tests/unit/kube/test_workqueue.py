from asyncio import sleep
from itertools import pairwise

import anyio
import pytest
import uvloop
from structlog.contextvars import bound_contextvars, get_contextvars

from dispatcher.kube import workqueue
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.workqueue import BATCH, MAX_CONCURRENT, RETRY, WorkQueue
from tests.support.waiting import eventually
from tests.unit.kube.objects import running

pytestmark = [pytest.mark.looptime, pytest.mark.usefixtures("no_leaked_tasks")]


class Reconciler:
    def __init__(self, *, takes=0, failing=()):
        self.takes, self.failing = takes, set(failing)
        self.calls = []
        self.queue = WorkQueue("thing", self)
        self._began = anyio.current_time()

    async def __call__(self, key):
        self.calls.append((key, round(anyio.current_time() - self._began, 3)))
        await sleep(self.takes)
        if key in self.failing:
            raise Unreachable("no answer")


async def test_a_key_runs_once_at_a_time_and_once_more_for_all_adds_meanwhile():
    reconciler = Reconciler(takes=10)
    for key in "aab":
        reconciler.queue.add(key)
    async with running(reconciler.queue.run()):
        await sleep(1)
        reconciler.queue.add("a")
        reconciler.queue.add("a")
        await sleep(100)
    assert reconciler.calls == [("a", 0), ("b", 0), ("a", 10)]


async def test_keys_past_the_limit_wait():
    reconciler = Reconciler(takes=10)
    for key in range(MAX_CONCURRENT + 1):
        reconciler.queue.add(key)
    async with running(reconciler.queue.run()):
        await sleep(100)
    assert reconciler.calls[-2:] == [(MAX_CONCURRENT - 1, 0), (MAX_CONCURRENT, 10)]


async def test_failures_back_off_up_to_a_cap_and_success_resets_that():
    reconciler = Reconciler(failing="a")
    reconciler.queue.add("a")
    async with running(reconciler.queue.run()):
        await sleep(300)
        gaps = [later - earlier for (_, earlier), (_, later) in pairwise(reconciler.calls)]
        assert gaps[:10] == sorted(gaps[:10])
        assert all(RETRY.longest * 0.74 < gap < RETRY.longest * 1.01 for gap in gaps[10:])
        reconciler.failing.clear()
        reconciler.calls.clear()
        reconciler.queue.add("a")
        await sleep(100)
        assert reconciler.calls == [("a", 300)]
        reconciler.failing.add("a")
        reconciler.queue.add("a")
        await sleep(RETRY.first * 1.1)
        assert len(reconciler.calls) == 3


async def test_the_earliest_timer_wins_and_a_reconcile_clears_it():
    reconciler = Reconciler()
    for seconds in (30, 10, 20):
        reconciler.queue.add_after("a", seconds)
    reconciler.queue.add_after("b", 50)
    reconciler.queue.add("b")
    async with running(reconciler.queue.run()):
        await sleep(100)
    assert reconciler.calls == [("b", 0), ("a", 10)]


async def test_a_second_run_takes_up_what_the_first_left():
    reconciler = Reconciler(takes=10)
    reconciler.queue.add("interrupted")
    reconciler.queue.add_after("scheduled", 50)
    for _ in range(2):
        async with running(reconciler.queue.run()):
            await sleep(1)
    assert reconciler.calls == [("interrupted", 0), ("interrupted", 1), ("scheduled", 1)]


@pytest.mark.parametrize(("failures", "longest"), [(1, 1), (4, 8), (10**6, 60)])
async def test_delays_double_with_jitter(failures, longest):
    delays = {Backoff(first=1, longest=60).delay(failures) for _ in range(20)}
    assert longest * 0.75 <= min(delays) < max(delays) <= longest


async def test_a_key_that_is_added_overtakes_the_low_priority_keys_and_each_runs_once():
    order = []

    async def reconcile(key):
        order.append(key)
        if key == 0:
            queue.add("urgent")
            queue.add(999)

    queue = WorkQueue("thing", reconcile)
    for key in range(1000):
        queue.add_low_priority(key)
    async with running(queue.run()):
        await sleep(1)
        assert queue.depth == 0
    assert order == [0, "urgent", 999, *range(1, 999)]


async def test_a_burst_of_keys_lets_other_tasks_run_after_each_batch():
    done, progress = [], [0]

    async def reconcile(key):
        done.append(key)

    queue = WorkQueue("thing", reconcile)
    for key in range(MAX_CONCURRENT):
        queue.add(key)
    async with running(queue.run()):
        while queue.depth:
            await sleep(0)
            progress.append(len(done))
    assert max(after - before for before, after in pairwise(progress)) == BATCH < MAX_CONCURRENT


async def test_other_tasks_get_many_passes_between_reconciles_that_block_the_loop(monkeypatch):
    passes, started_in = 0, []

    async def reconcile(_key):
        started_in.append(passes)

    monkeypatch.setattr(workqueue, "monotonic", lambda: len(started_in))  # each takes a second
    queue = WorkQueue("thing", reconcile)
    for key in range(BATCH + 5):
        queue.add(key)
    async with running(queue.run()):
        while queue.depth:
            passes += 1
            await sleep(0)
    assert len(started_in) == BATCH + 5
    assert min(after - before for before, after in pairwise(started_in)) >= 50


async def test_low_priority_keys_that_hang_hold_up_no_others():
    reconciler = Reconciler(takes=10)
    for key in range(MAX_CONCURRENT):
        reconciler.queue.add_low_priority(key)
    async with running(reconciler.queue.run()):
        await sleep(1)
    assert reconciler.calls == [(key, 0) for key in range(MAX_CONCURRENT)]


async def test_a_reconcile_logs_with_the_queues_fields_and_not_those_of_whoever_added_a_key():
    fields = []

    async def reconcile(_key):
        fields.append(get_contextvars())

    queue = WorkQueue("thing", reconcile)
    with bound_contextvars(host="test"):
        async with running(queue.run()):
            await sleep(1)
            with bound_contextvars(cluster="oslo"):
                queue.add("from oslo's watch")
            await sleep(1)
            queue.add("about lima")
            await sleep(1)
    assert fields == [{"host": "test"}] * 2


def test_a_key_that_is_already_due_can_be_scheduled_again_under_uvloop():
    """For a time that has passed, uvloop gives a handle that does not know its time."""

    async def reconciled():
        reconciler = Reconciler()
        reconciler.queue.add_after("late", -1)
        reconciler.queue.add_after("late", 60)
        with anyio.fail_after(30):
            async with running(reconciler.queue.run()):
                await eventually(lambda: reconciler.calls)
        return [key for key, _ in reconciler.calls]

    assert uvloop.run(reconciled()) == ["late"]
