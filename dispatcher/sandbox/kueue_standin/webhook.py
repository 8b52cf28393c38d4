"""Holds back queued jobs as they are created, and guards Workloads. It needs no cluster's state.

The same server takes a cluster's new configuration from the sandbox.
"""

import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from dispatcher.kube import codec
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.kueue_standin.configuration import Configuration
from dispatcher.sandbox.kueue_standin.mutations import MUTATIONS, Mutation
from dispatcher.sandbox.kueue_standin.refusals import refusals
from dispatcher.sandbox.webhooks import path_of

_MAX_REVIEW_BYTES = 8 << 20


@asynccontextmanager
async def serving(
    port: int, tls: ssl.SSLContext, configure: Callable[[str, Configuration], None]
) -> AsyncIterator[None]:
    """`configure` is given a cluster's name."""

    async def put_configuration(request: web.Request) -> web.Response:
        try:
            configuration = Configuration.model_validate(await request.json())
        except ValidationError as error:
            return web.Response(status=400, text=str(error))
        configure(request.match_info["cluster"], configuration)
        return web.Response()

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_put("/configuration/{cluster}", put_configuration)
    app.router.add_post(path_of("validate", api.WORKLOADS), _reviewing(_validate))
    for resource, mutation in MUTATIONS.items():
        app.router.add_post(path_of("mutate", resource), _reviewing(partial(_mutate, mutation)))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _reviewing(decide: Callable[[Json], Json]) -> Handler:
    async def handle(http_request: web.Request) -> web.Response:
        review = codec.decode(await http_request.read(), envelope=2)
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **decide(request)}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return handle


def _validate(request: Json) -> Json:
    if problems := "; ".join(refusals(request.get("oldObject"), request["object"])):
        return {"allowed": False, "status": {"code": 403, "message": problems}}
    return {"allowed": True}


def _mutate(mutation: Mutation, request: Json) -> Json:
    old = request["object"]
    new = deepcopy(old)
    mutation(new)
    if new == old:
        return {"allowed": True}
    encoded = b64encode(codec.encode([*json_patch(old, new)])).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


def json_patch(old: object, new: object, path: str = "") -> Iterator[Json]:
    """Names only what differs, so that a value which could not be read is never written back."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": child}
            elif key not in old:
                yield {"op": "add", "path": child, "value": new[key]}
            else:
                yield from json_patch(old[key], new[key], child)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from json_patch(before, after, f"{path}/{index}")
    elif old != new:
        yield {"op": "replace", "path": path, "value": new}
