"""From the figures of each case to the targets, the table and the plots."""

from benchmarks.quality.traces import LARGE, PHILLY
from benchmarks.report import Plot, Report, Row, Table, at_most, under

DEFAULT, BASELINE = "BestFit", "AllAtOnce"
WAITS = {
    "mean": "Mean wait",
    "weighted": "Mean wait weighted by GPUs",
    "large": f"Mean wait of jobs of {LARGE} GPUs or more",
    "longest": "Longest wait",
}
TARGETS = {
    False: {"mean": 1.0, "large": 0.6, "longest": 0.5},
    True: {"mean": 0.75, "weighted": 0.7, "large": 0.4, "longest": 0.4},
}
"""On the Philly trace, as a share of AllAtOnce's, by whether jobs have time limits."""

_LIMITS = {False: "no time limits", True: "with time limits"}
_LACKING = "needs --philly"


def report(raw):
    cases = {(each["trace"], each["limits"], each["strategy"]): each for each in raw or ()}
    rows = [
        Row(
            f"{WAITS[wait]}, over {BASELINE}'s: {PHILLY}, {_LIMITS[limits]}",
            _ratio(cases, (PHILLY, limits, DEFAULT), wait),
            at_most(target),
            "times",
            _LACKING,
        )
        for limits, targets in TARGETS.items()
        for wait, target in targets.items()
    ]
    seconds = max((case["seconds"] for key, case in cases.items() if PHILLY in key), default=None)
    rows.append(
        Row(f"CPU time of the slowest replay of {PHILLY}", seconds, under(120), "s", _LACKING)
    )
    if not cases:
        return Report(rows)
    plots = [_plot(cases, wait) for wait in ("mean", "large", "longest")]
    return Report(rows, [_waits_table(cases), _ratios_table(cases)], plots if seconds else [])


def _ratio(cases, key, wait):
    trace, limits, _ = key
    own, baseline = cases.get(key, {}), cases.get((trace, limits, BASELINE), {})
    return own[wait] / baseline[wait] if own.get(wait) and baseline.get(wait) else None


def _waits_table(cases):
    header = ["Trace", "Limits", "Strategy", *WAITS.values(), "Worker requests a job", "CPU, s"]
    lines = [
        [
            trace,
            _yes_or_no(limits),
            strategy,
            *(case[each] for each in (*WAITS, "requests", "seconds")),
        ]
        for (trace, limits, strategy), case in cases.items()
    ]
    return Table("Waits, in minutes", header, lines)


def _ratios_table(cases):
    lines = [
        [trace, _yes_or_no(limits), *(_ratio(cases, (trace, limits, DEFAULT), w) for w in WAITS)]
        for trace, limits, strategy in cases
        if strategy == DEFAULT
    ]
    return Table(f"{DEFAULT} over {BASELINE}", ["Trace", "Limits", *WAITS.values()], lines)


def _plot(cases, wait):
    series = {}
    for (trace, limits, strategy), case in cases.items():
        if trace == PHILLY:
            series.setdefault(strategy, {})[_LIMITS[limits]] = [case[wait] / 60]
    return Plot(f"{WAITS[wait]} on the {PHILLY} trace, hours", series)


def _yes_or_no(flag):
    return "yes" if flag else "no"
