import pytest

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.placement import Mirror, MirrorState, Plugin, Room, Status
from tests.unit.placement.driver import (
    ADMITTED,
    FULL,
    PENDING,
    REFUSED,
    ROOMY,
    TOO_LARGE,
    Driver,
)
from tests.unit.placement.objects import cluster_queue, handles, job, local_queue


def member(name, **details):
    return job(name, annotations={names.GROUP: "etl"}, **details)


def crowd(*extra, size=50):
    """Jobs that wait for `a` and `b`, which are full. The first has a mirror on `a`."""
    driver = Driver({"a": FULL, "b": FULL}, *extra, maxNominations=1)
    for n in range(size):
        driver.enqueue(job(f"j{n}"), nominations={} if n else {"a": REFUSED})
    driver.drain()
    driver.cycles.clear()
    return driver


def test_cycles_go_by_priority_and_then_age():
    driver = Driver({"a": ROOMY})
    driver.enqueue(job("young", creationTimestamp="2026-01-02T00:00:00Z"))
    driver.enqueue(job("old", creationTimestamp="2026-01-01T00:00:00Z"))
    driver.enqueue(job("urgent", creationTimestamp="2026-01-03T00:00:00Z", priority=1))
    driver.drain()
    assert driver.cycles == ["urgent", "old", "young"]


def test_an_equal_request_causes_no_cycle():
    driver = Driver({"a": ROOMY})
    driver.submit(job())
    driver.submit(job())
    assert driver.cycles == ["job"]


def test_a_new_attempt_starts_afresh():
    driver = Driver({"a": ROOMY, "b": ROOMY})
    driver.submit()
    driver.enqueue(job(failed_on=["a"]), attempt=1)
    assert driver.scheduler.proposal_for(job().key) is None
    proposal = driver.scheduler.next_proposal(0)
    assert (proposal.attempt, proposal.nominations, driver.used("a")) == (1, ("b",), 0)


def test_a_burst_exactly_fills_unequal_workers():
    sizes = {"a": 1, "b": 2, "c": 3, "d": 5, "e": 8}
    driver = Driver({name: cluster_queue(cpu) for name, cpu in sizes.items()})
    chosen = [driver.submit(job(f"j{n}"))[0] for n in range(19)]
    assert {name: chosen.count(name) for name in sizes} == sizes


@pytest.mark.parametrize("status_first", [True, False])
def test_a_job_is_counted_once_whichever_watch_wins(status_first):
    driver = Driver({"a": ROOMY})
    driver.submit()
    driver.report(PENDING)
    steps = [
        lambda: driver.report(ADMITTED),
        lambda: driver.set_queue("a", cluster_queue(used=1)),
    ]
    for step in reversed(steps) if status_first else steps:
        step()
        assert driver.used("a") == 1


def test_a_reservation_that_the_status_never_shows_ends():
    driver = Driver({"a": ROOMY})
    driver.submit()
    driver.bound("a")
    assert driver.used("a") == 1
    driver.wait(2)
    assert (driver.used("a"), driver.scheduler.next_due()) == (0, None)


def test_growth_in_usage_is_not_attributed_to_a_job_that_was_never_sent():
    driver = Driver({"a": ROOMY})
    driver.submit()
    driver.set_queue("a", cluster_queue(used=1))
    assert driver.used("a") == 2


def test_a_withdrawn_jobs_room_goes_to_the_next():
    driver = Driver({"a": FULL, "b": cluster_queue(1)})
    driver.submit(job("first"))
    driver.submit(job("second"), nominations={"a": PENDING})
    driver.withdraw("first")
    assert driver.nominations("second") == ("a", "b")


def test_waiting_jobs_cost_nothing_while_no_room_appears():
    driver = crowd()
    driver.set_queue("b", cluster_queue(used=4, pending=7))
    driver.set_cluster("b")
    driver.report(Mirror(MirrorState.REFUSED, "in other words"), "j0")
    assert (driver.cycles, driver.is_at_rest()) == ([], True)


