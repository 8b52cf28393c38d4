"""What `dispatcher simulate --trace` prints for people."""

from collections.abc import Iterator, Mapping, Sequence

from dispatcher.cli.output import table_lines, terminal_width, wrap
from dispatcher.cli.printers.status import amount
from dispatcher.settings.values import format_duration
from dispatcher.telemetry.text import listed, printable
from dispatcher.tools.simulate.replay import ReplayResult
from dispatcher.tools.simulate.trace_simulation import TraceReport
from dispatcher.tools.simulate.waits import Breakdown, JobGroup, WaitStatistics

_SIDES = ("--config", "--compare")

_FIGURES = ("JOBS", "MEAN", "MEDIAN", "P95", "LONGEST")
_MOST_GROUPS, _MOST_REASONS, _MOST_NAMES = 20, 10, 3
_LONGEST_LABEL = 63


def as_tables(report: TraceReport) -> str:
    width, any_start = terminal_width(), any(each.started for each in report.results)
    lines = list(_table(report)) if any_start else []
    for side, result in zip(_SIDES, report.results, strict=False):
        under = f" under {side}" if report.compared else ""
        if count := len(result.unstarted):
            lines += ["", f"Jobs that never start{under}: {count} of {len(result.jobs)}"]
            lines += _reasons(result, width)
    if report.compared and any_start:
        lines += ["", "A ratio below 1 means that jobs wait less under --config."]
        if list(map(type, report.result.jobs)) != list(map(type, report.compared.jobs)):
            lines.append("Different jobs start under the two, and only those that start count.")
    return "\n".join(lines).lstrip("\n")


def _table(report: TraceReport) -> Iterator[str]:
    rows: list[Sequence[str]] = []
    for title, groups in _sections(report.breakdown).items():
        rows.append((title, *(["UNDER"] if report.compared else []), *_FIGURES))
        for label, group in groups:
            rows += _rows(label, [group.waits_in(each) for each in report.results])
        rows.append([""] * len(rows[0]))
    return table_lines(rows[:-1])


def _sections(breakdown: Breakdown) -> dict[str, list[tuple[str, JobGroup]]]:
    sections = {"WAITS": [("all jobs", breakdown.overall)]}
    if breakdown.weighted:
        sections["WAITS"].append((f"weighted by {breakdown.resource}", breakdown.weighted))
        sections[f"SIZE ({breakdown.resource})"] = size_groups(breakdown)
    if len(breakdown.by_priority) > 1:
        highest_first = sorted(breakdown.by_priority, reverse=True)
        by_priority = {str(each): breakdown.by_priority[each] for each in highest_first}
        sections["PRIORITY"] = largest_groups(by_priority, _MOST_GROUPS)
    sections["NAMESPACE"] = largest_groups(breakdown.by_namespace, _MOST_GROUPS)
    return sections


def _rows(label: str, sides: Sequence[WaitStatistics | None]) -> list[Sequence[str]]:
    label = printable(label, _LONGEST_LABEL)
    if len(sides) == 1:
        return [(label, *_figures(sides[0]))]
    first, second = sides
    ratios = ["-"] * len(_FIGURES[1:])
    if first and second:
        ratios = list(map(_ratio, first.seconds, second.seconds))
    return [
        (label, _SIDES[0], *_figures(first)),
        ("", _SIDES[1], *_figures(second)),
        ("", "ratio", "", *ratios),
    ]


def _ratio(own: float, other: float) -> str:
    if not other:
        return "-"
    return f"{own / other:.2f}" if own < 100 * other else ">99"


def _figures(waits: WaitStatistics | None) -> list[str]:
    if not waits:
        return ["0", *["-"] * len(_FIGURES[1:])]
    return [str(waits.count), *map(rounded_duration, waits.seconds)]


def _reasons(result: ReplayResult, width: int) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for each in result.unstarted:
        names.setdefault(each.reason, []).append(f"{each.job.namespace}/{each.job.name}")
    commonest = sorted(names, key=lambda reason: -len(names[reason]))
    for reason in commonest[:_MOST_REASONS]:
        yield from wrap(f"  {listed(names[reason], _MOST_NAMES)}: {reason}", width)
    if others := sum(len(names[reason]) for reason in commonest[_MOST_REASONS:]):
        yield f"  {others} more, whose reasons --output json gives"


def size_groups(breakdown: Breakdown) -> list[tuple[str, JobGroup]]:
    """With labels such as `8` and `16 to 24`."""
    groups = []
    for bounds, group in breakdown.by_size.items():
        ends = (amount(breakdown.resource or "", each / 1000) for each in bounds)
        groups.append((" to ".join(dict.fromkeys(ends)), group))
    return groups


def largest_groups(groups: Mapping[str, JobGroup], most: int) -> list[tuple[str, JobGroup]]:
    """In the order given. If there are more than `most`, the smallest are merged into the last."""
    if len(groups) <= most:
        return list(groups.items())
    merged = set(sorted(groups, key=lambda label: -len(groups[label].positions))[most - 1 :])
    rest = JobGroup(sorted(position for label in merged for position in groups[label].positions))
    kept = [(label, group) for label, group in groups.items() if label not in merged]
    return [*kept, (f"({len(merged)} others)", rest)]


def rounded_duration(seconds: float) -> str:
    """Such as `0.4s`, `12m30s` or `17h5m`."""
    if seconds >= 3600:
        return format_duration(60 * round(seconds / 60))
    return format_duration(round(seconds, 0 if seconds >= 10 else 2))
