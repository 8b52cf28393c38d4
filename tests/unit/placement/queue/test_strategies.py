import pytest

from dispatcher.placement import Mirror
from tests.unit.placement.driver import (
    ADMITTED,
    FULL,
    PENDING,
    REFUSED,
    ROOMY,
    TOO_LARGE,
    Driver,
)
from tests.unit.placement.objects import cluster_queue, job


def alike(queue, names="abcde"):
    return dict.fromkeys(names, queue)


def many(queue):
    return alike(queue, [f"w{n}" for n in range(30)])


def test_the_usual_path_takes_one_nominee_and_one_cycle():
    driver = Driver({"a": cluster_queue(4, 2), "b": ROOMY})
    assert driver.submit() == ("b",)
    message = driver.message()
    for mirror in (Mirror(), PENDING, PENDING, ADMITTED):
        assert (driver.report(mirror), driver.message()) == (("b",), message)
    assert driver.pre_bind("b") is None
    assert driver.cycles == ["job"]


def test_a_refusal_adds_the_next_cluster_up_to_the_limit():
    driver = Driver(alike(FULL))
    driver.submit()
    assert driver.report(REFUSED) == ("a", "b")
    assert driver.refuse_all() == ("a", "b", "c")
    assert driver.is_at_rest()


def test_silence_adds_the_next_cluster_after_spill_after():
    driver = Driver(alike(ROOMY), spillAfter="10s")
    driver.submit()
    driver.report(PENDING)
    driver.wait(9.9)
    assert driver.nominations() == ("a",)
    driver.wait(0.1)
    assert driver.nominations() == ("a", "b")
    assert driver.message().startswith("Nominated b (has room), a (no answer).")


def test_a_nomination_that_is_not_stored_yet_does_not_spill():
    driver = Driver(alike(ROOMY))
    driver.submit()
    driver.wait(30)
    assert driver.nominations() == ("a",)


def test_nothing_spills_while_a_worker_has_admitted_the_job():
    driver = Driver(alike(FULL))
    driver.submit()
    driver.report(ADMITTED)
    driver.set_queue("b", ROOMY)
    driver.wait(3600)
    assert driver.nominations() == ("a",)
    assert driver.report(REFUSED) == ("a", "b")


def test_room_elsewhere_replaces_a_nominee_at_once():
    driver = Driver(alike(FULL))
    driver.submit()
    driver.refuse_all()
    driver.set_queue("e", ROOMY)
    assert driver.nominations() == ("b", "c", "e")


def test_room_elsewhere_is_taken_though_a_full_nominee_is_silent():
    driver = Driver(alike(FULL))
    driver.submit()
    driver.report(PENDING)
    driver.set_queue("e", ROOMY)
    assert driver.nominations() == ("a", "e")


@pytest.mark.parametrize("mirror", [REFUSED, PENDING])
def test_workers_that_show_room_but_admit_nothing_do_not_trap_a_job(mirror):
    driver = Driver(alike(ROOMY), maxNominations=2)
    tried = set(driver.submit())
    for _ in range(4):
        driver.report(mirror)
        driver.wait(5)
        tried.update(driver.nominations())
        assert len(driver.nominations()) == 2
    assert tried == set("abcde")


def test_workers_of_unknown_quota_are_tried_in_rotation_ever_more_slowly():
    driver = Driver(alike(None))
    driver.submit()
    turns = []
    for _ in range(20):
        assert len(driver.refuse_all()) == 3
        delay = driver.scheduler.next_due() - driver.now
        driver.wait(delay)
        turns.append((driver.nominations()[-1], delay))
    clusters, delays = zip(*turns, strict=True)
    assert "".join(clusters) == "deabc" * 4
    assert list(delays) == sorted(delays)
    assert (delays[0], delays[-1]) == (0.5, 30)


def test_a_burst_is_spread_over_workers_of_unknown_quota():
    driver = Driver(alike(None))
    assert sorted(driver.submit(job(f"j{n}"))[0] for n in range(10)) == sorted("abcde" * 2)


def test_an_unreachable_nominee_is_replaced_at_once():
    driver = Driver(alike(ROOMY))
    driver.submit()
    driver.report(ADMITTED)
    driver.set_cluster("a", reachable=False)
    assert driver.nominations() == ("b",)


def test_stored_nominees_are_taken_over_rather_than_reshuffled():
    driver = Driver({"a": ROOMY, "b": cluster_queue(4, 3), "c": FULL})
    assert driver.submit(nominations={"c": REFUSED, "b": PENDING, "gone": PENDING}) == ("c", "b")
    assert driver.used("b") == 4


def test_with_grow_only_nothing_is_dropped():
    driver = Driver(alike(FULL))
    driver.submit(grow_only=True)
    driver.refuse_all()
    driver.set_queue("e", ROOMY)
    driver.set_cluster("a", reachable=False)
    assert driver.update(excluded={"b": "no"}) == ("a", "b", "c", "e")


def test_with_grow_only_a_nominee_that_is_excluded_before_it_is_stored_is_dropped():
    driver = Driver(alike(ROOMY))
    [first] = driver.submit(grow_only=True)
    assert first not in driver.update(excluded={first: "outside the fence"})


def test_with_grow_only_rotation_ends_at_twenty():
    driver = Driver(many(None))
    driver.submit(grow_only=True)
    for _ in range(30):
        driver.refuse_all()
        driver.wait(60)
    driver.set_cluster("w0", reachable=False)
    assert driver.nominations() == tuple(many(None))[:20]
    assert driver.is_at_rest()


def test_all_at_once_follows_the_set_of_eligible_clusters():
    driver = Driver({"a": FULL, "b": ROOMY, "small": cluster_queue(1)}, strategy="AllAtOnce")
    assert driver.submit(job(cpu=2)) == ("b", "a")
    assert driver.report(REFUSED) == ("b", "a", "small")
    assert driver.answer(small=TOO_LARGE) == ("b", "a")
    driver.set_cluster("b", reachable=False)
    assert driver.nominations() == ("a",)
    driver.set_cluster("b")
    assert driver.nominations() == ("a", "b")


@pytest.mark.parametrize(
    "profile",
    [
        {"strategy": "AllAtOnce"},
        {"maxNominations": 20},
        {"strategy": "Incremental", "stepSize": 25},
    ],
)
def test_no_strategy_nominates_more_than_twenty(profile):
    driver = Driver(many(FULL), **profile)
    driver.submit()
    assert len(driver.refuse_all()) == 20


def test_incremental_adds_a_step_in_config_order_every_five_minutes():
    driver = Driver(alike(FULL, "abcd") | {"e": ROOMY}, strategy="Incremental", stepSize=2)
    driver.submit()
    driver.report(REFUSED)
    driver.wait(299)
    assert driver.nominations() == tuple("ab")
    driver.wait(1)
    assert driver.nominations() == tuple("abcd")
    driver.wait(300)
    assert driver.nominations() == tuple("abcde")
    assert driver.is_at_rest()
