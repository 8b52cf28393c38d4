"""The network between a client and one API server: it can be watched, and made to fail."""

import asyncio
import math
import random
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import aiohttp
from aiohttp import web
from yarl import URL

from dispatcher.sandbox.host import LOOPBACK

_PACKET_BYTES = 16 << 10
_PER_HOP_HEADERS = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


@dataclass
class Request:
    """`status` is None until the answer begins."""

    method: str
    path: str
    query: dict[str, str]
    body: bytes = b""
    status: int | None = None
    token: str = field(default="", repr=False)

    @property
    def is_watch(self):
        return self.query.get("watch") in ("true", "1")

    @property
    def is_discovery(self):
        return re.fullmatch(r"/api/v1|/apis(/[^/]+){0,2}", self.path) is not None

    @property
    def is_event(self):
        return self.path.startswith("/apis/events.k8s.io/")

    @property
    def is_heartbeat(self):
        return "/admissionchecks/" in self.path and "fieldManager" in self.query

    @property
    def is_write(self):
        return self.method != "GET"


@dataclass
class _Fault:
    matching: Callable[[Request], bool]
    share: float
    dice: random.Random
    remaining: float
    lands: bool
    status: int = 0
    seconds: float = 0

    def strikes(self, request):
        if self.remaining <= 0 or not self.matching(request) or self.dice.random() >= self.share:
            return False
        self.remaining -= 1
        return True


