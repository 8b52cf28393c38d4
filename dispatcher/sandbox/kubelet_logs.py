"""The one endpoint of a kubelet that `kubectl logs` needs. A Pod's log is an annotation's text."""

import socket
import ssl

import anyio
from aiohttp import web

from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client
from dispatcher.kube.meta import annotations_of, status_of
from dispatcher.kube.resources import NODES, Json, Key
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.manifests import LOG
from dispatcher.sandbox.resources import BINDINGS, new

NODE = "sandbox"
_POLL_SECONDS = 0.05


class LogServer:
    """An API server asks the Node that a Pod is bound to, so each cluster has a port of its own."""

    def __init__(self, client: Client, pods: Cache, tls: ssl.SSLContext) -> None:
        self._client = client
        self._pods = pods
        self._tls = tls
        self._socket = socket.create_server((LOOPBACK, 0))

    async def run(self) -> None:
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._serve)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket, ssl_context=self._tls).start()
            await anyio.sleep_forever()
        finally:
            await runner.cleanup()

    async def bind(self, pod: Key) -> None:
        """A cluster has no Node until a Pod needs one."""
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._socket.getsockname()[1]}},
        }
        node = new(NODES, NODE, status=status)
        for subresource in ("", "status"):
            await self._client.apply(NODES, node, manager=NODE, subresource=subresource)
        binding = new(BINDINGS, pod.name, pod.namespace, target={"kind": "Node", "name": NODE})
        await self._client.create(BINDINGS, binding)

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        key = Key(request.match_info["namespace"], request.match_info["pod"])
        pod = self._pods.get(key)
        if not pod:
            raise web.HTTPNotFound(text=f"there is no Pod {key}")
        response = web.StreamResponse()
        await response.prepare(request)
        lines = _lines_of(pod)
        sent = max(0, len(lines) - int(request.query.get("tailLines", len(lines))))
        while pod:
            lines = _lines_of(pod)
            await response.write("".join(f"{line}\n" for line in lines[sent:]).encode())
            sent = len(lines)
            if "follow" not in request.query or _has_ended(pod):
                break
            await anyio.sleep(_POLL_SECONDS)
            pod = self._pods.get(key)
        return response


def _lines_of(pod: Json) -> list[str]:
    return annotations_of(pod).get(LOG, "").splitlines()


def _has_ended(pod: Json) -> bool:
    return status_of(pod).get("phase") in ("Succeeded", "Failed")
