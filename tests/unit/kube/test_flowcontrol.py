import asyncio

import anyio
import pytest

from dispatcher.kube.flowcontrol import ByteBudget, RateLimit, all_of

pytestmark = pytest.mark.looptime


async def start_times(budget, *sizes):
    """Each piece of work lasts one second."""
    clock = asyncio.get_running_loop().time
    began = clock()

    async def work(size):
        async with budget.reserved(size):
            started = round(clock() - began)
            await asyncio.sleep(1)
        return started

    return await asyncio.gather(*map(work, sizes))


async def test_large_work_keeps_its_order_within_the_limit_and_small_work_passes_it():
    started = await start_times(ByteBudget(100, exempt=10), 50, 50, 500, 20, 9, 80)
    assert started == [0, 0, 1, 2, 0, 2]


async def test_work_that_fails_or_is_cancelled_gives_its_bytes_back():
    budget = ByteBudget(100, exempt=10)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(start_times(budget, 100, 100), 0.5)
    assert await start_times(budget, 100) == [0]


async def test_all_of_keeps_the_order_and_raises_the_first_failure_without_waiting():
    async def after(seconds, result):
        await anyio.sleep(seconds)
        return 1 / result

    assert await all_of([after(2, 1), after(1, 2)]) == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        await all_of([anyio.sleep_forever(), after(1, 0)])


@pytest.mark.parametrize(
    ("lasting", "expected"), [(0, [0, 0, 0.5, 1, 1.5]), (10, [0, 0, 10, 10, 20])]
)
async def test_a_rate_limit_admits_a_burst_and_then_keeps_its_rate_and_its_width(lasting, expected):
    limit, clock = RateLimit(per_second=2, at_once=2), asyncio.get_running_loop().time
    began = clock()

    async def work():
        async with limit.admitted():
            started = round(clock() - began, 1)
            await asyncio.sleep(lasting)
        return started

    assert await asyncio.gather(*(work() for _ in expected)) == expected
