"""Room that is kept for a waiting job, and who may use it."""

import pytest

from dispatcher.kueue import api, names
from dispatcher.placement import Mirror, MirrorState, Request
from tests.unit.placement.driver import ADMITTED, FULL, PREEMPTING, Driver
from tests.unit.placement.objects import (
    cluster_queue,
    job,
    local_queue,
    pod_set,
    resource_group,
)

HOUR = 3600
TO_STOP = 32  # the default grace period, and the time that Kueue needs


def urgent(name="urgent", cpu=4, **details):
    return job(name, cpu=cpu, priority=10, **details)


def with_gpus(cpu_used, gpus_used):
    queue = cluster_queue(groups=[resource_group({"default": {"cpu": 16, "x.io/gpu": 4}})])
    used = [{"name": "cpu", "total": cpu_used}, {"name": "x.io/gpu", "total": gpus_used}]
    queue["status"]["flavorsReservation"][0]["resources"] = used
    return queue


def test_the_nearest_worker_drains_for_a_higher_priority_and_the_other_takes_the_rest():
    driver = Driver({"a": cluster_queue(used=3), "b": cluster_queue(used=1)})
    driver.submit(urgent())
    assert [driver.submit(job(f"low{n}")) for n in range(2)] == [("a",), ()]
    assert driver.reservation("urgent").cluster == "b"
    assert "Room is reserved on b (cpu 4)" in driver.message("urgent")

    driver.set_queue("b", cluster_queue())
    assert (driver.with_room(), driver.reservation("urgent")) == (["urgent", "low0"], None)


def test_reserved_room_is_offered_again_when_its_job_leaves():
    driver = Driver({"a": cluster_queue(used=1)})
    driver.submit(urgent())
    driver.submit(job("low"))
    driver.withdraw("urgent")
    assert driver.with_room() == ["low"]


def test_each_of_two_urgent_jobs_gets_a_worker():
    driver = Driver(dict.fromkeys("ab", cluster_queue(used=1)))
    for name in "xy":
        driver.submit(urgent(name))
    assert driver.submit(job("low")) == ()
    assert {driver.reservation(name).cluster for name in "xy"} == {"a", "b"}


def test_a_higher_priority_takes_a_reservation_over():
    driver = Driver({"a": cluster_queue(used=1)})
    driver.submit(urgent())
    driver.submit(job("low"))
    driver.submit(job("top", cpu=4, priority=99))
    assert (driver.reservation("urgent"), driver.reservation("top").cluster) == (None, "a")


def test_a_reservation_moves_to_a_worker_that_gets_nearer():
    driver = Driver({"a": cluster_queue(used=2), "b": FULL})
    driver.submit(urgent())
    driver.submit(job("low"))
    driver.set_queue("b", cluster_queue(used=1))
    assert (driver.reservation("urgent").cluster, driver.nominations("low")) == ("b", ("a",))


def test_a_reservation_follows_an_edit_to_its_job():
    driver = Driver({"a": with_gpus(cpu_used=2, gpus_used=1)})
    before, after = ([pod_set({"cpu": cpu, "x.io/gpu": 4})] for cpu in (8, 2))
    driver.submit(urgent(pod_sets=before))
    assert driver.submit(job("low", cpu=10)) == ()
    driver.update("urgent", job=urgent(pod_sets=after))
    assert (driver.with_room(), driver.reservation("urgent").resources["cpu"]) == (["low"], 2000)


def test_nothing_is_reserved_where_the_job_could_never_fit():
    driver = Driver({"a": FULL, "small": cluster_queue(2)})
    driver.submit(urgent())
    assert driver.submit(job("low")) == ("small",)
    assert driver.reservation("urgent").cluster == "a"


def test_a_job_may_take_what_the_reserving_job_does_not_need():
    driver = Driver({"a": with_gpus(cpu_used=2, gpus_used=1)})
    driver.submit(job("train", priority=1, pod_sets=[pod_set({"cpu": 8, "x.io/gpu": 4})]))
    driver.submit(job("gpu", pod_sets=[pod_set({"cpu": 1, "x.io/gpu": 1})]))
    driver.submit(job("greedy", cpu=7))
    driver.submit(job("modest", cpu=6))
    assert driver.with_room() == ["modest"]


