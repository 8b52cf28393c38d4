"""Requests and streams, with deadlines, throttling and fresh credentials."""

import itertools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp
import anyio
import orjson

from dispatcher.kube.backoff import Backoff
from dispatcher.kube.credentials import CredentialCache, Endpoint
from dispatcher.kube.errors import ApiError, Unreachable, error_from
from dispatcher.kube.pool import Pool, network_errors
from dispatcher.kube.resources import Json

MAX_REQUESTS_IN_FLIGHT = 24
MAX_EVENT_BYTES = 16 << 20
_THROTTLED = Backoff(first=0.1, longest=2)


class Transport:
    """Watches have a pool of their own, so that they never keep a write waiting."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._server = endpoint.server
        self._timeout = timeout
        self._credentials = CredentialCache(endpoint.credentials)
        self._requests = Pool(endpoint)
        self._streams = Pool(endpoint)
        self._turns = anyio.Semaphore(MAX_REQUESTS_IN_FLIGHT, fast_acquire=True)

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = "application/json",
    ) -> Json:
        """Repeats the request only when the server says that it did not act on it."""
        # Told our deadline, the server gives up with us, which keeps late writes rare.
        query = {**(query or {}), "timeout": f"{self._timeout:g}s"}
        async with self._turns:
            deadline = anyio.current_time() + self._timeout
            for tries in itertools.count(1):
                credentials = await self._credentials.get()
                with network_errors(self._server):
                    response = await self._requests.send(
                        credentials,
                        method,
                        path,
                        query=query,
                        timeout=self._timeout,
                        body=body,
                        content_type=content_type,
                    )
                    async with response:
                        content = await response.read()
                if response.ok:
                    return self._decode(content)
                if response.status == 401:
                    self._credentials.discard(credentials)
                    if tries == 1 and await self._credentials.get() != credentials:
                        continue
                pause = _pause_asked_for(response, tries)
                if pause is None or anyio.current_time() + pause > deadline:
                    break
                await anyio.sleep(pause)
        raise _error_in(response.status, content)

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], *, lifetime: float
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Lines of JSON. A stream that outlives `lifetime` by a request's deadline is dead."""
        credentials = await self._credentials.get()
        with network_errors(self._server), anyio.fail_after(self._timeout):
            response = await self._streams.send(
                credentials, "GET", path, query=query, timeout=lifetime + self._timeout
            )
            failure = None if response.ok else _error_in(response.status, await response.read())
        try:
            if response.status == 401:
                self._credentials.discard(credentials)
            if failure:
                raise failure
            yield self._lines(response)
        finally:
            response.close()

    async def close(self) -> None:
        await self._requests.close()
        await self._streams.close()

    async def _lines(self, response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
        pending = bytearray()  # aiohttp's own readline gives up on large objects
        with network_errors(self._server):
            async for chunk in response.content.iter_any():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    if line := (pending + end).strip():
                        yield self._decode(line)
                    pending.clear()
                pending += rest
                if len(pending) > MAX_EVENT_BYTES:
                    raise Unreachable(f"{self._server} sent an event that is too large")

    def _decode(self, content: bytes | bytearray) -> Json:
        with suppress(orjson.JSONDecodeError):
            if isinstance(decoded := orjson.loads(content), dict):
                return decoded
        raise Unreachable(f"{self._server} did not answer as a Kubernetes API server does")


def _pause_asked_for(response: aiohttp.ClientResponse, tries: int) -> float | None:
    retry_after = response.headers.get("Retry-After", "")
    if response.status in (429, 503) and retry_after.isdecimal():
        return int(retry_after) + _THROTTLED.delay(tries)
    return _THROTTLED.delay(tries) if response.status == 429 else None


def _error_in(code: int, content: bytes) -> ApiError:
    """A proxy's error page is left out: it may echo the request's headers."""
    with suppress(orjson.JSONDecodeError):
        status = orjson.loads(content)
        if isinstance(status, dict) and status.get("kind") == "Status":
            return error_from({**status, "code": code})
    return error_from({"code": code})
