"""Each kind of violation is caught, and a partition excuses no more than it explains."""

from dataclasses import replace

import pytest

from tests.chaos.history import MANAGER, Partition, Sighting
from tests.chaos.judge import Verdict, judge, surplus
from tests.chaos.script import Job

JOB = Job("chaos-000")
FAILING = replace(JOB, exit_code=3)
WORKER1_AWAY = Partition("worker1", overdue=20, over=40)


def copy(version, worker, uid=None, **state):
    return Sighting(version, worker, "Job", JOB.name, uid or worker, **state)


def pod(version, worker, exit_code, uid="pod"):
    return Sighting(version, worker, "Pod", JOB.name, uid, owner=worker, exit_code=exit_code)


def mirror(version, worker, **state):
    return Sighting(version, worker, "Workload", JOB.name, f"mirror-{worker}", **state)


def original(version, result, **state):
    return Sighting(version, MANAGER, "Job", JOB.name, "original", result=result, **state)


def verdict_on(*history, job=JOB, partitions=(), evicted_at=()):
    return judge([job], history, partitions, [mirror(each, MANAGER) for each in evicted_at])


@pytest.mark.parametrize(("job", "result"), [(JOB, "Complete"), (FAILING, "Failed")])
def test_a_job_that_runs_once_and_reports_its_result_is_fine(job, result):
    history = [
        original(1, None),
        copy(2, "worker1", suspended=True),
        copy(3, "worker1"),
        pod(4, "worker1", job.exit_code),
        copy(5, "worker1", finished=True),
        original(6, result),
        copy(7, "worker1", finished=True, gone=True),
    ]

    assert verdict_on(*history, job=job) == Verdict()


@pytest.mark.parametrize(
    ("job", "history", "why"),
    [
        (JOB, [], "no result"),
        (JOB, [original(1, None), pod(2, "worker1", 0)], "no result"),
        (JOB, [pod(1, "worker1", 0), original(2, "Complete", gone=True)], "no result"),
        (JOB, [pod(1, "worker1", 0), original(2, "Failed"), original(3, "Complete")], "changed"),
        (JOB, [pod(1, "worker1", 0), original(2, "Failed")], "made it Complete"),
        (FAILING, [pod(1, "worker1", 3), original(2, "Complete")], "made it Failed"),
        (JOB, [original(1, "Complete")], "made it nothing"),
        (JOB, [pod(1, "worker1", 137), original(2, "Failed")], "made it nothing"),
        (FAILING, [pod(1, "worker1", 137), original(2, "Failed")], "made it nothing"),
    ],
)
def test_a_job_without_the_result_that_its_pods_earned_is_lost(job, history, why):
    assert why in verdict_on(*history, job=job).lost[JOB.name]


@pytest.mark.parametrize(
    ("worker", "uid", "is_lost"),
    [("worker1", "b", False), ("worker1", "a", True), ("worker2", "b", True)],
)
def test_all_pods_of_a_complete_job_must_have_succeeded_in_one_copy(worker, uid, is_lost):
    history = [pod(1, "worker1", 0, "a"), pod(2, worker, 0, uid), original(3, "Complete")]

    assert bool(verdict_on(*history, job=replace(JOB, pods=2)).lost) == is_lost


def test_two_unsuspended_copies_at_once_are_a_second_run():
    verdict = verdict_on(copy(1, "worker1"), copy(2, "worker2"), copy(3, "worker1", gone=True))

    assert verdict.run_twice == {JOB.name: "it started on worker2 at 2 while it ran on worker1"}


@pytest.mark.parametrize("worker", ["worker1", "worker2"])
def test_a_start_after_a_finish_is_a_second_run_though_the_first_copy_is_gone(worker):
    first = [copy(1, "worker1"), copy(2, "worker1", finished=True, gone=True)]

    verdict = verdict_on(*first, copy(3, worker, uid="second"))

    assert "after it had finished on worker1" in verdict.run_twice[JOB.name]


def test_a_suspended_copy_that_resumes_beside_its_replacement_is_a_second_run():
    first = [copy(1, "worker1"), copy(2, "worker1", suspended=True)]

    assert verdict_on(*first, copy(3, "worker2"), copy(4, "worker1")).run_twice


def test_pods_on_the_manager_are_a_second_run():
    assert verdict_on(pod(1, MANAGER, None)).run_twice


@pytest.mark.parametrize("stop", [{"suspended": True}, {"gone": True}])
def test_a_start_after_a_stop_is_a_redispatch_in_whatever_order_the_news_arrives(stop):
    verdict = verdict_on(copy(1, "worker1"), copy(3, "worker2"), copy(2, "worker1", **stop))

    assert not verdict.run_twice
    assert verdict.redispatched == {JOB.name}


