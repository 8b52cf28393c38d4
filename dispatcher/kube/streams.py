"""A Pod's log, exec, attach and port-forward, as plain bytes that can be relayed.

Each stream has a connection of its own. So it takes nothing from other requests, and it outlives
the client that opened it, which is replaced whenever its credentials change.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Literal, NamedTuple, Self, TypeAlias, cast
from urllib.parse import urlencode

import aiohttp
from aiohttp.base_protocol import BaseProtocol

from dispatcher.kube.client import Client
from dispatcher.kube.errors import Garbled, NotFound
from dispatcher.kube.meta import is_object, uid_of
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.rest import HttpRequest, keep_alive, network_errors
from dispatcher.kube.transport import Transport

OPEN_SECONDS = 30.0  # the server must first reach its kubelet, and that its container runtime
BUFFER_BYTES = 64 << 10
# Left to itself, the kernel lets each buffer of a stalled connection grow to megabytes.
_SOCKET_BUFFER_BYTES = 256 << 10

Subresource: TypeAlias = Literal["log", "exec", "attach", "portforward"]


class StreamRequest(NamedTuple):
    method: str
    subresource: Subresource
    query: tuple[tuple[str, bytes], ...]
    """A name may repeat, and a command's arguments need not be text."""
    headers: tuple[tuple[str, str], ...] = ()


class PodConnection:
    """Leads to one Pod, which was just read through it."""

    def __init__(self, transport: Transport, server: str, pod: Json) -> None:
        self.pod = pod
        self._transport = transport
        self._server = server

    @classmethod
    @asynccontextmanager
    async def to(cls, client: Client, key: ObjectKey, uid: str) -> AsyncIterator[Self]:
        """A stream can name its Pod only by name. The UID proves both the Pod and the cluster."""
        transport = client.fork_transport()
        try:
            pod = await transport.request("GET", PODS.path(*key))
            if not is_object(pod) or uid_of(pod) != uid:
                raise NotFound(404, f"pod {key} has been replaced")
            yield cls(transport, client.server, pod)
        finally:
            await transport.close()

    @asynccontextmanager
    async def open(self, request: StreamRequest) -> AsyncIterator["PodStream"]:
        path = PODS.path(*ObjectKey.of(self.pod), request.subresource)
        http_request = HttpRequest(
            request.method,
            f"{path}?{urlencode(request.query)}",
            {},
            OPEN_SECONDS,
            accept="application/json, */*",
            headers=(("Accept-Encoding", "identity"), *request.headers),
        )
        # The log of a Pod that has no Node yet is empty, and comes as a 204.
        opened = (200, 204) if request.subresource == "log" else (101,)
        async with self._transport.exchange(http_request) as exchange:
            if exchange.response.status not in opened:
                raise Garbled(f"{self._server} did not open a stream")
            yield PodStream(exchange.response, self._server)


class PodStream:
    def __init__(self, response: aiohttp.ClientResponse, server: str) -> None:
        self.headers = response.headers
        self._response = response
        self._server = server
        if transport := self._transport:
            tune_for_stream(transport)

    async def read_log(self) -> bytes:
        """Empty at the end. The socket is read only during this call, so lines come in batches."""
        if transport := self._transport:
            transport.resume_reading()
        with network_errors(self._server):
            chunk = await self._response.content.read(BUFFER_BYTES)
        if transport := self._transport:
            transport.pause_reading()
        return chunk

    @contextmanager
    def upgraded(self) -> Iterator["UpgradedConnection"]:
        if not (connection := self._response.connection) or connection.protocol is None:
            raise Garbled(f"{self._server} did not open a stream")
        upgraded = UpgradedConnection()
        connection.protocol.set_parser(upgraded, None)
        with upgraded.replacing(connection.protocol):
            yield upgraded

    @property
    def _transport(self) -> asyncio.Transport | None:
        connection = self._response.connection
        return connection.transport if connection else None


class UpgradedConnection(asyncio.Protocol):
    """The bytes of a connection after its HTTP 101, at either end.

    aiohttp can go on only with WebSocket. Given this as its parser, it hands over what it has read.
    """

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._received = asyncio.StreamReader(BUFFER_BYTES)
        self._has_room = asyncio.Event()
        self._has_room.set()

    @contextmanager
    def replacing(self, http: BaseProtocol) -> Iterator[None]:
        """Closes the connection afterwards: at once on an error, and else when all is sent."""
        transport = self._transport = http.transport
        if not transport:
            self.connection_lost(None)
            yield
            return
        self._received.set_transport(transport)
        transport.set_protocol(self)
        try:
            yield
        except BaseException:
            transport.abort()
            raise
        else:
            transport.close()
        finally:
            http.connection_lost(None)

    async def receive(self) -> bytes:
        """Empty once the peer has gone and all that it sent has been received."""
        return await self._received.read(BUFFER_BYTES)

    async def send(self, chunk: bytes) -> bool:
        """Waits while the peer is behind. False if it has gone."""
        if self._transport and not self._transport.is_closing():
            self._transport.write(chunk)
            await self._has_room.wait()
        return self._transport is not None

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.data_received(data)
        return False, b""

    def feed_eof(self) -> None:
        self._received.feed_eof()

    def data_received(self, data: bytes) -> None:
        self._received.feed_data(data)

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        """A reset ends it as a close does: a command's exit code may have come just before."""
        self._transport = None
        self._has_room.set()
        self.feed_eof()


def tune_for_stream(transport: asyncio.Transport) -> None:
    """Keeps its buffers small, and lets its reader stall for as long as it likes."""
    transport.set_write_buffer_limits(BUFFER_BYTES)
    if hasattr(transport, "set_read_buffer_limits"):
        # TLS reads ahead while we pause. If it reached the end, uvloop would drop what it held.
        cast(Any, transport).set_read_buffer_limits(1, 0)
    if not (connection := transport.get_extra_info("socket")):
        return
    with suppress(OSError):  # it has just closed
        for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            connection.setsockopt(socket.SOL_SOCKET, buffer, _SOCKET_BUFFER_BYTES)
        keep_alive(connection)
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # it takes a peer that stalls for a dead one
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
