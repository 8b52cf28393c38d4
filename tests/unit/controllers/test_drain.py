"""The notices of a drain, through the real recorder and in virtual time."""

from asyncio import sleep
from collections import defaultdict
from contextlib import asynccontextmanager
from itertools import pairwise

import anyio
import pytest

from dispatcher.controllers.drain import DrainNotice, DrainNotifier
from dispatcher.controllers.monitoring.events import BURST, REFILL_SECONDS
from dispatcher.controllers.monitoring.monitor import Reporter
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.monitoring.test_events import Server, event
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime

HOUR = 3600


def workload(key):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": key.name, "uid": f"job {key.name}"}
    metadata = {**key._asdict(), "uid": key.name, "ownerReferences": [owner]}
    return Workload({"metadata": metadata})


def notices(count, fate="Soon."):
    keys = (ObjectKey("team", str(number)) for number in range(count))
    return {key: DrainNotice("oslo", (key.name, 0), Cordon("", HOUR), fate) for key in keys}


@asynccontextmanager
async def notifying(server):
    reporter = Reporter(server.metrics, server.recorder)
    notifier = DrainNotifier(lambda key, notice: reporter.deliver(workload(key), notice))
    async with running(server.recorder.run()), running(notifier.run()):
        yield notifier


async def test_more_jobs_than_the_recorder_queues_all_hear_and_hold_up_no_other_event():
    server = Server()
    async with notifying(server) as notifier:
        notifier.post("oslo", notices(1100))
        await sleep(10)
        server.recorder.record(event("other news"))
        await sleep(0.2)
        assert "other news" in server.retries
        assert len(server.events) < 260

        await sleep(90)

    assert len({each["regarding"]["uid"] for each in server.events}) == 2 * 1100 + 1
    assert len(server.events) == 2 * 1100 + 1


async def test_a_notice_is_repeated_before_its_event_expires_until_it_is_called_off():
    server, times = Server(), defaultdict(list)
    create = server.create

    async def timed(resource, body):
        times[body["regarding"]["kind"], body["type"]].append(anyio.current_time())
        await create(resource, body)

    server.create = timed
    async with notifying(server) as notifier:
        notifier.post("oslo", notices(1))
        await sleep(6 * HOUR)
        notifier.call_off("ohio")
        await sleep(1)
        assert len(times) == 2
        notifier.call_off("oslo")
        await sleep(2 * HOUR)

    for kind in "Job", "Workload":
        [end] = times[kind, "Normal"]
        assert times[kind, "Warning"][-1] < end
        assert all(b - a < HOUR * 0.6 for a, b in pairwise([*times[kind, "Warning"], end]))
        assert len(times[kind, "Warning"]) == 12


async def test_the_latest_news_arrives_after_a_failed_write_and_past_the_spam_filter():
    server = Server(Forbidden(403, "not now"))
    async with notifying(server) as notifier:
        for number in range(BURST + 2):
            notifier.post("oslo", notices(1, f"Plan {number}."))
            await sleep(1)
        latest = f'Worker "oslo" is being drained. Plan {BURST + 1}.'
        assert latest not in server.retries

        await sleep(REFILL_SECONDS + 60)

    assert server.retries[-2:] == [latest, latest]


async def test_a_second_drain_that_is_called_off_is_no_repeat_of_the_first():
    server = Server()
    async with notifying(server) as notifier:
        for _ in range(2):
            notifier.post("oslo", notices(1))
            await sleep(1)
            notifier.call_off("oslo")
            await sleep(1)

    assert [each["type"] for each in server.events] == 2 * (2 * ["Warning"] + 2 * ["Normal"])
