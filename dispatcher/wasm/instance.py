"""One running guest, kept within its limits. Any misbehaviour is raised as a `GuestFault`."""

import ctypes
import math
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import structlog
import wasmtime

from dispatcher.wasm import limits
from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.limits import MIB, Budget, shortened
from dispatcher.wasm.runtime import TICK_SECONDS, WasmRuntime, root_cause

log = structlog.get_logger()

_U32 = 0xFFFFFFFF
_OUTPUT_BYTES = 2048
_INFO, _WARNING, _ERROR, _FATAL = range(4)  # klog's severities


class HostFunction(NamedTuple):
    """`function` gets the calling `Instance`, then the guest's arguments, which are unsigned.

    It must not hold on to an instance: wasmtime keeps it alive for as long as the instance lives,
    and Python's collector cannot see that cycle.
    """

    function: Callable[..., int | None]
    signature: str  # as `signature_of` spells it


Imports = Mapping[tuple[str, str], HostFunction]


class Exited(GuestFault):
    def __init__(self, code: int) -> None:
        super().__init__(f"exited with code {code}")
        self.code = code


def signature_of(function: wasmtime.FuncType) -> str:
    """Such as `(i32, i32) -> i64`, or `()`."""
    parameters = f"({', '.join(map(str, function.params))})"
    results = ", ".join(map(str, function.results))
    return f"{parameters} -> {results}" if results else parameters


