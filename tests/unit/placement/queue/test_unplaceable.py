"""When a job gives the manager's quota back, and when it returns."""

from dataclasses import replace

import pytest

from dispatcher.kueue import names
from dispatcher.placement import Mirror, MirrorState, Plugin, Prospect, Status
from tests.unit.placement.driver import (
    ADMITTED,
    FULL,
    PENDING,
    REFUSED,
    ROOMY,
    TOO_LARGE,
    Driver,
)
from tests.unit.placement.objects import add_worker, cluster_queue, job, pod_set, resource_group

LARGE = job(cpu=9)
CORDON = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
PICKY = job(annotations={names.CLUSTER_SELECTOR: "zone=mars"})
OVER_LIMIT = Mirror(MirrorState.REFUSED, "resources didn't satisfy LimitRange constraints: cpu")


def covering(**quotas):
    return cluster_queue(groups=[resource_group({"default": quotas})])


def refused_everywhere(driver, of=LARGE, answer=TOO_LARGE):
    driver.submit(of)
    for _ in driver.clusters:
        driver.report(answer)
    return driver


def evicted(driver, of=LARGE, answer=TOO_LARGE):
    refused_everywhere(driver, of, answer).wait(30)
    assert driver.prospect() is not Prospect.SOMEWHERE
    driver.evict()
    return driver


def seconds_until_eviction(driver):
    began = driver.now
    while driver.prospect() is Prospect.SOMEWHERE:
        if driver.now > began + 1000:
            return None
        driver.wait(1)
    return driver.now - began


def test_a_job_is_too_large_only_once_every_workers_kueue_has_said_so():
    driver = Driver({"a": ROOMY, "b": ROOMY})
    driver.submit(LARGE)
    driver.report(TOO_LARGE)
    assert driver.report(PENDING) == ("b",)
    assert seconds_until_eviction(driver) is None

    assert driver.report(TOO_LARGE) == ()

    assert seconds_until_eviction(driver) == 3
    assert driver.prospect() is Prospect.NOWHERE


@pytest.mark.parametrize(
    ("of", "request_", "seconds"),
    [
        (PICKY, {}, 30),
        (job(queue="absent"), {}, 30),
        (job(cpu="lots"), {}, 30),
        (job(), {"excluded": {"a": "closed to the namespace"}}, 30),
        (job(), {"excluded": {"a": "a webhook refused it"}, "backing_off": frozenset("a")}, 60),
        (job(), {"profile": "absent"}, None),
        (job(), {"clusters": ()}, None),
    ],
)
def test_other_lasting_causes_count_too(of, request_, seconds):
    driver = Driver({"a": ROOMY})
    driver.submit(of, **request_)

    assert seconds_until_eviction(driver) == seconds


@pytest.mark.parametrize("facts", [{"reachable": False}, {"annotations": CORDON}])
@pytest.mark.parametrize(("absent", "seconds"), [(["big"], 300), (["big", "small"], None)])
def test_a_worker_that_is_out_of_service_is_waited_for(facts, absent, seconds):
    driver = Driver({"small": ROOMY, "big": cluster_queue(16)})
    for name in absent:
        driver.set_cluster(name, **facts)

    assert seconds_until_eviction(refused_everywhere(driver)) == seconds


def test_a_full_worker_or_a_plugin_that_may_pass_later_is_waited_for_without_end():
    class NotNow(Plugin):
        def filter(self, state, job, cluster):
            return Status.unschedulable("not now")

    for driver in (Driver({"a": FULL}), Driver({"a": ROOMY}, NotNow())):
        assert seconds_until_eviction(refused_everywhere(driver, job(), REFUSED)) is None


@pytest.mark.parametrize(("queue", "answer"), [(None, TOO_LARGE), (ROOMY, OVER_LIMIT)])
def test_a_cause_that_only_the_worker_sees_evicts_and_does_not_bring_the_job_straight_back(
    queue, answer
):
    driver = refused_everywhere(Driver({"a": queue}), job(), answer)
    assert seconds_until_eviction(driver) == 3
    assert driver.prospect() is Prospect.NOWHERE_FOR_NOW

    driver.evict()
    driver.wait(600)

    assert driver.prospect() is Prospect.NOWHERE


def test_an_admission_at_the_last_moment_calls_the_eviction_off():
    driver = refused_everywhere(Driver({"a": None}))
    driver.wait(3)

    driver.report(ADMITTED)

    assert driver.prospect() is Prospect.SOMEWHERE


@pytest.mark.parametrize("restarts", [False, True])
def test_it_returns_for_an_edit_that_helps_and_for_no_other(restarts):
    driver = evicted(Driver({"a": ROOMY}))
    if restarts:
        driver.scheduler = Driver({"a": ROOMY}).scheduler
        driver.evict()

    driver.set_cluster("a", reachable=False)
    driver.set_cluster("a")
    driver.set_queue("a", cluster_queue(8))
    driver.wait(600)
    assert driver.prospect() is Prospect.NOWHERE

    driver.set_queue("a", cluster_queue(9, used=9))
    assert driver.prospect() is Prospect.SOMEWHERE


