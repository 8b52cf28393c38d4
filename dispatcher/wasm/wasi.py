"""As much of WASI as a language's runtime needs to start: a clock, random bytes, and printing.

There are no files, sockets or environment variables behind it, so none can be reached by mistake.
"""

import os
import struct
import time

from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.instance import Exited, HostFunction, Imports, Instance

MODULE = "wasi_snapshot_preview1"
ARGV = (b"plugin\0",)

_SUCCESS, _BAD_DESCRIPTOR, _INVALID = 0, 8, 28
_STDOUT, _STDERR = 1, 2
_REALTIME = 0
_MAX_VECTORS = 64
_MAX_RANDOM_BYTES = 65536
_SUBSCRIPTION = struct.Struct("<QB15xQ16x")  # user data, kind, a clock's timeout
_EVENT = struct.Struct("<Q24x")  # user data; the zeros mean a clock, and no error
_CLOCK = 0
_BRIEF_NANOSECONDS = 1_000_000


def unsupported(signature: str) -> HostFunction:
    """Stands in for the rest of WASI, which is all about descriptors that a guest does not have."""
    return HostFunction(lambda *_: _BAD_DESCRIPTOR, f"{signature.partition(' ->')[0]} -> i32")


def _args_sizes_get(guest: Instance, count: int, size: int) -> int:
    guest.write(count, struct.pack("<I", len(ARGV)))
    guest.write(size, struct.pack("<I", sum(map(len, ARGV))))
    return _SUCCESS


def _args_get(guest: Instance, pointers: int, buffer: int) -> int:
    for index, argument in enumerate(ARGV):
        guest.write(buffer, argument)
        guest.write(pointers + 4 * index, struct.pack("<I", buffer))
        buffer += len(argument)
    return _SUCCESS


def _environ_sizes_get(guest: Instance, count: int, size: int) -> int:
    guest.write(count, bytes(4))
    guest.write(size, bytes(4))
    return _SUCCESS


def _clock_time_get(guest: Instance, clock: int, _precision: int, result: int) -> int:
    now = time.time_ns() if clock == _REALTIME else time.monotonic_ns()
    guest.write(result, struct.pack("<Q", now))
    return _SUCCESS


def _random_get(guest: Instance, buffer: int, length: int) -> int:
    if length > _MAX_RANDOM_BYTES:
        return _INVALID
    guest.write(buffer, os.urandom(length))
    return _SUCCESS


def _fd_write(guest: Instance, descriptor: int, vectors: int, count: int, written: int) -> int:
    if descriptor not in (_STDOUT, _STDERR):
        return _BAD_DESCRIPTOR
    total = 0
    table = guest.read(vectors, 8 * min(count, _MAX_VECTORS))  # WASI allows a short write
    for pointer, length in struct.iter_unpack("<II", table):
        guest.print(guest.read(pointer, length))
        total += length
    guest.write(written, struct.pack("<I", total))
    return _SUCCESS


def _poll_oneoff(guest: Instance, subscriptions: int, events: int, count: int, fired: int) -> int:
    """A brief pause ends at once. Go's runtime makes them, as it does before printing a panic."""
    tag, kind, timeout = _SUBSCRIPTION.unpack(guest.read(subscriptions, _SUBSCRIPTION.size))
    if count != 1 or kind != _CLOCK or timeout > _BRIEF_NANOSECONDS:
        raise GuestFault("tried to sleep")
    guest.write(events, _EVENT.pack(tag))
    guest.write(fired, struct.pack("<I", 1))
    return _SUCCESS


def _proc_exit(_guest: Instance, code: int) -> None:
    raise Exited(code)


IMPORTS: Imports = {
    (MODULE, "args_get"): HostFunction(_args_get, "(i32, i32) -> i32"),
    (MODULE, "args_sizes_get"): HostFunction(_args_sizes_get, "(i32, i32) -> i32"),
    (MODULE, "clock_time_get"): HostFunction(_clock_time_get, "(i32, i64, i32) -> i32"),
    (MODULE, "environ_get"): HostFunction(lambda *_: _SUCCESS, "(i32, i32) -> i32"),
    (MODULE, "environ_sizes_get"): HostFunction(_environ_sizes_get, "(i32, i32) -> i32"),
    (MODULE, "fd_write"): HostFunction(_fd_write, "(i32, i32, i32, i32) -> i32"),
    (MODULE, "poll_oneoff"): HostFunction(_poll_oneoff, "(i32, i32, i32, i32) -> i32"),
    (MODULE, "proc_exit"): HostFunction(_proc_exit, "(i32)"),
    (MODULE, "random_get"): HostFunction(_random_get, "(i32, i32) -> i32"),
    (MODULE, "sched_yield"): HostFunction(lambda _: _SUCCESS, "() -> i32"),
}
