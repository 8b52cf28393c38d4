"""The rounds of a drain, and its notices through the real recorder, in virtual time."""

from asyncio import sleep
from collections import defaultdict
from contextlib import asynccontextmanager
from itertools import count, pairwise
from types import SimpleNamespace

import anyio
import pytest

from dispatcher.controllers.drain import (
    RECHECK_SECONDS,
    DrainController,
    DrainNotice,
    DrainNotifier,
)
from dispatcher.controllers.monitoring.events import BURST, REFILL_SECONDS
from dispatcher.controllers.monitoring.monitor import Reporter
from dispatcher.fleet.drain_rules import DrainedJob, causes_to_stay
from dispatcher.kube.cache import Cache
from dispatcher.kube.errors import Conflict, Forbidden
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue import names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.cordon import CORDON
from tests.unit.controllers.monitoring.test_events import Server, event
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.test_slices import SECOND, SUCCESSOR
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime

HOUR = 3600


def workload(key):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": key.name, "uid": f"job {key.name}"}
    metadata = {**key._asdict(), "uid": key.name, "ownerReferences": [owner]}
    return Workload({"metadata": metadata})


def notices(jobs, fate="Soon."):
    keys = (ObjectKey("team", str(number)) for number in range(jobs))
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


PAST, FUTURE = Cordon(deadline=1), Cordon(deadline=4e9)


class Surroundings:
    """All that the controller reads and writes, for one job on worker a."""

    def __init__(self, found):
        self.manager = self.client = self.fleet = self
        self.clusters, self.workloads = (SimpleNamespace(cache=Cache()) for _ in range(2))
        self.workers = {"b": SimpleNamespace(is_connected=True, is_settled=True)}
        self.worker_changed = Signal()
        self.written, self.told, self.error = [], [], None
        self._versions = count(1)
        self.put(self.workloads, found)

    def running(self):
        controller = DrainController(Configuration(origin=o.ORIGIN), self, self, self._deliver)
        return running(controller.run())

    def put(self, informer, obj):
        informer.cache.record(o.with_metadata(obj, resourceVersion=str(next(self._versions))))

    async def set_cordon(self, cordon):
        annotations = {names.TAINTS: str(CORDON), **cordon.as_annotations()} if cordon else {}
        self.put(self.clusters, {"metadata": {"name": "a", "uid": "a", "annotations": annotations}})
        await sleep(2)

    def workloads_on(self, _worker):
        return list(self.workloads.cache)

    def first_worker_of(self, _key):
        return "a"

    def observe(self, key, *_):
        return s.seen(self.workloads.cache[key])

    async def could_hold_elsewhere(self, *_, **__):
        return self.workers["b"].is_settled

    async def find(self, _kind, key):
        return self.clusters.cache.get(key)

    async def write_workload(self, write):
        if self.error:
            raise self.error
        self.written += [each.state for each in Workload(write.body).checks]

    async def _deliver(self, _workload, notice):
        self.told.append(notice.message)
        return True


@pytest.mark.parametrize("found", [s.COMMITTED, SUCCESSOR], ids=["running", "waiting to grow"])
async def test_a_job_is_told_and_then_evicted(found):
    async with (around := Surroundings(found)).running():
        await around.set_cordon(FUTURE)
        [message] = around.told
        assert "it is evicted" in message
        assert not around.written

        await around.set_cordon(PAST)

    assert around.written == ["Retry"]


@pytest.mark.parametrize("found", [s.CLAIMED, SECOND], ids=["starting", "not in charge yet"])
async def test_a_workload_under_which_nothing_runs_is_left_alone(found):
    async with (around := Surroundings(found)).running():
        await around.set_cordon(PAST)

    assert around.written == around.told == []


async def test_a_job_leaves_as_soon_as_a_new_process_has_read_another_worker():
    async with (around := Surroundings(s.COMMITTED)).running():
        around.workers["b"].is_settled = False
        await around.set_cordon(PAST)
        assert not around.written

        around.workers["b"].is_settled = True
        around.worker_changed.emit("b")
        await sleep(RECHECK_SECONDS / 10)

    assert around.written == ["Retry"]


async def test_a_job_that_an_uncordon_saves_after_the_deadline_is_told_so():
    async with (around := Surroundings(s.COMMITTED)).running():
        around.error = Conflict(409, "the object has been modified")
        for cordon in FUTURE, PAST, None:
            await around.set_cordon(cordon)

    assert "is called off" in around.told[-1]


class Destinations:
    """Each worker has a letter for each job: it surely holds it, may do so, or never could."""

    def __init__(self, **verdicts):
        self.verdicts = verdicts

    async def workers(self):
        return self.verdicts.keys()

    async def why_none(self, job, avoiding=()):
        return None if "s" in self._of(job, avoiding) else "nowhere"

    async def may_get(self, job, avoiding):
        return bool(self._of(job, avoiding) - {"n"})

    def _of(self, job, avoiding):
        return {v[int(job.workload.uid)] for w, v in self.verdicts.items() if w not in avoiding}


@pytest.mark.parametrize(
    ("other", "stays"), [("ss", False), ("nn", False), ("sn", True), ("mn", True), ("sm", True)]
)
async def test_a_group_stays_if_one_job_could_draw_it_to_a_worker_that_may_not_do(other, stays):
    job = o.with_metadata(s.RUNNING_JOB, annotations={names.GROUP: "pair"})
    workloads = (Workload(o.with_metadata(s.COMMITTED, uid=uid)) for uid in "01")
    group = [DrainedJob(each, o.CHECK, job) for each in workloads]

    causes = await causes_to_stay(group, Destinations(large="ss", other=other), set())

    assert causes.keys() == ({"0", "1"} if stays else set())
