"""The faults that a real API server does not produce on demand."""

import asyncio
import logging
import socket
from contextlib import AsyncExitStack
from unittest.mock import AsyncMock

import aiohttp
import anyio
import pytest
import yaml
from aiohttp import web
from kubernetes_asyncio.client.rest import RESTClientObject

from dispatcher.kube.client import EVERYTHING, MAX_PAGE_BYTES, PAGE_SIZE, Client, Scope
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import (
    ApiError,
    Garbled,
    Unauthorized,
    Unreachable,
)
from dispatcher.kube.kubeconfig import load_rest_config
from dispatcher.kube.kubeconfig_file import Entry
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kube.transport import MAX_REQUESTS_IN_FLIGHT
from tests.unit.kube.objects import thing, until

pytestmark = pytest.mark.usefixtures("no_leaked_tasks")

KEY = ObjectKey("team", "a")


class Script:
    """Gives its answers in order, and keeps the requests."""

    def __init__(self, *answers):
        self.answers, self.requests = list(answers), []

    async def __call__(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0)
        return web.json_response(answer) if isinstance(answer, dict) else answer


async def get(client):
    await client.get(JOBS, KEY)


async def watch(client):
    async with client.watch(JOBS, EVERYTHING, since="1", seconds=0) as events:
        return [event async for event in events]


async def never_answer(_):
    await asyncio.Event().wait()


async def never_finish(request):
    await web.StreamResponse().prepare(request)
    await asyncio.Event().wait()


def page(*items, token=""):
    return {"metadata": {"resourceVersion": "9", "continue": token}, "items": items}


both_verbs = pytest.mark.parametrize("verb", [get, watch])


@both_verbs
@pytest.mark.parametrize("handler", [never_answer, never_finish])
async def test_nothing_waits_past_its_deadline(serve, verb, handler):
    async with Client(RestConfig(await serve(handler)), timeout=0.05) as client:
        with pytest.raises(Unreachable, match="did not answer in time"):
            await verb(client)


@pytest.mark.parametrize(("timeout", "told"), [(None, [None, "35s"]), (3, [None, "3s"])])
async def test_a_write_gets_the_time_that_admission_webhooks_may_take(serve, timeout, told):
    script = Script({}, {})
    async with Client(RestConfig(await serve(script)), timeout=timeout) as client:
        await get(client)
        await client.create(JOBS, thing("a", 1))
    assert [request.query.get("timeout") for request in script.requests] == told


@pytest.mark.parametrize("warnings", [["🙂" * 4096], [str(n) for n in range(1000)]])
async def test_a_webhooks_warnings_do_not_fail_the_write(serve, warnings):
    headers = [("Warning", f'299 - "{each}"') for each in warnings]
    async with Client(
        RestConfig(await serve(Script(web.json_response({}, headers=headers))))
    ) as one:
        assert await one.create(JOBS, thing("a", 1)) == {}


async def test_a_closed_port_is_unreachable():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        async with Client(RestConfig(f"http://127.0.0.1:{reserved.getsockname()[1]}")) as client:
            with pytest.raises(Unreachable, match="cannot connect"):
                await get(client)


async def test_many_open_watches_do_not_block_a_write(serve):
    async def handler(request):
        return await never_finish(request) if "watch" in request.query else web.json_response({})

    async with Client(RestConfig(await serve(handler))) as client, AsyncExitStack() as watches:
        for _ in range(120):
            await watches.enter_async_context(client.watch(JOBS, EVERYTHING, since="1", seconds=99))
        assert await client.create(JOBS, thing("a", 1)) == {}


async def test_a_watch_takes_over_the_connection_of_its_list(serve):
    peers = []

    async def handler(request):
        peers.append(request.transport.get_extra_info("peername"))
        return web.json_response(page())

    async with Client(RestConfig(await serve(handler))) as client:
        await client.list(JOBS)
        await watch(client)
    listed_from, watched_from = peers
    assert watched_from == listed_from


