"""Small runs of a real dispatcher against the API stub. They assert counts, never timings."""

import re
import sys
from argparse import Namespace

import orjson
import pytest

from benchmarks.report.journal import Journal, exit_if_any_failed
from benchmarks.scale import measure, report
from benchmarks.scale.rig import Rig
from benchmarks.scale.scenarios import SCENARIOS, free_a_slot
from benchmarks.scale.traffic import summary
from benchmarks.stub.usual_path import holds
from dispatcher.controllers.monitoring.events import FEW_DELAYED
from tests.support.waiting import eventually

JOBS = 10
CALM_SECONDS = 0.1
USUAL_PATH = {
    "manager: create events 201": 3 * JOBS,
    "manager: patch jobs/status 200": JOBS,
    "manager: patch workloads/status 200": 3 * JOBS,
    "workers: create jobs 201": JOBS,
    "workers: create workloads 201": JOBS,
}
_INCIDENTAL = re.compile(
    r"[0-9a-f-]{36}|train-\d+|worker\d+|\d{4}-[\d-]+T[\d:]+Z|(?<=resourceVersion\":\")\d+"
    r"|(?<=scores\\\":\[)[^\]]*"
)


def start_rig(**sizes):
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    return Rig.start(**sizes, patience=60)


async def requests_for_jobs(rig):
    await rig.control("reset")
    await rig.control("submit", count=JOBS, in_flight=JOBS)
    await rig.until(started=JOBS)
    return summary(each for each in await rig.requests() if not each.is_upkeep)


async def state_of(rig, serial):
    objects = await rig.control("objects_of", serial=serial)
    state = orjson.loads(_INCIDENTAL.sub("", orjson.dumps(objects).decode()))
    for obj in state.values():
        obj["metadata"]["managedFields"].sort(key=lambda entry: (entry["manager"], len(entry)))
    return state


async def test_the_cost_of_a_start_a_restart_and_a_freed_slot():
    """One story, because starting a process takes longer than any of its parts."""
    async with start_rig(workers=2, slots=JOBS) as rig:
        dispatcher = rig.start_dispatcher()
        await rig.until_calm(CALM_SECONDS)
        await check_that_a_start_costs_two_worker_requests(rig)

        await rig.control("finish", worker=0, count=1)
        await rig.until(finished=1)
        await rig.until_calm(CALM_SECONDS)
        await dispatcher.stop()
        await check_that_seeded_jobs_are_like_dispatched_ones(rig)

        room, waiting = 2 * JOBS - (await rig.progress())["admitted"], 3 * FEW_DELAYED
        await rig.control("seed", state="queued", count=3)
        await rig.control("reset")
        written = (await rig.progress())["jobs_written"]
        await rig.control("seed", state="reserved", count=room + waiting)
        rig.start_dispatcher()
        await rig.until(started=room, jobs_written=written + room + waiting, refused_mirrors=2)
        await rig.until_calm(CALM_SECONDS)
        assert (await rig.progress())["writes_for_old_jobs"] == 0
        first_to_wait = (await rig.progress())["jobs"] - waiting
        await check_that_only_the_head_costs_more_than_one_write(rig, first_to_wait)

        assert await rig.cycles() > 0
        assert (await free_a_slot(rig, CALM_SECONDS))["cycles"] <= 5


async def check_that_a_start_costs_two_worker_requests(rig):
    requests = await requests_for_jobs(rig)

    to_workers = {what: n for what, n in requests.items() if what.startswith("workers")}
    assert to_workers == {what: n for what, n in USUAL_PATH.items() if "workers" in what}
    assert requests["manager: patch workloads/status 200"] == 3 * JOBS
    assert (await rig.progress())["workers_used"] == rig.workers
    assert await rig.control("worker_watches") >= 2 * rig.workers


async def check_that_only_the_head_costs_more_than_one_write(rig, first):
    cost = await rig.control("cost_of_waiting", first=first)

    assert cost["jobs_mirrored"] == cost["last_place_mirrored"] == 1
    assert cost["jobs_with_more_writes"] <= FEW_DELAYED  # which may have got their events by now


async def check_that_seeded_jobs_are_like_dispatched_ones(rig):
    """Of three jobs seeded on two workers, the first is played and the last is a clone."""
    states = [await state_of(rig, n) for n in range(JOBS)]
    running, *_, finished = sorted(states, key=lambda each: holds(each["manager Job"], "Complete"))
    for first, state, real in (JOBS, "running", running), (JOBS + 3, "finished", finished):
        await rig.control("seed", state=state, count=3)

        assert await state_of(rig, first) == real
        assert await state_of(rig, first + 2) == real


async def test_the_bare_loop_makes_the_usual_requests_and_leaves_jobs_as_seeded():
    async with start_rig(workers=2, slots=JOBS) as rig:
        bare_loop = await rig.start_bare_loop()
        await requests_for_jobs(rig)

        async def requests():
            return summary(each for each in await rig.requests() if not each.is_upkeep)

        await eventually(requests, lambda made: made == USUAL_PATH)
        await bare_loop.stop()
        await rig.control("seed", state="running", count=1)
        assert await state_of(rig, 0) == await state_of(rig, JOBS)


def test_a_scenario_that_fails_loses_no_figure_and_stops_no_other(monkeypatch, tmp_path):
    async def fails_halfway(_sizes, results):
        results["seconds"] = 9
        raise TimeoutError

    for name in SCENARIOS:
        monkeypatch.setitem(SCENARIOS, name, fails_halfway)
    journal = Journal(file := tmp_path / "scale.json")

    measure(Namespace(), journal, ["restart", "waiting"])

    stored = orjson.loads(file.read_bytes())
    assert list(stored) == ["restart", "waiting"]
    assert [row.figure for row in report(stored).rows if row.figure is not None] == [9]
    with pytest.raises(SystemExit, match="scenario restart, scenario waiting"):
        exit_if_any_failed(journal)


def test_ranking_all_who_still_wait_after_a_freed_slot_misses_the_target():
    def verdict(cycles):
        waiting = {"waiting": 10_000, "freed_slot": {"cycles": cycles}}
        return report({"waiting": waiting}).rows[-1].verdict

    assert [verdict(3), verdict(9_999)] == ["met", "missed"]


def test_mirrors_and_writes_for_every_waiting_job_miss_the_targets():
    def verdicts(**settling):
        rows = report({"waiting": {"waiting": 10_000, "settling": settling}}).rows
        return [row.verdict for row in rows if row.figure is not None]

    assert verdicts(cpu_seconds=30, jobs_with_more_writes=16, last_place_mirrored=1) == ["met"] * 3
    many = {"jobs_with_more_writes": 10_000, "last_place_mirrored": 10_000}
    assert verdicts(cpu_seconds=210, **many) == ["missed"] * 3


def test_a_report_judges_what_was_run_and_leaves_the_rest_open():
    restart = {"workers": 10, "running": 500, "seconds": 16, "writes": 0}
    rows = report({"restart": restart | {"idle_bytes": 90e6, "bytes_a_job": 21e3}}).rows

    assert {row.measure: row.verdict for row in rows if row.figure is not None} == {
        "Memory, idle with 10 workers": "met",
        "Memory for each running job, after a restart": "missed",
        "Restart with 500 running jobs, until a dispatch": "missed",
        "Restart with 500 running jobs, writes for them": "met",
    }
    assert [row.verdict for row in report(None).rows] == ["not measured"] * len(rows)
