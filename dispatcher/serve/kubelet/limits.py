"""Bounds how many streams are open, and how much of the event loop they take from dispatch."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from dispatcher.serve.kubelet.refusal import Cause, Refusal

BYTES_A_SECOND = 32 << 20
# Relaying a chunk takes as long as relaying this many more bytes. So does reading a log's line,
# which a server may send by itself.
_CHUNK_OVERHEAD = 64 << 10
_LINE_OVERHEAD = 512


class StreamQuota:
    def __init__(self, in_all: int, per_namespace: int) -> None:
        self._in_all = in_all
        self._per_namespace = per_namespace
        self._open: Counter[str] = Counter()

    @contextmanager
    def reserved(self, namespace: str) -> Iterator[None]:
        if self._open[namespace] >= self._per_namespace:
            where, setting = f"in namespace {namespace}", "maxStreamsPerNamespace"
            raise _over(self._per_namespace, where, setting)
        if self._open.total() >= self._in_all:
            raise _over(self._in_all, "in this cluster", "maxStreams")
        self._open[namespace] += 1
        try:
            yield
        finally:
            self._open[namespace] -= 1
            if not self._open[namespace]:
                del self._open[namespace]


def _over(limit: int, where: str, setting: str) -> Refusal:
    return Refusal(
        Cause.LIMIT,
        f"too many logs, shells and port-forwards are open {where}; the limit is {limit}. "
        f"Close one, or have the dispatcher's remotePods.{setting} raised",
    )


class Pacer:
    """Shares `BYTES_A_SECOND` evenly among the streams that are busy.

    A stream pauses after a chunk, never before, so one that has been quiet is not delayed.
    """

    def __init__(self) -> None:
        self._pausing = 0

    async def pause_after(self, size: int, lines: int = 0) -> None:
        cost = size + _CHUNK_OVERHEAD + lines * _LINE_OVERHEAD
        self._pausing += 1
        try:
            await anyio.sleep(self._pausing * cost / BYTES_A_SECOND)
        finally:
            self._pausing -= 1
