"""How a command ends: a failure that a user can meet is one line on stderr and an exit code."""

import os
import signal
import sys
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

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
