"""Tells a followed log that is quiet from one whose connection carries nothing any more.

A log has no heartbeat, and a proxy can stop forwarding and still keep the connection open. So while
a log is quiet, other requests ask whether it should be.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

import anyio

from dispatcher.kube.client import REQUEST_TIMEOUT_SECONDS, Client
from dispatcher.kube.errors import ApiError, Unreachable
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import PODS, Json, ObjectKey

QUIET_SECONDS = 30.0
_STATUSES = "containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"


class ContainerLog(NamedTuple):
    client: Client
    pod: ObjectKey
    container: str


async def followed(log: ContainerLog, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Passes the chunks on. Raises `Unreachable` if they stop while the log does not."""
    while True:
        reading = asyncio.ensure_future(anext(chunks, b""))
        try:
            await _wait_for(reading, log)
        finally:
            if reading.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([reading])
        if not (chunk := reading.result()):
            return
        yield chunk


async def _wait_for(reading: "asyncio.Future[bytes]", log: ContainerLog) -> None:
    """A stream gets a second period, since what was just written may be on its way."""
    probe, was_behind = _Probe(log), False
    while True:
        await asyncio.wait([reading], timeout=QUIET_SECONDS)
        if reading.done():
            return
        is_behind = await probe.is_stream_behind()
        if was_behind and is_behind and not reading.done():
            raise Unreachable(
                f"the connection to {log.client.server} has stopped carrying the log. "
                "Check any proxy on the way, and run this again"
            )
        was_behind = is_behind


class _Probe:
    """For one spell of silence."""

    def __init__(self, log: ContainerLog) -> None:
        self._log = log
        self._first_seen: bytes | None = None

    async def is_stream_behind(self) -> bool:
        """Whether the container has ended or has written since, or the server does not answer."""
        with suppress(Unreachable), anyio.move_on_after(REQUEST_TIMEOUT_SECONDS):
            try:
                return await self._has_moved_on()
            except ApiError:  # such as a limit on streams, which says nothing about ours
                return False
        return True

    async def _has_moved_on(self) -> bool:
        client, key, container = self._log
        if not (pod := await client.find(PODS, key)) or _has_ended(pod, container):
            return True
        async with client.log(key, container, tail=1, timestamps=True) as chunks:
            last_line = b"".join([chunk async for chunk in chunks])
        if self._first_seen is None:
            self._first_seen = last_line
        return last_line != self._first_seen


def _has_ended(pod: Json, container: str) -> bool:
    statuses = (each for field in _STATUSES for each in status_of(pod).get(field) or ())
    return any(each["name"] == container and "running" not in each["state"] for each in statuses)
