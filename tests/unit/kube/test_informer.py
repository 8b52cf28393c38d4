import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from dispatcher.kube import informer as informers
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import ApiError, Expired, Garbled, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import JOBS, Key
from dispatcher.kube.transport import MAX_EVENT_BYTES
from tests.unit.kube.objects import running, thing, until

pytestmark = pytest.mark.usefixtures("no_leaked_tasks")

A, B = Key("", "a"), Key("", "b")
END = object()


class Server:
    """Lists `items`, and streams what is put in `feed`."""

    def __init__(self):
        self.items, self.version = [thing("a", 1)], "1"
        self.requests = []
        self.refusals = []
        self.feed = asyncio.Queue()

    def send(self, *parts):
        for part in parts:
            self.feed.put_nowait(part)

    async def __call__(self, request):
        if "watch" not in request.query:
            self.requests.append("list")
            metadata = {"resourceVersion": self.version}
            return web.json_response({"metadata": metadata, "items": self.items})
        assert request.query["allowWatchBookmarks"] == "true"
        self.requests.append(f"watch {request.query['resourceVersion']}")
        if self.refusals:
            return self.refusals.pop()
        response = web.StreamResponse()
        await response.prepare(request)
        while (part := await self.feed.get()) is not END:
            await response.write(part)
        return response


def event(kind, obj):
    return json.dumps({"type": kind, "object": obj}).encode() + b"\n"


@pytest.fixture
def server():
    return Server()


@pytest.fixture
async def informer(serve, server):
    informer = Informer(JOBS)
    async with Client(Endpoint(await serve(server))) as client, running(informer.run(client)):
        await informer.wait_until_healthy()
        yield informer


def errors_of(informer):
    seen = []
    informer.health_changed.connect(lambda: seen.append(informer.error))
    return seen


async def test_events_arrive_whatever_their_size_and_however_they_are_cut(server, informer):
    large = event("ADDED", thing("b", 2, data="é" * (1 << 20) + "x" * (5 << 20)))
    server.send(large[:9], large[9:] + b"\r\n" + event("DELETED", thing("a", 3)))
    await until(lambda: A not in informer.cache)
    assert len(informer.cache[B]["data"]) == 6 << 20


async def test_a_watch_that_ends_resumes_from_the_last_bookmark(server, informer):
    errors = errors_of(informer)
    server.send(event("BOOKMARK", {"metadata": {"resourceVersion": "7"}}), b'{"type": "AD', END)
    await until(lambda: len(server.requests) == 3)
    assert server.requests == ["list", "watch 1", "watch 7"]
    assert (list(informer.cache), errors) == ([A], [])


@pytest.mark.parametrize("how", ["event", "status", "too large"])
async def test_a_lost_history_leads_to_a_list_that_shows_deletions(server, informer, how):
    errors, changes = errors_of(informer), []
    informer.cache.changed.connect(lambda old, new: changes.append((bool(old), bool(new))))
    server.items, server.version = [thing("b", 8)], "9"
    if how == "event":
        server.send(event("ERROR", {"kind": "Status", "code": 410}))
    else:
        status = {"kind": "Status", "message": "Too large resource version: 1"}
        server.refusals.append(web.json_response(status, status=410 if how == "status" else 504))
        server.send(END)
    await until(lambda: server.requests[-1] == "watch 9")
    assert (list(informer.cache), changes, errors) == ([B], [(False, True), (True, False)], [])


async def test_a_watch_that_cannot_start_is_unhealthy_until_it_can(server, informer):
    errors = errors_of(informer)
    server.refusals.append(web.Response(status=502, text="Bad gateway"))
    server.send(END)
    await until(lambda: len(errors) == 2)
    assert [type(error) for error in errors] == [ApiError, type(None)]
    assert server.requests == ["list", "watch 1", "watch 1", "list", "watch 1"]


@pytest.mark.parametrize(
    "nonsense",
    [
        lambda: b"502 Bad Gateway\n",
        lambda: event("ADDED", None),
        lambda: event("ADDED", {"metadata": {"resourceVersion": "2"}}),
        lambda: event("MODIFIED", thing("a", "two")),
        lambda: event("BOOKMARK", {}),
        lambda: event("ERROR", "text"),
        lambda: b"x" * (MAX_EVENT_BYTES + 1),
    ],
)
async def test_nonsense_in_a_watch_is_reported_and_passed_by_a_list(server, informer, nonsense):
    errors = errors_of(informer)
    server.items, server.version = [thing("b", 8)], "9"
    server.send(nonsense())
    await until(lambda: len(errors) == 2)
    assert [type(error) for error in errors] == [Garbled, type(None)]
    assert list(informer.cache) == [B]


async def test_a_watch_that_falls_silent_is_replaced(serve, server, monkeypatch):
    monkeypatch.setattr(informers, "WATCH_SECONDS", (0, 0))
    async with (
        Client(Endpoint(await serve(server)), timeout=0.3) as client,
        running(Informer(JOBS).run(client)),
    ):
        await until(lambda: server.requests.count("watch 1") >= 2)


class Failing:
    """A client in virtual time whose watches raise `error`, or else end at once."""

    def __init__(self, error):
        self.error, self.watches = error, 0

    async def list_pages(self, *_):
        return "1"

    @asynccontextmanager
    async def watch(self, *_, **__):
        self.watches += 1
        if self.error:
            raise self.error
        yield self

    def __aiter__(self):
        return self

    async def __anext__(self):
        raise StopAsyncIteration


@pytest.mark.looptime
@pytest.mark.parametrize("error", [None, Unreachable("down"), Expired(410, "too old")])
async def test_there_is_no_storm_of_reconnections(error):
    client, informer = Failing(error), Informer(JOBS)
    async with running(informer.run(client)):
        await asyncio.sleep(60)
        assert informer.settled
        assert informer.error is error
    assert 10 <= client.watches <= 16
