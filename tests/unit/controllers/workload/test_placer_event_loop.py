"""However many calls to plugins an event owes, the event loop runs between them."""

import asyncio
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from dispatcher.controllers.workload.decision.plan import Plan
from dispatcher.controllers.workload.placer import Placer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.queue_sources import QueueSources
from dispatcher.jobs.dependencies import DependencyRules
from dispatcher.jobs.needs import NeedRules
from dispatcher.kube.cache import Cache
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.placement import Plugin
from dispatcher.settings.configuration import Configuration
from tests.support.waiting import eventually
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.kube.objects import running
from tests.unit.placement.objects import add_worker, handles

JOBS = 150


class Slow(Plugin):
    """Each late hook takes 40 ms on the placer's clock, and notes in which round of the loop."""

    def __init__(self):
        self.seconds = self.round = self.reserved = 0
        self.calls = Counter()

    def reserve(self, state, job, cluster):
        self.reserved += 1

    def unreserve(self, state, job, cluster):
        self.seconds += 0.04
        self.calls[self.round] += 1

    post_bind = unreserve

    async def count_rounds(self):
        while True:
            self.round += 1
            await asyncio.sleep(0)


def state_of(number, workload):
    named = o.with_metadata(workload, name=f"job{number}", uid=f"uid{number}")
    return replace(s.seen(named), key=ObjectKey("team", f"job{number}"))


def track_all(placer, workload, plan):
    for number in range(JOBS):
        placer.track(state_of(number, workload), plan, RetryState())


def remove_clusters(placer, _task):
    for name in "ab":
        placer._scheduler.remove_cluster(name)
    placer._wake()


def placer_with(plugin):
    nothing = SimpleNamespace(cache=Cache())
    observer = SimpleNamespace(
        routes=SimpleNamespace(of=lambda _: None),
        manager=SimpleNamespace(
            queue_sources=QueueSources(Cache(), Cache(), Configuration()),
            clusters=nothing,
            flavors=nothing,
            namespaces=nothing,
            dependencies={},
            fences=None,
            need_rules=NeedRules(Configuration(), DependencyRules(Configuration())),
            claim_templates_in=lambda _: [],
        ),
        fleet=SimpleNamespace(workers={}, worker_changed=Signal(), capacity_changed=Signal()),
        adapters=(),
    )
    placer = Placer(
        observer,
        handles(plugin, strategy="AllAtOnce"),  # so that every job has a nominee
        grow_only=False,
        on_proposal=lambda _: None,
        estimators=None,
        moved_from=lambda _: (),
    )
    add_worker(placer._scheduler.snapshot, "a")
    return placer


EVENTS = {
    "a profile edit": lambda placer, _: placer.use(handles()),
    "mass withdrawal": lambda placer, _: track_all(placer, o.evicted(s.RESERVED), Plan()),
    "mass admission": lambda placer, _: track_all(placer, s.COMMITTED, Plan()),
    "removal of the clusters": remove_clusters,
    "the end of a term": lambda _, task: task.cancel(),
}


@pytest.mark.parametrize("event", EVENTS)
async def test_slow_hooks_leave_the_loop_a_round_after_each_call(event, monkeypatch):
    plugin, sleep = Slow(), asyncio.sleep
    monkeypatch.setattr(time, "perf_counter", lambda: plugin.seconds)
    monkeypatch.setattr("anyio.sleep", lambda _: sleep(0))
    placer = placer_with(plugin)
    tasks = [
        asyncio.create_task(each) for each in (placer.run(partial(sleep, 0)), plugin.count_rounds())
    ]
    try:
        track_all(placer, s.RESERVED, Plan(awaits_placement=True))
        await eventually(lambda: plugin.reserved == JOBS)

        EVENTS[event](placer, tasks[0])

        await eventually(lambda: plugin.calls.total() == JOBS)
        assert max(plugin.calls.values()) == 1
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.looptime
async def test_no_job_is_placed_until_the_queue_is_loaded():
    plugin, loaded = Slow(), asyncio.Event()
    placer = placer_with(plugin)
    async with running(placer.run(loaded.wait)):
        placer.track(state_of(0, s.RESERVED), Plan(awaits_placement=True), RetryState())
        await asyncio.sleep(60)
        assert plugin.reserved == 0

        loaded.set()

        await eventually(lambda: plugin.reserved == 1)
