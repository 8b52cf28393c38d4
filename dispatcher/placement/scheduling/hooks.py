"""Calls of Unreserve and PostBind that have yet to be made.

One event, such as a profile edit, can owe a call for every waiting job. Nothing waits for their
results, so they are queued, and the caller decides how many to make at a time.
"""

from collections import deque
from collections.abc import Callable


class PendingHooks:
    def __init__(self) -> None:
        self._calls: deque[Callable[[], None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, call: Callable[[], None]) -> None:
        self._calls.append(call)

    def call_next(self) -> None:
        self._calls.popleft()()

    def call_all(self) -> None:
        """Comes before any other hook, so that plugins see everything in order."""
        while self._calls:
            self.call_next()
