"""Runs a command's coroutine so that SIGINT, SIGTERM and SIGHUP stop it cleanly."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import anyio


def run_until_signalled(work: Callable[[], Awaitable[object]]) -> signal.Signals | None:
    """Returns the signal that cancelled `work`, once it has cleaned up. More are ignored."""
    return anyio.run(_cancel_on_signal, work, backend_options={"use_uvloop": True})


async def _cancel_on_signal(work: Callable[[], Awaitable[object]]) -> signal.Signals | None:
    asyncio.get_running_loop().set_exception_handler(_report_unless_closed)
    received: list[signal.Signals] = []
    with anyio.CancelScope() as scope:

        def stop(number: signal.Signals) -> None:
            received.append(number)
            scope.cancel()

        under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        for number in (signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,))):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
        await work()
    return received[0] if received else None


def _report_unless_closed(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when TLS has a last word for a connection that we have closed."""
    is_late_write = str(context.get("exception")).endswith("the handler is closed")
    if not (is_late_write and "protocol" in context):
        loop.default_exception_handler(context)
