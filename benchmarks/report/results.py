"""Results as plain data. A verdict is never stored: it follows from the figure and the target."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    wording: str
    compare: Callable[[float, float], bool]
    limit: float


def at_least(limit: float) -> Target:
    return Target("{} or more", operator.ge, limit)


def at_most(limit: float) -> Target:
    return Target("{} or less", operator.le, limit)


def under(limit: float) -> Target:
    return Target("under {}", operator.lt, limit)


@dataclass(frozen=True)
class Row:
    """A line of the main table. Without a `figure`, `lacking` says what measuring it takes."""

    measure: str
    figure: float | None
    target: Target
    unit: str = ""
    lacking: str = ""

    @property
    def verdict(self) -> Literal["met", "missed", "not measured"]:
        if self.figure is None:
            return "not measured"
        return "met" if self.target.compare(self.figure, self.target.limit) else "missed"


@dataclass(frozen=True)
class Table:
    """Details. Floats are rounded when they are printed, and None is shown as a dash."""

    title: str
    header: Sequence[str]
    lines: Sequence[Sequence[str | float | None]]


@dataclass(frozen=True)
class Plot:
    """Grouped bars. `series` maps a legend's entry to each group's samples.

    A bar is the median of its samples, and a whisker spans them.
    """

    title: str
    series: Mapping[str, Mapping[str, Sequence[float]]]


@dataclass(frozen=True)
class Report:
    """The plots are drawn side by side, in one picture."""

    rows: Sequence[Row]
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
