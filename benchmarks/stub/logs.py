"""The logs of Pods."""

import asyncio
import random

from benchmarks.stub.connection import Connection
from benchmarks.stub.tally import Tally

LINE = b"x" * 99 + b"\n"
LINES_A_SECOND = 10
FIREHOSE_LINES = 1000  # each millisecond, unless the reader is behind


class Log:
    """It never ends. Each line is a chunk by itself, which costs its reader the most.

    The container `main` writes steadily, and any other as fast as it is read.
    """

    def __init__(self, container: str, connection: Connection, tally: Tally) -> None:
        self._container = container
        self._connection = connection
        self._tally = tally
        is_steady = container == "main"
        self._lines, self._gap = (1, 1 / LINES_A_SECOND) if is_steady else (FIREHOSE_LINES, 0.001)

    def start(self) -> None:
        self._connection.begin_stream()
        self._connection.on_lost = lambda: self._timer.cancel()
        self._write_after(random.uniform(0, self._gap))

    def _write_after(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._write)

    def _write(self) -> None:
        if self._connection.is_congested:
            self._write_after(max(self._gap, 0.01))
            return
        self._connection.stream(LINE, times=self._lines)
        self._tally.log_bytes[self._container] += self._lines * len(LINE)
        self._write_after(self._gap)