def test_it_returns_to_ask_a_new_worker():
    driver = evicted(Driver({"a": ROOMY}))
    add_worker(driver.scheduler.snapshot, "b", ROOMY)
    driver.requests["job"] = replace(driver.requests["job"], clusters=("a", "b"))

    driver.evict()

    assert driver.prospect() is Prospect.SOMEWHERE


def test_it_returns_once_its_annotation_is_corrected():
    driver = evicted(Driver({"a": ROOMY}), PICKY)
    assert driver.prospect() is Prospect.NOWHERE
    driver.requests["job"] = replace(driver.requests["job"], job=job())

    driver.evict()

    assert driver.prospect() is Prospect.SOMEWHERE


def test_another_worker_could_hold_a_job_if_it_is_full_but_not_if_it_is_small_or_unreachable():
    driver = Driver({"home": ROOMY, "full": FULL, "small": cluster_queue(1), "gone": ROOMY})
    driver.set_cluster("gone", reachable=False)
    driver.submit(job(cpu=2, annotations={names.GROUP: "etl"}))
    driver.bound("home")
    request = driver.requests["job"]

    assert driver.scheduler.could_fit(request, {"home"})
    assert not driver.scheduler.could_fit(request, {"home", "full"})


def test_a_job_that_was_turned_away_returns_for_an_edit_of_its_own_but_not_when_the_backoff_ends():
    driver = Driver({"a": ROOMY})
    driver.submit(excluded={"a": "it has another ConfigMap"}, backing_off=frozenset("a"))
    driver.wait(60)
    driver.requests["job"] = replace(driver.requests["job"], excluded={}, backing_off=frozenset())
    driver.evict()
    assert driver.prospect() is Prospect.NOWHERE

    consenting = job(annotations={names.USE_EXISTING: "true"})
    driver.requests["job"] = replace(driver.requests["job"], job=consenting)
    driver.evict()

    assert driver.prospect() is Prospect.SOMEWHERE


def test_a_job_returns_to_ask_a_worker_that_may_ignore_a_resource_and_was_never_heard():
    driver = Driver({"a": covering(gpu=4)})
    driver.enqueue(job(pod_sets=[pod_set({"cpu": 1, "gpu": 1})]))

    driver.evict()

    assert driver.prospect() is Prospect.SOMEWHERE


@pytest.mark.parametrize("other", [{}, {"cpu": 4}])
def test_it_returns_for_more_quota_of_a_resource_that_the_worker_derives(other):
    driver = evicted(Driver({"a": covering(credits=400, **other)}), job())
    driver.set_queue("a", covering(credits=300, **other))
    driver.wait(600)
    assert driver.prospect() is Prospect.NOWHERE

    driver.set_queue("a", covering(credits=4000, **other))

    assert driver.prospect() is Prospect.SOMEWHERE


def test_a_job_that_waits_elsewhere_asks_again_for_more_of_such_quota():
    driver = Driver({"full": FULL, "b": covering(credits=400)})
    driver.submit()
    driver.refuse_all()
    assert driver.answer(b=TOO_LARGE) == ("full",)

    driver.set_queue("b", covering(credits=4000))

    assert driver.nominations() == ("full", "b")


@pytest.mark.parametrize(
    ("queue", "is_likely", "is_certain"),
    [
        (covering(cpu=4, gpu=2), True, True),
        (None, True, False),
        (covering(gpu=2), True, False),
        (covering(gpu=1), False, False),
        (covering(cpu=4), False, False),
        (covering(credits=4), False, False),
    ],
)
def test_a_queue_may_ignore_cpu_but_is_not_assumed_to_have_a_device(queue, is_likely, is_certain):
    driver = Driver({"b": queue})
    driver.enqueue(job(pod_sets=[pod_set({"cpu": 1, "gpu": 2})]))
    request = driver.requests["job"]

    assert driver.scheduler.could_fit(request, ()) == is_likely
    assert driver.scheduler.could_fit(request, (), for_certain=True) == is_certain


@pytest.mark.parametrize(("cpu", "is_certain"), [(4, True), (5, False)])
def test_only_the_visible_part_of_a_cohort_is_certain(cpu, is_certain):
    driver = Driver({"b": None})
    queue = cluster_queue(4, used=4, cohortName="all")
    add_worker(driver.scheduler.snapshot, "b", queue, cohorts=None)
    driver.enqueue(job(cpu=cpu))

    assert driver.scheduler.could_fit(driver.requests["job"], (), for_certain=True) == is_certain


def test_a_worker_whose_kueue_has_refused_such_a_job_could_not_hold_it():
    driver = Driver({"b": covering(credits=400)})
    assert driver.submit()
    assert driver.scheduler.could_fit(driver.requests["job"], ())

    driver.report(TOO_LARGE)
    driver.wait(3600)

    assert not driver.scheduler.could_fit(driver.requests["job"], ())
