"""Runs a command, and ends it.

SIGINT, SIGTERM and SIGHUP cancel its work, which then cleans up. An expected failure becomes one
line on stderr and an exit code.
"""

import asyncio
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import typer
from typer.core import TyperGroup

from dispatcher.app.options import Options
from dispatcher.cli.flags import rest_config_of
from dispatcher.cli.output import note, say
from dispatcher.kube.errors import KubeError, Unauthorized, Unreachable
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.text import escaped

if TYPE_CHECKING:
    from dispatcher.kube.client import Client
    from dispatcher.tools.membership.changes import Progress, Side

T = TypeVar("T")

SIGNALLED = 128
"""By the shell's convention, a signal's exit code is this plus its number."""


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    UNREACHABLE = 3
    TIMED_OUT = 4
    INTERRUPTED = SIGNALLED + signal.SIGINT
    PIPE_CLOSED = SIGNALLED + signal.SIGPIPE


class TimedOut(Exception):
    """The command gave up waiting."""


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
    # Our own errors may list several faults, one a line. A server's line breaks are escaped.
    lines = str(error).split("\n") if isinstance(error, ConfigurationError) else [str(error)]
    cause = "the server refused the credentials: " if isinstance(error, Unauthorized) else ""
    typer.echo(f"error: {cause}" + "\n".join(map(escaped, lines)), err=True)
    if isinstance(error, TimedOut):
        return ExitCode.TIMED_OUT
    return ExitCode.UNREACHABLE if isinstance(error, Unreachable) else ExitCode.FAILED


def on_manager(options: Options, work: Callable[["Client"], Awaitable[T]]) -> T:
    """Connects to the manager, and returns the result of `work`. Exits if a signal stops it."""
    from dispatcher.kube.client import Client

    rest_config = rest_config_of("manager", options.kubeconfig, options.context)
    results: list[T] = []

    async def connected() -> None:
        await rest_config.credential_cache.get()  # signing in must not count against a deadline
        async with Client(rest_config) as manager:
            results.append(await work(manager))

    if stopped_by := run_until_signalled(connected):
        raise typer.Exit(SIGNALLED + stopped_by)
    return results[0]


def change_manager(
    options: Options, work: Callable[["Side", "Progress"], Awaitable[None]], dry_run: bool
) -> None:
    """Like `on_manager`, for a command that reports each change that it makes."""
    from dispatcher.tools.membership.changes import Progress, Side

    progress = Progress(say, note, dry_run)
    on_manager(options, lambda manager: work(Side("manager", manager), progress))


def run_until_signalled(work: Callable[[], Awaitable[object]]) -> signal.Signals | None:
    """Returns the signal that cancelled `work`, once it has cleaned up. Ignores later ones."""
    _raise_open_file_limit()
    return anyio.run(_cancel_on_signal, work, backend_options={"use_uvloop": True})


def _raise_open_file_limit() -> None:
    """As Go programs do. A container may start with 1,024, and each watch or stream takes some."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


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
    """Hides the fatal error that uvloop logs when TLS writes to a connection that we closed."""
    is_late_write = str(context.get("exception")).endswith("the handler is closed")
    if not (is_late_write and "protocol" in context):
        loop.default_exception_handler(context)
