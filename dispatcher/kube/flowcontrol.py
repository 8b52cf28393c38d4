"""Paces concurrent work: back-off, a memory budget, and calls that run together or are shared."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

import anyio

from dispatcher.kube.signal import Signal

T = TypeVar("T")

_MOST_DOUBLINGS = 32  # past any cap, and short of overflowing a float


@dataclass(frozen=True, slots=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """Seconds to wait after that many failures in a row, jittered so that clients drift."""
        doublings = min(failures - 1, _MOST_DOUBLINGS)
        return min(self.first * 2.0**doublings, self.longest) * random.uniform(0.75, 1)


class ByteBudget:
    """Bounds the memory of work in progress, such as reconciles that wait for a server.

    Large work waits in order of arrival. Work of under `exempt` bytes never waits.
    """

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


class SharedCall(Generic[T]):
    """One call serves all who wait. Each gets the result of a call that began after it asked."""

    def __init__(self, call: Callable[[], Awaitable[T]]) -> None:
        self._call = call
        self._lock = anyio.Lock()
        self._begun = 0
        self._latest: tuple[int, T] | None = None

    async def __call__(self) -> T:
        too_early = self._begun
        async with self._lock:
            if not self._latest or self._latest[0] <= too_early:
                self._begun += 1
                self._latest = self._begun, await self._call()
            return self._latest[1]


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Runs them concurrently. The first failure cancels the rest, and is raised without a group."""
    results: dict[int, T] = {}

    async def run(index: int, call: Awaitable[T]) -> None:
        results[index] = await call

    try:
        async with anyio.create_task_group() as tasks:
            for index, call in enumerate(calls):
                tasks.start_soon(run, index, call)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in sorted(results)]
