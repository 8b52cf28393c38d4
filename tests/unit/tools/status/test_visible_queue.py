"""A waiting job's place, the room that is reserved, and the time by which it should start."""

from dataclasses import replace

import pytest

from dispatcher.kube.errors import Unreachable
from dispatcher.kube.meta import unix_time
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status.heartbeats import Heartbeats
from dispatcher.tools.status.jobs import PlaceView
from dispatcher.tools.status.visible_queue import QueuedWorkload, Seen, VisibleQueue
from tests.support.fleet_model import (
    CREATED,
    FORBIDDEN,
    admission_check,
    claimed,
    cluster,
    heartbeats,
    in_queue,
    put,
    queued,
    reservation,
    running,
    small_fleet,
)

MINE = ObjectKey("team", "mine")
IN_QUEUE = in_queue(queued("mine"), 5)


def fleet_with(*workloads):
    """As one sees it who looks at namespace team, and may list all."""
    model = small_fleet()
    put(model.workloads, *(each for each in workloads if each["metadata"]["namespace"] == "team"))
    put(model.other_workloads, *(w for w in workloads if w["metadata"]["namespace"] != "team"))
    return model


def forbid(informer):
    informer.healthy, informer.error = False, FORBIDDEN


async def test_a_place_counts_all_namespaces_by_order_and_then_by_name():
    model = fleet_with(
        IN_QUEUE,
        in_queue(queued("z", namespace="other"), -(2**70)),
        in_queue(queued("z", namespace="a-tie"), 5),
        in_queue(queued("next"), 5),
        in_queue(queued("a"), 10),
        running(queued("b", namespace="other")),
    )

    details = await model.details(MINE)

    assert details.place == PlaceView(position=3, ahead=2, counted=5)
    assert details.queued.place_note == "3 of 5, counting all jobs that wait for any worker."
    assert (await model.details(ObjectKey("team", "train"))).queued is None


@pytest.mark.parametrize(
    "leave",
    [
        claimed,
        lambda job: status.preempted(job, "Preempted"),
        lambda job: status.finished(job, "Failed", ""),
        lambda job: {**job, "spec": {**job["spec"], "active": False}},
        lambda job: {**job, "metadata": {**job["metadata"], "deletionTimestamp": CREATED}},
    ],
)
def test_a_job_that_has_left_is_not_counted_although_its_record_is_still_there(leave):
    ahead = in_queue(queued("ahead"), 1)
    model = fleet_with(IN_QUEUE, ahead)
    assert model.queue().place_of(MINE).position == 2
    before = model.revision

    put(model.workloads, leave(ahead))

    assert model.queue().place_of(MINE) == PlaceView(1, 0, 1)
    assert model.changed_since(before) == {ObjectKey("team", "ahead")}


async def test_who_may_list_one_namespace_gets_a_lower_bound_and_no_other_name():
    secret = queued("secret", namespace="other", priority=9)
    model = fleet_with(
        IN_QUEUE, in_queue(queued("ours"), 1), in_queue(secret, 0, reservation=reservation())
    )
    assert "other/secret" in repr((await model.details(MINE), model.workers()))

    forbid(model.other_workloads)

    details = await model.details(MINE)
    assert details.place == PlaceView(position=None, ahead=1, counted=2)
    assert details.queued.place_note.startswith(
        "2 or later. It is 2 of 2 among the waiting jobs of"
    )
    assert "may be reserved" in details.queued.others_note
    assert "secret" not in repr((details, model.workers()))
    assert "waiting jobs of other namespaces" in model.hidden()[0]


@pytest.mark.parametrize(
    ("controllers", "place"),
    [
        ({"dispatch": "ours", "second": "ours"}, PlaceView(2, 1, 2)),
        ({"dispatch": "ours", "second": "theirs"}, PlaceView(1, 0, 1)),
        ({}, PlaceView(None, 0, 1)),
    ],
)
def test_each_dispatcher_has_its_own_queue(controllers, place):
    mine, ahead = (QueuedWorkload.of(Workload(w)) for w in (IN_QUEUE, in_queue(queued("ahead"), 1)))

    queue = VisibleQueue([mine, replace(ahead, check="second")], controllers, Seen.ALL)

    assert queue.place_of(MINE) == place


