"""The wait for an old token to fall out of use, in virtual time."""

import math

import anyio
import pytest

from dispatcher import ConfigurationError
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.watch import MAX_GAP_SECONDS
from dispatcher.tools.membership.rotation import LAST_USED, wait_until_unused

pytestmark = pytest.mark.looptime

KEY = ObjectKey("kueue-system", "old")
CACHED_SECONDS = 10


class Server:
    """Labels the Secret when it checks the token, as an API server does."""

    def __init__(self):
        self.labels = {}
        self.cached_until = -math.inf

    async def get(self, _kind, _key):
        return {"metadata": {"labels": self.labels}}

    async def patch(self, _kind, _key, patch):
        self.labels = {k: v for k, v in (self.labels | patch["metadata"]["labels"]).items() if v}

    async def serve(self, pauses):
        for pause in pauses:
            await anyio.sleep(pause)
            if anyio.current_time() >= self.cached_until:
                self.labels[LAST_USED] = "2026-01-01"
                self.cached_until = anyio.current_time() + CACHED_SECONDS


@pytest.mark.parametrize(
    "pauses", [[], [MAX_GAP_SECONDS] * 4, [CACHED_SECONDS - 0.1, MAX_GAP_SECONDS] * 3]
)
async def test_the_wait_outlasts_the_last_use_by_less_than_a_minute(pauses):
    server, began = Server(), anyio.current_time()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, [0, *pauses])
        await wait_until_unused(server, [KEY])
        assert 0 < anyio.current_time() - began - sum(pauses) < 60


async def test_a_token_that_stays_in_use_is_named():
    server = Server()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.serve, [MAX_GAP_SECONDS] * 20)
        with pytest.raises(ConfigurationError, match="delete Secret kueue-system/old"):
            await wait_until_unused(server, [KEY])
