"""Staggered ends of watches, in virtual time."""

import random
from itertools import pairwise

import anyio
import pytest

from dispatcher.kube.transport import OVERDUE_SECONDS
from dispatcher.kube.watch import WatchSchedule

pytestmark = pytest.mark.looptime

HOURS = 3 * 3600


async def ends_of(watches, *, broken_share=0.0, **options):
    """For each moment at which the watches changed, how long it was until the next fell due."""
    schedule, due, waits = WatchSchedule(), {}, []

    async def watch(number):
        while True:
            with schedule.reserve(**options) as seconds:
                due[number] = anyio.current_time() + seconds
                waits.append((anyio.current_time(), min(due.values()) - anyio.current_time()))
                is_broken = random.random() < broken_share
                await anyio.sleep(seconds * random.random() if is_broken else seconds)

    with anyio.move_on_after(HOURS):
        async with anyio.create_task_group() as tasks:
            for number in range(watches):
                tasks.start_soon(watch, number)
    return waits


@pytest.mark.parametrize("broken_share", [0, 0.3])
@pytest.mark.parametrize("watches", [1, 2, 5, 14])
async def test_a_drop_at_any_moment_makes_a_watch_overdue_within_40_s(watches, broken_share):
    waits = await ends_of(watches, broken_share=broken_share)

    assert max(wait for _, wait in waits) + OVERDUE_SECONDS < 40


@pytest.mark.parametrize("watches", [5, 6, 14])
async def test_staggering_renews_a_watch_no_more_than_every_two_minutes(watches):
    assert len(await ends_of(watches)) - watches <= watches * HOURS / 120


async def test_a_watch_that_is_not_staggered_keeps_its_length():
    starts = [start for start, _ in await ends_of(1, staggered=False)]

    assert min(later - earlier for earlier, later in pairwise(starts)) > 100