def test_freed_slots_wake_only_the_first_jobs_and_the_new_head():
    driver = crowd()
    driver.set_queue("b", cluster_queue(used=2))
    assert driver.cycles == ["j0", "j1", "j2"]
    assert driver.nominations("j0") == driver.nominations("j1") == ("b",)
    assert (driver.with_room(), driver.nominations("j2")) == (["j0", "j1"], ("a",))


def test_a_newcomer_does_not_jump_the_queue():
    driver = crowd()
    driver.enqueue(job("new"))
    driver.set_queue("b", cluster_queue(used=3))
    assert (driver.with_room(), driver.nominations("new")) == (["j0"], ())


def test_a_job_that_is_too_large_does_not_block_a_smaller_one():
    driver = Driver({"a": FULL})
    driver.submit(job("large", cpu=3))
    driver.submit(job("small"))
    driver.set_queue("a", cluster_queue(used=3))
    assert driver.with_room() == ["small"]


def test_room_that_proves_false_is_not_tried_by_every_job_at_once():
    driver = crowd()
    driver.set_queue("b", cluster_queue(used=3))
    driver.report(REFUSED, "j0")
    assert (set(driver.cycles), driver.with_room()) == ({"j0", "j1"}, [])
    driver.wait(1.5)
    assert driver.with_room() == ["j1"]


def test_a_filter_that_waits_for_room_is_asked_again_when_it_appears():
    class NeedsRoom(Plugin):
        def filter(self, state, job, cluster):
            return None if cluster.fit(job).room is Room.FREE else Status.unschedulable("full")

    driver = crowd(NeedsRoom())
    driver.set_queue("b", cluster_queue(used=2))
    assert driver.cycles == ["j0", "j1", "j2"]
    assert driver.with_room() == ["j0", "j1"]


def test_room_on_a_cluster_that_a_filter_refuses_wakes_one_job():
    class NotB(Plugin):
        def filter(self, state, job, cluster):
            return Status.unschedulable("no") if cluster.name == "b" else None

    driver = crowd(NotB())
    driver.set_queue("b", ROOMY)
    assert driver.cycles == ["j0"]


def test_edits_to_a_worker_wake_the_jobs_that_they_concern():
    driver = Driver({"a": ROOMY})
    assert driver.submit(job("lost", queue="late")) == ()
    driver.submit(job("large", cpu=9))
    assert driver.report(TOO_LARGE, "large") == ()
    driver.cycles.clear()
    driver.scheduler.set_object(
        "a", api.LOCAL_QUEUES, ObjectKey("team", "late"), local_queue("late")
    )
    driver.wait(0)
    assert (driver.nominations("lost"), driver.cycles) == (("a",), ["lost"])
    driver.set_queue("a", cluster_queue(10))
    assert driver.nominations("large") == ("a",)
    driver.scheduler.remove_cluster("a")
    driver.wait(0)
    assert driver.nominations("large") == ()


def test_an_excluded_nominee_is_dropped_and_the_cause_is_shown():
    driver = Driver({"a": ROOMY, "b": ROOMY})
    driver.submit()
    assert driver.update(excluded={"a": "name clash"}) == ("b",)
    assert driver.message().endswith("Ruled out: name clash (1 cluster: a).")


def test_a_job_waits_for_a_profile_that_does_not_exist_yet():
    driver = Driver({"a": ROOMY})
    assert driver.submit(profile="gpu") == ()
    assert "no placement profile gpu, only default-scheduler" in driver.message()
    driver.scheduler.set_handles(handles(schedulerName="gpu"))
    driver.drain()
    assert driver.nominations() == ("a",)


def test_a_job_that_cannot_be_read_says_so_and_is_not_retried():
    driver = Driver({"a": ROOMY})
    assert driver.submit(job(cpu="lots")) == ()
    assert driver.message().startswith("Waiting: the job's pod template is invalid: 'lots'")
    driver.wait(60)
    assert driver.scheduler.next_due() is None


