"""A process under measurement, read from Linux's /proc."""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from dispatcher.sandbox.host import Host

STOP_SECONDS = 60
SAMPLES_A_SECOND = 200
_STACK = re.compile(r"^[ -~]* [0-9]+$", re.MULTILINE)
_ROOT = Path(__file__).parents[2]
_THIS_CHECKOUT = {"PYTHONPATH": f"{_ROOT}{os.pathsep}{_ROOT / 'adapters'}"}


class Failure(Exception):
    """Why there is no figure."""


def find_profiler() -> str:
    found = shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")
    if not found:
        raise Failure("a profile needs py-spy; install it with `pip install py-spy`")
    return found


class Program:
    """The host ends it, even if the benchmark is killed."""

    def __init__(self, host: Host, name: str, *command: object) -> None:
        self.began = time.monotonic()
        self.process = host.spawn(name, [*map(str, command)], _THIS_CHECKOUT)
        self.pid = self.process.pid
        self._host = host

    @property
    def cpu_seconds(self) -> float:
        """User and system, of all its threads."""
        stat = self._stat()
        return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def resident_bytes(self) -> int:
        return int(self._stat()[21]) * os.sysconf("SC_PAGE_SIZE")

    @property
    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    async def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Lets it tidy up."""
        self.process.check()
        os.kill(self.pid, how)
        with anyio.move_on_after(STOP_SECONDS) as waiting:
            while self._stat()[0] != "Z":  # noqa: ASYNC110
                await anyio.sleep(0.01)
        if waiting.cancelled_caught:
            raise self.process.failure(f"was still there {STOP_SECONDS} s after {how.name}")
        self.process.stop()

    @asynccontextmanager
    async def profiled(self, file: Path, label: str) -> AsyncIterator[None]:
        """Adds collapsed stacks to the file, with `label` as their outermost frame."""
        raw = self._host.folder / "stacks"
        options = "--format", "raw", "--output", raw, "--rate", SAMPLES_A_SECOND, "--nonblocking"
        spy = Program(self._host, "py-spy", find_profiler(), "record", "--pid", self.pid, *options)
        yield
        await spy.stop(signal.SIGINT)
        if not raw.exists():
            raise spy.process.failure("recorded nothing")
        # The process is not paused for a sample, so now and then a frame's name is garbage.
        lines = _STACK.findall(raw.read_text(errors="replace"))
        with file.open("a") as stacks:
            stacks.writelines(f"{label};{line}\n" for line in lines)
        raw.unlink()

    def _stat(self) -> list[str]:
        """The fields after the name."""
        return Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
