"""Which waiting jobs have mirrors on workers that show no room."""

from dispatcher.kueue import names
from dispatcher.placement import Mirror, MirrorState
from dispatcher.placement.queue.head import (
    ON_UNCERTAIN_ROOM,
    PROBE_BURST,
    PROBE_SECONDS,
    PROBES_AT_ONCE,
)
from tests.unit.placement.driver import (
    ADMITTED,
    FULL,
    PENDING,
    PREEMPTING,
    REFUSED,
    TOO_LARGE,
    Driver,
)
from tests.unit.placement.objects import cluster_queue, job

PREEMPTIBLE = cluster_queue(4, used=4, preemption={"withinClusterQueue": "LowerPriority"})


def mirrored(driver):
    return [name for name in driver.requests if driver.nominations(name)]


def test_only_the_first_job_has_mirrors_and_the_others_have_one_cycle():
    driver = Driver({"a": FULL, "b": FULL, "small": cluster_queue(1)})
    for n in range(30):
        driver.submit(job(f"j{n}", cpu=2))
    messages = {driver.message(f"j{n}") for n in range(1, 30)}
    assert (mirrored(driver), driver.cycles.count("j1")) == (["j0"], 1)

    assert driver.refuse_all("j0") == ("a", "b", "small")
    driver.answer("j0", small=TOO_LARGE)
    assert {driver.message(f"j{n}") for n in range(1, 30)} == messages
    assert messages.pop().startswith("Queued for room on a, b (no room for cpu).")


def test_a_job_that_goes_ahead_takes_the_mirrors_over():
    driver = Driver({"a": FULL})
    driver.submit(job("low"))
    driver.refuse_all("low")
    driver.submit(job("high", priority=1))
    assert mirrored(driver) == ["high"]
    driver.withdraw("high")
    assert driver.nominations("low") == ("a",)


def test_each_workers_queue_has_its_own_first_job():
    driver = Driver({"a": FULL, "b": FULL})
    driver.submit(job("pinned", annotations={names.CLUSTERS: "a"}))
    driver.submit(job("free"))
    assert (driver.refuse_all("pinned"), driver.refuse_all("free")) == (("a",), ("b",))


def test_mirrors_that_an_earlier_release_made_are_withdrawn_beyond_the_head():
    driver = Driver({"a": FULL})
    for name in "xyz":
        driver.enqueue(job(name), nominations={"a": REFUSED})
    driver.drain()
    assert mirrored(driver) == ["x"]


def test_hidden_quota_gets_a_bounded_number_of_mirrors():
    driver = Driver({"a": None})
    for n in range(40):
        driver.submit(job(f"j{n}"))
    assert mirrored(driver) == [f"j{n}" for n in range(ON_UNCERTAIN_ROOM)]


def test_a_job_of_another_size_is_tried_on_hidden_quota_again_and_again():
    driver = Driver({"a": None})
    for n in range(20):
        driver.submit(job(f"j{n}", cpu=1))
    assert driver.submit(job("other", cpu=2)) == ("a",)
    for _ in range(3):
        assert driver.report(REFUSED, "other") == ()
        driver.update("other", nominations={})
        driver.wait(30)
        assert driver.nominations("other") == ("a",)


def test_probes_go_on_once_a_reservation_has_ended():
    driver = Driver({"a": None})
    for n in range(20):
        driver.submit(job(f"j{n}", cpu=1))
    driver.submit(job("urgent", cpu=4, priority=1))
    full = "insufficient unused quota for cpu in flavor default"
    driver.report(Mirror(MirrorState.REFUSED, full), "urgent")
    assert driver.submit(job("other", cpu=2)) == ()
    driver.wait(60)
    driver.withdraw("urgent")
    assert driver.nominations("other") == ("a",)


def test_a_job_behind_one_that_cannot_preempt_gets_its_chance():
    driver = Driver({"a": PREEMPTIBLE})
    driver.submit(job("stuck", cpu=1, priority=5))
    driver.refuse_all("stuck")
    assert driver.submit(job("able", cpu=2, priority=5)) == ("a",)
    driver.report(Mirror(MirrorState.BLOCKED), "able")
    assert driver.scheduler.proposal_for(job("able").key).preemptors == ("a",)


def test_equal_jobs_preempt_one_after_another():
    driver = Driver({"a": PREEMPTIBLE})
    for name in "xyz":
        driver.submit(job(name, priority=5))
    assert mirrored(driver) == ["x"]
    driver.report(PREEMPTING, "x")
    driver.report(PREEMPTING, "y")
    assert mirrored(driver) == ["x", "y", "z"]


def refuse_probes(driver):
    """Returns the jobs that had mirrors, once only the first has any."""
    tried = set()
    while len(now := mirrored(driver)) > 1:
        assert len(now) <= 1 + PROBES_AT_ONCE
        tried.update(now)
        for name in now:
            driver.report(REFUSED, name)
    return tried


def test_jobs_of_many_sizes_are_probed_at_a_limited_rate_and_each_in_its_turn():
    driver = Driver({"a": PREEMPTIBLE})
    for n in range(2 * PROBE_BURST):
        driver.submit(job(f"j{n:02}", cpu=f"{100 + n}m", priority=5))
    first, *others = driver.requests
    assert refuse_probes(driver) == {first, *others[:PROBE_BURST]}
    for name in others[PROBE_BURST:]:
        driver.wait(PROBE_SECONDS)
        assert refuse_probes(driver) == {first, name}


def test_a_worker_that_looks_too_small_is_not_asked_about_every_size_in_a_row():
    driver = Driver({"a": FULL, "small": cluster_queue(1)})
    for n in range(3 * PROBE_BURST):
        driver.submit(job(f"j{n:02}", cpu=f"{2000 + n}m"))
    driver.refuse_all("j00")
    asked = set()
    while asking := [n for n in mirrored(driver) if n not in asked]:
        asked.update(asking)
        for name in asking:
            driver.answer(name, a=REFUSED, small=TOO_LARGE)
    assert len(asked) == 1 + PROBE_BURST


def test_probes_that_succeed_are_not_limited():
    driver = Driver({"a": PREEMPTIBLE})
    for n in range(2 * PROBE_BURST):
        driver.submit(job(f"j{n:02}", cpu=f"{100 + n}m", priority=5))
    for name in list(driver.requests)[1:]:
        assert driver.nominations(name) == ("a",)
        driver.report(ADMITTED, name)


def test_no_mirror_races_that_of_a_job_ahead_which_was_promised_the_room():
    driver = Driver({"a": cluster_queue(1)})
    driver.submit(job("high", priority=1))
    assert driver.submit(job("low")) == ()
    driver.report(PENDING, "high")
    assert driver.nominations("low") == ()
    driver.report(ADMITTED, "high")
    assert driver.nominations("low") == ("a",)
