"""The clock that interrupts a guest which runs for too long.

A guest cannot wait, so the time for which it is to blame is CPU time. It is not charged for a stall
on a busy machine, nor for a pause of Python's collector, either of which can outlast its budget.
"""

import gc
import threading
import time
from collections.abc import Callable

TICK_SECONDS = 0.01
_IDLE_TICKS = 100


class Clock:
    """Ticks, on a thread of its own, while inside `with`. The thread ends once guests are idle."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick
        self._lock = threading.Lock()
        self._running_guests = 0
        self._ticks_left = 0
        self._paused_collector = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._ticks_left:
                threading.Thread(target=self._run, name="wasm-clock", daemon=True).start()
            self._ticks_left = _IDLE_TICKS
            self._running_guests += 1
            if gc.isenabled():
                gc.disable()
                self._paused_collector = True

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._running_guests -= 1
            if self._paused_collector and not self._running_guests:
                self._paused_collector = False
                gc.enable()

    def _run(self) -> None:
        counted = time.process_time()
        while True:
            time.sleep(TICK_SECONDS)
            now = time.process_time()  # a thread's own cannot be read from another on every system
            if now - counted >= TICK_SECONDS:
                counted = max(counted + TICK_SECONDS, now - TICK_SECONDS)
                self._tick()
            with self._lock:
                if not self._running_guests:
                    self._ticks_left -= 1
                if not self._ticks_left:
                    return