async def test_requests_in_flight_are_limited_and_closing_fails_them_all_cleanly(serve):
    arrived = []

    async def handler(request):
        arrived.append(request)
        await never_answer(request)

    async with Client(RestConfig(await serve(handler))) as client:
        requests = asyncio.gather(*(get(client) for _ in range(50)), return_exceptions=True)
        await until(lambda: len(arrived) >= MAX_REQUESTS_IN_FLIGHT)
    assert {type(outcome) for outcome in await requests} == {Unreachable}
    assert len(arrived) == MAX_REQUESTS_IN_FLIGHT


async def test_reads_never_wait_behind_slow_writes(serve):
    writes = []

    async def handler(request):
        if request.method == "GET":
            return web.json_response(page())
        writes.append(request)
        return await never_answer(request)

    async with Client(RestConfig(await serve(handler))) as client:
        creates = [asyncio.create_task(client.create(JOBS, thing("a", 1))) for _ in range(50)]
        await until(lambda: len(writes) >= MAX_REQUESTS_IN_FLIGHT)
        async with asyncio.timeout(10):
            await get(client)
            await client.list(JOBS)
        assert len(writes) == MAX_REQUESTS_IN_FLIGHT
        assert not any(each.done() for each in creates)
    await asyncio.gather(*creates, return_exceptions=True)


@both_verbs
async def test_throttling_is_waited_out_for_as_long_as_asked(serve, verb, monkeypatch):
    pauses = []
    monkeypatch.setattr(anyio, "sleep", lambda seconds: asyncio.sleep(0, pauses.append(seconds)))
    script = Script(
        web.Response(status=429, headers={"Retry-After": "3"}),
        web.Response(status=503, headers={"Retry-After": "1"}),
        web.Response(status=429),
        {},
    )
    async with Client(RestConfig(await serve(script)), timeout=60) as client:
        await verb(client)
    assert [int(pause) for pause in pauses] == [3, 1, 0]


@pytest.mark.parametrize(
    ("status", "retry_after"),
    [(429, "3600"), pytest.param(429, "9" * 5000, id="huge"), (500, "0"), (503, "")],
)
async def test_a_write_is_not_repeated_in_doubt_or_past_the_deadline(serve, status, retry_after):
    script = Script(web.Response(status=status, headers={"Retry-After": retry_after}))
    async with Client(RestConfig(await serve(script))) as client:
        with pytest.raises(ApiError) as caught:
            await client.create(JOBS, thing("a", 1))
    assert (caught.value.code, len(script.requests)) == (status, 1)


@both_verbs
async def test_a_proxys_error_page_is_an_error_and_is_not_quoted(serve, verb):
    script = Script(web.Response(status=502, text="Bad gateway for Bearer s3cr3t"))
    async with Client(RestConfig(await serve(script))) as client:
        with pytest.raises(ApiError, match=r"^the server answered HTTP 502$"):
            await verb(client)


@pytest.mark.parametrize(
    "body",
    [
        "<html>",
        "[]",
        '{"metadata": null}',
        '{"metadata": {"resourceVersion": "x"}}',
        '{"metadata": {"resourceVersion": "1"}, "items": [{}]}',
    ],
)
async def test_an_answer_that_is_no_list_is_an_error(serve, body):
    async with Client(RestConfig(await serve(Script(web.Response(text=body))))) as client:
        with pytest.raises(Garbled):
            await client.list(JOBS)


async def test_pages_are_joined_under_the_same_selectors(serve):
    script = Script(page(thing("a", 1), token="a+b/c="), page(thing("b", 2)))
    async with Client(RestConfig(await serve(script))) as client:
        listing = await client.list(JOBS, Scope("team", labels="x in (a,b)"))
    kind = {"apiVersion": "batch/v1", "kind": "Job"}
    assert listing == ([thing("a", 1, **kind), thing("b", 2, **kind)], "9")
    first, second = (dict(request.query) for request in script.requests)
    assert first["labelSelector"] == "x in (a,b)"
    assert second == first | {"continue": "a+b/c="}


