"""Workers that hold quota and do not admit, and workers whose quota misleads."""

from dataclasses import replace

import pytest

from dispatcher.kueue import api
from dispatcher.placement import Job, Mirror, MirrorState, Room
from dispatcher.placement.request import Prospect
from tests.unit.placement.driver import ADMITTED, FULL, PREEMPTING, ROOMY, TOO_LARGE, Driver
from tests.unit.placement.objects import (
    cluster_queue,
    job,
    named,
    pod_set,
    resource_group,
    workload,
)

CHECKING = Mirror(MirrorState.AWAITS_CHECKS, "admission check provisioning")
ONLY_FULL = Mirror(MirrorState.REFUSED, "insufficient unused quota for gpu in flavor default")
GPUS_ONLY = cluster_queue(groups=[resource_group({"default": {"gpu": 8}})])
LABELS = {"a100": {"gpu": "a100"}, "h100": {"gpu": "h100"}, "plain": {}}


def charged(usage, *, requests=None, count=1, **options):
    found = workload(pod_sets=[pod_set(requests, count)])
    assignment = {"name": "main", "count": count, "resourceUsage": usage}
    found["status"] = {"admission": {"podSetAssignments": [assignment]}}
    return Job.from_workload(found, **options)


@pytest.mark.parametrize("grow_only", [False, True])
@pytest.mark.parametrize(
    "profile", [{}, {"maxNominations": 1}, {"strategy": "Incremental", "stepSize": 1}]
)
def test_the_next_worker_is_asked_once_a_check_has_taken_spill_after(profile, grow_only):
    driver = Driver({"a": ROOMY, "b": ROOMY}, **profile)
    driver.submit(grow_only=grow_only)
    driver.report(CHECKING)
    driver.wait(4)
    assert driver.nominations() == ("a",)
    assert "a (has quota, and waits for admission check provisioning)" in driver.message()

    driver.wait(6)

    assert driver.nominations() == ("a", "b")


def test_workers_that_wait_for_checks_keep_their_mirrors_and_all_are_reached_ever_more_slowly():
    driver, asked_at = Driver(dict.fromkeys("abcdef", ROOMY)), {}
    driver.submit()
    while driver.now < 600:
        for name in driver.report(CHECKING):
            asked_at.setdefault(name, driver.now)
        driver.wait(1)

    assert driver.nominations() == tuple("abcdef")
    assert list(asked_at.values()) == [0, 5, 10, 20, 40, 80]


def test_a_check_that_keeps_starting_over_does_not_renew_the_wait():
    driver = Driver({"a": ROOMY, "b": ROOMY})
    driver.submit(grow_only=True)
    for mirror in [CHECKING, Mirror(MirrorState.ABSENT)] * 3:
        driver.answer(a=mirror)
        driver.wait(2)

    assert driver.nominations() == ("a", "b")


@pytest.mark.parametrize("mirror", [CHECKING, PREEMPTING])
def test_a_stalled_job_takes_free_room_but_gives_no_other_worker_cause_to_preempt_for_a_while(
    mirror,
):
    waiting, moving = (Driver({"a": FULL, "b": FULL}) for _ in range(2))
    for driver in (waiting, moving):
        driver.submit()
        driver.report(mirror)
        driver.wait(299)
        assert driver.nominations() == ("a",)

    moving.set_queue("b", ROOMY)
    waiting.wait(10)

    assert moving.nominations() == waiting.nominations() == ("a", "b")


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_a_worker_that_seems_unfit_is_asked_only_when_no_other_can_start_the_job(strategy):
    roomy = Driver({"a": ROOMY, "odd": GPUS_ONLY}, strategy=strategy)
    assert roomy.submit() == ("a",)

    full = Driver({"odd": GPUS_ONLY, **dict.fromkeys("abc", FULL)}, strategy=strategy)
    full.submit()
    assert full.refuse_all() == ("a", "b", "c", "odd")
    assert full.pre_bind("odd") is None


def test_a_worker_that_agrees_is_ruled_out_and_not_asked_about_equal_jobs_until_it_is_edited():
    driver = Driver({"a": FULL, "odd": GPUS_ONLY})
    driver.submit()
    driver.refuse_all()
    assert driver.answer(odd=TOO_LARGE) == ("a",)
    assert "QuotaFit: no quota for cpu (1 cluster: odd)" in driver.message()

    driver.withdraw()
    driver.submit(job("second"))
    assert driver.refuse_all("second") == ("a",)

    driver.withdraw("second")
    driver.set_cluster("odd", labels={"kueue": "reconfigured"})
    driver.submit(job("third"))
    assert driver.refuse_all("third") == ("a", "odd")


