"""In virtual time, which the loop of the endpoint's other tests cannot keep."""

import anyio
import pytest

from dispatcher.serve.kubelet.limits import BYTES_A_SECOND, OPENINGS_A_SECOND, Pacer

pytestmark = pytest.mark.looptime

BULK = bytes(256 << 10), False
LINE = b"a line\n", True
KEYSTROKE = b"a", False
SECONDS = 2


async def chunks_a_second(*streams):
    """Each stream always has its next chunk ready."""
    pacer, counts = Pacer(), [0] * len(streams)

    async def relay(number, chunk, is_log):
        while True:
            await pacer.pause_after(chunk, is_log=is_log)
            counts[number] += 1

    with anyio.move_on_after(SECONDS):
        async with anyio.create_task_group() as tasks:
            for number, stream in enumerate(streams):
                tasks.start_soon(relay, number, *stream)
    return [count / SECONDS for count in counts]


@pytest.mark.parametrize("streams", [1, 10])
async def test_busy_streams_share_one_rate_evenly(streams):
    rates = await chunks_a_second(*[BULK] * streams)

    assert 0.9 < sum(rates) * len(BULK[0]) / BYTES_A_SECOND < 1.1
    assert min(rates) > 0.8 * max(rates)


async def test_many_logs_are_batched_and_slow_neither_a_shell_nor_a_download():
    alone = [*await chunks_a_second(KEYSTROKE), *await chunks_a_second(BULK)]

    shell, download, *logs = await chunks_a_second(KEYSTROKE, BULK, *[LINE] * 200)

    assert [shell, download] == pytest.approx(alone, rel=0.01)
    assert sum(logs) < 600


async def test_streams_that_are_asked_for_at_once_open_one_by_one():
    pacer, began = Pacer(), anyio.current_time()

    async with anyio.create_task_group() as tasks:
        for _ in range(2 * OPENINGS_A_SECOND):
            tasks.start_soon(pacer.pause_before_opening)

    assert anyio.current_time() - began == pytest.approx(2)