async def test_jobs_ahead_are_said_to_wait_elsewhere_only_if_that_is_known():
    model = fleet_with(
        IN_QUEUE,
        in_queue(queued("apart"), 1, clusters=("west",)),
        in_queue(queued("rival"), 2, clusters=("east", "west")),
        in_queue(queued("perhaps"), 3, clusters=("a", "b", "c"), total=4),
        in_queue(queued("behind"), 9, clusters=("west",)),
    )

    note = (await model.details(MINE)).queued.place_note

    assert note.endswith("Of those ahead, 1 waits only for workers that it cannot use.")


@pytest.mark.parametrize(
    ("priority", "reserved", "keeps_out"),
    [
        (1, reservation(), True),
        (0, reservation(), False),
        (0, reservation(against_equals=True), True),
        (-1, reservation(against_equals=True), False),
        (1, reservation("west"), False),
    ],
)
async def test_it_is_told_of_the_reservations_that_hold_against_it(priority, reserved, keeps_out):
    model = fleet_with(
        IN_QUEUE, in_queue(queued("big", priority=priority), 1, reservation=reserved)
    )

    others = (await model.details(MINE)).queued.reserved_for_others

    assert [each.job for each in others] == (["team/big"] if keeps_out else [])
    [worker] = (each for each in model.workers() if each.reservations)
    assert (worker.name, worker.reservations[0].resources) == (reserved.cluster, {"cpu": 8})


def with_reservation(reserved):
    return fleet_with(in_queue(queued("mine"), 5, reservation=reserved))


@pytest.mark.parametrize(
    ("against_equals", "rivals"), [(True, "of higher"), (False, "of equal or higher")]
)
async def test_a_time_comes_with_its_condition(against_equals, rivals):
    model = with_reservation(reservation(start_after=30, against_equals=against_equals))

    found = (await model.details(MINE)).queued

    assert found.start_by == "2020-01-01T00:00:30Z"
    assert found.start_note.endswith(f"unless a job {rivals} priority takes the room.")
    assert (found.reservation.worker, found.reserved_for_others) == ("east", [])


async def test_who_may_not_check_the_fleet_is_told_what_the_time_assumes():
    model = with_reservation(reservation(start_after=30))
    model.heartbeats = Heartbeats(now=unix_time(CREATED), error=FORBIDDEN)
    model.clusters.cache.clear()
    forbid(model.clusters)

    found = (await model.details(MINE)).queued

    assert found.start_by == "2020-01-01T00:00:30Z"
    assert "assumes that the dispatcher runs and east is active" in found.start_note


@pytest.mark.parametrize(
    ("reserved", "cause"),
    [
        (None, "no room is reserved"),
        (reservation(), "time limits do not tell"),
        (replace(reservation(), resources={}), "cannot see the quota of east"),
        (reservation(start_after=-1), "should have left room by now"),
        (reservation("gone", start_after=30), "gone, where its room is reserved, is not active"),
    ],
)
async def test_without_a_time_it_says_why(reserved, cause):
    found = (await with_reservation(reserved).details(MINE)).queued

    assert found.start_by is None
    assert cause in found.start_note


UPSETS = {
    "the dispatcher is down": lambda model: setattr(model, "heartbeats", heartbeats(after=46)),
    "is not active": lambda model: put(model.clusters, cluster("east", False, "timed out")),
    "may be out of date": lambda model: setattr(model.workloads, "error", Unreachable("no route")),
    "its reservation may be": lambda model: setattr(
        model, "heartbeats", heartbeats(admission_check(renewed=None))
    ),
}


@pytest.mark.parametrize(("cause", "upset"), UPSETS.items(), ids=UPSETS)
async def test_a_time_is_taken_back_once_nothing_stands_behind_it(cause, upset):
    model = with_reservation(reservation(start_after=3600))
    assert (await model.details(MINE)).queued.start_by

    upset(model)

    details = await model.details(MINE)
    assert cause in details.queued.start_note
    assert "01:00:00" not in repr((details, model.jobs[MINE], model.workers()))