class Link:
    """An HTTPS reverse proxy. It runs on the test's loop, so never block that while it is in use.

    `access`, `rest_config` and `kubeconfig` are the administrator's; `route` gives anyone else's.
    """

    def __init__(self, sandbox, cluster):
        self._certificates = sandbox.certificates
        self._cluster = self._upstream = cluster
        self._port = sandbox.reserve_port()
        self._listener = None
        self._flowing = asyncio.Event()
        self._faults = []
        self._delays = []
        self._late = set()
        self._watches = set()
        self._dropped = set()
        self._bytes_a_second = math.inf
        self._wire = asyncio.Lock()
        self.requests: list[Request] = []
        self.access = self.route(cluster.access)
        self.rest_config = self.access.rest_config
        self.kubeconfig = self.access.kubeconfig

    async def __aenter__(self):
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._certificates.for_clients, limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )
        await self.heal()
        return self

    async def __aexit__(self, *_):
        self.cut()
        await self._server.shutdown(timeout=1)
        for task in self._late:
            task.cancel()
        await asyncio.gather(*self._late, return_exceptions=True)
        await self._session.close()

    def route(self, access):
        return replace(access, server=f"https://{LOOPBACK}:{self._port}")

    @property
    def open_watches(self):
        return len(self._watches)

    @property
    def is_hung(self):
        return not self._flowing.is_set()

    def cut(self):
        """Refuses new connections, and drops those that are open."""
        if self._listener:
            self._listener.close()
            self._listener = None
        for connection in self._server.connections:
            _drop(connection.transport)

    def hang(self):
        """Accepts requests but passes nothing on, in either direction. Watches freeze."""
        self._flowing.clear()

    def drop_silently(self):
        """The connections that are open stay so, and carry nothing any more. New ones work."""
        self._dropped |= {connection.transport for connection in self._server.connections}

    def throttle(self, bytes_a_second):
        """All connections share that rate, in both directions. It outlasts `heal`."""
        self._bytes_a_second = bytes_a_second

    def fail(self, status, *, matching=lambda _: True, share=1.0, seed=0, times=None, lands=False):
        """Answers with `status`, such as 401 or 500. With `lands`, the server acts all the same."""
        remaining = math.inf if times is None else times
        self._faults.append(_Fault(matching, share, random.Random(seed), remaining, lands, status))

    def delay(self, seconds, *, matching=lambda _: True, share=1.0, seed=0, times=None):
        """Holds requests back, as a slow server or webhook does."""
        remaining, dice = math.inf if times is None else times, random.Random(seed)
        self._delays.append(_Fault(matching, share, dice, remaining, False, seconds=seconds))

    def land_late(self, seconds, *, matching, share=1.0, seed=0, times=None):
        """Drops the client's connection at once, and passes its request on after `seconds`."""
        remaining, dice = math.inf if times is None else times, random.Random(seed)
        self._delays.append(_Fault(matching, share, dice, remaining, True, seconds=seconds))

    def lead_to(self, cluster):
        """From now on the same address leads to that cluster, which accepts the same users."""
        self._upstream = cluster
        self.drop_watches()

    def drop_watches(self):
        for transport in self._watches:
            _drop(transport)

    async def heal(self):
        """Ends every fault. What hung goes on, if its client is still waiting."""
        self._faults.clear()
        self._delays.clear()
        self._flowing.set()
        if not self._listener:
            self._listener = await asyncio.get_running_loop().create_server(
                self._server, LOOPBACK, self._port, ssl=self._certificates.for_servers
            )

    async def _handle(self, incoming):
        if self._listener:  # a handshake may have outlasted a cut
            with suppress(aiohttp.ClientError, ConnectionError):
                return await self._answer(incoming)
        _drop(incoming.transport)
        return web.Response(status=502)

    async def _answer(self, incoming):
        body = await incoming.content.read()
        token = incoming.headers.get("Authorization", "").removeprefix("Bearer ")
        request = Request(incoming.method, incoming.path, dict(incoming.query), body, token=token)
        self.requests.append(request)
        for start in range(0, len(body) + 1, _PACKET_BYTES):
            await self._carry(incoming, min(len(body) - start, _PACKET_BYTES))
        if delay := next((each for each in self._delays if each.strikes(request)), None):
            if delay.lands:
                task = asyncio.create_task(self._pass_on_after(delay.seconds, incoming, body))
                self._late.add(task)
                task.add_done_callback(self._late.discard)
                raise ConnectionResetError
            await asyncio.sleep(delay.seconds)
        fault = next((each for each in self._faults if each.strikes(request)), None)
        if not fault or fault.lands:
            async with self._pass_on(incoming, body) as answer:
                if not fault:
                    return await self._relay(answer, incoming, request)
        request.status = fault.status
        status = {"kind": "Status", "code": fault.status, "message": "the link made this up"}
        return web.json_response({"apiVersion": "v1", **status}, status=fault.status)

    async def _carry(self, incoming, size=0):
        await self._flowing.wait()
        if incoming.transport in self._dropped:
            await asyncio.Event().wait()
        if seconds := size / self._bytes_a_second:
            async with self._wire:
                await asyncio.sleep(seconds)

    def _pass_on(self, incoming, body):
        headers = _end_to_end(incoming.headers)
        if self._upstream is not self._cluster:
            headers = {**dict(headers), "Authorization": f"Bearer {self._upstream.access.token}"}
        return self._session.request(
            incoming.method,
            URL(self._upstream.access.server + incoming.raw_path, encoded=True),
            headers=headers,
            data=body or None,
            allow_redirects=False,
        )

    async def _pass_on_after(self, seconds, incoming, body):
        await asyncio.sleep(seconds)
        with suppress(aiohttp.ClientError):
            async with self._pass_on(incoming, body):
                pass

    async def _relay(self, answer, incoming, request):
        await self._carry(incoming)
        request.status = answer.status
        outgoing = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
        transport = incoming.transport
        if request.is_watch:
            self._watches.add(transport)
        try:
            await outgoing.prepare(incoming)
            async for chunk in answer.content.iter_chunked(_PACKET_BYTES):
                await self._carry(incoming, len(chunk))
                await outgoing.write(chunk)
            await self._carry(incoming)
        finally:
            self._watches.discard(transport)
        return outgoing


def _drop(transport):
    if transport:
        transport.abort()


def _end_to_end(headers):
    return [
        (name, value) for name, value in headers.items() if name.lower() not in _PER_HOP_HEADERS
    ]
