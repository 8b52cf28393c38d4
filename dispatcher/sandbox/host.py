"""The sandbox's folder, ports and processes on this machine, and waiting for those to be ready.

All programs join the process group of a small guard process. That keeps the terminal's Ctrl-C away
from them, so that only the sandbox ends them. The guard blocks on a pipe from the sandbox's
process. If that is killed, the pipe closes, and the guard removes the folder and kills the group.
"""

import importlib
import os
import random
import shutil
import socket
import ssl
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Self

import aiohttp
import anyio

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 180
_POLL_SECONDS = 0.1
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=5)
_PORTS = range(10_000, 32_000)  # below those that the kernel gives to outgoing connections
_LOG_TAIL_LINES = 15
_LOG_LINE_WIDTH = 400
_GUARD = 'read _; rm -rf -- "$0"; kill -s KILL 0'


class SandboxError(Exception):
    """The sandbox cannot start, or cannot do what was asked. The message is for the user."""


def import_extra(module: str) -> ModuleType:
    """Imports a library that comes only with the `sandbox` extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SandboxError(
            f"the sandbox needs the Python module {error.name}, which is not installed; "
            "in the project's folder, run: pip install '.[sandbox]'"
        ) from None


class Process:
    def __init__(self, name: str, child: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.pid = child.pid
        self.log = log
        self.stopped = False
        self._child = child

    def stop(self) -> None:
        """Kills it, since a sandbox keeps no state that needs a graceful shutdown."""
        self.stopped = True
        self._child.kill()
        self._child.wait()

    def check(self) -> None:
        if not self.stopped and (status := self._child.poll()) is not None:
            raise self.failure(f"exited with status {status}")

    def failure(self, what: str) -> SandboxError:
        lines = self.log.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        tail = "".join(f"\n  {line[:_LOG_LINE_WIDTH]}" for line in lines)
        return SandboxError(f"{self.name} {what}. Its log ends:{tail or ' (it is empty)'}")


class Host:
    """Entering and leaving never await, so no cancellation can cut them short."""

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="dispatcher-sandbox-"))
        self._processes: list[Process] = []
        self._ports: set[int] = set()
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, self.folder], stdin=subprocess.PIPE, process_group=0
        )
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
        self._guard.communicate(b"\n")  # closing would not do: a fork may hold the pipe open too

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def reserve_port(self) -> int:
        """A port that is free now, and that this sandbox will give to nothing else."""
        while (port := random.SystemRandom().choice(_PORTS)) in self._ports or not _is_free(port):
            pass
        self._ports.add(port)
        return port

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        log = self.folder / f"{name}.log"
        try:
            with log.open("ab") as output:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self.folder,
                    env={**os.environ, **(env or {})},
                    process_group=self._guard.pid,
                )
        except OSError as error:
            raise SandboxError(f"cannot run {name} ({command[0]}): {error.strerror}") from None
        self._processes.append(process := Process(name, child, log))
        return process

    def check(self) -> None:
        """Raises if a program has ended without being told to."""
        for process in self._processes:
            process.check()

    async def wait_for(self, process: Process, is_ready: Callable[[], Awaitable[bool]]) -> None:
        with anyio.move_on_after(START_TIMEOUT_SECONDS):
            while not await is_ready():
                self.check()
                await anyio.sleep(_POLL_SECONDS)
            return
        raise process.failure(f"was not ready within {START_TIMEOUT_SECONDS} s")

    async def wait_for_url(
        self, process: Process, url: str, trust: ssl.SSLContext | None = None
    ) -> None:
        async def is_ready() -> bool:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.get(url, ssl=trust or True) as response:
                    return response.ok
            return False

        async with aiohttp.ClientSession(timeout=_PROBE_TIMEOUT) as session:
            await self.wait_for(process, is_ready)


def command_line(program: Path, flags: Mapping[str, object]) -> list[str]:
    return [str(program), *(f"--{name}={value}" for name, value in flags.items())]


def _is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.bind((LOOPBACK, port))
        return True
    return False
