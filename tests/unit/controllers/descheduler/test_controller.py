"""Who goes first, and the races and faults that a real server will not produce on cue."""

from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import anyio
import pytest
from structlog.testing import capture_logs

from dispatcher.controllers.descheduler import DeschedulerController, MoveOutcome
from dispatcher.kube.client import Listing
from dispatcher.kube.errors import Conflict, Forbidden
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue.mirroring import copy_of
from dispatcher.kueue.workload import Workload
from dispatcher.settings import configuration
from dispatcher_adapters import BatchJob
from tests.unit.controllers.descheduler.objects import COPY, NOW, pod, unschedulable
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s


class Site:
    """A worker, and the client for it."""

    def __init__(self, name):
        self.name, self.is_connected = name, True
        self.copies = {JOBS: SimpleNamespace(cache={})}
        self.pods, self.requests, self.fault = [], 0, None

    @asynccontextmanager
    async def requesting(self):
        yield self

    async def list(self, resource, scope):
        self.requests += 1
        if self.fault:
            await self.fault()
        pending = [each for each in self.pods if each["status"]["phase"] == "Pending"]
        return Listing(pending if scope.fields else self.pods, "1")


class World:
    """It stands for the observer, the history and placement."""

    def __init__(self):
        self.workers = {name: Site(name) for name in "ab"}
        self.fleet = self
        self.states, self.retried, self.reports = {}, [], []

    def add(self, name, cluster="a", *, priority=0, since=1):
        workload = o.with_metadata(s.RESERVED, name=name, uid=name, resourceVersion="1")
        workload = o.committed(o.with_spec(workload, priority=priority), cluster)
        workload = o.with_claim(workload, replace(s.CLAIM, cluster=cluster))
        copy = copy_of(COPY, "job", Workload(workload), cluster, o.ORIGIN)
        copy = o.with_metadata(copy, uid=f"copy of {name}", creationTimestamp=o.LONG_AGO)
        remote = s.on(cluster, s.admitted_on(cluster, workload), copy)
        key = ObjectKey.of(workload)
        self.states[key] = s.seen(workload, remote, key=key, unix_time=NOW)
        self.workers[cluster].copies[JOBS].cache[key] = copy
        self.workers[cluster].pods.append(unschedulable(copy, since=since) if since else pod(copy))
        return copy

    def descheduler(self, **settings):
        descheduler = DeschedulerController(
            configuration.DeschedulerSettings(**settings), self, self, self.room
        )
        descheduler.reported.connect(self.reports.append)
        return descheduler

    def said(self, outcome):
        return sorted(each.stuck.workload.uid for each in self.reports if each.outcome is outcome)

    def observe(self, key, *_):
        return self.states[key]

    async def room(self, key, avoiding):
        return None if key.name == "huge" else "c"

    def moved_from(self, observed):
        return ()

    async def move(self, placed, cause, message):
        if placed.workload.uid == "changing":
            raise Conflict(409, "the object has been modified")
        self.retried.append(placed.workload.key.name)


@pytest.fixture
def world():
    return World()


async def test_priority_and_then_the_longest_wait_get_the_moves_of_a_round(world):
    world.add("huge", priority=9)
    world.add("recent", since=200)
    world.add("old", since=100)
    world.add("urgent", "b", priority=1, since=250)

    await world.descheduler(maxMoves=2).run_round()

    assert sorted(world.retried) == world.said(MoveOutcome.MOVED) == ["old", "urgent"]
    assert world.said(MoveOutcome.STAYS) == ["huge"]


async def test_a_dry_run_writes_nothing_and_says_each_thing_once(world):
    for name in "huge", "one", "two":
        world.add(name)
    descheduler = world.descheduler(dryRun=True, maxMoves=1)

    for _ in range(4):
        await descheduler.run_round()

    assert world.retried == []
    assert (world.said(MoveOutcome.WOULD_MOVE), world.said(MoveOutcome.STAYS)) == (
        ["one", "two"],
        ["huge"],
    )


async def test_a_job_that_starts_or_changes_while_room_is_sought_is_not_moved(world):
    copy = world.add("starting")
    world.add("changing")

    async def room(key, avoiding):
        world.workers["a"].pods.append(pod(copy, phase="Running"))
        return "c"

    world.room = room
    await world.descheduler().run_round()

    assert (world.retried, world.said(MoveOutcome.MOVED)) == ([], [])
    assert world.said(MoveOutcome.STAYS) == ["starting"]


async def test_healthy_jobs_cost_one_request_and_an_empty_worker_none(world):
    for number in range(20):
        world.add(f"job{number}", since=None)

    await world.descheduler().run_round()

    assert [each.requests for each in world.workers.values()] == [1, 0]


async def forbid():
    raise Forbidden(403, "pods is forbidden")


@pytest.mark.looptime
@pytest.mark.parametrize("fault", [forbid, anyio.sleep_forever])
async def test_a_worker_that_fails_is_reported_once_and_the_others_go_on(world, fault):
    world.add("here")
    world.add("there", "b")
    world.workers["a"].fault = fault
    descheduler = world.descheduler()

    with capture_logs() as logs:
        for _ in range(2):
            await descheduler.run_round()

    assert world.retried == ["there", "there"]
    assert [each["cluster"] for each in logs if each["log_level"] == "warning"] == ["a"]


class FailingAdapter(BatchJob):
    def outcome(self, job):
        raise RuntimeError("a bug")


async def test_a_job_that_cannot_be_judged_keeps_no_other_where_it_is(world):
    for name in "adapter", "mirror", "placement", "sound":
        world.add(name)
    adapter, mirror = (ObjectKey(o.JOB.namespace, name) for name in ("adapter", "mirror"))
    seen = world.states[adapter]
    world.states[adapter] = replace(seen, job=replace(seen.job, adapter=FailingAdapter()))
    world.states[mirror].remotes["a"].mirror.status["reclaimablePods"] = [{}]

    async def room(key, avoiding):
        if key.name == "placement":
            raise RuntimeError("a bug")
        return "c"

    world.room = room
    with capture_logs() as logs:
        await world.descheduler().run_round()

    assert world.retried == ["sound"]
    faulty = {each["workload"].split("/")[1] for each in logs if each["log_level"] == "error"}
    assert faulty == {"adapter", "mirror", "placement"}
