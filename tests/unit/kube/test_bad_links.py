"""Links that are slow, or that drop connections in silence: real sockets, in virtual time."""

import asyncio
import ctypes
import socket
import struct
import sys

import orjson
import pytest
from aiohttp import web

from dispatcher.kube import rest
from dispatcher.kube.client import (
    EVERYTHING,
    REQUEST_TIMEOUT_SECONDS,
    WRITE_TIMEOUT_SECONDS,
    Client,
)
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kube.transport import MAX_UPLOAD_BYTES_IN_FLIGHT
from tests.unit.kube.objects import running, thing, until

pytestmark = [pytest.mark.looptime, pytest.mark.usefixtures("no_leaked_tasks")]

KEY = ObjectKey("team", "a")


def page(*items, token=""):
    return {"metadata": {"resourceVersion": "9", "continue": token}, "items": items}


async def dribble(request, content, *, seconds):
    """As an API server does, it gives up after the `timeout` that it was told."""
    response, parts = web.StreamResponse(), 30
    await response.prepare(request)
    async with asyncio.timeout(float(request.query.get("timeout", "60s").removesuffix("s"))):
        for part in range(parts):
            start, end = (len(content) * n // parts for n in (part, part + 1))
            await response.write(content[start:end])
            await asyncio.sleep(seconds / parts)
    return response


async def watch(client):
    async with client.watch(JOBS, EVERYTHING, since="1", seconds=0) as events:
        return [event async for event in events]


async def test_slow_answers_and_uploads_outlast_the_timeout(serve):
    large = thing("a", 1, text="x" * 500_000)

    async def handler(request):
        if await request.read():
            await asyncio.sleep(WRITE_TIMEOUT_SECONDS + 5)  # while it sits in a proxy's buffers
        answer = page(large) if "limit" in request.query else large
        return await dribble(
            request, orjson.dumps(answer) + b"\n", seconds=2 * REQUEST_TIMEOUT_SECONDS
        )

    async with Client(RestConfig(await serve(handler))) as client:
        read, written, listing, events = await asyncio.gather(
            client.get(JOBS, KEY), client.create(JOBS, large), client.list(JOBS), watch(client)
        )
    assert [each["text"] for each in (read, written, *listing.items, *events)] == [
        large["text"]
    ] * 4


@pytest.mark.parametrize("verb", [lambda client: client.get(JOBS, KEY), watch])
@pytest.mark.parametrize(("rate", "least", "most"), [(1, 45, 65), (2000, 450, 605)])
async def test_an_endless_trickle_is_given_up_and_a_very_slow_one_sooner(
    serve, verb, rate, least, most
):
    sent = []

    async def trickle(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b" " * 5 * rate)
            await asyncio.sleep(5)
            sent.append(5)

    async with Client(RestConfig(await serve(trickle))) as client:
        with pytest.raises(Unreachable, match="did not answer in time"):
            await verb(client)
    assert least <= sum(sent) <= most


async def test_large_uploads_go_one_at_a_time_and_small_ones_pass_them(serve):
    sizes, released = [], asyncio.Event()

    async def handler(request):
        sizes.append(size := len(await request.read()))
        if size > 1000:
            await released.wait()
        return web.json_response({})

    async with Client(RestConfig(await serve(handler))) as client:
        large = thing("a", 1, text="x" * 500_000)
        uploads = asyncio.gather(*(client.create(JOBS, large) for _ in range(10)))
        await until(lambda: len(sizes) >= 2)
        await client.create(JOBS, thing("small", 1))
        assert sum(sizes) <= MAX_UPLOAD_BYTES_IN_FLIGHT
        released.set()
        assert await uploads == [{}] * 10


class Lister:
    """Serves pages of its objects, and cuts any after `most_bytes`, as a server does after 60 s."""

    def __init__(self, objects, most_bytes=1 << 30):
        self.objects, self.most_bytes, self.limits = objects, most_bytes, []

    async def __call__(self, request):
        if "watch" in request.query:
            return web.Response(status=410)
        start, limit = int(request.query.get("continue", 0)), int(request.query["limit"])
        self.limits.append(limit)
        token = str(start + limit) if start + limit < len(self.objects) else ""
        content = orjson.dumps(page(*self.objects[start : start + limit], token=token))
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(content[: self.most_bytes])
        if len(content) > self.most_bytes:
            await asyncio.Event().wait()
        return response


async def test_a_page_that_the_link_cannot_carry_is_asked_for_in_parts(serve):
    lister = Lister([thing(f"job{n}", n + 1, text="x" * 1000) for n in range(25)], 21_000)
    async with Client(RestConfig(await serve(lister))) as client:
        assert len((await client.list(JOBS)).items) == 25


async def test_an_informer_that_knows_its_objects_are_large_fetches_no_page_in_vain(serve):
    lister, informer = (
        Lister([thing(f"j{n}", 1, text="x" * 500_000) for n in range(10)]),
        Informer(JOBS),
    )
    informer.cache.record(lister.objects[0])
    async with Client(RestConfig(await serve(lister))) as client, running(informer.run(client)):
        await until(lambda: len(informer.cache) == 10)
    assert lister.limits[:5] == [2] * 5


class Balancer:
    """A server behind a proxy that can stop forwarding on the connections that it has."""

    def __init__(self):
        self.items = []
        self.connections, self.dropped = set(), set()
        self.readers = asyncio.Barrier(1)

    def drop_silently(self):
        self.dropped |= self.connections

    async def __call__(self, request):
        self.connections.add(request.transport)
        await self._forward(request)
        if "watch" not in request.query:
            await self.readers.wait()
            return web.json_response(page(*self.items))
        response = web.StreamResponse()
        await response.prepare(request)
        await asyncio.sleep(int(request.query["timeoutSeconds"]))
        await self._forward(request)
        return response

    async def open_idle_connections(self, client):
        self.readers = asyncio.Barrier(5)
        await asyncio.gather(*(client.get(JOBS, KEY) for _ in range(5)))
        self.readers = asyncio.Barrier(1)

    async def _forward(self, request):
        if request.transport in self.dropped:
            await asyncio.Event().wait()


async def test_one_overdue_watch_replaces_every_connection_and_no_cache_fails(serve):
    balancer, short, long, errors = Balancer(), Informer(PODS), Informer(JOBS, staggered=False), []
    async with (
        Client(RestConfig(await serve(balancer))) as client,
        running(short.run(client)),
        running(long.run(client)),
    ):
        await until(lambda: short.healthy and long.healthy)
        for informer in short, long:
            informer.health_changed.connect(lambda: errors.append("a cache failed"))
        await balancer.open_idle_connections(client)

        balancer.drop_silently()
        balancer.items = [thing("a", 1)]

        await asyncio.sleep(40)
        assert long.cache
        assert short.cache
        assert not errors


def discard_every_packet(connection):
    """Gives one of our own sockets a filter whose only instruction is `ret #0`."""
    so_attach_filter, program = 26, ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    attached = struct.pack("HP", 1, ctypes.addressof(program))
    connection.setsockopt(socket.SOL_SOCKET, so_attach_filter, attached)


@pytest.mark.looptime(False)
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's socket filters")
async def test_keepalive_ends_a_watch_whose_packets_vanish(serve, monkeypatch):
    soon = {"TCP_KEEPIDLE": 1, "TCP_KEEPINTVL": 1, "TCP_USER_TIMEOUT": 1000}
    monkeypatch.setattr(rest, "_KEEPALIVE", rest._KEEPALIVE | soon)
    connections = []

    async def handler(request):
        connections.append(request.transport.get_extra_info("socket"))
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    async with (
        asyncio.timeout(20),
        Client(RestConfig(await serve(handler))) as client,
        client.watch(JOBS, EVERYTHING, since="1", seconds=3600) as events,
    ):
        discard_every_packet(*connections)
        with pytest.raises(Unreachable):
            await anext(events)


async def test_a_request_that_times_out_takes_the_idle_connections_with_it(serve):
    balancer = Balancer()
    async with Client(RestConfig(await serve(balancer))) as client:
        await balancer.open_idle_connections(client)
        balancer.drop_silently()
        with pytest.raises(Unreachable, match="did not answer in time"):
            await client.get(JOBS, KEY)

        assert await client.get(JOBS, KEY)


async def test_an_overdue_watch_spares_a_moving_answer_and_a_write_that_waits(serve):
    async def handler(request):
        if request.method == "POST":
            return await asyncio.sleep(30, web.json_response({}))
        if "watch" not in request.query:
            return await dribble(
                request, orjson.dumps(thing("a", 1)), seconds=2 * REQUEST_TIMEOUT_SECONDS
            )
        await web.StreamResponse().prepare(request)
        return await asyncio.Event().wait()

    async with Client(RestConfig(await serve(handler))) as client:
        read, written, watched = await asyncio.gather(
            client.get(JOBS, KEY), client.create(JOBS, {}), watch(client), return_exceptions=True
        )
    assert (read, written, type(watched)) == (thing("a", 1), {}, Unreachable)
