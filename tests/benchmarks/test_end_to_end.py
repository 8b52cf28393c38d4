from argparse import Namespace
from contextlib import nullcontext
from itertools import count

import orjson
import pytest

from benchmarks.end_to_end import measure, report, running_order
from benchmarks.end_to_end.contenders import choose
from benchmarks.end_to_end.observer import Observer
from benchmarks.end_to_end.trial import Trial
from benchmarks.report.journal import Journal
from dispatcher.sandbox.host import SandboxError


def trial(contender, seconds, **changes):
    return {
        "contender": contender,
        "workers": 2,
        "single_seconds": [0.2],
        "burst_seconds": [1] * 10,
        "started_again": 0,
        "seconds": seconds,
        "worker_requests": 20,
        "dispatcher_cpu": 0.1,
        "kueue_cpu": 0.2,
        **changes,
    }


def test_targets_compare_medians_and_say_what_was_not_measured():
    ours = [trial("BestFit", seconds) for seconds in (1, 2, 100)]
    stock = trial("Unthrottled", 10, dispatcher_cpu=None, kueue_cpu=0.5, worker_requests=120)

    found = report([*ours, stock | {"started_again": 7}, trial("AllAtOnce", 1, started_again=1)])

    assert [row.figure for row in found.rows] == [5, None, None, 2, 1]
    assert found.rows[-1].verdict == "missed"
    assert found.tables[1].lines[-1] == [2, "Unthrottled stock", 12, 30, 50]
    assert {row.verdict for row in report(None).rows} == {"not measured"}


def test_each_round_begins_with_another_contender():
    assert "".join(running_order("abc", rounds=3)) == "abc" + "bca" + "cab"


def test_after_a_failed_trial_the_others_go_on_with_a_new_fleet(monkeypatch, tmp_path):
    fleets, trials = count(1), count(1)

    async def run_trial(fleet, contender, *_):
        if next(trials) == 2:
            raise TimeoutError
        return Trial(**trial(contender.name, seconds=fleet))

    def start(*_):
        return nullcontext(next(fleets))

    monkeypatch.setattr("benchmarks.end_to_end.Testbed.start", start)
    monkeypatch.setattr("benchmarks.end_to_end.run_trial", run_trial)
    options = Namespace(contenders=["BestFit"], workers=[2], rounds=4, jobs=1, single_jobs=1)
    journal = Journal(file := tmp_path / "trials.json")

    measure(options, journal)

    assert [each["seconds"] for each in orjson.loads(file.read_bytes())] == [1, 2, 2]
    assert journal.failed == ["a trial with 2 workers"]


def test_stock_takes_part_only_with_its_program(monkeypatch):
    monkeypatch.setenv("KUEUE_BIN", __file__)
    monkeypatch.delenv("KUEUE_UNTHROTTLED_BIN", raising=False)

    assert [each.name for each in choose(None)] == ["BestFit", "AllAtOnce"]
    with pytest.raises(SandboxError, match="Unthrottled needs KUEUE_UNTHROTTLED_BIN"):
        choose(["Unthrottled"])
    monkeypatch.setenv("KUEUE_UNTHROTTLED_BIN", __file__)
    assert choose(None)[-1].name == "Unthrottled"


def test_a_start_is_counted_for_each_copy_and_each_resumption():
    def copy(uid, *, suspend):
        return {"metadata": {"name": "job", "uid": uid}, "spec": {"suspend": suspend}}

    observer = Observer(clock=count().__next__)
    held, running = copy("a", suspend=True), copy("a", suspend=False)
    for change in [(None, held), (held, running), (running, running), (running, held)]:
        observer.on_copy(*change)
    assert observer.starts == {"job": [2]}

    observer.on_copy(held, running)
    observer.on_copy(None, copy("b", suspend=False))
    assert observer.starts == {"job": [2, 5, 6]}
