"""The server's side of SPDY/3.1, which an API server speaks to a kubelet.

Only the client opens streams. Kubernetes' client has no flow control, so windows are ignored.
"""

import asyncio
import struct
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from aiohttp import web

_VERSION = 3
_CONTROL = 0x8000_0000
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING = 1, 2, 3, 6
_FIN = 0x01
_SYN_STREAM_FIXED_BYTES = 10
_MAX_FRAME_BYTES = 32 << 10
_BUFFERED_FRAMES = 16
_LINGER_SECONDS = 10
_PROTOCOL_HEADER = "X-Stream-Protocol-Version"

# Header blocks are compressed with the dictionary that the specification's section 2.6.10.1 gives.
_WORDS = b"""
    options head post put delete trace accept accept-charset accept-encoding accept-language
    accept-ranges age allow authorization cache-control connection content-base content-encoding
    content-language content-length content-location content-md5 content-range content-type date
    etag expect expires from host if-match if-modified-since if-none-match if-range
    if-unmodified-since last-modified location max-forwards pragma proxy-authenticate
    proxy-authorization range referer retry-after server te trailer transfer-encoding upgrade
    user-agent vary via warning www-authenticate method get status 200_OK version HTTP/1.1 url
    public set-cookie keep-alive origin
"""
_PHRASES = (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request"
    b"401 Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented"
    b"503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 "
    b"Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,"
    b"application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age="
    b"gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)
_DICTIONARY = (
    b"".join(struct.pack("!I", len(word)) + word.replace(b"_", b" ") for word in _WORDS.split())
    + _PHRASES
)


class SpdyStream:
    def __init__(
        self, headers: dict[str, str], send_frame: Callable[[int, bytes], Awaitable[None]]
    ) -> None:
        self.headers = headers
        self._send_frame = send_frame
        self.inlet, self.received = anyio.create_memory_object_stream[bytes](_BUFFERED_FRAMES)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _MAX_FRAME_BYTES):
            await self._send_frame(0, data[start : start + _MAX_FRAME_BYTES])

    async def close(self) -> None:
        """Ends our half, and drops whatever else the client sends."""
        self.received.close()
        await self._send_frame(_FIN, b"")


class SpdySession:
    def __init__(self, reader: asyncio.StreamReader, response: web.StreamResponse) -> None:
        self._reader = reader
        self._response = response
        self._inflate = zlib.decompressobj(zdict=_DICTIONARY)
        self._deflate = zlib.compressobj(zdict=_DICTIONARY)
        self._streams: dict[int, SpdyStream] = {}
        self._opened: asyncio.Queue[SpdyStream] = asyncio.Queue()

    async def accept(self) -> SpdyStream:
        return await self._opened.get()

    async def read_frames(self) -> None:
        """Until the client hangs up."""
        with suppress(asyncio.IncompleteReadError):
            while True:
                first, second = struct.unpack("!II", await self._reader.readexactly(8))
                flags, body = second >> 24, await self._reader.readexactly(second & 0xFF_FFFF)
                if first & _CONTROL:
                    await self._on_control(first & 0xFFFF, flags, body)
                else:
                    await self._on_data(first, flags, body)

    async def _on_control(self, kind: int, flags: int, body: bytes) -> None:
        number = int.from_bytes(body[:4])
        if kind == _SYN_STREAM:
            headers = _parse_headers(self._inflate.decompress(body[_SYN_STREAM_FIXED_BYTES:]))
            stream = SpdyStream(headers, lambda flags, data: self._send(number, flags, data))
            self._streams[number] = stream
            no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
            await self._send_control(_SYN_REPLY, body[:4] + no_headers)
            self._opened.put_nowait(stream)
            await self._on_data(number, flags, b"")
        elif kind == _RST_STREAM:
            await self._on_data(number, _FIN, b"")
        elif kind == _PING:
            await self._send_control(_PING, body)

    async def _on_data(self, number: int, flags: int, data: bytes) -> None:
        if not (stream := self._streams.get(number)):
            return
        if data:
            with suppress(anyio.BrokenResourceError):
                await stream.inlet.send(data)
        if flags & _FIN:
            self._streams.pop(number).inlet.close()

    async def _send_control(self, kind: int, body: bytes) -> None:
        await self._send(_CONTROL | _VERSION << 16 | kind, 0, body)

    async def _send(self, first: int, flags: int, body: bytes) -> None:
        await self._response.write(struct.pack("!II", first, flags << 24 | len(body)) + body)


def _parse_headers(block: bytes) -> dict[str, str]:
    """After a count, names and values alternate, each behind its length."""
    texts, start = [], 4
    while start < len(block):
        end = start + 4 + int.from_bytes(block[start : start + 4])
        texts.append(block[start + 4 : end].decode())
        start = end
    return dict(zip(texts[::2], texts[1::2], strict=True))


class _RawBytes:
    """Takes the place of aiohttp's HTTP parser."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self.feed_eof = reader.feed_eof

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._reader.feed_data(data)
        return False, b""


async def serve_spdy(
    request: web.Request, protocol: str, handle: Callable[[SpdySession], Awaitable[None]]
) -> web.StreamResponse:
    """Upgrades the connection, and runs `handle` until it returns or the client hangs up."""
    offered = ",".join(request.headers.getall(_PROTOCOL_HEADER, ())).replace(" ", "").split(",")
    if request.headers.get("Upgrade", "").upper() != "SPDY/3.1" or protocol not in offered:
        raise web.HTTPBadRequest(text=f"the sandbox's kubelet speaks only {protocol} on SPDY/3.1")
    reader = asyncio.StreamReader()
    assert request.transport
    reader.set_transport(request.transport)  # so that it stops reading while it is full
    request.protocol.set_parser(_RawBytes(reader))  # type: ignore[arg-type]
    headers = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1", _PROTOCOL_HEADER: protocol}
    response = web.StreamResponse(status=101, headers=headers)
    response.force_close()
    await response.prepare(request)
    session = SpdySession(reader, response)

    async def serve() -> None:
        await handle(session)
        # If we hung up first, the client might lose the last of what we sent.
        tasks.cancel_scope.deadline = anyio.current_time() + _LINGER_SECONDS

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(serve)
        await session.read_frames()
        tasks.cancel_scope.cancel()
    return response
