"""A container's pretend log: the lines of an annotation, and then numbered lines at a steady rate.

Numbered lines are made as they are read, so a fast log takes no memory.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from dispatcher.kube.meta import unix_time

_NUMBERED_LINE_BYTES = 100
_DATED = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ) (.*)")


class LogLine(NamedTuple):
    time: float
    text: str

    def encode(self, *, timestamps: bool) -> bytes:
        if not timestamps:
            return f"{self.text}\n".encode()
        moment = datetime.fromtimestamp(self.time, UTC)
        return f"{moment:%Y-%m-%dT%H:%M:%S.%f}000Z {self.text}\n".encode()


@dataclass(slots=True)
class ContainerLog:
    written: list[LogLine] = field(default_factory=list)
    rate: float = 0
    rate_since: float = 0
    ended: float = math.inf

    def write(self, text: str, now: float) -> None:
        """Adds the lines that `text` has gained. One that begins with a time was written then."""
        for line in text.splitlines()[len(self.written) :]:
            dated = _DATED.fullmatch(line)
            self.written.append(
                LogLine(unix_time(dated[1]), dated[2]) if dated else LogLine(now, line)
            )

    def count_at(self, moment: float) -> int:
        """How many numbered lines there are by then."""
        return max(int((min(moment, self.ended) - self.rate_since) * self.rate), 0)

    def numbered(self, number: int) -> LogLine:
        text = f"line {number} ".ljust(_NUMBERED_LINE_BYTES - 1, ".")
        return LogLine(self.rate_since + number / self.rate, text)


class LogCursor:
    """One reader's place in a log."""

    def __init__(
        self, log: ContainerLog, now: float, *, tail: int | None = None, since: float = 0
    ) -> None:
        self._log = log
        self._since = since
        self._written = 0
        self._numbered = log.count_at(since)
        if tail is not None:
            numbered = log.count_at(now)
            self._numbered = max(self._numbered, numbered - tail)
            self._written = max(len(log.written) - max(tail - numbered, 0), 0)

    def read(self, now: float) -> Iterator[LogLine]:
        """The lines up to `now` that it has not given yet."""
        while self._written < len(self._log.written):
            line = self._log.written[self._written]
            self._written += 1
            if line.time >= self._since:
                yield line
        last = self._log.count_at(now)
        while self._numbered < last:
            self._numbered += 1
            yield self._log.numbered(self._numbered)
