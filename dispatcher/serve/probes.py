"""The kubelet's probes. A standby is ready too: it serves the webhook, and can take over."""

from collections.abc import Callable

from aiohttp import web


def probes_app(is_ready: Callable[[], bool], *, of: str = "manager") -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ok\n")
        return web.Response(status=503, text=f"the {of}'s caches have not synced\n")

    app = web.Application()
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready)])
    return app
