"""The one etcd behind all of a sandbox's API servers."""

from base64 import b64encode
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp

from dispatcher.kube.resources import Json
from dispatcher.sandbox.host import LOOPBACK, Host, command_line
from dispatcher.sandbox.probes import answers

_SPARE_KEY = b64encode(b"/sandbox/compaction").decode()


class Etcd:
    def __init__(self, host: Host, program: Path) -> None:
        self._host = host
        self._program = program
        self.url = f"http://{LOOPBACK}:{host.reserve_port()}"

    async def start(self) -> None:
        peer = f"http://{LOOPBACK}:{self._host.reserve_port()}"
        settings = {
            "data-dir": "etcd.data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }
        process = self._host.spawn("etcd", command_line(self._program, settings))
        await self._host.wait_for(process, lambda: answers(f"{self.url}/health"))

    async def compact(self, meanwhile: Callable[[], Awaitable[None]] | None = None) -> None:
        # A watch starts one past the version that it names, so two writes outdate the newest.
        await self._call("put", {"key": _SPARE_KEY})
        written = await self._call("put", {"key": _SPARE_KEY})
        if meanwhile:
            await meanwhile()
        await self._call(
            "compaction", {"revision": written["header"]["revision"], "physical": True}
        )

    async def _call(self, method: str, request: Json) -> Json:
        async with (
            aiohttp.ClientSession(raise_for_status=True) as session,
            session.post(f"{self.url}/v3/kv/{method}", json=request) as response,
        ):
            answer: Json = await response.json()
            return answer
