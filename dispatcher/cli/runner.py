"""How a command ends: a failure that a user can meet is one line on stderr and an exit code."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from enum import IntEnum
from typing import Any

import anyio
import typer
from typer.core import TyperGroup

from dispatcher.kube.errors import KubeError, Unauthorized, Unreachable
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.text import escaped

SIGNALLED = 128
"""A shell adds a signal's number to this."""


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    TIMED_OUT = 4
    INTERRUPTED = SIGNALLED + signal.SIGINT
    PIPE_CLOSED = SIGNALLED + signal.SIGPIPE


class TimedOut(Exception):
    """What the command waited for did not come about."""


_EXPECTED = (ConfigurationError, KubeError, TimedOut, BrokenPipeError, typer.Exit)


class ReportingGroup(TyperGroup):
    """Every command runs inside this. Any other exception is a bug, and keeps its traceback."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (*_EXPECTED, ExceptionGroup) as raised:
            errors = list(_leaves(raised))
            if not all(isinstance(each, _EXPECTED) for each in errors):
                raise
            raise typer.Exit(_report(errors[0])) from None


def _leaves(error: Exception) -> Iterator[Exception]:
    """A task group wraps what its tasks raise."""
    if isinstance(error, ExceptionGroup):
        for each in error.exceptions:
            yield from _leaves(each)
    else:
        yield error


def _report(error: Exception) -> int:
    if isinstance(error, typer.Exit):
        return error.exit_code
    if isinstance(error, BrokenPipeError):
        # Python flushes stdout as it exits, and would complain of the pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.PIPE_CLOSED
    # A file's faults come one a line. A server's message may hold anything.
    lines = str(error).split("\n") if isinstance(error, ConfigurationError) else [str(error)]
    cause = "the server refused the credentials: " if isinstance(error, Unauthorized) else ""
    typer.echo(f"error: {cause}" + "\n".join(map(escaped, lines)), err=True)
    if isinstance(error, TimedOut):
        return ExitCode.TIMED_OUT
    return ExitCode.UNREACHABLE if isinstance(error, Unreachable) else ExitCode.FAILED


# MERGED: Runs a command's coroutine so that SIGINT, SIGTERM and SIGHUP stop it cleanly.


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
