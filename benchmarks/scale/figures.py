"""The scenarios' results, set against their targets."""

import math
from typing import Any

from benchmarks.report import Plot, Report, Row, Table, at_least, at_most, under
from benchmarks.scale.scenarios import PACE, Sizes
from dispatcher.kube.resources import Json

_HEAD_OF_QUEUE = 20
"""About as many jobs may have mirrors, or an event that says that they wait."""
_MB, _KB = 1e6, 1e3
_COLUMNS = {
    "workers_used": "Workers used",
    "jobs_a_second": "Jobs a second",
    "cpu_ms": "CPU a job, ms",
    "stub_cpu_ms": "Stub's CPU a job, ms",
    "manager_requests": "Manager requests a job",
    "worker_requests": "Worker requests a job",
    "worker_upkeep": "Worker upkeep a job",
}


def report(raw: Json | None) -> Report:
    results = raw or {}
    fleets = {f"{int(n):,} workers": run for n, run in results.get("fleet", {}).items()}
    held = {f"{int(n):,} held": run for n, run in results.get("held", {}).items()}
    paced = {name.replace("_", " "): run for name, run in results.get("floor", {}).items()}
    runs = fleets | held | {f"{name}, paced": run for name, run in paced.items()}
    lines = [
        [label, *(run[column] for column in _COLUMNS), run["resident_bytes"] / _MB]
        for label, run in runs.items()
    ]
    table = Table("The dispatcher alone", ["Run", *_COLUMNS.values(), "Memory, MB"], lines)
    plots = {"by fleet size": fleets, "by Workloads held": held, f"at {PACE} a second": paced}
    return Report(
        rows=[
            *_requests(results.get("fleet", {})),
            *_speed(results),
            *_footprint(results),
            *_waiting(results.get("waiting", {})),
        ],
        tables=[table] if lines else [],
        plots=[_plot(title, plotted) for title, plotted in plots.items() if plotted],
    )


def _requests(fleet: Json) -> list[Row]:
    largest = max(map(int, fleet or Sizes.fleets))
    figures = {
        "without upkeep": [run["worker_requests"] for run in fleet.values()],
        "with upkeep": [run["worker_requests"] + run["worker_upkeep"] for run in fleet.values()],
    }
    return [
        Row(
            f"Worker requests for each job, {how}, worst of up to {largest} workers",
            max(by_size, default=None),
            at_most(2.2),
            lacking="needs `fleet`",
        )
        for how, by_size in figures.items()
    ]


def _speed(results: Json) -> list[Row]:
    fleet, held, floor = (results.get(name, {}) for name in ("fleet", "held", "floor"))
    return [
        Row(
            "CPU for each job, against a bare loop",
            _cpu_ratio(floor, "dispatcher", "bare_loop"),
            at_most(2),
            "times",
            lacking="needs `floor`",
        ),
        Row(
            "Jobs started a second, 100 workers",
            _at(fleet, "100", "jobs_a_second"),
            at_least(120),
            lacking="needs `fleet` with 100",
        ),
        Row(
            "CPU for each job, 100 workers against 10",
            _cpu_ratio(fleet, "100", "10"),
            at_most(1.5),
            "times",
            lacking="needs `fleet` with both",
        ),
        Row(
            "CPU for each job, 100,000 Workloads held against 1,000",
            _cpu_ratio(held, "100000", "1000"),
            at_most(1.5),
            "times",
            lacking="needs `held` with both",
        ),
    ]


def _footprint(results: Json) -> list[Row]:
    restart, lacking = results.get("restart", {}), "needs `restart`"
    idle = restart["idle_bytes"] if restart.get("workers") == 10 else None
    idle = _at(results, "fleet", "10", "idle_bytes") or idle
    restarting = f"Restart with {restart.get('running', Sizes.running):,} running jobs"
    return [
        Row("Memory, idle with 10 workers", _ratio(idle, _MB), at_most(150), "MB", "needs 10"),
        Row(
            "Memory for each running job, as dispatched",
            _ratio(_at(results, "floor", "dispatcher", "bytes_a_job"), _KB),
            at_most(20),
            "KB",
            lacking="needs `floor`",
        ),
        Row(
            "Memory for each running job, after a restart",
            _ratio(restart.get("bytes_a_job"), _KB),
            at_most(20),
            "KB",
            lacking,
        ),
        Row(f"{restarting}, until a dispatch", restart.get("seconds"), at_most(15), "s", lacking),
        Row(f"{restarting}, writes for them", restart.get("writes"), at_most(0), "", lacking),
    ]


def _waiting(result: Json) -> list[Row]:
    count, lacking = result.get("waiting", Sizes.waiting), "needs `waiting`"
    waiting = f"{count:,} jobs waiting on a full fleet"
    few = at_most(math.ceil(count / 100))
    percent = _ratio(result.get("share_of_a_core"), 0.01)
    cycles = _at(result, "freed_slot", "cycles")
    settling = result.get("settling", {})
    cpu_ms = _ratio(settling.get("cpu_seconds"), count / 1000)
    head = at_most(_HEAD_OF_QUEUE)
    counts = {
        "manager writes and events for each": ("mean_writes", at_most(1 + 100 / count)),
        "most of those for one job": ("most_writes", at_most(10)),
        "jobs with more than one": ("jobs_with_more_writes", head),
        "mirrors": ("mirrors", head),
        "last place in the queue that had a mirror": ("last_place_mirrored", head),
    }
    return [
        Row(f"{waiting}, CPU for each until at rest", cpu_ms, at_most(4.2), "ms", lacking),
        *(
            Row(f"{waiting}, {what}", settling.get(name), target, "", lacking)
            for what, (name, target) in counts.items()
        ),
        Row(f"{waiting}, share of a core", percent, under(5), "%", lacking),
        Row(f"{waiting}, placement cycles for a freed slot", cycles, few, "", lacking),
    ]


def _plot(title: str, runs: Json) -> Plot:
    bars = {label: [run["cpu_ms"]] for label, run in runs.items()}
    return Plot(f"CPU for each job {title}, ms", {"CPU of the process": bars})


def _cpu_ratio(runs: Json, one: str, other: str) -> float | None:
    return _ratio(_at(runs, one, "cpu_ms"), _at(runs, other, "cpu_ms"))


def _ratio(amount: float | None, unit: float | None) -> float | None:
    return amount / unit if amount is not None and unit else None


def _at(tree: Any, *path: str) -> Any:
    for name in path:
        tree = (tree or {}).get(name)
    return tree
