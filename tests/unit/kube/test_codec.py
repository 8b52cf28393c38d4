"""Objects that an API server keeps, and that orjson or Python's recursion cannot handle."""

import asyncio
import json
from copy import deepcopy

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from dispatcher.kube.client import Client
from dispatcher.kube.codec import MAX_DEPTH, decode, encode
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Unreadable
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import cloned
from dispatcher.kube.resources import JOBS, ObjectKey
from tests.unit.kube.objects import running, thing, until


def nested(levels):
    return b'{"f:a":' * levels + b"1" + b"}" * levels


def holding(raw, obj):
    """The object's JSON, with `raw` in place of the text RAW."""
    return json.dumps(obj).encode().replace(b'"RAW"', raw)


unreadable_values = pytest.mark.parametrize(
    "raw",
    [
        *(pytest.param(nested(levels), id=f"{levels} levels") for levels in (200, 600, 9999)),
        pytest.param(b"[" * 1100 + b"]" * 1100, id="lists"),
        pytest.param(b"9" * 5000, id="integer"),
        pytest.param(b"-1e999", id="float"),
    ],
)


@unreadable_values
def test_only_the_value_is_lost_and_what_is_left_is_never_written(raw):
    others = {"text": 'a "[{" \\', "more": [{}, [], 1.5, 2**63 - 1, None, True, "é🙂"]}
    obj = decode(holding(raw, thing("a", 1, spec={"odd": "RAW", **others}, status={"active": 1})))

    assert deepcopy(obj) == cloned(obj) == obj
    assert obj["spec"].items() >= others.items()
    assert encode(obj["status"]) == b'{"active":1}'
    with pytest.raises(Unreadable, match=r"cannot write spec\.odd.*128 levels"):
        encode(cloned(obj))


@unreadable_values
def test_managed_fields_never_make_an_object_unreadable(raw):
    obj = thing("a", 1)
    ours = {"manager": "us", "fieldsV1": {"f:status": {"f:active": {}}}}
    obj["metadata"]["managedFields"] = [{"manager": "them", "fieldsV1": {"f:spec": "RAW"}}, ours]

    written = json.loads(encode(decode(holding(raw, obj))))

    assert written["metadata"]["managedFields"][1] == ours


@pytest.mark.parametrize("envelope", [0, 1, 2])
def test_the_limit_is_the_same_in_a_read_a_watch_and_a_list(envelope):
    deepest = nested(MAX_DEPTH + envelope)
    assert encode(decode(deepest, envelope=envelope)) == deepest
    with pytest.raises(Unreadable):
        encode(decode(nested(MAX_DEPTH + envelope + 1), envelope=envelope))


@pytest.mark.parametrize("raw", [rb"\ud800", rb"\udc00", b"\xff"])
def test_broken_text_reads_as_it_does_in_go(raw):
    content = b'{"%b": "%b \\ud83d\\ude42 \\\\ud800"}' % (raw, raw)
    assert decode(content) == {"\ufffd": "\ufffd 🙂 \\ud800"}


@pytest.mark.parametrize("content", [b"", b"<html>", b'{"a": "', b"[NaN]", b"[" * 5000, b"][" * 99])
def test_what_is_not_json_is_an_error(content):
    with pytest.raises(ValueError):  # noqa: PT011
        decode(content)


async def test_an_unreadable_object_stays_in_the_cache_is_named_once_and_stops_no_other(serve):
    events = asyncio.Queue()

    async def handler(request):
        if "watch" not in request.query:
            items = [thing("odd", 1, spec="RAW"), thing("plain", 2)]
            listing = {"metadata": {"resourceVersion": "2"}, "items": items}
            return web.Response(body=holding(nested(1100), listing))
        await (response := web.StreamResponse()).prepare(request)
        while True:
            event = {"type": "MODIFIED", "object": await events.get()}
            await response.write(holding(nested(1100), event) + b"\n")

    informer, odd = Informer(JOBS, unpacked_bytes=0), ObjectKey("", "odd")
    async with Client(RestConfig(await serve(handler))) as client, running(informer.run(client)):
        with capture_logs() as logs:
            events.put_nowait(thing("odd", 3, spec="RAW", status={"active": 1}))
            events.put_nowait(thing("later", 4))
            await until(lambda: len(informer.cache) == 3)
        assert informer.healthy
        assert informer.cache[odd]["status"] == {"active": 1}
        assert informer.cache.unreadable[odd].startswith("spec.f:a.f:a")
        assert [(each["resource"], each["object"]) for each in logs] == [("jobs.batch", "odd")]
        with pytest.raises(Unreadable):
            await client.create(JOBS, informer.cache[odd])

        events.put_nowait(thing("odd", 5))
        await until(lambda: not informer.cache.unreadable)
