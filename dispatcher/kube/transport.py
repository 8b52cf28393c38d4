"""Requests and streams, with deadlines, throttling and fresh credentials."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import aiohttp
import anyio

from dispatcher.kube.backoff import Backoff
from dispatcher.kube.codec import decode
from dispatcher.kube.credentials import Credentials, Endpoint
from dispatcher.kube.errors import ApiError, Garbled, Unreachable, error_from
from dispatcher.kube.pool import Pool
from dispatcher.kube.resources import Json
from dispatcher.kube.rest import network_errors

MAX_REQUESTS_IN_FLIGHT = 24  # reads, and as many writes
MAX_EVENT_BYTES = 16 << 20
_THROTTLED = Backoff(first=0.1, longest=2)

_Send: TypeAlias = Callable[[Credentials], Awaitable[aiohttp.ClientResponse]]
RequestListener: TypeAlias = Callable[[str, int | None, float], None]
"""Hears of each try: its method, the status code if there was an answer, and its seconds."""


class Page(NamedTuple):
    json: Json
    size: int


class Transport:
    """Only requests take turns, so that a watch never keeps a write waiting.

    Reads have turns of their own: watches and health checks depend on them, and admission
    webhooks can make every write slow.

    All share one pool: a watch takes over the connection of its list, and saves a TLS handshake.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float,
        on_request: RequestListener | None = None,
        *,
        write_timeout: float | None = None,
    ) -> None:
        self._server = endpoint.server
        self._on_request = on_request
        self._timeout = timeout
        self._write_timeout = write_timeout or timeout
        self._credentials = endpoint.credential_cache
        self._pool = Pool(endpoint)
        self._reads = asyncio.Semaphore(MAX_REQUESTS_IN_FLIGHT)
        self._writes = asyncio.Semaphore(MAX_REQUESTS_IN_FLIGHT)

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> Json:
        send = self._sender(method, path, query or {}, body=body, content_type=content_type)
        turns = self._reads if method == "GET" else self._writes
        async with turns, await self._open(method, send) as response:
            with network_errors(self._server):
                return self._decode(await response.read())

    async def page(
        self, path: str, query: Mapping[str, str], *, accept: str, max_bytes: float
    ) -> Page | None:
        """A page of a list, or None as soon as it proves to be larger than `max_bytes`."""
        send = self._sender("GET", path, query, accept=accept)
        content = bytearray()
        async with self._reads, await self._open("GET", send) as response:
            with network_errors(self._server):
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > max_bytes:
                        return None
        return Page(self._decode(bytes(content), envelope=2), len(content))

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], *, lifetime: float, accept: str
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Lines of JSON. A stream that outlives `lifetime` by a request's deadline is dead."""
        timeout = lifetime + self._timeout
        send = partial(
            self._pool.send, method="GET", path=path, query=query, timeout=timeout, accept=accept
        )
        response = await self._open("GET", partial(self._begin_in_time, send))
        try:
            async with aclosing(self._lines(response)) as lines:
                yield lines
        finally:
            response.close()

    @asynccontextmanager
    async def download(
        self, path: str, query: Mapping[str, str]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Bytes as they come. Only the start of the answer has a deadline."""
        send = partial(self._pool.send, method="GET", path=path, query=query, timeout=None)
        response = await self._open("GET", partial(self._begin_in_time, send))
        try:
            async with aclosing(self._chunks(response)) as chunks:
                yield chunks
        finally:
            response.close()

    async def close(self) -> None:
        await self._pool.close()

    def _sender(self, method: str, path: str, query: Mapping[str, str], **options: Any) -> _Send:
        timeout = self._timeout if method == "GET" else self._write_timeout
        # Told our deadline, the server gives up with us, which keeps late writes rare.
        query = {**query, "timeout": f"{timeout:g}s"}
        return partial(
            self._pool.send, method=method, path=path, query=query, timeout=timeout, **options
        )

    async def _begin_in_time(self, send: _Send, credentials: Credentials) -> aiohttp.ClientResponse:
        """A stream's own deadline is far off. Its answer, or its whole error, must come sooner."""
        with anyio.fail_after(self._timeout):
            response = await send(credentials)
            if not response.ok:
                await response.read()
            return response

    async def _open(self, method: str, send: _Send) -> aiohttp.ClientResponse:
        """A good response, unread. Asks again only if the server says that it did not act."""
        last_try = anyio.current_time() + self._timeout
        tries = 0
        may_refresh = True
        while True:
            tries += 1
            credentials = await self._credentials.get()
            began = anyio.current_time()
            try:
                with network_errors(self._server):
                    response = await send(credentials)
                    if response.ok:
                        self._report(method, response.status, began)
                        return response
                    async with response:
                        error = _error_in(response.status, await response.read())
            except Unreachable:
                self._report(method, None, began)
                raise
            self._report(method, response.status, began)
            if response.status == 401:
                self._credentials.discard(credentials)
                if may_refresh and await self._credentials.get() != credentials:
                    may_refresh = False
                    continue
            pause = _pause_asked_for(response, tries)
            if pause is None or anyio.current_time() + pause > last_try:
                raise error
            await anyio.sleep(pause)

    async def _chunks(self, response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
        with network_errors(self._server):
            async for chunk in response.content.iter_any():
                yield chunk

    def _report(self, method: str, code: int | None, began: float) -> None:
        if self._on_request:
            self._on_request(method, code, anyio.current_time() - began)

    async def _lines(self, response: aiohttp.ClientResponse) -> AsyncGenerator[Json, None]:
        pending = bytearray()  # aiohttp's own readline gives up on large objects
        with network_errors(self._server):
            async for chunk in response.content.iter_any():
                *lines, rest = chunk.split(b"\n")
                if lines and pending:
                    lines[0] = bytes(pending) + lines[0]
                    pending.clear()
                for line in lines:
                    if line and not line.isspace():
                        yield self._decode(line, envelope=1)
                lines, line = [], b""  # or a quiet watch would keep its last event
                pending += rest
                if len(pending) > MAX_EVENT_BYTES:
                    raise Garbled(
                        f"{self._server} sent an event of over {MAX_EVENT_BYTES >> 20} MiB"
                    )

    def _decode(self, content: bytes, envelope: int = 0) -> Json:
        with suppress(ValueError):
            if isinstance(decoded := decode(content, envelope=envelope), dict):
                return decoded
        raise Garbled(f"{self._server} did not answer as a Kubernetes API server does")


def _pause_asked_for(response: aiohttp.ClientResponse, tries: int) -> float | None:
    retry_after = response.headers.get("Retry-After", "")
    if response.status in (429, 503) and retry_after.isdecimal():
        return float(retry_after) + _THROTTLED.delay(tries)
    return _THROTTLED.delay(tries) if response.status == 429 else None


def _error_in(code: int, content: bytes) -> ApiError:
    """A proxy's error page is left out: it may echo the request's headers."""
    with suppress(ValueError):
        status = decode(content)
        if isinstance(status, dict) and status.get("kind") == "Status":
            return error_from({**status, "code": code})
    return error_from({"code": code})
