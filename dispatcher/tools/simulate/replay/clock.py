"""Virtual time."""

import heapq
import math
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class VirtualClock:
    """Calls that are due at the same time are made in the order in which they were added."""

    def __init__(self) -> None:
        self.now = 0.0
        self._calls: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = count()
        self._batched: set[object] = set()

    @property
    def next_time(self) -> float:
        return self._calls[0][0] if self._calls else math.inf

    def after(
        self, seconds: float, call: Callable[[*Arguments], object], *arguments: *Arguments
    ) -> None:
        heapq.heappush(self._calls, (self.now + seconds, next(self._order), call, arguments))

    def batch(
        self, seconds: float, call: Callable[[*Arguments], object], *arguments: *Arguments
    ) -> None:
        """As `after`, unless the same call is already waiting, as in a work queue."""
        if (call, arguments) not in self._batched:
            self._batched.add((call, arguments))
            self.after(seconds, self._call_batched, call, arguments)

    def advance(self, to: float) -> None:
        """Makes the calls that are due then. None may be due earlier."""
        self.now = to
        while self._calls and self._calls[0][0] <= to:
            _, _, call, arguments = heapq.heappop(self._calls)
            call(*arguments)

    def _call_batched(self, call: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        self._batched.remove((call, arguments))
        call(*arguments)
