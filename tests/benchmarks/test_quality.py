from argparse import Namespace

import orjson
import pytest

from benchmarks.quality import measure, report
from benchmarks.quality.replays import figures_of
from benchmarks.quality.traces import GPU, Trace, philly_trace, seeded_trace
from benchmarks.report.journal import Journal
from dispatcher.tools.simulate.replay import TraceJob


@pytest.fixture
def philly_file(tmp_path):
    file = tmp_path / "philly.csv"
    rows = [f"{n},vc_{n % 2},{0 if n == 7 else 16},{n},30" for n in range(12)]
    file.write_text("\n".join(["job_id,user,num_gpu,submit_time,duration", *rows]))
    return file


def test_jobs_with_gpus_are_dealt_into_five_runs_within_their_minute(philly_file):
    runs = philly_trace(philly_file).runs

    minutes = [[job.submit_seconds // 60 for job in run] for run in runs]
    assert minutes == [[0, 5, 10], [1, 6, 11], [2], [3, 8], [4, 9]]
    assert len({job.submit_seconds % 60 for run in runs for job in run}) > 1
    job = runs[1][0]
    assert (job.namespace, job.run_seconds, job.requests) == ("vc-1", 1800, {GPU: 16_000})


def test_a_seeded_trace_repeats_and_its_limits_are_one_to_three_times_the_run():
    first, again = (seeded_trace("heavy", seeds=2, jobs=100).with_limits() for _ in range(2))

    assert first == again
    assert first.runs[0] != first.runs[1]
    factors = [job.limit_seconds / job.run_seconds for job in first.runs[0]]
    assert 1 <= min(factors) < 1.2
    assert 2.8 < max(factors) < 3.01


def job(name, gpus, submit_minutes=0):
    times = {"submit_seconds": 60 * submit_minutes, "run_seconds": 3600}
    return TraceJob(name=name, requests={GPU: 1000 * gpus}, **times)


def test_the_figures_are_of_all_runs_together():
    runs = [[job("small", 4), job("large", 16, submit_minutes=30)], [job("alone", 4)]]

    figures = figures_of(Trace("two runs", [16], runs), {})

    waits = [figures[name] for name in ("mean", "weighted", "large", "longest")]
    assert waits == pytest.approx([30 / 3, 30 * 16 / 24, 30, 30], abs=0.1)


def test_a_job_that_never_starts_leaves_no_figures():
    with pytest.raises(RuntimeError, match="1 jobs never started"):
        figures_of(Trace("too large", [16], [[job("huge", 17)]]), {})


def test_each_target_is_against_all_at_once_with_the_same_limits():
    def case(limits, strategy, wait):
        waits = dict.fromkeys(("mean", "weighted", "large", "longest"), wait)
        names = {"trace": "Philly", "limits": limits, "strategy": strategy}
        return names | waits | {"requests": 2, "seconds": 30 * wait}

    raw = [case(False, "BestFit", 1.1), case(False, "AllAtOnce", 2)]
    raw += [case(True, "BestFit", 2), case(True, "AllAtOnce", 4)]

    assert [(row.figure, row.verdict) for row in report(raw).rows] == [
        *[(0.55, "met")] * 2,
        (0.55, "missed"),
        *[(0.5, "met")] * 2,
        *[(0.5, "missed")] * 2,
        (120, "missed"),
    ]
    assert {row.verdict for row in report(None).rows} == {"not measured"}


def test_a_run_measures_every_target(philly_file, tmp_path):
    journal = Journal(tmp_path / "quality.json")

    measure(Namespace(philly=philly_file, seeds=1, trace_jobs=20), journal)

    result = report(orjson.loads((tmp_path / "quality.json").read_bytes()))
    assert not journal.failed
    assert "not measured" not in {row.verdict for row in result.rows}
    assert [len(table.lines) for table in result.tables] == [12, 6]
