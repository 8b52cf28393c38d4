"""Serves the dashboard on loopback: the files in `page/`, and the model as JSON.

The model was read with the user's credentials, so no other web site may read it. The Host check
stops DNS rebinding, and the browser's same-origin policy stops the rest.
"""

import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import PurePath

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from dispatcher.kube.resources import ObjectKey
from dispatcher.listener import listening
from dispatcher.settings.values import Address
from dispatcher.tools.status.model import FleetModel

_LOOPBACK = "127.0.0.1"
# Any port, so that it works through `ssh -L`.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_CURSOR = re.compile(r"(\w+)\.([0-9]{1,18})")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".js": "text/javascript",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serve_dashboard(model: FleetModel, manager: str, port: int) -> AsyncIterator[str]:
    """Yields the page's address. `manager` is the name that the page shows."""
    app, address = _application(model, manager), Address(_LOOPBACK, port)
    async with listening(app, address, remedy="Choose another --port") as bound_port:
        yield f"http://{_LOOPBACK}:{bound_port}/"


def _application(model: FleetModel, manager: str) -> web.Application:
    handlers = _DashboardApi(model, manager)
    app = web.Application(middlewares=[_guard])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/api/fleet", handlers.fleet)
    app.router.add_get("/api/jobs/{namespace}/{workload}", handlers.details)
    for file in files(__package__).joinpath("page").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/{file.name}"
            app.router.add_get(path, _static(file.read_bytes(), media_type))
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text=f"The dashboard answers only to {_LOOPBACK} and localhost")
    if request.method != "GET":
        raise web.HTTPMethodNotAllowed(request.method, ["GET"])
    return await handler(request)


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _static(content: bytes, media_type: str) -> Handler:
    async def handle(_request: web.Request) -> web.Response:
        return web.Response(body=content, content_type=media_type, charset="utf-8")

    return handle


class _DashboardApi:
    def __init__(self, model: FleetModel, manager: str) -> None:
        self._model = model
        self._manager = manager
        self._run = secrets.token_hex(4)  # invalidates cursors from before a restart

    async def fleet(self, request: web.Request) -> web.Response:
        """With the `cursor` of an earlier answer, only the jobs that have changed since.

        `places` has the present index of each such job in its queue, and also of those in other
        namespaces. All others have kept their order, so the page can count their places itself.
        """
        model, queue = self._model, self._model.queue()
        run = f"{self._run}{abs(hash(model.queue_basis())):x}"
        cursor = _CURSOR.fullmatch(request.query.get("cursor", ""))
        changed = model.changed_since(int(cursor[2])) if cursor and cursor[1] == run else None
        keys = model.jobs if changed is None else changed
        queued = queue.indexes if changed is None else changed
        return _json(
            {
                "cursor": f"{run}.{model.revision}",
                "complete": changed is None,
                "jobs": {str(key): model.jobs.get(key) for key in keys},
                "places": {str(key): queue.indexes.get(key) for key in queued},
                "all_counted": queue.is_complete,
                "workers": model.workers(),
                "fences": model.fences.views(),
                "manager": self._manager,
                "namespace": model.namespace,
                "hidden": model.hidden(),
                "dispatcher": model.dispatcher(),
                "stale": model.staleness(),
            }
        )

    async def details(self, request: web.Request) -> web.Response:
        key = ObjectKey(request.match_info["namespace"], request.match_info["workload"])
        return _json(await self._model.details(key) if key in self._model.jobs else None)


def _json(document: object) -> web.Response:
    return web.Response(body=orjson.dumps(document), content_type="application/json")
