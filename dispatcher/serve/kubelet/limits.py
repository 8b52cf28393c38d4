"""Bounds how many streams are open, and how much of the event loop they take from dispatch."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from dispatcher.serve.kubelet.refusal import Cause, Refusal

BYTES_A_SECOND = 32 << 20
OPENINGS_A_SECOND = 50  # each takes two TLS handshakes
# Costs are in bytes that take as long to relay. A server may send each line of a log by itself.
_LEAST_CHUNK_COST = 96 << 10
_LINE_COST = 512
_BULK_BYTES = 16 << 10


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
    """Streams of one sort share `BYTES_A_SECOND` evenly: shells, logs, and bulk transfers.

    So many logs make neither a shell lag nor a download crawl. A stream pauses after a chunk, never
    before, so one that has been quiet is not delayed.
    """

    def __init__(self) -> None:
        self._pausing: Counter[str] = Counter()

    async def pause_after(self, chunk: bytes, *, is_log: bool) -> None:
        sort = "bulk" if len(chunk) >= _BULK_BYTES else "log" if is_log else "shell"
        lines = chunk.count(b"\n") if is_log else 0
        cost = max(len(chunk), _LEAST_CHUNK_COST) + lines * _LINE_COST
        await self._pause(sort, cost / BYTES_A_SECOND)

    async def pause_before_opening(self) -> None:
        await self._pause("opening", 1 / OPENINGS_A_SECOND)

    async def _pause(self, sort: str, seconds_if_alone: float) -> None:
        self._pausing[sort] += 1
        try:
            await anyio.sleep(self._pausing[sort] * seconds_if_alone)
        finally:
            self._pausing[sort] -= 1
