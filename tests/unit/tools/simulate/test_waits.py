"""Statistics of waits, and the groups that they are taken over."""

from dispatcher.tools.simulate.replay import ReplayResult, StartedJob, TraceJob, UnstartedJob
from dispatcher.tools.simulate.waits import (
    Breakdown,
    WaitStatistics,
    scarce_resource,
    waiting_over_time,
)


def job(submit=0, run=10, **amounts):
    requests = {name: round(1000 * amount) for name, amount in amounts.items()}
    return TraceJob(name="a", submit_seconds=submit, run_seconds=run, requests=requests)


def test_the_figures_of_plain_waits():
    assert WaitStatistics.of(range(20, 0, -1)) == WaitStatistics(20, 10.5, 10.5, 19, 20)
    assert WaitStatistics.of([9, 0, 3]) == WaitStatistics(3, 4, 3, 9, 9)
    assert WaitStatistics.of([]) is None


def test_a_weight_counts_as_so_many_jobs():
    weighted = WaitStatistics.of([1, 5, 100, 999], [10, 9, 1, 0])

    assert weighted.seconds == WaitStatistics.of([1] * 10 + [5] * 9 + [100]).seconds
    assert weighted.count == 3


def test_the_scarce_resource_has_the_highest_load():
    jobs = [job(run=1, cpu=50), job(run=100, cpu=8, gpu=1), job(fpga=9)]

    assert scarce_resource(jobs, {"cpu": 100_000, "gpu": 4000}) == "gpu"
    assert scarce_resource(jobs, {"cpu": 16_000, "gpu": 4000}) == "cpu"
    assert scarce_resource([job(cpu=0)], {"cpu": 1000}) is None


def test_a_size_group_begins_at_each_power_of_two():
    jobs = [job(gpu=size) for size in (16, 0.5, 0, 1, 15, 8, 31, 32)]

    by_size = Breakdown.of(jobs, {"gpu": 1000}).by_size

    assert [(low / 1000, high / 1000, each.positions) for (low, high), each in by_size.items()] == [
        (0, 0, [2]),
        (0.5, 0.5, [1]),
        (1, 1, [3]),
        (8, 15, [4, 5]),
        (16, 31, [0, 6]),
        (32, 32, [7]),
    ]


def test_a_job_that_never_starts_is_in_no_figure():
    jobs = [job(0, gpu=1), job(5, gpu=3), job(5, gpu=99)]
    outcomes = StartedJob(jobs[0], "x", 10), StartedJob(jobs[1], "x", 7), UnstartedJob(jobs[2], "")
    result, breakdown = ReplayResult(outcomes, 0), Breakdown.of(jobs, {"gpu": 4000})

    assert breakdown.overall.waits_in(result) == WaitStatistics(2, 6, 6, 10, 10)
    assert breakdown.weighted.waits_in(result).mean == 4
    assert breakdown.by_size[99_000, 99_000].waits_in(result) is None
    assert waiting_over_time(result) == ([0, 5, 7, 10], [1, 2, 1, 0])
