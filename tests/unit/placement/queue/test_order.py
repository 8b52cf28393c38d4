"""Who goes first among the jobs that wait."""

import pytest

from dispatcher.kueue.placement_record import QueueEntry
from dispatcher.placement import BadProfile, Plugin, PluginRegistry, build_handles
from dispatcher.settings.placement import PlacementSettings
from tests.unit.placement.driver import FULL, ROOMY, Driver
from tests.unit.placement.objects import handles, job


class ByRank(Plugin):
    def queue_sort(self, job):
        return int(job.labels["rank"])


def ranked(name, rank, **details):
    return job(name, labels={"rank": str(rank)}, **details)


def waiting(*jobs, plugins=(), **profile):
    driver = Driver({"a": None}, *plugins, **profile)
    for each in jobs:
        driver.submit(each)
    return driver


def places(driver):
    return sorted(driver.requests, key=lambda name: (driver.record(name).queued.order, name))


def test_priority_comes_first_then_the_shorter_then_the_smaller():
    driver = waiting(
        job("large", cpu=4),
        job("small"),
        job("day", time_limit=86400),
        job("hour", cpu=4, time_limit=3600),
        job("urgent", cpu=4, priority=1),
    )
    assert places(driver) == ["urgent", "hour", "day", "small", "large"]


def test_equal_jobs_of_a_namespace_go_in_order_of_arrival():
    assert places(waiting(*map(job, "cab"))) == list("cab")


def test_a_steady_flow_of_smaller_jobs_passes_a_large_one_only_so_often():
    driver = waiting(job("large", cpu=2), *(job(f"small{n}") for n in range(100)))
    assert places(driver).index("large") == 19


def test_a_namespace_waits_behind_no_others_backlog_however_late_it_comes():
    driver = waiting(*(job(f"a{n}") for n in range(50)))
    for n in range(40):
        driver.withdraw(f"a{n}")
        del driver.requests[f"a{n}"]
    for n in range(3):
        driver.submit(job(f"b{n}", namespace="other"))
    assert places(driver)[:7] == ["a40", "b0", "a41", "b1", "a42", "b2", "a43"]


def test_an_evicted_job_returns_to_the_front_of_its_namespace():
    new = [job(name, creationTimestamp="2026-01-02T00:00:00Z") for name in "ab"]
    driver = waiting(*new, job("old", creationTimestamp="2026-01-01T00:00:00Z"))
    assert places(driver) == ["old", "a", "b"]


def test_a_restart_keeps_each_place_in_whatever_order_the_jobs_are_seen():
    before = waiting(*map(job, "cab"), job("x", namespace="other"))
    after = Driver({"a": None})
    for name in sorted(before.requests):
        after.submit(before.requests[name].job, stored=before.record(name).queued)
    assert places(after) == places(before)


@pytest.mark.parametrize("turn", [-1, 2**63])
def test_an_impossible_stored_turn_is_not_passed_on_to_other_jobs(turn):
    driver = Driver({"a": FULL})
    driver.submit(job("odd"), stored=QueueEntry((0,), turn, ("a",), 1))
    driver.submit(job("next"))
    assert [driver.record(name).queued.turn for name in driver.requests] == [0, 1]


def test_a_raised_priority_moves_the_job():
    driver = waiting(job("x"), job("y"))
    driver.update("y", job=job("y", priority=1))
    assert places(driver) == ["y", "x"]


def test_a_plugin_orders_within_a_priority_and_the_default_breaks_its_ties():
    jobs = ranked("z", 2), ranked("y", 2), ranked("x", 1, cpu=4), ranked("top", 9, priority=1)
    assert places(waiting(*jobs, plugins=[ByRank()])) == ["top", "x", "z", "y"]


def test_a_reload_sorts_the_queue_again():
    driver = Driver({"a": FULL})
    driver.submit(ranked("x", 2))
    driver.submit(ranked("y", 1))
    driver.scheduler.set_handles(handles(ByRank()))
    driver.drain()
    assert (places(driver), driver.nominations("x")) == (["y", "x"], ())


@pytest.mark.parametrize("key", [None, 1.5, 2**63])
def test_a_job_that_cannot_be_sorted_waits_and_is_asked_about_again(key):
    class Faulty(Plugin):
        answer = key

        def queue_sort(self, job):
            return self.answer

    plugin = Faulty()
    driver = Driver({"a": ROOMY}, plugin)
    assert driver.submit() == ()
    assert f"Faulty failed: sorted the job by {key}, not a whole number" in driver.message()
    plugin.answer = 0
    driver.wait(1)
    assert driver.nominations() == ("a",)


def test_an_ignored_failure_sorts_the_job_last():
    ignore = [{"name": "ByRank", "args": {"failurePolicy": "Ignore"}}]
    driver = waiting(job("bad"), ranked("good", 7), plugins=[ByRank()], pluginConfig=ignore)
    assert places(driver) == ["good", "bad"]


def test_only_the_first_profile_may_bring_an_order():
    second = {"schedulerName": "b", "plugins": {"queueSort": {"enabled": [{"name": "ByRank"}]}}}
    placement = PlacementSettings.model_validate({"profiles": [{"schedulerName": "a"}, second]})
    with pytest.raises(BadProfile, match="enable ByRank in a too"):
        build_handles(placement, PluginRegistry(available={"ByRank": ByRank}))