async def test_pages_are_bounded_by_bytes_and_grow_again_after_large_objects(serve):
    objects = [thing(f"job{n}", n + 1, text="x" * (1 << 20) * (n < 20)) for n in range(400)]
    limits, pages = [], []

    async def handler(request):
        start, limit = int(request.query.get("continue", 0)), int(request.query["limit"])
        limits.append(limit)
        token = str(start + limit) if start + limit < len(objects) else ""
        return web.json_response(page(*objects[start : start + limit], token=token))

    async with Client(RestConfig(await serve(handler))) as client:
        await client.list_pages(JOBS, EVERYTHING, pages.clear, lambda got: pages.append([*got]))
    assert [ObjectKey.of(obj) for each in pages for obj in each] == [*map(ObjectKey.of, objects)]
    assert max(sum(len(obj["text"]) for obj in each) for each in pages) <= MAX_PAGE_BYTES
    assert limits[-1] == PAGE_SIZE


async def test_an_expired_page_starts_the_list_again_in_one_piece(serve):
    script = Script(page(thing("a", 1), token="t"), web.Response(status=410), page(thing("b", 2)))
    async with Client(RestConfig(await serve(script))) as client:
        items, _ = await client.list(JOBS)
    assert [item["metadata"]["name"] for item in items] == ["b"]
    assert not {"limit", "continue"} & script.requests[-1].query.keys()


@both_verbs
async def test_a_refused_token_is_replaced_if_there_is_a_new_one(serve, verb, tmp_path):
    script = Script({}, web.Response(status=401), {}, web.Response(status=401))
    token = tmp_path / "token"
    token.write_text("old")
    cluster, user = {"server": await serve(script)}, {"tokenFile": str(token)}
    async with Client(load_rest_config(Entry("", cluster), Entry("", user))) as client:
        for text in ("old", "new"):
            token.write_text(text)
            await verb(client)
        with pytest.raises(Unauthorized):
            await verb(client)
    sent = [request.headers["Authorization"] for request in script.requests]
    assert sent == ["Bearer old", "Bearer old", "Bearer new", "Bearer new"]


async def test_no_body_or_token_reaches_a_debug_log(serve, caplog):
    caplog.set_level(logging.DEBUG)
    url = await serve(Script({"data": "s3cr3t"}))
    async with Client(RestConfig(url, Credentials("s3cr3t"))) as client:
        assert await client.create(JOBS, {"data": "s3cr3t"}) == {"data": "s3cr3t"}
    assert "s3cr3t" not in caplog.text


async def test_closing_fails_requests_that_wait_for_dns_and_cancels_no_caller(monkeypatch):
    asked = asyncio.Event()

    async def never_resolve(*_, **__):
        asked.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(aiohttp.DefaultResolver, "resolve", never_resolve)
    async with Client(RestConfig("http://localhost:1")) as client:
        given_up, *others = [asyncio.create_task(get(client)) for _ in range(3)]
        await asked.wait()
        given_up.cancel()
    outcomes = await asyncio.gather(given_up, *others, return_exceptions=True)
    assert [type(each) for each in outcomes] == [asyncio.CancelledError, Unreachable, Unreachable]


async def test_an_apply_means_the_same_to_a_yaml_parser(serve):
    async def parse(request):
        return web.json_response(yaml.safe_load(await request.read()))

    obj = thing("a", 1, texts=["\x1b[1m \x7f", "\x80 \x85 \x9f", "a \u2028 b \uffff", "é … 🙂"])
    async with Client(RestConfig(await serve(parse))) as client:
        assert await client.apply(JOBS, obj, manager="us") == obj


async def test_the_library_carries_a_body_as_we_encoded_it(serve, monkeypatch):
    async def describe(request):
        return web.json_response({"bytes": request.content_length, "type": request.content_type})

    library = AsyncMock(side_effect=RESTClientObject.request)
    monkeypatch.setattr(
        RESTClientObject, "request", lambda *given, **named: library(*given, **named)
    )
    async with Client(RestConfig(await serve(describe))) as client:
        sent = await client.patch(JOBS, KEY, {"a": "ж" * 1000})
    assert sent == {"bytes": len('{"a":""}') + 2000, "type": "application/merge-patch+json"}
    library.assert_awaited_once()
