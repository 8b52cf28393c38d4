"""Which event each action makes. The sandbox's tests cover the commoner ones."""

from asyncio import sleep
from dataclasses import replace

import pytest

from dispatcher.controllers.monitoring.narrator import Narrator
from dispatcher.controllers.workload.decision import plan
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.kueue.workload import CheckState
from tests.support.metrics import Scrape
from tests.unit.decision import objects as o
from tests.unit.decision import situations as s
from tests.unit.kube.objects import running
from tests.unit.monitoring.test_recorder import Server

pytestmark = pytest.mark.looptime


@pytest.fixture
async def server():
    server = Server()
    server.metrics.add_worker("a")
    server.narrator = Narrator(server.metrics, server.recorder)
    return server


async def reasons(server):
    async with running(server.recorder.run()):
        await sleep(60)
    return [each["reason"] for each in server.events if each["regarding"]["kind"] == "Workload"]


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        (s.running(mirror=o.evicted(s.ADOPTED)), ["Redispatching", "MultiKueue"]),
        (s.running(mirror=o.with_spec(s.ADOPTED, active=False)), ["Refused", "Redispatching"]),
        (s.seen(s.COMMITTED, s.on("a", silent_for=s.TIMEOUT)), ["WorkerLost"]),
        (s.seen(s.RESERVED, has_adapter=False, job=None), ["Rejected"]),
        (s.running(), []),
    ],
)
async def test_a_decision_is_told_by_its_cause(server, situation, expected):
    for action in decide(situation).steps:
        server.narrator.on_action(situation, action)

    assert await reasons(server) == expected


@pytest.mark.parametrize(
    ("mirror", "kind", "note"),
    [
        (
            o.evicted(s.ADOPTED),
            "Normal",
            'Workload evicted on worker cluster: "a", resetting for re-admission. '
            'Previously: "Ready"',
        ),
        (
            o.finished(s.ADOPTED, "OutOfSync"),
            "Warning",
            'Remote workload on worker cluster "a" is out of sync with its user job, '
            'resetting for re-dispatch, Previously: "Ready"',
        ),
    ],
)
async def test_a_retry_has_multikueues_event_beside_ours_with_the_cause(server, mirror, kind, note):
    situation = s.running(mirror=mirror)
    server.narrator.on_action(situation, retry := decide(situation).steps[-1])

    assert await reasons(server) == ["Redispatching", "MultiKueue"]
    ours, *_, stocks = server.events
    assert (stocks["type"], stocks["action"], stocks["note"]) == (kind, "MultiKueue", note)
    assert ours["note"].startswith('Dispatching again: on "a", the ')
    assert retry.message == f"{note}. {ours['note']}"


async def test_a_rejection_that_is_restored_is_not_counted_or_told_again(server):
    situation = s.seen(o.deactivated_by_check(s.RESERVED), namespace_refusal="no")
    [restoration] = decide(situation).steps
    server.narrator.on_action(situation, restoration)

    assert await reasons(server) == []
    assert Scrape.of(server.metrics).sum("dispatcher_rejections_total") == 0


@pytest.mark.parametrize(
    ("situation", "count"),
    [
        (s.running(mirror=o.evicted(s.ADOPTED)), 1),
        (s.seen(s.COMMITTED, s.on("a", silent_for=s.TIMEOUT)), None),
        (s.seen(o.evicted(s.COMMITTED), s.on("a", o.evicted(s.ADOPTED))), None),
    ],
    ids=["on the worker", "a lost worker", "on the manager"],
)
async def test_only_a_workers_own_eviction_is_counted(server, situation, count):
    for action in decide(situation).steps:
        server.narrator.on_action(situation, action)

    assert Scrape.of(server.metrics).sum("multikueue_workloads_evicted_total", cluster="a") == count


async def test_a_fault_is_told_once_and_in_place_of_the_wait(server):
    situation = s.seen(s.RESERVED)
    for _ in range(3):
        server.narrator.on_action(situation, plan.SetCheck(CheckState.PENDING, "Cannot dispatch"))
        server.narrator.on_fault(situation, "KeyError('spec')")

    assert await reasons(server) == ["Fault"]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (s.NOMINATED, ["Nominated"]),
        (s.COMMITTED, []),  # as by MultiKueue, in Nominate mode
        (o.without_quota(s.NOMINATED), []),
        (None, []),
    ],
)
async def test_a_nomination_is_told_only_if_the_job_still_waits(server, later, expected):
    server.narrator.on_action(s.seen(s.RESERVED), plan.Nominate(("a",), "Nominated a"))
    server.narrator.on_workload(s.NOMINATED, later)

    assert await reasons(server) == expected


async def test_a_worker_that_is_closed_already_does_not_refuse_again(server):
    situation, shun = s.seen(s.NOMINATED), plan.Shun("a", "no")
    server.narrator.on_action(situation, shun)
    server.narrator.on_action(replace(situation, excluded={"a": "no"}), shun)

    assert Scrape.of(server.metrics).sum("dispatcher_refusals_total") == 1


@pytest.mark.parametrize("saw_reservation", [True, False])
async def test_a_dispatch_is_timed_from_the_reservation(server, saw_reservation):
    if saw_reservation:
        server.narrator.on_workload(o.without_quota(s.RESERVED), s.RESERVED)
    await sleep(0.25)
    server.narrator.on_workload(s.RESERVED, s.CLAIMED)
    await sleep(0.5)
    server.narrator.on_action(s.seen(s.CLAIMED), plan.Commit("a", ""))

    seconds = Scrape.of(server.metrics).sum("dispatcher_dispatch_duration_seconds_sum")
    assert seconds == pytest.approx(0.75) if saw_reservation else seconds > 86400
