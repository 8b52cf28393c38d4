"""Bounds the memory of work in progress, as `unpacked_bytes` bounds that of a cache.

A reconcile keeps what it has unpacked for as long as it waits for a server, and hundreds may wait.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from dispatcher.kube.signal import Signal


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
