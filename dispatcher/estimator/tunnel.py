"""TLS that accepts any server, which grpcio does not offer.

gRPC speaks plaintext to a Unix socket in a folder that only our user can enter, and Python's own
TLS relays that to the server.
"""

import asyncio
import socket
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from dispatcher.estimator.discovery import Target

_CONNECT_SECONDS = 20  # as long as gRPC gives a connection of its own
_CHUNK_BYTES = 1 << 16


@asynccontextmanager
async def unverified_tunnel(target: Target, context: ssl.SSLContext) -> AsyncIterator[Path]:
    """Gives the socket's path. Turns verification off in `context`, which may have our certificate.

    It uses asyncio's streams, because anyio's Unix sockets log errors under uvloop.
    """
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])

    async def accept(tasks: TaskGroup) -> None:
        while True:
            await anyio.wait_readable(listener)
            try:
                local, _ = listener.accept()
            except OSError:  # out of file descriptors, perhaps
                await anyio.sleep(1)
            else:
                tasks.start_soon(_relay, local, target, context)

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        path = Path(folder, "socket")
        listener.setblocking(False)
        listener.bind(str(path))
        listener.listen()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(accept, tasks)
            try:
                yield path
            finally:
                tasks.cancel_scope.cancel()


async def _relay(local: socket.socket, target: Target, context: ssl.SSLContext) -> None:
    """Any failure closes the local end, which gRPC reports and retries."""
    with suppress(OSError, UnicodeError), ExitStack() as stack:
        from_local, to_local = await asyncio.open_unix_connection(sock=local)
        stack.callback(to_local.transport.abort)
        with anyio.fail_after(_CONNECT_SECONDS):
            from_server, to_server = await asyncio.open_connection(
                *target.address, ssl=context, server_hostname=target.name
            )
        stack.callback(to_server.transport.abort)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_copy, from_local, to_server, tasks.cancel_scope)
            tasks.start_soon(_copy, from_server, to_local, tasks.cancel_scope)


async def _copy(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, both_ways: anyio.CancelScope
) -> None:
    with suppress(OSError):
        while (chunk := await source.read(_CHUNK_BYTES)) and not sink.is_closing():
            sink.write(chunk)
            await sink.drain()
    both_ways.cancel()
