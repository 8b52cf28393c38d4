"""The wasmtime engine: its settings, and the modules that it has compiled.

Compiled modules are cached in memory alone. They are native code, and one read back from a disk
would run outside the sandbox if anyone had changed it.
"""

import hashlib
import threading
from typing import NamedTuple

import wasmtime

from dispatcher.wasm.clock import Clock
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import shortened

_CACHED_MODULES = 32
_MAGIC = b"\0asm"


class Module(NamedTuple):
    compiled: wasmtime.Module
    sha256: str
    size: int


class Runtime:
    """Safe to share between the thread that loads plugins and the one that calls them."""

    def __init__(self) -> None:
        self.engine = wasmtime.Engine(_config())
        self.clock = Clock(self.engine.increment_epoch)
        self._modules: dict[str, wasmtime.Module] = {}
        self._compiling = threading.Lock()

    def compile(self, code: bytes) -> Module:
        if not code.startswith(_MAGIC):
            raise BadPlugin("it is not a WebAssembly module; name the .wasm file of a built plugin")
        digest = hashlib.sha256(code).hexdigest()
        with self._compiling:
            module = self._modules.pop(digest, None) or self._compile(code)
            self._modules[digest] = module  # the most recently used comes last
            if len(self._modules) > _CACHED_MODULES:
                del self._modules[next(iter(self._modules))]
        return Module(module, digest, len(code))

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
