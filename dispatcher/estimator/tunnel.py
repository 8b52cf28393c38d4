"""TLS that accepts any server, which grpcio does not offer.

gRPC speaks plaintext to a Unix socket in a folder that only our user can enter, and Python's own
TLS carries that on.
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
async def tunnel_to(target: Target, context: ssl.SSLContext) -> AsyncIterator[Path]:
    """anyio's own Unix sockets would log errors under uvloop, so this uses asyncio's streams."""

    async def accept(tasks: TaskGroup) -> None:
        while True:
            await anyio.wait_readable(listener)
            try:
                near, _ = listener.accept()
            except OSError:  # out of file descriptors, perhaps
                await anyio.sleep(1)
            else:
                tasks.start_soon(_relay, near, target, context)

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


async def _relay(near: socket.socket, target: Target, context: ssl.SSLContext) -> None:
    """Any failure closes the near end, which gRPC reports and retries."""
    with suppress(OSError, UnicodeError), ExitStack() as stack:
        from_near, to_near = await asyncio.open_unix_connection(sock=near)
        stack.callback(to_near.transport.abort)
        with anyio.fail_after(_CONNECT_SECONDS):
            from_far, to_far = await asyncio.open_connection(
                *target.address, ssl=context, server_hostname=target.name
            )
        stack.callback(to_far.transport.abort)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_copy, from_near, to_far, tasks.cancel_scope)
            tasks.start_soon(_copy, from_far, to_near, tasks.cancel_scope)


async def _copy(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, both_ways: anyio.CancelScope
) -> None:
    with suppress(OSError):
        while (chunk := await source.read(_CHUNK_BYTES)) and not sink.is_closing():
            sink.write(chunk)
            await sink.drain()
    both_ways.cancel()