@pytest.mark.parametrize(("cpu", "starts"), [(2, True), (3, False)])
def test_another_queue_of_the_cohort_keeps_its_own_quota_but_cannot_borrow(cpu, starts):
    driver = Driver({"a": FULL})
    queues = [cluster_queue(8, 3, cohortName="c"), cluster_queue(2, name="other", cohortName="c")]
    driver.scheduler.set_objects("a", api.CLUSTER_QUEUES, queues)
    driver.scheduler.set_objects("a", api.LOCAL_QUEUES, [local_queue(), local_queue("o", "other")])
    driver.submit(urgent(cpu=8))
    assert bool(driver.submit(job("low", cpu=cpu, queue="o"))) is starts


def in_cohort(main, other):
    """The LocalQueue `o` leads to the second."""
    driver = Driver({"a": FULL})
    driver.scheduler.set_objects("a", api.CLUSTER_QUEUES, [main, other])
    driver.scheduler.set_objects("a", api.LOCAL_QUEUES, [local_queue(), local_queue("o", "other")])
    return driver


def lender(used):
    reclaims = {"reclaimWithinCohort": "Any"}
    return cluster_queue(4, used, name="other", cohortName="c", preemption=reclaims)


def test_another_queue_of_the_cohort_may_reclaim_its_own_quota():
    driver = in_cohort(cluster_queue(4, 5, cohortName="c"), lender(used=3))
    driver.submit(urgent())
    assert driver.submit(job("low", cpu=3, queue="o")) == ()
    driver.set_queue("a", lender(used=1))
    driver.set_queue("a", cluster_queue(4, 7, cohortName="c"))
    assert (driver.nominations("low"), driver.with_room()) == (("a",), [])


def test_no_time_is_given_while_a_job_of_the_cohort_could_borrow_the_room():
    driver = in_cohort(cluster_queue(4, 4, cohortName="c"), lender(used=4))
    driver.run("running", "a", cpu=4, ends_by=100)
    driver.submit(urgent())
    assert driver.reservation("urgent").start_by == 110
    driver.submit(job("top", cpu=4, priority=99, queue="o"))
    assert driver.reservation("urgent").start_by is None


@pytest.mark.parametrize(("count", "starts"), [(6, True), (20, False)])
def test_a_job_that_accepts_partial_admission_would_take_all_that_is_free(count, starts):
    driver = Driver({"a": with_gpus(cpu_used=2, gpus_used=1)})
    driver.submit(job("train", priority=1, pod_sets=[pod_set({"cpu": 8, "x.io/gpu": 4})]))
    assert bool(driver.submit(job("low", pod_sets=[pod_set(count=count, min_count=1)]))) is starts


def test_hidden_quota_is_reserved_whole_once_its_kueue_says_that_the_job_could_fit():
    driver = Driver({"a": None})
    driver.submit(urgent())
    assert driver.submit(job("low")) == ("a",)
    full = "insufficient unused quota for cpu in flavor default"
    driver.report(Mirror(MirrorState.REFUSED, full), "urgent")
    assert (driver.nominations("low"), driver.reservation("urgent").resources) == ((), {})


def test_victims_room_is_kept_for_the_job_that_preempted_them():
    driver = Driver({"a": FULL})
    driver.submit(urgent(), nominations={"a": PREEMPTING})
    driver.set_queue("a", cluster_queue(used=2))
    assert (driver.submit(job("victim")), driver.reservation("urgent").cluster) == ((), "a")


def test_the_descheduler_is_not_offered_reserved_room():
    driver = Driver({"a": cluster_queue(used=1)})
    stuck = Request(job=job("stuck"), clusters=("a",))
    assert driver.scheduler.room_elsewhere(stuck, 0) == "a"
    driver.run("stuck", "elsewhere")
    driver.submit(urgent())
    assert driver.scheduler.room_elsewhere(stuck, 0) is None


