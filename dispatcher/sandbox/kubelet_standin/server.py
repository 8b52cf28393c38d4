"""The part of a kubelet's API that the API server calls, on a loopback port for each cluster."""

import math
import socket
import ssl
import sys
import time
from collections.abc import AsyncIterator, Mapping
from itertools import islice

import anyio
from aiohttp import web

from dispatcher.kube.meta import annotations_of, unix_time
from dispatcher.kube.resources import ObjectKey
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.kubelet_standin.logs import ContainerLog, LogCursor
from dispatcher.sandbox.kubelet_standin.pod import PretendPod
from dispatcher.sandbox.kubelet_standin.script import EXIT_KILLED
from dispatcher.sandbox.kubelet_standin.shell import Shell
from dispatcher.sandbox.kubelet_standin.status import container_status
from dispatcher.sandbox.kubelet_standin.streams import Stdio, serve_command, serve_ports
from dispatcher.sandbox.manifests import PREVIOUS_LOG

_LINES_PER_WRITE = 320
_SHORTEST_PAUSE_SECONDS = 0.05


class KubeletServer:
    def __init__(self, pods: Mapping[ObjectKey, PretendPod], tls: ssl.SSLContext) -> None:
        self._pods = pods
        self._tls = tls
        self._socket = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.port: int = self._socket.getsockname()[1]

    async def run(self) -> None:
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._logs)
        app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", self._exec)
        app.router.add_route("*", "/attach/{namespace}/{pod}/{container}", self._attach)
        app.router.add_route("*", "/portForward/{namespace}/{pod}", self._port_forward)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket, ssl_context=self._tls, backlog=1024).start()
            await anyio.sleep_forever()
        finally:
            await runner.cleanup()

    def _pod_of(self, request: web.Request) -> PretendPod:
        key = ObjectKey(request.match_info["namespace"], request.match_info["pod"])
        if key not in self._pods:
            raise web.HTTPNotFound(text=f'pod "{key.name}" does not exist')
        return self._pods[key]

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        pod, query = self._pod_of(request), request.query
        log = _log_of(pod, request.match_info["container"], previous="previous" in query)
        since = unix_time(query["sinceTime"]) if "sinceTime" in query else 0
        if "sinceSeconds" in query:
            since = time.time() - int(query["sinceSeconds"])
        tail = int(query["tailLines"]) if "tailLines" in query else None
        cursor = LogCursor(log, time.time(), tail=tail, since=since)
        room = int(query.get("limitBytes", sys.maxsize))
        response = web.StreamResponse()
        await response.prepare(request)
        follow, timestamps = "follow" in query, "timestamps" in query
        async for chunk in _read(pod, log, cursor, follow=follow, timestamps=timestamps):
            await response.write(chunk[:room])
            if (room := room - len(chunk)) <= 0:
                break
        return response

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        pod, container = self._running_container(request)
        command = request.query.getall("command")

        async def run(stdio: Stdio) -> int:
            with anyio.CancelScope() as killed:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_cancel_at_end, pod, container, killed)
                    exit_code = await Shell(pod.latest, container, stdio).run(command)
                    tasks.cancel_scope.cancel()
            return EXIT_KILLED if killed.cancel_called else exit_code

        return await serve_command(request, run)

    async def _attach(self, request: web.Request) -> web.StreamResponse:
        """The container writes its log, and repeats its input. The input's end detaches."""
        pod, container = self._running_container(request)
        log = pod.logs[container]
        cursor = LogCursor(log, time.time(), tail=0)

        async def run(stdio: Stdio) -> int:
            async def repeat_input() -> None:
                await Shell(pod.latest, container, stdio).run(["cat"])
                tasks.cancel_scope.cancel()

            async with anyio.create_task_group() as tasks:
                if "input" in request.query:
                    tasks.start_soon(repeat_input)
                async for chunk in _read(pod, log, cursor, follow=True, timestamps=False):
                    await stdio.write(chunk)
                tasks.cancel_scope.cancel()
            return 0

        return await serve_command(request, run)

    async def _port_forward(self, request: web.Request) -> web.StreamResponse:
        pod = self._pod_of(request)
        return await serve_ports(request, pod.latest, pod.cluster)

    def _running_container(self, request: web.Request) -> tuple[PretendPod, str]:
        pod, container = self._pod_of(request), request.match_info["container"]
        if "running" not in container_status(pod.latest, container).get("state", {}):
            raise web.HTTPInternalServerError(text=f'container not found ("{container}")')
        return pod, container


async def _cancel_at_end(pod: PretendPod, container: str, scope: anyio.CancelScope) -> None:
    while pod.logs[container].ended == math.inf:
        await pod.wait_for_change()
    scope.cancel()


def _log_of(pod: PretendPod, container: str, *, previous: bool) -> ContainerLog:
    """Refuses in a kubelet's words. A container that waits to restart shows its last run."""
    status = container_status(pod.latest, container)
    waiting = status.get("state", {"waiting": {"reason": "ContainerCreating"}}).get("waiting")
    which = f'container "{container}" in pod "{ObjectKey.of(pod.latest).name}"'
    if not (previous or waiting):
        return pod.logs[container]
    if status.get("lastState"):
        ended = unix_time(status["lastState"]["terminated"]["finishedAt"])
        log = ContainerLog(ended=ended)
        log.write(annotations_of(pod.latest).get(PREVIOUS_LOG, ""), ended)
        return log
    if previous:
        raise web.HTTPBadRequest(text=f"previous terminated {which} not found")
    cause = {
        "ErrImagePull": "image can't be pulled",
        "ImagePullBackOff": "trying and failing to pull image",
    }.get(waiting["reason"], waiting["reason"])
    raise web.HTTPBadRequest(text=f"{which} is waiting to start: {cause}")


async def _read(
    pod: PretendPod, log: ContainerLog, cursor: LogCursor, *, follow: bool, timestamps: bool
) -> AsyncIterator[bytes]:
    """With `follow`, until the container ends."""
    now = time.time()
    while True:
        if lines := list(islice(cursor.read(now), _LINES_PER_WRITE)):
            yield b"".join(line.encode(timestamps=timestamps) for line in lines)
            await anyio.lowlevel.checkpoint()  # a fast reader must not hold up the other Pods
            continue
        if not follow or log.ended <= now:
            return
        if log.ended == math.inf:
            pause = max(1 / log.rate, _SHORTEST_PAUSE_SECONDS) if log.rate else None
            with anyio.move_on_after(pause):
                await pod.wait_for_change()
        now = time.time()
