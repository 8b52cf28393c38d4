"""A request for a job's needs that fails does not start the job where they may be missing."""

import asyncio
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from dispatcher.controllers.workload.retries import RetryState
from dispatcher.kube.errors import KubeError, error_from
from dispatcher.placement.cache.need_cache import FRESH_FOR
from tests.support.fences import FencedFleet
from tests.unit.adapters.test_needs import claim, using
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.test_placer_event_loop import Slow, placer_with
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime

JOB = {**s.NEW_JOB, "spec": {**s.NEW_JOB["spec"], "template": using(claim("data"))}}
ADMITTED = s.seen(s.NOMINATED, s.on("a", s.admitted_on("a")), job=JOB, candidates=("a",))


@asynccontextmanager
async def binding(*codes):
    """Yields a function that tries to bind the job. Its worker answers with each code in turn."""
    client = AsyncMock()
    client.get_metadata.side_effect = [error_from({"code": each, "message": ""}) for each in codes]
    placer, retries = placer_with(Slow()), RetryState()
    placer._needs._fences = FencedFleet().fences
    worker = SimpleNamespace(requesting=partial(nullcontext, client))
    placer._needs._fleet = SimpleNamespace(workers={"a": worker})

    def why_not_bind():
        observed = replace(ADMITTED, now=asyncio.get_running_loop().time())
        return placer.why_not_bind(observed, retries, "a")

    async with running(placer.run(AsyncMock())):
        await asyncio.sleep(1)
        yield why_not_bind


async def test_the_worker_is_asked_again_before_the_job_starts():
    async with binding(503, 404) as why_not_bind:
        with pytest.raises(KubeError, match='"a" did not say'):
            await why_not_bind()
        await asyncio.sleep(FRESH_FOR + 1)
        assert await why_not_bind()


async def test_a_worker_that_never_answers_gets_the_job_after_a_minute():
    async with binding(*[503] * 10) as why_not_bind:
        for seconds in 59, 1:
            with pytest.raises(KubeError):
                await why_not_bind()
            await asyncio.sleep(seconds)
        assert await why_not_bind() is None


async def test_a_worker_whose_role_forbids_the_request_gets_the_job_at_once():
    async with binding(403) as why_not_bind:
        assert await why_not_bind() is None