def test_equals_overtake_until_reserve_after():
    driver = Driver({"a": cluster_queue(used=1)}, reserveAfter="5m")
    driver.submit(job("large", cpu=4))
    driver.wait(299)
    assert driver.submit(job("early")) == ("a",)
    driver.withdraw("early")
    driver.wait(1)
    assert (driver.submit(job("late")), driver.reservation("large").against_equals) == ((), True)
    assert driver.submit(job("higher", priority=1)) == ("a",)


@pytest.mark.parametrize("waited", [200, 400])
def test_a_job_is_not_starving_while_older_ones_as_large_start(waited):
    driver = Driver({"a": FULL}, reserveAfter="5m")
    for name in ("first", "second"):
        driver.submit(job(name, cpu=3))
    driver.wait(waited)
    driver.set_queue("a", cluster_queue(used=1))
    driver.report(ADMITTED, "first")
    driver.bound("a", "first")
    driver.set_queue("a", FULL)
    driver.wait(299)
    assert driver.reservation("second") is None
    driver.wait(1)
    assert driver.reservation("second")


def test_a_job_starves_in_the_end_although_older_ones_keep_starting():
    driver = Driver({"a": FULL}, reserveAfter="1m")
    for n in range(15):
        driver.submit(job(f"j{n}", cpu=3))
    reserved = []
    for n in range(13):
        driver.wait(50)
        reserved.append(bool(driver.reservation(f"j{n}")))
        driver.set_queue("a", cluster_queue(used=1))
        driver.report(ADMITTED, f"j{n}")
        driver.bound("a", f"j{n}")
        driver.set_queue("a", FULL)
    assert reserved == [False] * 11 + [True] * 2


def test_few_workers_drain_for_equals():
    driver = Driver(dict.fromkeys("abcdef", FULL), reserveAfter="1m")
    for n in range(6):
        driver.submit(job(f"j{n}", cpu=4))
    counts = []
    for _ in range(60):
        driver.wait(60)
        counts.append(sum(bool(driver.reservation(name)) for name in driver.requests))
    assert counts == [1] * 4 + [2] * 56


def test_a_reservation_without_progress_is_given_up_until_the_job_in_its_way_ends():
    driver = Driver({"a": cluster_queue(used=2)})
    driver.run("service", "a")
    driver.run("other", "a")
    for each in urgent(), urgent("alike"), job("low"):
        driver.submit(each)
    driver.wait(5 * HOUR)
    driver.withdraw("other")
    driver.set_queue("a", cluster_queue(used=1))
    driver.wait(8 * HOUR - 1)
    assert driver.with_room() == []

    driver.wait(1)
    assert (driver.with_room(), driver.reservation("alike")) == (["low"], None)

    driver.bound("a", "low")
    driver.set_queue("a", cluster_queue(used=2))
    driver.withdraw("service")
    assert driver.reservation("urgent").cluster == "a"


def test_the_jobs_that_use_released_room_do_not_bring_the_reservation_back():
    driver = Driver({"a": cluster_queue(used=1)})
    driver.run("service", "a")
    driver.submit(urgent())
    driver.submit(job("low"))
    driver.wait(8 * HOUR)
    assert driver.with_room() == ["low"]
    driver.report(ADMITTED, "low")
    driver.bound("a", "low")
    driver.run("low", "a", started=driver.now - 1)  # as a stored time is rounded down
    driver.wait(100)
    driver.withdraw("low")

    changes, had = [], False
    for hour in range(1, 50):
        driver.wait(HOUR)
        if had != (had := bool(driver.reservation("urgent"))):
            changes.append(hour)
    assert changes == [32, 48]


@pytest.mark.parametrize(
    ("running", "ends_by", "is_early"), [(1, HOUR, True), (4, HOUR, False), (1, None, False)]
)
def test_an_unusually_large_job_reserves_sooner_if_limits_give_a_time(running, ends_by, is_early):
    driver = Driver({"a": cluster_queue(used=running)}, reserveAfter="100s")
    driver.run("elsewhere", "b", ends_by=HOUR)
    driver.run("running", "a", cpu=running, ends_by=ends_by)
    driver.submit(job("large", cpu=4))
    driver.wait(9)
    assert driver.reservation("large") is None
    driver.wait(1)
    assert bool(driver.reservation("large")) is is_early


