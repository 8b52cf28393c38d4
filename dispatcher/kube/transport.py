"""Requests and streams, with deadlines on progress, throttling and fresh credentials."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import NamedTuple, TypeAlias

import aiohttp
import anyio
import structlog

from dispatcher.kube.codec import LARGE_BYTES, decode
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import ApiError, Garbled, Unreachable, error_from
from dispatcher.kube.flowcontrol import Backoff, ByteBudget
from dispatcher.kube.resources import Json
from dispatcher.kube.rest import HttpRequest, Pool, encode_body, network_errors

log = structlog.get_logger()

MAX_REQUESTS_IN_FLIGHT = 24  # reads, and as many writes
MAX_EVENT_BYTES = 16 << 20
OVERDUE_SECONDS = 8.0  # a watch that is quiet for so long after its end is dead
# A server gives a write 34 s, upload included, so large ones must not share a slow link with many.
MAX_UPLOAD_BYTES_IN_FLIGHT = 1 << 20
_MIN_UPLOAD_BYTES_A_SECOND = 32 << 10
_THROTTLED = Backoff(first=0.1, longest=2)

RequestListener: TypeAlias = Callable[[str, int | None, float], None]
"""Called for each try, with its method, the status code if there was an answer, and its seconds."""

# An answer must not trickle for ever. After 6 stall timeouts it must have kept up a minimum rate,
# and after 60 it must be complete.
_TIMEOUTS_AT_ANY_RATE = 6
_MIN_BYTES_A_SECOND = 1 << 10
_TIMEOUTS_IN_ALL = 60


class Exchange:
    """One request and its answer. A wait raises `TimeoutError` once it stalls or is aborted.

    It keeps one timer, which is moved only when it fires, so that a chunk costs next to nothing.
    """

    response: aiohttp.ClientResponse

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._moved_at = self._loop.time()
        self._received = 0
        self._beginning: asyncio.Timeout | None = None
        self._has_begun = False
        self._timer: asyncio.TimerHandle | None = None

    async def begin(self, sending: Awaitable[aiohttp.ClientResponse], timeout: float) -> None:
        """Waits for the status and the headers."""
        try:
            async with asyncio.timeout(timeout) as self._beginning:
                self.response = await sending
        finally:
            self._beginning = None
        self._has_begun, self._moved_at = True, self._loop.time()

    def expect_progress(
        self,
        timeout: float,
        on_stall: Callable[[], None],
        *,
        after: float = 0,
        first_byte_within: float = math.inf,
    ) -> None:
        """From `after` seconds on, the body may pause for no longer than `timeout`."""
        began = self._moved_at
        self._check(timeout, on_stall, began + after, began + first_byte_within)

    def has_been_quiet_for(self, seconds: float) -> bool:
        if self._has_begun:
            self._note_progress()
        return self._loop.time() - self._moved_at >= seconds

    async def read_chunk(self) -> bytes:
        """Empty at the end."""
        chunk = await self.response.content.readany()
        self._note_progress()
        return chunk

    async def read(self) -> bytes:
        chunks = []
        while not self.response.content.at_eof():
            chunks.append(await self.read_chunk())
        return b"".join(chunks)

    def abort(self) -> None:
        if self._beginning and not self._beginning.expired():
            self._beginning.reschedule(self._loop.time())
        elif self._has_begun and not self.response.content.is_eof():
            self.response.content.set_exception(TimeoutError())
            if (connection := self.response.connection) and connection.transport:
                connection.transport.abort()  # to close it, TLS would wait for the peer

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._has_begun:
            self.response.release()

    def _check(
        self, timeout: float, on_stall: Callable[[], None], due: float, first_byte_by: float
    ) -> None:
        if self.response.content.is_eof():
            return
        self._note_progress()
        earned = _TIMEOUTS_AT_ANY_RATE * timeout + self._received / _MIN_BYTES_A_SECOND
        ends_by = due + min(earned, _TIMEOUTS_IN_ALL * timeout)
        stalls_at = min(max(due, self._moved_at) + timeout, ends_by)
        deadline = stalls_at if self._received else min(stalls_at, first_byte_by)
        if self._loop.time() < deadline:
            self._timer = self._loop.call_at(
                deadline, self._check, timeout, on_stall, due, first_byte_by
            )
            return
        self.abort()
        if deadline == stalls_at:
            on_stall()

    def _note_progress(self) -> None:
        if (received := self.response.content.total_bytes) != self._received:
            self._received, self._moved_at = received, self._loop.time()


class Page(NamedTuple):
    json: Json
    size: int


class Transport:
    """Limits the requests in flight, but not watches, so that a watch never delays a write.

    Reads have a limit of their own: watches and health checks depend on them, and admission
    webhooks can make every write slow.

    All share one pool: a watch takes over the connection of its list, and saves a TLS handshake.

    A read tells the server no timeout, since that would bound the whole answer. The server stops
    when we hang up.
    """

    def __init__(
        self,
        rest_config: RestConfig,
        timeout: float,
        on_request: RequestListener | None = None,
        *,
        write_timeout: float | None = None,
        pool: Pool | None = None,
    ) -> None:
        self._rest_config = rest_config
        self._server = rest_config.server
        self._on_request = on_request
        self._timeout = timeout
        self._write_timeout = write_timeout or timeout
        self._overdue_after = min(timeout, OVERDUE_SECONDS)
        self._repeatable: set[Exchange] = set()
        """The reads and watches under way. Nothing is lost if one is aborted."""
        self._uploads = ByteBudget(MAX_UPLOAD_BYTES_IN_FLIGHT, exempt=LARGE_BYTES)
        self._credentials = rest_config.credential_cache
        self._pool = pool or Pool(rest_config)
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
        accept: str = "application/json",
    ) -> Json:
        if method == "GET":
            read = HttpRequest(method, path, query or {}, self._timeout, accept=accept)
            async with self._reads:
                return await self._ask(read)
        content = None if body is None else encode_body(body)
        size = len(content or b"")
        # Buffers hide an upload's progress, so the timeout grows with its size, out and back.
        timeout = self._write_timeout + 2 * size // _MIN_UPLOAD_BYTES_A_SECOND
        # Told our deadline, the server gives up with us, which keeps late writes rare.
        query = {**(query or {}), "timeout": f"{timeout:g}s"}
        request = HttpRequest(method, path, query, timeout, content, content_type, accept)
        if size < LARGE_BYTES:
            async with self._writes:
                return await self._ask(request)
        async with self._uploads.reserved(size), self._writes:
            return await self._ask(request)

    async def page(
        self, path: str, query: Mapping[str, str], *, accept: str, max_bytes: float
    ) -> Page | None:
        """A page of a list. None if it proves larger than `max_bytes`, or than the link carries."""
        content = bytearray()
        async with self._reads:
            exchange = await self._open(
                HttpRequest("GET", path, query, self._timeout, accept=accept)
            )
            try:
                exchange.expect_progress(self._timeout, self._pool.close_idle_connections)
                with network_errors(self._server):
                    while chunk := await exchange.read_chunk():
                        content += chunk
                        if len(content) > max_bytes:
                            return None
            except Unreachable:
                if content and max_bytes < math.inf:  # a server cuts every answer after 60 s
                    return None
                raise
            finally:
                self._finish(exchange)
        return Page(self._decode(bytes(content), envelope=2), len(content))

    @asynccontextmanager
    async def stream(
        self,
        path: str,
        query: Mapping[str, str],
        *,
        lifetime: float,
        accept: str,
        first_byte_within: float = math.inf,
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Lines of JSON. A stream that is quiet though its `lifetime` is over is dead."""
        exchange = await self._open(HttpRequest("GET", path, query, self._timeout, accept=accept))
        try:
            exchange.expect_progress(
                self._overdue_after,
                self._drop_quiet_connections,
                after=lifetime,
                first_byte_within=first_byte_within,
            )
            async with aclosing(self._lines(exchange)) as lines:
                yield lines
        finally:
            self._finish(exchange)

    @asynccontextmanager
    async def download(
        self, path: str, query: Mapping[str, str]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """Bytes as they come. Only the start of the answer has a deadline."""
        async with (
            self.exchange(HttpRequest("GET", path, query, self._timeout)) as exchange,
            aclosing(self._chunks(exchange)) as chunks,
        ):
            yield chunks

    @asynccontextmanager
    async def exchange(self, request: HttpRequest) -> AsyncIterator[Exchange]:
        """A good answer that has begun, and may take as long as it likes."""
        exchange = await self._open(request)
        self._repeatable.discard(exchange)
        try:
            yield exchange
        finally:
            self._finish(exchange)

    async def date(self, path: str) -> str:
        """The Date header of the answer to a GET."""
        async with self._reads:
            exchange = await self._open(HttpRequest("GET", path, {}, self._timeout))
            with network_errors(self._server):
                await self._read_and_finish(exchange)
        return exchange.response.headers.get("Date", "")

    def fork(self) -> "Transport":
        """With limits and connections of its own, which outlive this one's. It must be closed."""
        pool = Pool(self._rest_config, parent=self._pool)
        return Transport(self._rest_config, self._timeout, self._on_request, pool=pool)

    async def close(self) -> None:
        await self._pool.close()

    async def _ask(self, request: HttpRequest) -> Json:
        exchange = await self._open(request)
        with network_errors(self._server):
            return self._decode(await self._read_and_finish(exchange))

    async def _open(self, request: HttpRequest) -> Exchange:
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
                    exchange = await self._begin(request, credentials)
                    response = exchange.response
                    if response.ok:
                        self._report(request.method, response.status, began)
                        return exchange
                    error = _error_in(response.status, await self._read_and_finish(exchange))
            except Unreachable:
                self._report(request.method, None, began)
                raise
            self._report(request.method, response.status, began)
            if response.status == 401:
                self._credentials.discard(credentials)
                if may_refresh and await self._credentials.get() != credentials:
                    may_refresh = False
                    continue
            pause = _pause_asked_for(response, tries)
            if pause is None or anyio.current_time() + pause > last_try:
                raise error
            await anyio.sleep(pause)

    async def _begin(self, request: HttpRequest, credentials: Credentials) -> Exchange:
        exchange = Exchange()
        if request.method == "GET":
            self._repeatable.add(exchange)
        try:
            await exchange.begin(self._pool.send(request, credentials), request.timeout)
        except BaseException as error:
            self._finish(exchange)
            if isinstance(error, TimeoutError):  # or the next try may take one that is as dead
                self._pool.close_idle_connections()
            raise
        return exchange

    async def _read_and_finish(self, exchange: Exchange) -> bytes:
        try:
            exchange.expect_progress(self._timeout, self._pool.close_idle_connections)
            return await exchange.read()
        finally:
            self._finish(exchange)

    def _finish(self, exchange: Exchange) -> None:
        self._repeatable.discard(exchange)
        exchange.close()

    def _drop_quiet_connections(self) -> None:
        """Whatever has dropped one connection in silence has most likely dropped them all."""
        log.warning("A watch did not end on time; connecting again", server=self._server)
        self._pool.close_idle_connections()
        for exchange in self._repeatable:
            if exchange.has_been_quiet_for(self._overdue_after / 2):
                exchange.abort()

    async def _chunks(self, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        with network_errors(self._server):
            while chunk := await exchange.read_chunk():
                yield chunk

    def _report(self, method: str, code: int | None, began: float) -> None:
        if self._on_request:
            self._on_request(method, code, anyio.current_time() - began)

    async def _lines(self, exchange: Exchange) -> AsyncGenerator[Json, None]:
        pending = bytearray()  # aiohttp's own readline gives up on large objects
        with network_errors(self._server):
            while chunk := await exchange.read_chunk():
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
