"""Paces concurrent work: back-off, limits on memory and rate, and joint or shared calls."""

import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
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

    def reserved(self, size: int) -> AbstractAsyncContextManager[None]:
        """What exceeds the whole limit runs alone."""
        return nullcontext() if size < self._exempt else self._reserved(size)

    @asynccontextmanager
    async def _reserved(self, size: int) -> AsyncIterator[None]:
        async with self._first_in_line:
            while self._used and self._used + size > self._limit:
                await self._released.next()
            self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._released.emit()


class RateLimit:
    """Admits callers in order of arrival. After a pause, a second's worth pass without waiting."""

    def __init__(self, *, per_second: float, at_once: int) -> None:
        self._interval = 1 / per_second
        self._slots = anyio.Semaphore(at_once)
        self._next_at = -math.inf

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        async with self._slots:
            self._next_at = max(self._next_at, anyio.current_time() - 1) + self._interval
            await anyio.sleep_until(self._next_at)
            yield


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
