"""Runs a command's coroutine so that SIGINT, SIGTERM and SIGHUP stop it cleanly."""

import asyncio
import signal
from collections.abc import Awaitable, Callable

import anyio


def run_until_signalled(work: Callable[[], Awaitable[object]]) -> signal.Signals | None:
    """Returns the signal that cancelled `work`, once it has cleaned up. More are ignored."""
    return anyio.run(_cancel_on_signal, work, backend_options={"use_uvloop": True})


async def _cancel_on_signal(work: Callable[[], Awaitable[object]]) -> signal.Signals | None:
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
