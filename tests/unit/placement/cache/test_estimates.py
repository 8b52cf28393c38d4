"""Placement by what the workers' nodes can hold."""

import pytest

from dispatcher.kueue import api
from dispatcher.placement import Estimate, Plugin, Request, Scheduler, Status
from dispatcher.placement.cache.estimate_cache import FRESH_FOR, KEPT_FOR, MAX_IN_FLIGHT
from dispatcher.placement.cache.promises import POD_LAG
from tests.unit.placement.driver import ADMITTED, FULL, PENDING, REFUSED, Driver
from tests.unit.placement.objects import (
    add_worker,
    cluster_queue,
    handles,
    job,
    named,
    pod_set,
    resource_group,
)

SILENT = object()
LARGE, SMALL = cluster_queue(100), cluster_queue(10)


class Estimating(Driver):
    """`times` has each estimator's answer: a number, a cause of failure, or `SILENT`."""

    def __init__(self, queues, *extra, profile=None, **times):
        super().__init__(queues)
        self.times, self.asked, self.open = times, [], []
        by_load = {"plugins": {"score": {"disabled": [{"name": "SmallestQuota"}]}}}
        profiles = handles(*extra, estimator=True, **by_load | (profile or {}))
        self.scheduler = Scheduler(profiles, request_estimate=self._ask)
        for name, queue in queues.items():
            add_worker(self.scheduler.snapshot, name, *([queue] if queue else []))

    def drain(self):
        while True:
            super().drain()
            if self.scheduler.next_due() != 0 and not self._answer():
                return

    def _ask(self, query):
        self.asked.append(query)
        self.open.append(query)

    def _answer(self):
        ready = [each for each in self.open if self.times[each.cluster] is not SILENT]
        for query in ready:
            self.open.remove(query)
            said = self.times[query.cluster]
            answer = Estimate(None, said) if isinstance(said, str) else Estimate(said)
            self.scheduler.estimate_cache.put(query, answer, self.now)
        return ready

    def is_undecided(self, name="job"):
        return self.scheduler.proposal_for(self.requests[name].job.key) is None


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_a_job_goes_where_its_pods_fit_although_another_has_more_quota(strategy):
    driver = Estimating({"a": LARGE, "b": SMALL}, profile={"strategy": strategy}, a=0.5, b=1)
    assert driver.submit() == ("b",)
    assert "PodsFit: its nodes have no room for the pods (1 cluster: a)" in driver.message()


def test_a_job_that_fits_nowhere_is_still_nominated():
    assert Estimating({"a": SMALL, "b": LARGE}, a=0, b=0).submit() == ("b",)


def test_nodes_that_fit_behind_a_full_quota_rule_nothing_out():
    assert Estimating({"a": FULL, "b": SMALL}, a=5, b=0).submit() == ("b",)


def test_nodes_that_fit_on_a_worker_that_a_plugin_refuses_rule_nothing_out():
    class NotA(Plugin):
        def filter(self, state, job, cluster):
            return Status.unresolvable("no") if cluster.name == "a" else None

    assert Estimating({"a": SMALL, "b": SMALL}, NotA(), a=5, b=0).submit() == ("b",)


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce"])
@pytest.mark.parametrize("quota", [SMALL, None], ids=["free", "hidden"])
def test_nodes_that_fit_on_a_worker_that_refuses_the_job_rule_nothing_out(strategy, quota):
    driver = Estimating({"a": quota, "b": SMALL}, profile={"strategy": strategy}, a=5, b=0)
    assert driver.submit() == ("a",)
    driver.report(REFUSED)
    driver.wait(2)
    assert "b" in driver.nominations()


def test_a_job_that_loses_its_room_is_placed_by_fresh_estimates():
    driver = Estimating({"a": LARGE, "b": cluster_queue(50), "c": SMALL}, a=9, b=9, c=0)
    assert driver.submit() == ("a",)
    driver.report(PENDING)
    driver.times |= {"b": 0, "c": 9}
    driver.wait(6)
    assert driver.nominations() == ("a", "c")


def test_a_failed_estimator_ranks_its_worker_between_those_that_fit_and_those_that_do_not():
    queues = {"none": LARGE, "broken": LARGE, "fits": SMALL}
    driver = Estimating(queues, none=0, broken="refused", fits=1)
    assert driver.submit() == ("fits",)
    assert driver.report(REFUSED) == ("fits", "broken")
    assert "Ignored: PodsFit on broken failed: refused" in driver.message()

    driver = Estimating({"none": LARGE, "broken": SMALL}, none=0, broken="refused")
    assert driver.submit() == ("broken",)


