"""Freed room finds the first job that may use it, without a look at all that wait."""

from dispatcher.kueue import api
from dispatcher.placement import quota
from tests.unit.placement.driver import FULL, Driver
from tests.unit.placement.objects import (
    cluster_queue,
    job,
    local_queue,
    pod_set,
    resource_group,
)


def test_freed_room_is_checked_against_few_of_the_shapes_that_wait(monkeypatch):
    driver = Driver({"a": FULL})
    for n in range(300):
        driver.submit(job(f"job{n:03}", cpu=f"{1500 + 5 * n}m"))
    fits, fit = [], quota.fit
    monkeypatch.setattr(quota, "fit", lambda *arguments: fits.append(1) or fit(*arguments))

    driver.set_queue("a", cluster_queue(used=1.5))

    assert driver.with_room() == ["job000"]
    assert len(fits) < 10


def test_jobs_of_every_size_class_get_the_room_in_their_order():
    driver = Driver({"a": cluster_queue(10, used=10)})
    sizes = {"a": 5, "b": 6, "c": 3, "d": 4, "e": 2, "f": 1}
    for name, cpu in sizes.items():
        driver.submit(job(name, cpu=cpu, time_limit=60))  # so that size does not order them

    driver.set_queue("a", cluster_queue(10))

    assert driver.with_room() == ["a", "c", "e"]


def test_a_job_gets_room_that_is_enough_only_for_its_least_count():
    driver = Driver({"a": FULL})
    driver.submit(job(pod_sets=[pod_set(count=4, min_count=1)]))

    driver.set_queue("a", cluster_queue(used=3))

    assert driver.with_room() == ["job"]


def test_a_job_gets_room_for_its_pod_sets_in_different_flavors():
    groups = [resource_group({"default": {"cpu": 2}, "other": {"cpu": 2}})]
    driver = Driver({"a": cluster_queue(groups=groups, used=2)})
    driver.submit(job(pod_sets=[pod_set(count=2), pod_set(count=2)]))
    assert not driver.with_room()

    driver.set_queue("a", cluster_queue(groups=groups))

    assert driver.with_room() == ["job"]


def test_an_edit_of_another_jobs_local_queue_does_not_hide_freed_room():
    driver = Driver({"a": FULL})
    scheduler = driver.scheduler
    scheduler.set_objects("a", api.LOCAL_QUEUES, [local_queue(), local_queue("moves")])
    scheduler.set_objects("a", api.CLUSTER_QUEUES, [FULL, cluster_queue(used=4, name="other")])
    driver.submit(job("first", queue="moves"))
    driver.submit(job("second"))
    driver.submit(job("head", cpu=4, time_limit=60))  # the head would be woken in any case

    moved = local_queue("moves", "other")
    scheduler.set_object("a", api.LOCAL_QUEUES, job(queue="moves").queue_key, moved)
    driver.set_queue("a", cluster_queue(used=3))

    assert driver.with_room() == ["second"]


def test_a_job_gets_the_room_that_is_reserved_for_it_when_another_queue_frees_it():
    def lender(used):
        return cluster_queue(2, used, name="lender", cohortName="all")

    driver = Driver({"a": FULL}, reserveAfter="1m")
    queues = [cluster_queue(2, cohortName="all"), lender(used=2)]
    driver.scheduler.set_objects("a", api.CLUSTER_QUEUES, queues)
    driver.scheduler.set_objects("a", api.COHORTS, [])
    driver.submit(job(cpu=4))
    driver.wait(61)
    assert driver.reservation().against_equals

    driver.set_queue("a", lender(used=0))

    assert driver.with_room() == ["job"]
