"""Moves a stream's bytes. Nothing more is read until what was read has been passed on."""

from contextlib import suppress

import anyio
from aiohttp import web

from dispatcher.kube.errors import KubeError
from dispatcher.kube.streams import PodStream, UpgradedConnection
from dispatcher.serve.kubelet.limits import Pacer
from dispatcher.serve.kubelet.protocol import upgrade_response


async def relay_log(request: web.Request, stream: PodStream, pacer: Pacer) -> None:
    """A log that breaks off is left unfinished, so that the caller can tell."""
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    response.force_close()
    with suppress(KubeError, ConnectionError):
        await response.prepare(request)
        while chunk := await stream.read_log():
            await response.write(chunk)
            await pacer.pause_after(chunk, is_log=True)
        await response.write_eof()
        # The caller hangs up once it has read all. If we did, TLS would give it only 30 s more.
        await anyio.sleep_forever()


async def relay_upgraded(request: web.Request, stream: PodStream, pacer: Pacer) -> None:
    """Until either end has gone, and all that it sent has been passed on.

    SPDY and WebSocket close one direction, such as stdin, by a frame. That passes as any other.
    """
    response = web.StreamResponse(status=101, headers=upgrade_response(stream.headers))
    caller = UpgradedConnection()
    with suppress(ConnectionError), stream.upgraded() as worker:
        request.protocol.set_parser(caller)  # type: ignore[arg-type]
        await response.prepare(request)
        with caller.replacing(request.protocol):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_copy, caller, worker, pacer, tasks.cancel_scope)
                tasks.start_soon(_copy, worker, caller, pacer, tasks.cancel_scope)


async def _copy(
    source: UpgradedConnection, sink: UpgradedConnection, pacer: Pacer, both: anyio.CancelScope
) -> None:
    while chunk := await source.receive():
        if not await sink.send(chunk):
            return  # the other direction ends too, once it has passed on what is left
        await pacer.pause_after(chunk, is_log=False)
    both.cancel()