def test_room_that_was_just_promised_is_not_promised_again():
    driver = Estimating({"a": LARGE, "b": SMALL}, a=2, b=1)
    placed = [driver.submit(job(name))[0] for name in ("one", "two", "three")]
    assert placed == ["a", "a", "b"]
    assert len(driver.asked) == 2


def test_a_job_counts_against_the_nodes_until_its_pods_must_show():
    driver = Estimating({"a": LARGE, "b": SMALL}, a=1, b=1)
    assert driver.submit() == ("a",)
    driver.report(ADMITTED)
    driver.bound("a")
    driver.wait(POD_LAG - 1)
    assert driver.submit(job("early")) == ("b",)
    driver.withdraw("early")
    driver.wait(2)
    assert driver.submit(job("late")) == ("a",)


def test_a_withdrawn_job_gives_its_nodes_back():
    driver = Estimating({"a": LARGE, "b": SMALL}, a=1, b=1)
    driver.submit()
    driver.withdraw()
    assert driver.submit(job("next")) == ("a",)


def test_jobs_without_devices_take_nothing_from_one_that_needs_them():
    def queue(amount):
        return cluster_queue(groups=[resource_group({"default": {"cpu": amount, "gpu": amount}})])

    driver = Estimating({"a": queue(1000), "b": queue(10)}, a=1, b=1)
    assert driver.submit(job("plain", cpu=4)) == ("a",)
    assert driver.submit(job("gpu", pod_sets=[pod_set({"cpu": 1, "gpu": 8})])) == ("a",)
    assert driver.submit(job("next", pod_sets=[pod_set({"cpu": 1, "gpu": 8})])) == ("b",)


def test_estimates_are_shared_by_jobs_of_one_signature_while_they_are_fresh():
    driver = Estimating({"a": LARGE}, a=50)
    for each in job("one"), job("alike"), job("larger", cpu=2):
        driver.submit(each)
    assert [each.job.name for each in driver.asked] == ["one", "larger"]
    driver.wait(FRESH_FOR)
    driver.submit(job("later"))
    assert driver.asked[-1].job.name == "later"


def test_a_silent_estimator_is_waited_for_once_and_again_when_it_has_answered():
    driver = Estimating({"a": LARGE, "b": SMALL}, a=SILENT, b=0)
    driver.enqueue()
    driver.wait(3)
    assert driver.is_undecided()
    driver.times["a"] = "timed out"
    driver.drain()
    assert driver.nominations() == ("a",)

    driver.times["a"] = SILENT
    assert driver.submit(job("second", cpu=2)) == ("a",)
    assert "PodsFit on a failed: timed out" in driver.message("second")
    driver.submit(job("third", cpu=3))
    assert len(driver.open) == 1

    driver.times |= {"a": 0, "b": 1}
    driver.drain()
    assert driver.submit(job("fourth", cpu=4)) == ("b",)
    assert "Ruled out: PodsFit" in driver.message("fourth")


def test_a_failure_of_long_ago_does_not_leave_the_next_job_without_an_estimate():
    driver = Estimating({"a": SMALL, "b": LARGE}, a=9, b=SILENT)
    driver.enqueue()
    driver.wait(3)
    driver.times["b"] = "timed out"
    driver.drain()
    driver.withdraw()

    driver.times["b"] = SILENT
    driver.wait(KEPT_FOR + 1)
    driver.enqueue(job("later"))
    driver.drain()
    driver.times["b"] = 9
    driver.drain()
    assert driver.nominations("later") == ("b",)


def test_a_job_with_cached_estimates_does_not_take_the_room_of_a_more_urgent_one():
    driver = Estimating({"a": cluster_queue(2)}, a=9)
    driver.submit(job("warm-up"))
    driver.withdraw("warm-up")
    driver.times["a"] = SILENT
    driver.enqueue(job("urgent", cpu=2, priority=9))
    driver.enqueue(job("routine"))
    driver.drain()
    driver.times["a"] = 9
    driver.drain()
    assert driver.cycles[1:] == ["urgent", "routine"]
    assert "has room" in driver.message("urgent")


def test_one_freed_slot_wakes_one_job_although_it_must_wait_for_an_estimate():
    driver = Estimating({"a": FULL}, a=9)
    for number in range(20):
        driver.submit(job(f"job{number}"))
        driver.refuse_all(f"job{number}")
    driver.wait(60)
    driver.cycles.clear()
    driver.set_queue("a", cluster_queue(4, used=3))
    assert driver.cycles == ["job0", "job1"]  # which is now the head of the queue
    assert driver.used("a") == 4


