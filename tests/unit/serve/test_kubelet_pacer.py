from collections import Counter

import anyio
import pytest

from dispatcher.serve.kubelet.limits import BYTES_A_SECOND, Pacer

CHUNK = 256 << 10


@pytest.mark.looptime
@pytest.mark.parametrize("streams", [1, 50])
async def test_busy_streams_share_one_rate_evenly(streams):
    pacer, relayed, seconds = Pacer(), Counter(), 10

    async def firehose(number):
        while True:
            relayed[number] += CHUNK
            await pacer.pause_after(CHUNK)

    with anyio.move_on_after(seconds):
        async with anyio.create_task_group() as tasks:
            for number in range(streams):
                tasks.start_soon(firehose, number)

    assert 0.7 < relayed.total() / seconds / BYTES_A_SECOND < 1
    assert min(relayed.values()) > 0.8 * max(relayed.values())
