"""The kubelet's probes, and the metrics that Prometheus scrapes.

A standby is ready too: it serves the webhook, and can take over. A watch that fails after the start
fails neither probe. It would fail in every replica and a restart would not fix it, while the
webhook would drop out of its Service and jobs of all kinds would be refused.
"""

from collections.abc import Callable, Iterable

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from dispatcher.kube.informer import Informer


def probes_app(
    is_ready: Callable[[], bool],
    *,
    of: str = "manager",
    watches: Callable[[], Iterable[Informer]] = tuple,
) -> web.Application:
    def failures() -> str:
        failing = (each for each in watches() if each.error)
        return "".join(sorted(f"cannot watch {each.resource}: {each.error}\n" for each in failing))

    async def live(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text=f"ok\n{failures()}")
        return web.Response(status=503, text=f"the {of}'s caches have not synced\n{failures()}")

    async def watching(request: web.Request) -> web.Response:
        text = failures()
        return web.Response(status=503, text=text) if text else await ready(request)

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", live),
            web.get("/readyz", ready),
            web.get("/healthz/watches", watching),
        ]
    )
    return app


def metrics_app(registry: CollectorRegistry) -> web.Application:
    async def scrape(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        # Not in a thread: collectors read the caches, which only the event loop may touch.
        response = web.Response(body=encode(registry), headers={"Content-Type": content_type})
        response.enable_compression()
        return response

    app = web.Application()
    app.add_routes([web.get("/metrics", scrape)])
    return app
