"""Suspends queued jobs as they are created, and guards Workloads. It needs no cluster's state."""

import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.kueue_standin.kind import JobKind
from dispatcher.sandbox.kueue_standin.refusals import refusals
from dispatcher.sandbox.webhooks import path_of

_MAX_REVIEW_BYTES = 8 << 20


@asynccontextmanager
async def serving(kinds: Iterable[JobKind], port: int, tls: ssl.SSLContext) -> AsyncIterator[None]:
    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post(path_of("validate", api.WORKLOADS), _reviewing(_validate))
    for kind in kinds:
        app.router.add_post(path_of("mutate", kind.resource), _reviewing(partial(_suspend, kind)))
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _reviewing(decide: Callable[[Json], Json]) -> Handler:
    async def handle(http_request: web.Request) -> web.Response:
        review = orjson.loads(await http_request.read())
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **decide(request)}
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return handle


def _validate(request: Json) -> Json:
    if problems := "; ".join(refusals(request.get("oldObject"), request["object"])):
        return {"allowed": False, "status": {"code": 403, "message": problems}}
    return {"allowed": True}


def _suspend(kind: JobKind, request: Json) -> Json:
    job = request["object"]
    if api.QUEUE_NAME not in labels_of(job):
        return {"allowed": True}
    patch = [{"op": "replace", "path": "/spec", "value": kind.with_suspension(job, True)["spec"]}]
    encoded = b64encode(orjson.dumps(patch)).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}