@pytest.mark.parametrize("answer", [ONLY_FULL, ADMITTED])
def test_a_worker_that_could_take_the_job_after_all_counts_as_unknown_for_equal_jobs(answer):
    driver = Driver({"odd": GPUS_ONLY})
    driver.submit()
    assert driver.scheduler.snapshot.cluster(job(), "odd").fit(job()).room is Room.NEVER

    driver.report(answer)
    driver.wait(3600)

    assert driver.nominations() == ("odd",)
    assert driver.scheduler.snapshot.cluster(job(), "odd").fit(job()).room is Room.UNKNOWN


def test_an_admitted_mirror_on_a_worker_that_seems_unfit_survives_a_restart():
    driver = Driver({"a": ROOMY, "odd": GPUS_ONLY})

    assert driver.submit(nominations={"odd": ADMITTED}) == ("odd",)
    assert driver.pre_bind("odd") is None


@pytest.mark.parametrize(
    ("of", "queue", "room"),
    [
        (charged({"cpu": 6}, requests={"memory": 1}, count=2), ROOMY, Room.NEVER),
        (charged({"gpu": 8}, requests={"slice": 56}), GPUS_ONLY, Room.FREE),
        (charged({"gpu": 9}, requests={"slice": 63}), GPUS_ONLY, Room.NEVER),
        (charged({"cpu": 0}, requests={"cpu": 0}), GPUS_ONLY, Room.FREE),
        (charged({"cpu": 0}, requests={"cpu": 0}), FULL, Room.FREE),
        (charged({"cpu": 1, "pods": 1}), ROOMY, Room.FREE),
    ],
)
def test_amounts_are_those_that_the_manager_charged(of, queue, room):
    assert Driver({"a": queue}).scheduler.snapshot.cluster(of, "a").fit(of).room is room


def with_flavors(**flavors_by_cluster):
    driver = Driver(
        {
            cluster: cluster_queue(groups=[resource_group({f: {"cpu": 4} for f in flavors})])
            for cluster, flavors in flavors_by_cluster.items()
        }
    )
    flavors = [named(name, nodeLabels=labels) for name, labels in LABELS.items()]
    for cluster in flavors_by_cluster:
        driver.scheduler.set_objects(cluster, api.RESOURCE_FLAVORS, flavors)
    return driver


ON_A100 = charged({"cpu": 1}, node_labels={"main": LABELS["a100"]})


def test_a_worker_whose_flavors_all_contradict_the_managers_is_never_asked():
    driver = with_flavors(wrong=["h100"], both=["h100", "a100"], open=["plain"])
    driver.submit(ON_A100)

    assert set(driver.refuse_all()) == {"both", "open"}
    driver.wait(60)
    assert (
        "no flavor with gpu=a100, which the manager charged (1 cluster: wrong)" in driver.message()
    )


def test_a_managers_flavor_without_labels_leaves_the_choice_open():
    assert with_flavors(a=["h100"]).submit(charged({"cpu": 1})) == ("a",)


@pytest.mark.parametrize(
    ("order", "nominees"), [(["a100", "h100"], ("a",)), (["h100", "a100"], ())]
)
def test_stocks_mirror_goes_to_a_worker_with_both_flavors_only_if_the_right_one_comes_first(
    order, nominees
):
    of = replace(ON_A100, has_foreign_mirrors=True)

    assert with_flavors(a=order).submit(of, grow_only=True) == nominees


@pytest.mark.parametrize(("priority", "asked"), [(0, "abc"), (100, "abcde")])
def test_each_full_worker_that_might_preempt_for_the_job_is_asked_once(priority, asked):
    queue = cluster_queue(4, used=4, preemption={"withinClusterQueue": "LowerPriority"})
    driver, seen = Driver(dict.fromkeys("abcde", queue)), set()
    driver.submit(job(priority=priority))
    for _ in range(10):
        seen.update(driver.refuse_all())
        driver.wait(0.5)

    assert (seen, len(driver.nominations())) == (set(asked), 3)
    assert driver.is_at_rest()


@pytest.mark.parametrize(
    ("reason", "min_count", "keeps_quota"),
    [
        ("WaitingForQuota", None, True),
        ("NoMatchingFlavor", None, False),
        ("ExceedsMaxQuota", None, False),
        ("ExceedsMaxQuota", 2, True),
        ("Misconfigured", 2, False),
    ],
)
def test_kueues_reason_says_whether_a_job_should_wait_with_its_quota(
    reason, min_count, keeps_quota
):
    driver = Driver({"a": FULL})
    driver.submit(job(pod_sets=[pod_set(count=9, min_count=min_count)]))

    driver.report(Mirror(MirrorState.REFUSED, "an equivalent workload failed", reason))
    driver.wait(60)

    assert (driver.prospect() is Prospect.SOMEWHERE) is keeps_quota
