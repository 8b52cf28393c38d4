"""Draws a report's plots side by side, as one small picture."""

import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report.results import Plot
from benchmarks.report.tables import rounded

COLOURS = ("#0072b2", "#56b4e9", "#e69f00", "#999999", "#009e73")  # safe for the colour-blind


def draw(plots: Sequence[Plot], basis: str, path: Path) -> None:
    figure = Figure(figsize=(3.8 * len(plots), 3.6), layout="constrained")
    names = dict.fromkeys(name for plot in plots for name in plot.series)
    colours = {name: COLOURS[n % len(COLOURS)] for n, name in enumerate(names)}
    legend = {}
    for plot, axes in zip(plots, figure.subplots(1, len(plots), squeeze=False)[0], strict=True):
        _draw_bars(plot, axes, colours)
        handles, labels = axes.get_legend_handles_labels()
        legend |= zip(labels, handles, strict=True)
    figure.legend(
        legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False
    )
    caption = f"Measured against: {basis}."
    if any(len(each) > 1 for plot in plots for s in plot.series.values() for each in s.values()):
        caption += " A bar is a median, and its whisker the range."
    figure.suptitle(caption, fontsize=8, color="dimgray", wrap=True)
    figure.savefig(path, dpi=100)


def _draw_bars(plot: Plot, axes: Axes, colours: dict[str, str]) -> None:
    groups = list(dict.fromkeys(group for each in plot.series.values() for group in each))
    width = 0.84 / len(plot.series)
    for n, (name, by_group) in enumerate(plot.series.items()):
        for group, samples in by_group.items():
            if not samples:
                continue
            x = groups.index(group) + (n - (len(plot.series) - 1) / 2) * width
            median = statistics.median(samples)
            axes.bar(x, median, width * 0.92, color=colours[name], label=name)
            axes.vlines(x, min(samples), max(samples), color="black", linewidth=0.8)
            above = {"xytext": (0, 2), "textcoords": "offset points", "ha": "center"}
            axes.annotate(rounded(median), (x, max(samples)), fontsize=8, **above)
    axes.set_title(textwrap.fill(plot.title, 40), fontsize=10)
    axes.set_xticks(range(len(groups)), groups)
    axes.margins(y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
