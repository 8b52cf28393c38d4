"""What the stand-ins share: each is one process that serves every cluster of a kubeconfig.

In a process of its own, a stand-in does not slow the event loop of the code under test.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Protocol

import anyio
import structlog

from dispatcher.kube.client import Client
from dispatcher.kube.informer import Informer
from dispatcher.kube.kubeconfig import Kubeconfig
from dispatcher.sandbox.host import Host, Process

_READY = "The stand-in is ready"


class StandIn(Protocol):
    """A stand-in's part for one cluster."""

    @property
    def informers(self) -> Iterable[Informer]: ...

    @property
    def loops(self) -> Iterable[Callable[[], Awaitable[None]]]:
        """What to run once the informers have synced."""


async def launch(host: Host, name: str, module: str, *arguments: str | Path) -> Process:
    """Starts the module as a process, and waits until its `serve` is under way."""
    process = host.spawn(name, [sys.executable, "-m", module, *arguments])
    earlier_runs = process.log.stat().st_size

    async def is_ready() -> bool:
        return _READY.encode() in process.log.read_bytes()[earlier_runs:]

    await host.wait_for(process, is_ready)
    return process


async def serve(kubeconfig: Path, stand_in_for: Callable[[str, Client], StandIn]) -> None:
    """`stand_in_for` is given a cluster's name and a client for it."""
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.dev.ConsoleRenderer(colors=False),
        ],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
    )
    config = Kubeconfig.read([kubeconfig])
    async with AsyncExitStack() as clients, anyio.create_task_group() as tasks:
        for context in config.entries["context"]:
            structlog.contextvars.bind_contextvars(cluster=context)
            client = await clients.enter_async_context(Client(config.rest_config(context)))
            stand_in = stand_in_for(context, client)
            for informer in stand_in.informers:
                tasks.start_soon(informer.run, client)
            for informer in stand_in.informers:
                await informer.wait_until_healthy()
            for loop in stand_in.loops:
                tasks.start_soon(_run, loop)
        structlog.contextvars.clear_contextvars()
        structlog.get_logger().info(_READY)


async def _run(loop: Callable[[], Awaitable[None]]) -> None:
    await loop()
