"""One worker's counters of resource-seconds and cost. Pure: the caller gives each time.

The counters stand at a time in the past, `counted_until`. What jobs have taken and given back since
then is kept as a list of changes. So a scrape costs work for each series and each change, and none
for a job that just runs.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.kueue.prices import Prices

IDLE_SECONDS = 3600
"""After this long without usage, a series is dropped."""


class SeriesKey(NamedTuple):
    namespace: str
    cluster_queue: str
    resource: str


@dataclass(slots=True, eq=False)
class Series:
    held: int = 0
    """At `counted_until`, in thousandths."""
    seconds: float = 0
    cost: float | None = None
    """None until the resource has a price."""
    changed_at: float = -math.inf
    was_scraped: bool = False


class WorkerCounters:
    def __init__(self, counted_until: float) -> None:
        self.counted_until = counted_until
        self.series: dict[SeriesKey, Series] = {}
        self.unscraped_since = math.inf
        """The first usage of any counter that has yet to be scraped at 0."""
        self._changes: list[tuple[float, Series, int]] = []
        self._prices: Prices = {}
        self._later_prices: deque[tuple[float, Prices]] = deque()

    @property
    def has_uncounted_changes(self) -> bool:
        return bool(self._changes)

    def change(self, at: float, namespace: str, queue: str, amounts: Mapping[str, int]) -> None:
        """A job takes those thousandths of each resource, or gives them back if negative."""
        for resource, amount in amounts.items():
            key = SeriesKey(namespace, queue, resource)
            if not (series := self.series.get(key)):
                prices = self._prices, *(each for _, each in self._later_prices)
                is_priced = any(resource in each for each in prices)
                self.series[key] = series = Series(cost=0 if is_priced else None)
            if not series.was_scraped:
                self.unscraped_since = min(self.unscraped_since, at)
            series.changed_at = max(series.changed_at, at)
            if at > self.counted_until:
                self._changes.append((at, series, amount))
            else:
                series.held += amount

    def set_prices(self, at: float, prices: Prices) -> None:
        self._later_prices.append((at, prices))
        for key, series in self.series.items():
            if key.resource in prices and series.cost is None:
                series.cost = 0
                self.unscraped_since = min(self.unscraped_since, at)

    def count(self, until: float) -> None:
        """Adds the usage up to then."""
        for end in self._periods(until):
            start, prices = self.counted_until, self._prices
            used = {each: each.held * (end - start) for each in self.series.values()}
            for at, series, amount in self._move_to(end):
                used[series] += amount * (end - at)
            for key, series in self.series.items():
                if (seconds := used[series] / 1000) > 0:
                    series.seconds += seconds
                    if series.cost is not None:
                        series.cost += seconds * prices.get(key.resource, 0) / 3600

    def skip(self, until: float) -> None:
        """Passes over the usage up to then, which another replica has counted."""
        for end in self._periods(until):
            self._move_to(end)

    def note_scrape(self) -> None:
        self.unscraped_since = math.inf
        for series in self.series.values():
            series.was_scraped = True

    def drop_idle_series(self) -> None:
        idle_since = self.counted_until - IDLE_SECONDS
        self.series = {
            key: series
            for key, series in self.series.items()
            if series.held or series.changed_at > idle_since
        }

    def _periods(self, until: float) -> Iterator[float]:
        """The end of each period of constant prices, while those are in force."""
        while self._later_prices and self._later_prices[0][0] <= until:
            at, prices = self._later_prices.popleft()
            if at > self.counted_until:
                yield at
            self._prices = prices
        if until > self.counted_until:
            yield until

    def _move_to(self, end: float) -> list[tuple[float, Series, int]]:
        due = [each for each in self._changes if each[0] <= end]
        self._changes = [each for each in self._changes if each[0] > end]
        for _, series, amount in due:
            series.held += amount
        self.counted_until = end
        return due
