"""From the runs of all seeds to their figures, each over all their jobs together."""

import math
from statistics import fmean

from benchmarks.quality.trace import LOADS
from benchmarks.report import Plot, Report, Row, Table, at_most


def mean_wait(runs):
    return fmean(wait for run in runs for wait in run["waits"])


def p95_wait(runs):
    waits = sorted(wait for run in runs for wait in run["waits"])
    return waits[math.ceil(0.95 * len(waits)) - 1]


def utilisation(runs):
    return 100 * fmean(run["utilisation"] for run in runs)


def requests(runs):
    return sum(run["worker_requests"] for run in runs) / sum(len(run["waits"]) for run in runs)


_FIGURES = {
    "Mean wait, s": mean_wait,
    "95th percentile, s": p95_wait,
    "Utilisation, %": utilisation,
    "Worker requests a job": requests,
}


def report(raw):
    cases = {}
    for run in raw or ():
        cases.setdefault((run["load"], run["strategy"]), []).append(run)
    rows = [
        Row(
            f"BestFit's mean wait, over AllAtOnce's, {load} load",
            mean_wait(cases[load, "BestFit"]) / mean_wait(cases[load, "AllAtOnce"])
            if raw
            else None,
            at_most(1),
            "times",
        )
        for load in LOADS
    ]
    if not raw:
        return Report(rows)
    lines = [
        [
            load,
            strategy,
            *(figure(runs) for figure in _FIGURES.values()),
            _range_of_ratios(runs, cases[load, "AllAtOnce"]),
        ]
        for (load, strategy), runs in cases.items()
    ]
    header = ["Load", "Strategy", *_FIGURES, "Mean over AllAtOnce's, by seed"]
    seeds = len({run["seed"] for run in raw})
    table = Table(f"Placement, {seeds} traces of {len(raw[0]['waits'])} jobs", header, lines)
    plots = [_plot(title, cases) for title in ("Mean wait, s", "Worker requests a job")]
    return Report(rows, [table], plots)


def _range_of_ratios(runs, others):
    ratios = [mean_wait([a]) / mean_wait([b]) for a, b in zip(runs, others, strict=True)]
    return None if runs is others else f"{min(ratios):.2f} to {max(ratios):.2f}"


def _plot(title, cases):
    series = {}
    for (load, strategy), runs in cases.items():
        series.setdefault(strategy, {})[f"{load} load"] = [_FIGURES[title](runs)]
    return Plot(title, series)
