import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from dispatcher.kube import client as clients
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import ApiError, Expired, Garbled, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kube.transport import MAX_EVENT_BYTES
from dispatcher.kube.watch import ProxyTimeout, WatchSchedule
from tests.unit.kube.objects import running, thing, until

pytestmark = pytest.mark.usefixtures("no_leaked_tasks")

A, B = ObjectKey("", "a"), ObjectKey("", "b")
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


def bookmark(version):
    return event("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})


@pytest.fixture
def on_time(monkeypatch):
    """Each watch is due as soon as it starts."""
    monkeypatch.setattr("dispatcher.kube.watch.WATCH_SECONDS", (0, 0))


@pytest.fixture
def server():
    return Server()


@pytest.fixture
async def informer(serve, server):
    informer = Informer(JOBS)
    async with Client(RestConfig(await serve(server))) as client, running(informer.run(client)):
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


async def test_a_watch_that_ends_on_time_resumes_from_the_last_bookmark(on_time, server, informer):
    errors = errors_of(informer)
    server.send(bookmark(7), b'{"type": "AD', END)
    await until(lambda: len(server.requests) == 3)
    assert server.requests == ["list", "watch 1", "watch 7"]
    assert (list(informer.cache), errors) == ([A], [])


async def test_an_interrupted_watch_needs_no_list_if_its_last_event_is_repeated(server, informer):
    errors, changes = errors_of(informer), []
    informer.cache.changed.connect(lambda old, new: changes.append((bool(old), bool(new))))
    added = event("ADDED", thing("b", 5))
    server.send(bookmark(3), added, bookmark(7), END, added, event("DELETED", thing("a", 8)))
    await until(lambda: A not in informer.cache)
    assert server.requests == ["list", "watch 1", "watch 3"]
    assert (changes, errors) == ([(False, True), (True, False)], [])


@pytest.mark.parametrize(
    "instead",
    [
        pytest.param([], id="our version is in the future"),
        pytest.param([event("MODIFIED", thing("a", 60))], id="it has been passed"),
        pytest.param([event("MODIFIED", thing("a", 50))], id="it was given to another event"),
        pytest.param([bookmark(60)], id="it has been passed by other kinds"),
    ],
)
async def test_a_server_that_has_lost_our_last_event_is_listed_again(
    server, informer, instead, monkeypatch
):
    monkeypatch.setattr(clients, "REPLAY_SECONDS", 3600 if instead else 0.05)
    errors = errors_of(informer)
    server.version = "2"
    server.send(bookmark(40), event("ADDED", thing("b", 50)), END, *instead)
    await until(lambda: server.requests[-1] == "watch 2")
    assert server.requests == ["list", "watch 1", "watch 40", "list", "watch 2"]
    assert (list(informer.cache), errors) == ([A], [])


async def test_an_interrupted_watch_with_no_event_to_repeat_is_listed_again(server, informer):
    server.items, server.version = [], "9"
    server.send(END)
    await until(lambda: not informer.cache)


@pytest.mark.parametrize("write", ["create", "delete"])
async def test_a_write_that_a_restore_undid_before_the_watch_showed_it_is_forgotten(
    server, informer, write
):
    modified = event("MODIFIED", thing("a", 2))
    server.items, server.version = [thing("a", 2)], "2"
    server.send(modified)
    await until(lambda: informer.cache[A] == thing("a", 2))
    if write == "create":
        informer.cache.record(thing("b", 50))
    else:
        informer.cache.record_deletion(informer.cache[A])
    server.send(END, modified)
    await until(lambda: list(informer.cache) == [A])


@pytest.mark.parametrize(
    ("cuts", "explained"),
    [
        ([(60, 60), (60.2, 60.2), (61, 61)], True),
        ([(75, 50), (140, 50.1), (50, 50)], True),
        ([(30, 0.1), (30, 9), (30.1, 2)], True),
        ([(60, 60), (60, 60), (41, 41)], False),
        ([(20, 0.01), (70, 0.01), (45, 0.01)], False),
    ],
)
def test_only_cuts_after_a_fixed_time_are_put_down_to_a_proxy(cuts, explained):
    proxy = ProxyTimeout()
    verdicts = [proxy.explains(open_for=age, idle_for=idle) for age, idle in cuts]
    assert verdicts == [False, False, explained]


@pytest.mark.parametrize("how", ["event", "status", "too large"])
async def test_a_lost_history_leads_to_a_list_that_shows_deletions(on_time, server, informer, how):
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


async def test_a_watch_that_cannot_start_is_unhealthy_until_it_can(on_time, server, informer):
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


async def test_a_watch_that_falls_silent_is_replaced(on_time, serve, server):
    async with (
        Client(RestConfig(await serve(server)), timeout=0.3) as client,
        running(Informer(JOBS).run(client)),
    ):
        await until(lambda: server.requests.count("watch 1") >= 2)


class Failing:
    """A client in virtual time whose watches raise `error`, or else end at once."""

    def __init__(self, error):
        self.error, self.watches = error, 0
        self.watch_schedule = WatchSchedule()

    async def list_pages(self, *_, **__):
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


@pytest.mark.looptime
async def test_a_proxy_that_cuts_every_watch_soon_costs_no_lists():
    class Cutting(Failing):
        lists = 0

        async def list_pages(self, *_, **__):
            self.lists += 1
            return "1"

        async def __anext__(self):
            await asyncio.sleep(20)
            raise Unreachable("broke")

    client = Cutting(None)
    async with running(Informer(JOBS).run(client)):
        await asyncio.sleep(610)
    assert (client.lists, client.watches) == (3, 31)
