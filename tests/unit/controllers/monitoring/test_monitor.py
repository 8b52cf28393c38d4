"""Which event each action makes. The sandbox's tests cover the commoner ones."""

from asyncio import sleep
from dataclasses import replace

import pytest

from dispatcher.controllers.monitoring.events import FEW_DELAYED
from dispatcher.controllers.monitoring.monitor import Reporter
from dispatcher.controllers.workload.decision import plan
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.kueue.placement_record import ClusterScore
from dispatcher.kueue.records import placement_condition
from dispatcher.kueue.workload import CheckState
from tests.support.metrics import Scrape
from tests.unit.controllers.monitoring.test_events import Server
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime


@pytest.fixture
async def server():
    server = Server()
    server.metrics.add_worker("a")
    server.reporter = Reporter(server.metrics, server.recorder)
    return server


async def reasons(server):
    async with running(server.recorder.run()):
        await sleep(60)
    return [each["reason"] for each in server.events if each["regarding"]["kind"] == "Workload"]


@pytest.mark.parametrize(
    ("observed", "expected"),
    [
        (s.running(mirror=o.evicted(s.ADOPTED)), ["Redispatching", "MultiKueue"]),
        (s.running(mirror=o.with_spec(s.ADOPTED, active=False)), ["Refused", "Redispatching"]),
        (s.seen(s.COMMITTED, s.on("a", silent_for=s.TIMEOUT)), ["WorkerLost"]),
        (s.seen(s.RESERVED, has_adapter=False, job=None), ["Rejected"]),
        (s.running(), []),
    ],
)
async def test_a_decision_is_told_by_its_cause(server, observed, expected):
    for action in decide(observed).steps:
        server.reporter.on_action(observed, action)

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
    observed = s.running(mirror=mirror)
    server.reporter.on_action(observed, retry := decide(observed).steps[-1])

    assert await reasons(server) == ["Redispatching", "MultiKueue"]
    ours, *_, stocks = server.events
    assert (stocks["type"], stocks["action"], stocks["note"]) == (kind, "MultiKueue", note)
    assert ours["note"].startswith('Dispatching again: on "a", the ')
    assert retry.message == f"{note}. {ours['note']}"


async def test_a_rejection_that_is_restored_is_not_counted_or_told_again(server):
    observed = s.seen(o.deactivated_by_check(s.RESERVED), namespace_refusal="no")
    [restoration] = decide(observed).steps
    server.reporter.on_action(observed, restoration)

    assert await reasons(server) == []
    assert Scrape.of(server.metrics).sum("dispatcher_rejections_total") == 0


@pytest.mark.parametrize(
    ("observed", "count"),
    [
        (s.running(mirror=o.evicted(s.ADOPTED)), 1),
        (s.seen(s.COMMITTED, s.on("a", silent_for=s.TIMEOUT)), None),
        (s.seen(o.evicted(s.COMMITTED), s.on("a", o.evicted(s.ADOPTED))), None),
    ],
    ids=["on the worker", "a lost worker", "on the manager"],
)
async def test_only_a_workers_own_eviction_is_counted(server, observed, count):
    for action in decide(observed).steps:
        server.reporter.on_action(observed, action)

    assert Scrape.of(server.metrics).sum("multikueue_workloads_evicted_total", cluster="a") == count


async def test_a_fault_is_told_once_and_in_place_of_the_wait(server):
    observed = s.seen(s.RESERVED)
    for _ in range(3):
        server.reporter.on_action(observed, plan.SetCheck(CheckState.PENDING, "Cannot dispatch"))
        server.reporter.on_fault(observed, "KeyError('spec')")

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
    server.reporter.on_action(s.seen(s.RESERVED), plan.Nominate(("a",), "Nominated a"))
    server.reporter.on_workload(s.NOMINATED, later)

    assert await reasons(server) == expected


def follow(server, workload, proposal):
    observed = s.seen(workload, proposal=proposal)
    server.reporter.on_action(observed, *decide(observed).steps)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (None, s.queueing(), ["Waiting"]),
        (None, s.queueing(reserved_on="a"), ["RoomReserved"]),
        (None, s.queueing("a", reserved_on="a"), ["RoomReserved"]),
        ("a", s.queueing(), ["RoomReleased", "Waiting"]),
        ("a", s.queueing(reserved_on="b"), ["RoomReleased", "RoomReserved"]),
        ("a", s.proposing("b"), ["Nominated"]),
    ],
)
async def test_a_reservation_is_told_and_so_is_its_end_unless_the_job_found_room(
    server, before, after, expected
):
    stored = s.waiting_with(s.RESERVED, s.queueing(reserved_on=before)) if before else s.RESERVED
    follow(server, stored, after)

    assert await reasons(server) == expected


async def test_of_a_flood_of_queued_jobs_only_the_first_and_the_head_get_an_event(server):
    for number in range(3 * FEW_DELAYED):
        follow(server, o.with_metadata(s.RESERVED, uid=f"uid{number}"), s.queueing())
    follow(server, s.RESERVED, s.queueing(reserved_on="a"))

    assert await reasons(server) == ["Waiting"] * FEW_DELAYED + ["RoomReserved"]


async def test_only_the_dispatched_event_has_the_scores(server):
    proposal = s.proposing("a")
    record = replace(proposal.record, scores=(ClusterScore("a", {"Cost": 7}),))
    observed = s.seen(s.RESERVED, proposal=replace(proposal, record=record))
    server.reporter.on_action(observed, *decide(observed).steps)
    await reasons(server)
    claimed = o.with_status(s.CLAIMED, conditions=[placement_condition(observed.workload, record)])
    server.reporter.on_action(s.seen(claimed), plan.Commit("a"))
    await reasons(server)

    notes = {each["reason"]: each["note"] for each in server.events}
    assert notes["Nominated"] == "Nominated a (has room)."
    assert notes["Dispatched"] == (
        'The workload was admitted on "a". Nominated a (has room). Scores: a 7 (Cost 7).'
    )


async def test_a_worker_that_is_closed_already_does_not_refuse_again(server):
    observed, back_off = s.seen(s.NOMINATED), plan.AvoidWorker("a", "no")
    server.reporter.on_action(observed, back_off)
    server.reporter.on_action(replace(observed, excluded={"a": "no"}), back_off)

    assert Scrape.of(server.metrics).sum("dispatcher_refusals_total") == 1


@pytest.mark.parametrize("saw_reservation", [True, False])
async def test_a_dispatch_is_timed_from_the_reservation(server, saw_reservation):
    if saw_reservation:
        server.reporter.on_workload(o.without_quota(s.RESERVED), s.RESERVED)
    await sleep(0.25)
    server.reporter.on_workload(s.RESERVED, s.CLAIMED)
    await sleep(0.5)
    server.reporter.on_action(s.seen(s.CLAIMED), plan.Commit("a"))

    seconds = Scrape.of(server.metrics).sum("dispatcher_dispatch_duration_seconds_sum")
    assert seconds == pytest.approx(0.75) if saw_reservation else seconds > 86400
