"""Kueue v0.20's `status.effectiveQuotas` takes the place of the spec's quota."""

import pytest

from dispatcher.kueue.checks import QueueChecks
from dispatcher.kueue.overhead import zero_overhead
from dispatcher.kueue.queues import QuotaSum, summed_quota
from dispatcher.placement import Room, Snapshot
from tests.unit.placement.driver import FULL, Driver
from tests.unit.placement.objects import (
    add_worker,
    cluster_queue,
    job,
    named,
    pod_set,
    resource_group,
    with_effective_quota,
)


def room_for(cpu, *queues, cohorts=()):
    snapshot = Snapshot()
    add_worker(snapshot, "a", *queues, cohorts=cohorts)
    return snapshot.cluster(job(), "a").fit(job(cpu=cpu)).room


@pytest.mark.parametrize(
    ("nominal", "effective", "room"),
    [
        (1, {"cpu": 8}, Room.FREE),
        (100, {"cpu": 4}, Room.FULL),
        (100, {"cpu": 2}, Room.NEVER),
        (100, {}, Room.NEVER),
    ],
)
def test_a_queue_has_the_room_of_its_effective_quota(nominal, effective, room):
    assert room_for(4, with_effective_quota(cluster_queue(nominal, used=1), **effective)) is room


@pytest.mark.parametrize(("nominal", "effective", "room"), [(0, 4, Room.FREE), (9, 1, Room.NEVER)])
def test_a_cohort_and_its_other_queues_lend_their_effective_quota(nominal, effective, room):
    own = cluster_queue(0, cohortName="pool")
    cohort = named("pool", resourceGroups=[resource_group({"default": {"cpu": nominal}})])
    lender = cluster_queue(nominal, name="lender", cohortName="pool")

    assert room_for(4, own, cohorts=[with_effective_quota(cohort, cpu=effective)]) is room
    assert room_for(4, own, with_effective_quota(lender, cpu=effective)) is room


def test_a_waiting_job_goes_to_a_worker_whose_effective_quota_grows():
    driver = Driver({"a": FULL, "b": FULL}, maxNominations=1)
    driver.submit()
    assert driver.refuse_all() == ("a",)

    driver.set_queue("b", with_effective_quota(FULL, cpu=8))

    assert "b (has room)" in driver.message()


def test_the_summed_quota_is_the_effective_one():
    queue = with_effective_quota(cluster_queue(100, used=1), cpu=8)

    assert summed_quota([queue, cluster_queue(4, used=2)]) == {"cpu": QuotaSum(12_000, 3000)}


def test_the_managers_flavors_and_covered_resources_are_the_effective_ones():
    nominal = cluster_queue(groups=[resource_group({"spot": {"cpu": 1}})])
    queue = with_effective_quota(nominal, gpu=1)

    rule, check = {"name": "ours", "onFlavors": ["spot"]}, {"spec": {"controllerName": "us"}}
    queue["spec"]["admissionChecksStrategy"] = {"admissionChecks": [rule]}

    [fault] = QueueChecks.of(queue, lambda _: check, "us").faults
    assert "a job that gets default would run nowhere" in fault.cause
    assert zero_overhead({"podSets": [pod_set()]}, [queue]) == {"gpu": "0"}
