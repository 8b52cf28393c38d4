"""The picture that `dispatcher simulate --plot` draws. matplotlib is optional, and slow to load."""

import importlib
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from dispatcher.cli.printers.waits import largest_groups, rounded_duration, size_groups
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.text import printable
from dispatcher.tools.simulate.trace_simulation import TraceReport
from dispatcher.tools.simulate.waits import JobGroup, waiting_over_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_COLOURS = ("#0072b2", "#e69f00")  # safe for the colour-blind
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name may have dollar signs
}
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60}
_MOST_BARS, _LONGEST_LABEL, _LONGEST_TITLE = 12, 30, 60


def check_plot_file(file: Path) -> None:
    """Raises now what `draw` would raise after the replay, and changes nothing."""
    if file.suffix.lower() not in _SUFFIXES:
        raise ConfigurationError(f"--plot: {file} must end in one of {', '.join(_SUFFIXES)}")
    with _writing(file):
        is_new = not file.exists()
        file.open("ab").close()
        if is_new:
            file.resolve().unlink()
    try:
        importlib.import_module("matplotlib.figure")
    except ImportError:
        raise ConfigurationError(
            "--plot needs matplotlib; in the project's folder, run: pip install '.[plot]'"
        ) from None


def draw(report: TraceReport, file: Path, title: str, sides: Sequence[str]) -> None:
    """`sides` names the configuration of each replay."""
    from matplotlib import style

    picture = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        _figure(report, title, sides).savefig(picture, format=file.suffix[1:].lower(), dpi=120)
    with _writing(file):
        file.write_bytes(picture.getvalue())


@contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigurationError(f"--plot: cannot write {file}: {error.strerror}") from None


def _figure(report: TraceReport, title: str, sides: Sequence[str]) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    breakdown = report.breakdown
    figure = Figure(figsize=(11, 8), layout="constrained")
    (means, longest), (namespaces, queue) = figure.subplots(2, 2)
    sizes = [*largest_groups(dict(size_groups(breakdown)), _MOST_BARS), ("all", breakdown.overall)]
    for axes, statistic in (means, "mean"), (longest, "longest"):
        axes.set(title=f"{statistic.title()} wait by size", ylabel=breakdown.resource)
        _draw_bars(axes, report, sizes, statistic)
    namespaces.set(title="Mean wait by namespace")
    _draw_bars(namespaces, report, largest_groups(breakdown.by_namespace, _MOST_BARS), "mean")
    _draw_queue(queue, report)
    figure.suptitle(f"Waits in {printable(title, _LONGEST_TITLE)}", fontweight="bold")
    keys = [
        Patch(
            color=colour,
            label=f"{printable(side, _LONGEST_TITLE)}: "
            f"{len(result.started):,} of {len(result.jobs):,} jobs start",
        )
        for result, side, colour in zip(report.results, sides, _COLOURS, strict=False)
    ]
    figure.legend(handles=keys, loc="outside lower center", frameon=False)
    return figure


def _draw_bars(
    axes: "Axes", report: TraceReport, groups: Sequence[tuple[str, JobGroup]], statistic: str
) -> None:
    sides = [[group.waits_in(result) for _, group in groups] for result in report.results]
    read, height = attrgetter(statistic), 0.8 / len(sides)
    most = max((read(waits) for side in sides for waits in side if waits), default=0)
    unit, length = _unit_for(most)
    for number, side in enumerate(sides):
        offset = (number - (len(sides) - 1) / 2) * height
        bars = axes.barh(
            [row + offset for row in range(len(groups))],
            [read(waits) / length if waits else 0 for waits in side],
            height,
            color=_COLOURS[number],
        )
        labels = [rounded_duration(read(waits)) if waits else "none starts" for waits in side]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(groups)), [printable(label, _LONGEST_LABEL) for label, _ in groups])
    axes.set(xlabel=unit, xlim=(0, 1.15 * most / length or 1))
    axes.invert_yaxis()


def _draw_queue(axes: "Axes", report: TraceReport) -> None:
    from matplotlib.ticker import MaxNLocator

    series = [waiting_over_time(result) for result in report.results]
    origin = min(times[0] for times, _ in series)
    unit, length = _unit_for(max(times[-1] for times, _ in series) - origin)
    for (times, counts), colour in zip(series, _COLOURS, strict=False):
        elapsed = [(time - origin) / length for time in times]
        axes.step([0, *elapsed], [0, *counts], where="post", color=colour, linewidth=1, alpha=0.8)
    axes.set(title="Jobs that are waiting", xlabel=f"{unit} since the first job arrived")
    axes.set_ylim(0, max(axes.get_ylim()[1], 1))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _unit_for(seconds: float) -> tuple[str, int]:
    return next((unit for unit in _UNITS.items() if seconds >= 3 * unit[1]), ("seconds", 1))
