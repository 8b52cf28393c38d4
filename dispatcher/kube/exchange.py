"""One request and its answer, with deadlines on progress rather than on the total time."""

import asyncio
import math
from collections.abc import Awaitable, Callable

import aiohttp

# Against an endless trickle: after so many stall timeouts, an answer must have kept up a least
# rate, and after so many more it must be complete.
_TIMEOUTS_AT_ANY_RATE = 6
_MIN_BYTES_A_SECOND = 1 << 10
_TIMEOUTS_IN_ALL = 60


class Exchange:
    """Whoever waits for it gets a `TimeoutError` once it has stalled or was aborted.

    It keeps one timer, which is moved only when it fires, so that a chunk costs next to nothing.
    """

    response: aiohttp.ClientResponse

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._moved_at = self._loop.time()
        self._received = 0
        self._beginning: asyncio.Timeout | None = None
        self._has_begun = False
        self._timer: asyncio.TimerHandle | None = None

    async def begin(self, sending: Awaitable[aiohttp.ClientResponse], timeout: float) -> None:
        """Waits for the status and the headers."""
        try:
            async with asyncio.timeout(timeout) as self._beginning:
                self.response = await sending
        finally:
            self._beginning = None
        self._has_begun, self._moved_at = True, self._loop.time()

    def expect_progress(
        self,
        timeout: float,
        on_stall: Callable[[], None],
        *,
        after: float = 0,
        first_byte_within: float = math.inf,
    ) -> None:
        """From `after` seconds on, the body may pause for no longer than `timeout`."""
        began = self._moved_at
        self._check(timeout, on_stall, began + after, began + first_byte_within)

    def has_been_quiet_for(self, seconds: float) -> bool:
        if self._has_begun:
            self._note_progress()
        return self._loop.time() - self._moved_at >= seconds

    async def read_chunk(self) -> bytes:
        """Empty at the end."""
        chunk = await self.response.content.readany()
        self._note_progress()
        return chunk

    async def read(self) -> bytes:
        chunks = []
        while not self.response.content.at_eof():
            chunks.append(await self.read_chunk())
        return b"".join(chunks)

    def abort(self) -> None:
        if self._beginning and not self._beginning.expired():
            self._beginning.reschedule(self._loop.time())
        elif self._has_begun and not self.response.content.is_eof():
            self.response.content.set_exception(TimeoutError())
            if (connection := self.response.connection) and connection.transport:
                connection.transport.abort()  # to close it, TLS would wait for the peer

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._has_begun:
            self.response.release()

    def _check(
        self, timeout: float, on_stall: Callable[[], None], due: float, first_byte_by: float
    ) -> None:
        if self.response.content.is_eof():
            return
        self._note_progress()
        earned = _TIMEOUTS_AT_ANY_RATE * timeout + self._received / _MIN_BYTES_A_SECOND
        ends_by = due + min(earned, _TIMEOUTS_IN_ALL * timeout)
        stalls_at = min(max(due, self._moved_at) + timeout, ends_by)
        deadline = stalls_at if self._received else min(stalls_at, first_byte_by)
        if self._loop.time() < deadline:
            self._timer = self._loop.call_at(
                deadline, self._check, timeout, on_stall, due, first_byte_by
            )
            return
        self.abort()
        if deadline == stalls_at:
            on_stall()

    def _note_progress(self) -> None:
        if (received := self.response.content.total_bytes) != self._received:
            self._received, self._moved_at = received, self._loop.time()