def test_the_requests_in_flight_are_bounded():
    driver = Estimating({"a": LARGE}, a=SILENT)
    for number in range(MAX_IN_FLIGHT + 10):
        driver.enqueue(job(f"job{number}", cpu=f"{number + 1}m"))
    driver.drain()
    assert len(driver.asked) == MAX_IN_FLIGHT
    driver.times["a"] = 9
    driver.drain()
    assert len(driver.cycles) == MAX_IN_FLIGHT + 10


def test_a_job_that_is_admitted_while_it_awaits_an_estimate_is_bound():
    driver = Estimating({"a": LARGE}, a=SILENT)
    driver.enqueue(nominations={"a": PENDING})
    driver.drain()
    assert driver.pre_bind("a") is None


def test_the_request_has_the_labels_and_tolerations_of_the_flavor_that_has_room():
    groups = [resource_group({"default": {"cpu": 1}, "spot": {"cpu": 9}})]
    driver = Estimating({"a": cluster_queue(used=1, groups=groups)}, a=1)
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    flavors = [named("default"), named("spot", nodeLabels={"t": "spot"}, tolerations=[toleration])]
    driver.scheduler.set_objects("a", api.RESOURCE_FLAVORS, flavors)
    driver.submit(job(pod_sets=[pod_set(nodeSelector={"zone": "z"}), pod_set(count=0)]))
    (asked,) = driver.asked[0].pod_sets
    assert asked.node_selector == {"zone": "z", "t": "spot"}
    assert asked.spec["tolerations"] == [toleration]


def flavors_asked_about(queue, *pod_sets):
    driver = Estimating({"a": queue}, a=1)
    driver.submit(job(pod_sets=pod_sets))
    return driver.asked[0].flavor_names


def test_each_pod_set_is_asked_about_with_its_own_flavor():
    group = resource_group({"default": {"cpu": 9, "gpu": 0}, "a100": {"cpu": 9, "gpu": 8}})
    launcher, workers = pod_set(), pod_set({"cpu": 1, "gpu": 8})
    flavors = flavors_asked_about(cluster_queue(groups=[group]), launcher, workers)
    assert flavors == (("default",), ("a100",))


def test_a_pod_set_gets_the_next_flavor_if_an_earlier_one_has_used_up_the_first():
    queue = cluster_queue(groups=[resource_group({"default": {"cpu": 1}, "spot": {"cpu": 1}})])
    assert flavors_asked_about(queue, pod_set(), pod_set()) == (("default",), ("spot",))


def test_a_full_queue_is_asked_about_a_flavor_that_could_hold_the_job():
    groups = [resource_group({"small": {"cpu": 1}, "default": {"cpu": 8}})]
    queue = cluster_queue(used=8, groups=groups)
    assert flavors_asked_about(queue, pod_set({"cpu": 4})) == (("default",),)


def test_a_profile_without_the_plugin_asks_nothing():
    profile = {"plugins": {"multiPoint": {"disabled": [{"name": "PodsFit"}]}}}
    driver = Estimating({"a": LARGE, "b": SMALL}, profile=profile, a=0, b=1)
    assert (len(driver.submit()), driver.asked) == (1, [])


def room_elsewhere(driver, name):
    request = Request(job=job(name), clusters=driver.clusters, excluded={"here": "stuck"})
    if driver.scheduler.estimate_cache:
        driver.scheduler.estimate_cache.prefetch(request, driver.now, may_be_stale=False)
    driver.drain()
    return driver.scheduler.room_elsewhere(request, driver.now)


def test_a_stuck_job_is_offered_only_room_that_is_known_and_not_offered_to_another():
    queues = {"here": LARGE, "broken": LARGE, "full": FULL, "fits": SMALL}
    driver = Estimating(queues, broken="refused", full=9, fits=1)
    assert [room_elsewhere(driver, name) for name in ("one", "one", "two")] == [
        "fits",
        "fits",
        None,
    ]
    assert driver.submit(job("new"), excluded={"here": ""}) == ("fits",)


@pytest.mark.parametrize("enabled", [[], [{"name": "PodsFit"}]])
def test_without_estimators_quota_alone_says_where_a_stuck_job_could_go(enabled):
    queues = {"here": LARGE, "hidden": None, "other": cluster_queue(1)}
    driver = Driver(queues, plugins={"multiPoint": {"enabled": enabled}})
    assert [room_elsewhere(driver, name) for name in ("one", "two")] == ["other", None]