class Instance:
    def __init__(
        self, runtime: WasmRuntime, module: wasmtime.Module, imports: Sequence[HostFunction]
    ) -> None:
        """Runs the guest's start-up code, and leaves the rest of the start budget to the caller."""
        self._clock = runtime.clock
        self._store = wasmtime.Store(runtime.engine)
        self._store.set_limits(
            memory_size=limits.MEMORY_BYTES,
            memories=1,
            table_elements=limits.TABLE_ELEMENTS,
            tables=limits.TABLES,
        )
        self._memory: wasmtime.Memory | None = None
        self._interruption: BaseException | None = None
        self._deadline = 0.0  # of the call that is running, in this thread's CPU time
        self.grant(limits.START)
        linked = list(map(self._link, module.imports, imports))
        instance = self._run(lambda: wasmtime.Instance(self._store, module, linked))
        assert isinstance(instance, wasmtime.Instance)
        exports = instance.exports(self._store)
        memory = exports["memory"]
        assert isinstance(memory, wasmtime.Memory)
        self._memory = memory
        self._functions = {n: e for n, e in exports.items() if isinstance(e, wasmtime.Func)}
        self._start()

    def grant(self, budget: Budget) -> None:
        """Replaces what is left of the previous budget."""
        self._budget = budget
        self._seconds_left = budget.seconds
        self._log_lines_left = limits.LOG_LINES
        self._output = b""
        self._store.set_fuel(budget.fuel)

    def call(self, name: str, *arguments: int) -> int:
        """What the export returns, signed; 0 if it returns nothing."""
        result = self._run(self._functions[name], self._store, *arguments)
        return result if isinstance(result, int) else 0

    def read(self, pointer: int, length: int) -> bytes:
        address = self._address(pointer, length)
        if length > limits.ANSWER_BYTES:
            raise GuestFault(f"sent {length} bytes, over the limit of {limits.ANSWER_BYTES}")
        return ctypes.string_at(address, length)

    def read_text(self, pointer: int, length: int) -> str:
        return self.read(pointer, length).decode(errors="replace")

    def write(self, pointer: int, data: bytes) -> None:
        ctypes.memmove(self._address(pointer, len(data)), data, len(data))

    def print(self, data: bytes) -> None:
        """Keeps the start of what the guest prints, which is where a panic explains itself."""
        self._output += data[: _OUTPUT_BYTES - len(self._output)]

    def may_log(self) -> bool:
        self._log_lines_left -= 1
        return self._log_lines_left >= 0

    def _address(self, pointer: int, length: int) -> int:
        if self._memory is None:
            raise GuestFault("called the host from a start section; export _initialize instead")
        pointer &= _U32
        if pointer + length > self._memory.data_len(self._store):
            raise GuestFault(f"pointed outside its memory ({length} bytes at {pointer:#x})")
        base = ctypes.cast(self._memory.data_ptr(self._store), ctypes.c_void_p).value
        return (base or 0) + pointer

    def _start(self) -> None:
        if "_initialize" in self._functions:
            self.call("_initialize")
        elif "_start" in self._functions:
            try:
                self.call("_start")
            except Exited as exited:  # TinyGo's main ends so, and its exports still work
                if exited.code:
                    raise

    def _run(self, function: Callable[..., object], *arguments: object) -> object:
        if self._seconds_left <= 0:
            raise self._out_of_time()
        self._store.set_epoch_deadline(math.ceil(self._seconds_left / TICK_SECONDS) + 1)
        with self._clock:
            self._deadline = time.thread_time() + self._seconds_left
            try:
                result = function(*arguments)
            except (wasmtime.Trap, wasmtime.WasmtimeError) as trap:
                raise self._take_interruption() or self._explain(trap) from None
            finally:
                self._seconds_left = self._deadline - time.thread_time()
        if self._seconds_left <= 0:
            raise self._out_of_time()
        return result

    def _take_interruption(self) -> BaseException | None:
        interruption, self._interruption = self._interruption, None
        if isinstance(interruption, Exited) and interruption.code:
            return self._with_output(str(interruption))
        return interruption

    def _explain(self, trap: wasmtime.Trap | wasmtime.WasmtimeError) -> GuestFault:
        code = trap.trap_code if isinstance(trap, wasmtime.Trap) else None
        if code is wasmtime.TrapCode.OUT_OF_FUEL:
            return GuestFault(f"ran out of fuel (the limit is {self._budget.fuel:,} units)")
        if code is wasmtime.TrapCode.INTERRUPT:
            return self._out_of_time()
        return self._with_output(f"trapped ({root_cause(trap).removeprefix('wasm trap: ')})")

    def _out_of_time(self) -> GuestFault:
        return GuestFault(f"ran out of time (the limit is {self._budget.seconds * 1000:.0f} ms)")

    def _with_output(self, cause: str) -> GuestFault:
        # A refused `memory.grow` does not trap: the guest aborts, with a message of its own.
        used = self._memory.data_len(self._store) if self._memory else 0
        if used > limits.MEMORY_BYTES // 2:
            cause += f" with {used // MIB} MiB of memory in use"
            cause += f" (the limit is {limits.MEMORY_BYTES // MIB} MiB)"
        output = limits.shortened(
            self._output.decode(errors="replace").strip().partition("\n\n")[0]
        )
        return GuestFault(f"{cause}: {output}" if output else cause)

    def _link(self, wanted: wasmtime.ImportType, offered: HostFunction) -> wasmtime.Func:
        function = offered.function
        assert isinstance(wanted.type, wasmtime.FuncType)
        masks = [_U32 if str(each) == "i32" else (1 << 64) - 1 for each in wanted.type.params]
        instance = weakref.proxy(self)

        def callback(*arguments: int) -> int | None:
            try:
                # wasmtime checks fuel and time only in loops and on entering a guest's function.
                if time.thread_time() >= instance._deadline:
                    raise instance._out_of_time()
                return function(instance, *map(int.__and__, arguments, masks))
            except BaseException as error:  # `_run` raises it again
                instance._interruption = error
            # wasmtime-py carries a callback's exception in a variable that all threads share. So
            # the cause is kept here, and what stops the guest is harmless to any other thread.
            raise wasmtime.WasmtimeError("stopped by the host")

        return wasmtime.Func(self._store, wanted.type, callback)


@dataclass(frozen=True, slots=True)
class GuestLog:
    """Passes a guest's log lines on to ours."""

    plugin: str
    threshold: int

    def write(
        self, guest: Instance, severity: int, text: str, values: Mapping[str, str] | None = None
    ) -> None:
        if severity >= _FATAL:  # a trap follows, which alone would not say why
            guest.print(text.encode())
        if severity >= self.threshold and guest.may_log():
            emit = {_INFO: log.info, _WARNING: log.warning}.get(severity, log.error)
            extra = {"values": values} if values else {}
            emit("A plugin says", plugin=self.plugin, text=shortened(text), **extra)