def draining(*ends):
    """`urgent` needs all of a worker, on which a job of one CPU runs until each of those times."""
    driver = Driver({"a": cluster_queue(used=len(ends))})
    for n, end in enumerate(ends):
        driver.run(f"running{n}", "a", ends_by=end)
    driver.submit(urgent())
    return driver


def test_a_job_backfills_only_if_it_is_gone_in_time():
    driver = draining(100, 600)
    for name, limit in {"none": None, "long": 601 - TO_STOP, "short": 600 - TO_STOP}.items():
        driver.submit(job(name, time_limit=limit))
    assert (driver.with_room(), driver.reservation("urgent").start_by) == (["short"], 610)


def test_freed_room_goes_to_a_short_job_behind_a_long_one():
    driver = Driver({"a": FULL}, plugins={"queueSort": {"disabled": [{"name": "*"}]}})
    driver.run("running", "a", cpu=4, ends_by=600)
    for each in urgent(), job("a-long", time_limit=900), job("b-short", time_limit=60):
        driver.submit(each)
    driver.run("running", "a", cpu=2, ends_by=600)
    driver.set_queue("a", cluster_queue(used=2))
    assert driver.with_room() == ["b-short"]


def test_a_job_without_a_limit_may_take_only_what_will_be_spare():
    driver = Driver({"a": cluster_queue(8, 5)})
    driver.run("running", "a", cpu=5, ends_by=600)
    driver.submit(urgent(cpu=7))
    for name in "xy":
        driver.submit(job(name))
    assert (driver.with_room(), driver.reservation("urgent").start_by) == (["x"], 610)


@pytest.mark.parametrize("ends", [(100, None), (100, 30 * 24 * HOUR)])
def test_no_time_is_given_and_nothing_backfills_behind_a_job_without_a_useful_limit(ends):
    driver = draining(*ends)
    assert driver.submit(job("short", time_limit=1)) == ()
    assert driver.reservation("urgent").start_by is None


def test_no_time_is_given_behind_a_job_that_is_not_ours():
    driver = draining(100)
    driver.set_queue("a", cluster_queue(used=2))
    assert driver.reservation("urgent").start_by is None


def test_the_time_is_taken_back_when_a_job_outlives_its_limit():
    driver = draining(100)
    driver.wait(100)
    assert driver.reservation("urgent").start_by is None


def test_no_time_is_given_while_an_equal_could_overtake():
    driver = draining(100)
    driver.submit(urgent("rival"))
    assert driver.reservation("urgent").start_by is None
    driver.withdraw("rival")
    assert driver.reservation("urgent").start_by == 110


def test_the_time_holds_while_the_status_lags_behind_a_job_that_ended():
    driver = draining(100, 600)
    driver.withdraw("running0")
    assert driver.reservation("urgent").start_by == 610


def test_a_stored_reservation_holds_from_the_first_cycle_after_a_restart():
    queues = {"a": cluster_queue(used=2), "b": FULL}
    before = Driver(queues, reserveAfter="1s")
    before.submit(job("large", cpu=4))
    before.wait(1)
    stored = before.record("large").queued

    after = Driver(queues, reserveAfter="1s")
    after.enqueue(job("small", annotations={names.CLUSTERS: "a"}))
    after.enqueue(job("large", cpu=4), stored=stored)
    after.drain()
    assert (after.with_room(), after.record("large").queued) == ([], stored)


@pytest.mark.parametrize("strategy", ["AllAtOnce", "Incremental"])
def test_other_strategies_reserve_nothing(strategy):
    driver = Driver({"a": cluster_queue(used=1)}, strategy=strategy)
    driver.submit(urgent())
    assert (driver.submit(job("low")), driver.record("urgent").queued) == (("a",), None)

    driver.report(PREEMPTING, "urgent")
    assert driver.record("urgent").queued is None
