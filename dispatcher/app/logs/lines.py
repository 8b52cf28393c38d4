"""Keeps the lines of several logs apart."""

from collections.abc import Callable

MAX_LINE_BYTES = 1 << 20


class Prefixed:
    """Writes whole lines, each behind the prefix. One that is over the limit goes in parts."""

    def __init__(self, prefix: bytes, write: Callable[[bytes], None]) -> None:
        self._prefix = prefix
        self._write = write
        self._unfinished = b""

    def write(self, chunk: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if lines:
            self._write(b"".join(self._prefix + line + b"\n" for line in lines))
        if len(self._unfinished) > MAX_LINE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self.write(b"\n")