@pytest.mark.parametrize(
    "history",
    [
        [copy(10, "worker1"), copy(30, "worker2")],
        [copy(10, "worker1"), copy(15, "worker1", finished=True), copy(30, "worker2")],
        [copy(10, "worker1", suspended=True), copy(30, "worker2"), copy(35, "worker1")],
        [copy(10, "worker1"), copy(30, "worker2", suspended=True), copy(50, "worker2")],
    ],
    ids=["overlap", "unseen finish", "old copy starts late", "new copy starts late"],
)
def test_a_replacement_made_while_the_worker_was_lost_is_counted_apart(history):
    verdict = verdict_on(*history, partitions=[WORKER1_AWAY])

    assert JOB.name in verdict.excused
    assert not verdict.run_twice


@pytest.mark.parametrize(
    "history",
    [
        [copy(10, "worker3"), copy(30, "worker2")],
        [copy(10, "worker2"), copy(30, "worker1")],
        [copy(10, "worker1"), copy(19, "worker2")],
        [copy(10, "worker1"), copy(41, "worker2")],
        [copy(35, "worker1"), copy(38, "worker2")],
        [copy(10, "worker1"), copy(30, "worker1", uid="second")],
        [copy(10, "worker1", finished=True), original(15, "Complete"), copy(30, "worker2")],
        [copy(10, "worker1"), copy(30, "worker2"), copy(35, "worker3")],
        [copy(10, "worker1"), copy(30, "worker2", gone=True), copy(50, "worker3")],
    ],
    ids=[
        "another worker's job",
        "only the new copy's worker was away",
        "before the timeout",
        "after the return",
        "first copy made on the return",
        "both on that worker",
        "the manager had the result",
        "two replacements",
        "old copy left running for good",
    ],
)
def test_a_partition_excuses_nothing_else(history):
    assert JOB.name in verdict_on(*history, partitions=[WORKER1_AWAY]).run_twice


def test_no_partition_excuses_a_job_that_asked_to_wait():
    history = [copy(10, "worker1"), copy(30, "worker2")]

    verdict = verdict_on(*history, job=replace(JOB, waits=True), partitions=[WORKER1_AWAY])

    assert JOB.name in verdict.run_twice
    assert not verdict.excused


def test_a_result_that_went_with_a_replaced_copy_does_not_bar_later_attempts():
    history = [
        copy(10, "worker1"),
        copy(30, "worker2"),
        copy(35, "worker1", finished=True, gone=True),
        copy(50, "worker2", gone=True),
        copy(60, "worker3"),
    ]

    assert not verdict_on(*history, partitions=[WORKER1_AWAY]).run_twice


@pytest.mark.parametrize(
    "stop",
    [
        copy(30, "worker1", gone=True),
        copy(30, "worker1", suspended=True),
        original(30, None, suspended=True),
    ],
    ids=["copy deleted", "copy suspended", "original evicted"],
)
def test_stopping_a_running_copy_throws_work_away_unless_something_explains_it(stop):
    def is_thrown_away(**circumstances):
        history = [original(5, None), copy(10, "worker1"), stop]
        return bool(verdict_on(*history, **circumstances).thrown_away)

    assert is_thrown_away()
    assert not is_thrown_away(evicted_at=[25])
    assert not is_thrown_away(partitions=[WORKER1_AWAY])
    assert is_thrown_away(evicted_at=[35])
    assert is_thrown_away(partitions=[WORKER1_AWAY], job=replace(JOB, waits=True))
    assert is_thrown_away(partitions=[Partition("worker2", overdue=20, over=40)])
    assert is_thrown_away(partitions=[Partition("worker1", overdue=35, over=40)])
    assert is_thrown_away(partitions=[Partition("worker1", overdue=2, over=8)])


def test_an_eviction_explains_the_stop_of_one_copy():
    first = [copy(1, "worker1"), copy(3, "worker1", suspended=True), copy(4, "worker1", gone=True)]
    second = [copy(5, "worker2"), copy(7, "worker2", gone=True)]

    assert "worker2" in verdict_on(*first, *second, evicted_at=[2]).thrown_away[JOB.name]
    assert not verdict_on(*first, *second, evicted_at=[2, 6]).thrown_away


def test_removing_a_copy_that_never_started_throws_nothing_away():
    history = [copy(1, "worker1", suspended=True), copy(2, "worker1", suspended=True, gone=True)]

    assert not verdict_on(*history).thrown_away


@pytest.mark.parametrize(
    ("more", "leaked"),
    [
        ([], []),
        ([mirror(4, "worker2"), mirror(5, "worker2", gone=True)], []),
        ([mirror(4, "worker2")], ["Workload of chaos-000 on worker2"]),
        ([copy(4, "worker2", suspended=True)], ["Job of chaos-000 on worker2"]),
        ([copy(0, "worker2", finished=True)], ["Job of chaos-000 on worker2"]),
        (
            [copy(4, "worker1", finished=True, gone=True), pod(5, "worker1", 0)],
            ["Workload of chaos-000 on worker1", "Pod of chaos-000 on worker1"],
        ),
    ],
)
def test_an_ended_job_may_keep_one_finished_copy_and_nothing_elsewhere(more, leaked):
    kept = [mirror(1, "worker1"), copy(2, "worker1", finished=True), pod(3, "worker1", 0)]

    assert surplus([original(9, "Complete"), *kept, *more]) == leaked
