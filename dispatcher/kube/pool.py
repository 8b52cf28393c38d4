"""A pool of authenticated connections to one server."""

import asyncio
from collections.abc import Mapping

import aiohttp
import anyio

from dispatcher.kube.credentials import Credentials, Endpoint
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.rest import RestClient


class Pool:
    """Unbounded: its user limits requests, so that waiting for a turn eats no deadline."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client: RestClient | None = None
        self._retired: RestClient | None = None
        self._certificate = b""
        self._closed = False

    async def send(
        self,
        credentials: Credentials,
        method: str,
        path: str,
        *,
        query: Mapping[str, str],
        body: bytes | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> aiohttp.ClientResponse:
        """The response, unread and unchecked. The caller keeps the deadlines."""
        client = await self._client_for(credentials)
        try:
            return await client.request(
                credentials,
                method,
                path,
                query=query,
                body=body,
                content_type=content_type,
                accept=accept,
            )
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # A session that closes cancels what waits for DNS, which would end the caller's loop.
            raise self._closure() from None

    def close_idle_connections(self) -> None:
        if self._client:
            self._client.close_idle_connections()

    async def close(self) -> None:
        self._closed = True
        await _close(self._retired)
        await _close(self._client)

    async def _client_for(self, credentials: Credentials) -> RestClient:
        if not self._closed and (not self._client or credentials.certificate != self._certificate):
            # A certificate is loaded once, so a rotated one needs a new client. The last one
            # stays open for the requests that it still carries.
            fresh, oldest = RestClient(self._endpoint, credentials), self._retired
            self._client, self._retired = fresh, self._client
            self._certificate = credentials.certificate
            await _close(oldest)
        if self._closed or not self._client:
            raise self._closure()
        return self._client

    def _closure(self) -> Unreachable:
        return Unreachable(f"the connection to {self._endpoint.server} was closed")


async def _close(client: RestClient | None) -> None:
    if client:
        with anyio.CancelScope(shield=True):
            await client.close()
