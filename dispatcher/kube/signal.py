"""Synchronous notifications, with subscriptions that end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, ParamSpec

import anyio
import structlog

from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

P = ParamSpec("P")


class Signal(Generic[P]):
    def __init__(self) -> None:
        self._listeners: list[Callable[P, None]] = []

    def connect(self, listener: Callable[P, None]) -> None:
        """Listens for as long as the signal exists."""
        self._listeners.append(listener)

    @contextmanager
    def connected(self, listener: Callable[P, None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def next(self) -> None:
        """Waits until it is next emitted."""
        emitted = anyio.Event()
        with self.connected(lambda *_, **__: emitted.set()):
            await emitted.wait()

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in tuple(self._listeners):
            try:
                listener(*args, **kwargs)
            except Exception:  # one malformed object must not end the watch that serves all
                log.error("A listener failed", **traceback())
