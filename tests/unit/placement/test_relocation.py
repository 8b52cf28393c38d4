"""A job that the descheduler has moved does not go straight back."""

import pytest

from tests.unit.placement.driver import FULL, PENDING, REFUSED, ROOMY, Driver

pytestmark = pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])


def test_the_worker_that_it_left_is_ruled_out_until_the_other_refuses(strategy):
    driver = Driver({"a": ROOMY, "b": ROOMY}, strategy=strategy)

    assert driver.submit(moved_from=("a",)) == ("b",)
    assert "the job was moved from there" in driver.message()
    driver.report(PENDING)
    driver.wait(2)
    assert driver.nominations() == ("b",)

    driver.report(REFUSED)
    driver.wait(4)
    assert "a" in driver.nominations()


def test_one_whose_pods_were_refused_waits_for_a_full_worker_however_long(strategy):
    driver = Driver({"a": ROOMY, "b": FULL}, strategy=strategy)

    assert driver.submit(moved_from=("a",), was_refused=True) == ("b",)
    driver.report(REFUSED)
    driver.wait(3600)

    assert driver.nominations() == ("b",)


def test_one_whose_pods_were_refused_goes_back_if_there_is_no_other_worker(strategy):
    driver = Driver({"a": ROOMY}, strategy=strategy)

    assert driver.submit(moved_from=("a",), was_refused=True) == ("a",)


def test_it_may_go_back_if_no_other_worker_has_room(strategy):
    driver = Driver({"a": ROOMY, "b": FULL}, strategy=strategy)

    assert "a" in driver.submit(moved_from=("a",))
