"""The wasmtime engine: its settings, the clock that interrupts guests, and compiled modules.

Compiled modules are cached only in memory. They are native code, so one that was read back from a
disk could run outside wasm's sandbox if anyone had changed it.
"""

import gc
import hashlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import wasmtime

from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import shortened

TICK_SECONDS = 0.01
_IDLE_TICKS = 100
_CACHED_MODULES = 32


class EpochClock:
    """Ticks on a thread of its own while inside `with`. The thread ends once guests are idle.

    It counts CPU time, since a guest cannot wait. So a guest is not charged for a stall on a busy
    machine, nor for a run of Python's garbage collector. Either can outlast its budget.
    """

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


class CompiledModule(NamedTuple):
    compiled: wasmtime.Module
    sha256: str
    size: int


class WasmRuntime:
    """Safe to share between the thread that loads plugins and the one that calls them."""

    def __init__(self) -> None:
        self.engine = wasmtime.Engine(_config())
        self.clock = EpochClock(self.engine.increment_epoch)
        self._modules: dict[str, wasmtime.Module] = {}
        self._compiling = threading.Lock()

    def compile(self, code: bytes) -> CompiledModule:
        digest = hashlib.sha256(code).hexdigest()
        with self._compiling:
            module = self._modules.pop(digest, None) or self._compile(code)
            self._modules[digest] = module  # the most recently used comes last
            if len(self._modules) > _CACHED_MODULES:
                del self._modules[next(iter(self._modules))]
        return CompiledModule(module, digest, len(code))

    def _compile(self, code: bytes) -> wasmtime.Module:
        try:
            return wasmtime.Module(self.engine, code)
        except wasmtime.WasmtimeError as error:
            raise BadPlugin(
                f"it is not a valid wasm32 core module ({root_cause(error)}); build it again"
            ) from None


def root_cause(error: Exception) -> str:
    """wasmtime lists a backtrace and a chain of causes; the last line is the one that matters."""
    return shortened(str(error).strip().rpartition("\n")[2])


def _config() -> wasmtime.Config:
    config = wasmtime.Config()
    config.consume_fuel = True
    config.epoch_interruption = True
    # Each of these would give a guest a way to wait, or memory that the limits do not count.
    config.wasm_threads = False
    config.wasm_multi_memory = False
    config.wasm_memory64 = False
    config.wasm_gc = False
    config.wasm_exceptions = False
    return config
