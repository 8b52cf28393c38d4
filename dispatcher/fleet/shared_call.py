"""One call that serves all who wait for it."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class SharedCall(Generic[T]):
    """Each caller gets the result of a call that began after it asked, and never an older one."""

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
