"""When placement lets blocked nominees preempt, and in which order."""

import pytest

from dispatcher.placement import Mirror, MirrorState
from tests.unit.placement.driver import ADMITTED, FULL, PENDING, REFUSED, ROOMY, Driver
from tests.unit.placement.objects import job

BLOCKED = Mirror(MirrorState.BLOCKED)
UNBLOCKED = Mirror(MirrorState.UNBLOCKED)


def preemptors(driver):
    return driver.scheduler.proposal_for(job().key).preemptors


def answer(driver, **mirrors):
    driver.update(nominations=mirrors)
    return preemptors(driver)


def test_best_fit_asks_the_next_worker_before_it_lets_one_preempt():
    driver = Driver({"a": FULL, "b": FULL})
    driver.submit()

    driver.enqueue(nominations={"a": BLOCKED})
    assert preemptors(driver) == ()  # no cycle has run yet
    assert answer(driver, a=BLOCKED) == ()
    assert answer(driver, a=BLOCKED, b=PENDING) == ()
    assert answer(driver, a=BLOCKED, b=REFUSED) == ("a",)
    assert "a (needs preemption, and waits for its turn)" in driver.message()


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_a_silent_nominee_is_awaited_for_spill_after_and_one_with_quota_for_good(strategy):
    driver = Driver({"a": FULL, "b": FULL}, strategy=strategy, spillAfter="10s")
    driver.submit(nominations={"a": BLOCKED, "b": PENDING})

    driver.wait(9.9)
    assert preemptors(driver) == ()
    driver.wait(0.1)
    assert preemptors(driver) == ("a",)

    answer(driver, a=BLOCKED, b=ADMITTED)
    driver.wait(3600)
    assert preemptors(driver) == ()


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_the_best_ranked_goes_first_whoever_was_nominated_first(strategy):
    driver = Driver({"a": FULL, "b": FULL}, strategy=strategy)
    prefers_b = job(annotations={"multicluster-dispatcher.dev/preferred-clusters": "b"})

    driver.submit(prefers_b, nominations={"a": BLOCKED, "b": BLOCKED})

    assert preemptors(driver) == ("b", "a")


def test_room_that_appears_is_tried_first():
    driver = Driver({"a": FULL, "b": FULL})
    driver.submit(nominations={"a": BLOCKED, "b": REFUSED})
    assert preemptors(driver) == ("a",)

    driver.set_queue("b", ROOMY)

    assert preemptors(driver) == ()


def test_nothing_spills_from_a_worker_that_has_just_got_its_turn():
    driver = Driver({"a": FULL, "b": FULL}, maxNominations=1)
    driver.submit(nominations={"a": UNBLOCKED})

    driver.set_queue("b", ROOMY)

    assert driver.nominations() == ("a",)
    assert driver.message().startswith("Nominated a (has its turn to preempt)")
    assert driver.report(REFUSED) == ("b",)


def test_a_preemption_that_drags_on_leaves_the_next_in_line():
    driver = Driver({"a": FULL, "b": FULL})
    dragging = Mirror(MirrorState.REFUSED, "Pending the preemption of 1 workload(s)")

    driver.submit(nominations={"a": dragging, "b": BLOCKED})

    assert preemptors(driver) == ("b",)


def test_rotation_spares_a_worker_that_could_preempt():
    driver = Driver({"a": FULL, "b": None, "c": None}, maxNominations=2)
    driver.submit(nominations={"a": BLOCKED, "b": REFUSED})

    driver.wait(1)

    assert driver.nominations() == ("a", "c")
