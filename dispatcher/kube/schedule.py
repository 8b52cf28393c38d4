"""When each of a server's watches is to end, so that dropped connections are noticed soon.

A proxy can stop forwarding and still acknowledge every packet. HTTP/1.1 has no ping, and bookmarks
come once a minute at best, so a dead watch looks like a quiet one until it fails to end on time.
Staggered ends make one fall due every `MAX_GAP_SECONDS`. With five watches or more, that takes no
more requests than ends at random would.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

WATCH_SECONDS = (110, 150)
MAX_GAP_SECONDS = 30


class WatchSchedule:
    def __init__(self) -> None:
        self._ends: list[float] = []

    @contextmanager
    def reserve(self, *, staggered: bool = True) -> Iterator[int]:
        """The `timeoutSeconds` for a watch that starts now, and is open until the block ends."""
        now, seconds = anyio.current_time(), random.randint(*WATCH_SECONDS)
        if staggered:
            seconds = min(seconds, int(self._start_of_first_gap(now) - now) + MAX_GAP_SECONDS)
        self._ends.append(now + seconds)
        try:
            yield seconds
        finally:
            self._ends.remove(now + seconds)

    def _start_of_first_gap(self, now: float) -> float:
        reached = now
        for end in sorted(self._ends):
            if end > reached + MAX_GAP_SECONDS:
                break
            reached = max(reached, end)
        return reached
