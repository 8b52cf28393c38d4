"""As much of HTTP/1.1 as an API client uses, at a fraction of a web framework's cost."""

import asyncio
import re
from collections.abc import Callable
from typing import NamedTuple, cast

import orjson

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_HEAD = b"HTTP/1.1 %d Stub\r\nContent-Type: application/json\r\n"


class Refusal(Exception):
    """An answer that is a Status."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason

    @property
    def encoded(self) -> bytes:
        kind = {"apiVersion": "v1", "kind": "Status", "status": "Failure"}
        return orjson.dumps(kind | {"code": self.code, "reason": self.reason, "message": str(self)})


class Request(NamedTuple):
    method: str
    target: str
    headers: bytes
    """Unparsed, since all that matters in them is whether a media type occurs."""
    body: bytes


class Connection(asyncio.Protocol):
    def __init__(self, answer: Callable[[Request, "Connection"], None]) -> None:
        self.on_lost: Callable[[], None] | None = None
        self.is_congested = False
        self._answer = answer
        self._unread = b""
        self._unsent: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, _error: Exception | None) -> None:
        if self.on_lost:
            self.on_lost()

    def pause_writing(self) -> None:
        self.is_congested = True

    def resume_writing(self) -> None:
        self.is_congested = False

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while True:
            head, separator, rest = self._unread.partition(b"\r\n\r\n")
            length = int(found[1]) if (found := _LENGTH.search(head)) else 0
            if not separator or len(rest) < length:
                return
            self._unread = rest[length:]
            method, target, headers = head.split(b" ", 2)
            self._answer(Request(method.decode(), target.decode(), headers, rest[:length]), self)

    def respond(self, code: int, body: bytes) -> None:
        self._write(_HEAD % code + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def begin_stream(self) -> None:
        self._write(_HEAD % 200 + b"Transfer-Encoding: chunked\r\n\r\n")

    def stream(self, chunk: bytes, times: int = 1) -> None:
        """An empty chunk ends the stream."""
        self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk) * times)

    def _write(self, data: bytes) -> None:
        """What is written in one turn of the loop leaves together: sending is the dearest part."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(data)

    def _flush(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()
