"""Kubernetes' protocols on top of SPDY: a command's standard streams, and forwarded ports."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress

import anyio
import orjson
from aiohttp import web
from anyio.streams.buffered import BufferedByteReceiveStream

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.sandbox.kubelet_standin.spdy import SpdySession, SpdyStream, serve_spdy

HTTP_PORT = 8080
_STREAM_OF_OPTION = {"input": "stdin", "output": "stdout", "error": "stderr", "tty": "resize"}
_MAX_REQUEST_BYTES = 64 << 10
_END_OF_INPUT, _ERASE = b"\x04", b"\x7f"


class Stdio:
    """What is written to a stream that the client did not ask for is dropped."""

    def __init__(self, streams: Mapping[str, SpdyStream]) -> None:
        self._streams = streams
        self.is_terminal = "resize" in streams

    async def read(self) -> AsyncIterator[bytes]:
        """As it arrives or, from a terminal, a line at a time."""
        if stdin := self._streams.get("stdin"):
            async for data in self._typed_lines(stdin) if self.is_terminal else stdin.received:
                yield data

    async def write(self, data: bytes, *, is_error: bool = False) -> None:
        name = "stderr" if is_error and not self.is_terminal else "stdout"
        if stream := self._streams.get(name):
            await stream.write(data.replace(b"\n", b"\r\n") if self.is_terminal else data)

    async def _typed_lines(self, stdin: SpdyStream) -> AsyncIterator[bytes]:
        line = b""
        async for data in stdin.received:
            for key in (bytes([byte]) for byte in data.replace(b"\r", b"\n")):
                if key == _END_OF_INPUT:
                    return
                if key == _ERASE:
                    await self.write(b"\b \b" if line else b"")
                    line = line[:-1]
                    continue
                await self.write(key)
                line += key
                if key == b"\n":
                    yield line
                    line = b""


async def serve_command(
    request: web.Request, run: Callable[[Stdio], Awaitable[int]]
) -> web.StreamResponse:
    """For exec and attach. `run` returns the exit code."""
    wanted = {"error"} | {name for key, name in _STREAM_OF_OPTION.items() if key in request.query}
    if "resize" in wanted:
        wanted.discard("stderr")

    async def handle(session: SpdySession) -> None:
        streams: dict[str, SpdyStream] = {}
        while not wanted <= streams.keys():
            stream = await session.accept()
            streams[stream.headers["streamtype"]] = stream
        if "resize" in streams:
            streams["resize"].received.close()
        exit_code = await run(Stdio(streams))
        await streams["error"].write(orjson.dumps(_result(exit_code)))
        for stream in reversed(streams.values()):
            await stream.close()

    return await serve_spdy(request, "v4.channel.k8s.io", handle)


def _result(exit_code: int) -> Json:
    if not exit_code:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {exit_code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(exit_code)}]},
    }


async def serve_ports(request: web.Request, pod: Json, cluster: str) -> web.StreamResponse:
    """The Pod answers HTTP on `HTTP_PORT` and the ports that it declares. Nothing is dialled."""
    declared = (port for each in pod["spec"]["containers"] for port in each.get("ports", ()))
    ports = {HTTP_PORT, *(port["containerPort"] for port in declared)}

    async def connect(data: SpdyStream, error: SpdyStream) -> None:
        port = int(data.headers["port"])
        if port in ports:
            await _answer_http(data, f"{ObjectKey.of(pod).name} on {cluster}, port {port}\n")
        else:
            await error.write(f"error forwarding port {port}: connection refused".encode())
        await data.close()
        await error.close()

    async def handle(session: SpdySession) -> None:
        pairs: dict[str, dict[str, SpdyStream]] = {}
        async with anyio.create_task_group() as tasks:
            while True:
                stream = await session.accept()
                connection = stream.headers["requestid"]
                pair = pairs.setdefault(connection, {})
                pair[stream.headers["streamtype"]] = stream
                if len(pair) == 2:
                    del pairs[connection]
                    tasks.start_soon(connect, pair["data"], pair["error"])

    return await serve_spdy(request, "portforward.k8s.io", handle)


async def _answer_http(stream: SpdyStream, text: str) -> None:
    with suppress(anyio.IncompleteRead, anyio.DelimiterNotFound):
        request = BufferedByteReceiveStream(stream.received)
        await request.receive_until(b"\r\n\r\n", _MAX_REQUEST_BYTES)
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\nConnection: close\r\n\r\n"
        await stream.write((head + text).encode())