def test_a_mirror_admitted_before_a_restart_is_checked_and_bound():
    driver = Driver({"a": FULL, "b": ROOMY})
    driver.enqueue()
    assert driver.pre_bind("a") is None
    driver.enqueue(job("elsewhere", annotations={names.CLUSTERS: "b"}))
    assert driver.pre_bind("a", "elsewhere")


def test_a_nominee_that_admits_the_job_as_it_is_replaced_still_wins():
    driver = crowd(size=1)
    driver.set_queue("b", ROOMY)
    assert driver.nominations("j0") == ("b",)
    assert driver.pre_bind("a", "j0") is None
    assert (driver.nominations("j0"), driver.used("b")) == (("a",), 0)


def test_a_group_follows_its_running_member_until_that_ends():
    driver = Driver({"a": ROOMY, "b": FULL})
    driver.scheduler.bound(ObjectKey("team", "runs"), "b", {names.GROUP: "etl"}, 0)
    driver.scheduler.bound(ObjectKey("other", "runs"), "a", {names.GROUP: "etl"}, 0)
    driver.submit(member("next"))
    assert driver.refuse_all("next") == ("b",)
    driver.withdraw("runs")
    assert driver.nominations("next") == ("a",)


def test_a_group_that_arrives_together_stays_together():
    driver = Driver({"a": ROOMY, "b": ROOMY})
    assert {driver.submit(member(f"j{n}")) for n in range(3)} == {("a",)}


def test_a_waiting_group_moves_as_one():
    driver = Driver({"a": FULL, "b": FULL}, maxNominations=1)
    for name in "xy":
        driver.submit(member(name), nominations={"a": REFUSED})
    driver.set_queue("b", cluster_queue(used=3))
    driver.report(ADMITTED, "x")
    assert driver.nominations("x") == driver.nominations("y") == ("b",)


def test_members_admitted_on_different_workers_are_not_both_bound():
    driver = Driver({"a": None, "b": None}, strategy="AllAtOnce")
    driver.submit(member("x"))
    driver.submit(member("y"))
    assert driver.pre_bind("b", "x") is None
    assert driver.pre_bind("a", "y")
    assert driver.nominations("y") == ("b",)


def test_with_grow_only_a_group_has_one_nominee():
    driver = Driver({"a": FULL, "b": FULL}, strategy="AllAtOnce")
    assert {driver.submit(member(name), grow_only=True) for name in "xy"} == {("a",)}


def test_the_message_gives_nominees_then_scores_then_refusals():
    small = cluster_queue(1)
    driver = Driver({"a": FULL, "b": ROOMY, "c": small, "d": small}, maxNominations=2)
    message = "couldn't assign flavors to pod set main: insufficient unused quota, 2 more needed"
    driver.submit(
        job(cpu=2),
        clusters=("gone", *"abcd"),
        nominations={"a": Mirror(MirrorState.REFUSED, message)},
    )
    assert driver.message() == (
        "Nominated b (has room), a (insufficient unused quota). "
        "Scores: b 50 (LeastAllocated 50), a 0 (LeastAllocated 0; no room for cpu). "
        "Ruled out: QuotaFit: too little cpu quota: the job needs 2, and the most is 1 "
        "(2 clusters: c, d); "
        "unreachable (1 cluster: gone)."
    )


def test_the_message_stays_the_same_while_the_cause_does():
    driver = crowd(size=1)
    message = driver.message("j0")
    driver.set_queue("b", cluster_queue(5, 5, pending=9))
    assert (driver.cycles, driver.message("j0")) == (["j0"], message)


def test_the_message_is_one_bounded_line():
    class Wordy(Plugin):
        def filter(self, state, job, cluster):
            return Status.unschedulable(f"{cluster.name}\n\x1b[2J" * 1000)

    driver = Driver({f"{n}" * 100: None for n in range(100)}, Wordy())
    driver.submit()
    assert len(driver.message()) <= 1500
    assert driver.message().isprintable()
