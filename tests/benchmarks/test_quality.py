import pytest

from benchmarks.quality import PROFILES, STRATEGIES, report
from benchmarks.quality.simulation import simulate
from benchmarks.quality.trace import QUOTAS, Arrival, make_trace
from benchmarks.quality.worker import BATCH_SECONDS


def run(strategy, trace, quotas=QUOTAS):
    return simulate(trace, quotas, {"strategy": strategy}, seed=0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_seed_gives_the_same_outcome_each_time(strategy):
    first, again, other = (run(strategy, make_trace(seed, 40, 3)) for seed in (1, 1, 2))

    assert first == again != other
    assert 0 < first.utilisation < 1


@pytest.mark.parametrize(
    ("strategy", "mirrors"), [("BestFit", 1), ("AllAtOnce", 8), ("Incremental", 3)]
)
def test_with_room_a_job_costs_its_mirrors_its_copy_and_the_losers_removal(strategy, mirrors):
    trace = [Arrival(at=10 * n, cpu=1, seconds=5) for n in range(1, 6)]

    assert run(strategy, trace).worker_requests == len(trace) * (mirrors + 1 + mirrors - 1)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_job_waits_for_quota_while_a_smaller_one_passes_it(strategy):
    trace = [Arrival(0, cpu=3, seconds=100), Arrival(10, 3, 100), Arrival(20, 1, 10)]

    first, second, small = run(strategy, trace, {"a": 4}).waits

    assert second == pytest.approx(90 + BATCH_SECONDS, abs=0.5)
    assert max(first, small) < 0.5


def test_a_losing_mirror_keeps_another_job_waiting():
    trace = [Arrival(0, cpu=4, seconds=100), Arrival(0.06, cpu=4, seconds=100)]
    quotas = {"a": 4, "b": 4}

    assert max(run("AllAtOnce", trace, quotas).waits) > BATCH_SECONDS
    assert max(run("BestFit", trace, quotas).waits) < BATCH_SECONDS


def test_smallest_quota_keeps_the_large_worker_for_the_large_job():
    trace = [Arrival(0, cpu=1, seconds=100), Arrival(10, cpu=16, seconds=100)]

    def longest_wait(name):
        return max(simulate(trace, {"small": 4, "large": 16}, PROFILES[name], seed=0).waits)

    assert longest_wait("BestFit with SmallestQuota") < 1 < longest_wait("BestFit")


def test_each_load_has_its_own_verdict():
    waits = {"light": {"BestFit": [1, 3], "AllAtOnce": [4, 4]}}
    waits["heavy"] = {"BestFit": [5, 7], "AllAtOnce": [4, 4]}
    rest = {"seed": 0, "utilisation": 0.5, "worker_requests": 4}
    raw = [
        {"load": w, "strategy": s, "waits": waits[w][s], **rest} for w in waits for s in waits[w]
    ]

    assert [(r.figure, r.verdict) for r in report(raw).rows] == [(0.5, "met"), (1.5, "missed")]
    assert {row.verdict for row in report(None).rows} == {"not measured"}
