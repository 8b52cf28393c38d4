"""Delays that grow with each failure."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from dispatcher.kube.signal import Signal

_MOST_DOUBLINGS = 32  # past any cap, and short of overflowing a float


@dataclass(frozen=True, slots=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """Seconds to wait after that many failures in a row, jittered so that clients drift."""
        doublings = min(failures - 1, _MOST_DOUBLINGS)
        return min(self.first * 2.0**doublings, self.longest) * random.uniform(0.75, 1)


# MERGED: Bounds the memory of work in progress, as `unpacked_bytes` bounds that of a cache.
# MERGED: A reconcile keeps what it has unpacked for as long as it waits for a server, and hundreds may wait.


class ByteBudget:
    """Large work waits in order of arrival. Work of under `exempt` bytes never waits for it."""

    def __init__(self, limit: int, *, exempt: int) -> None:
        self._limit = limit
        self._exempt = exempt
        self._used = 0
        self._first_in_line = anyio.Lock()
        self._released: Signal[[]] = Signal()

    @asynccontextmanager
    async def reserved(self, size: int) -> AsyncIterator[None]:
        """What exceeds the whole limit runs alone."""
        if size < self._exempt:
            yield
            return
        async with self._first_in_line:
            while self._used and self._used + size > self._limit:
                await self._released.next()
            self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._released.emit()
