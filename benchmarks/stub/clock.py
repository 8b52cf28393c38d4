"""When the controllers that the stub plays take their next step."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, on_fault: Callable[[str], None]) -> None:
        self._on_fault = on_fault
        self._is_hurried = False

    def later(self, seconds: float, step: Callable[..., None], *arguments: object) -> None:
        if self._is_hurried:
            step(*arguments)
        else:
            asyncio.get_running_loop().call_later(seconds, self._take, step, *arguments)

    @contextmanager
    def hurried(self) -> Iterator[None]:
        """Every step is taken at once."""
        self._is_hurried = True
        try:
            yield
        finally:
            self._is_hurried = False

    def _take(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except Exception:
            self._on_fault(traceback.format_exc())
