"""Keeping a plugin's faults to the one job that met them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import structlog

from dispatcher.placement.plugin import CycleState, PluginError
from dispatcher.placement.profile import Enabled
from dispatcher.placement.registry import describe
from dispatcher.placement.status import Code, Status
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

T = TypeVar("T")

REFUSALS = (Code.UNSCHEDULABLE, Code.UNSCHEDULABLE_AND_UNRESOLVABLE)


class PluginFailed(Exception):
    """A plugin whose `failurePolicy` is `Fail` has failed. The message names it."""


def active(plugins: Sequence[Enabled], state: CycleState) -> Iterator[Enabled]:
    return (each for each in plugins if each.name not in state.ignored)


@contextmanager
def guarded(enabled: Enabled, state: CycleState) -> Iterator[None]:
    """Apply the plugin's `failurePolicy` to whatever goes wrong in the block."""
    try:
        with enabled.meter:
            yield
    except Exception as error:
        log.debug("A plugin failed", plugin=enabled.name, **traceback())
        if not enabled.ignore_failure:
            raise PluginFailed(f"{enabled.name} failed: {describe(error)}") from error
        state.ignored[enabled.name] = describe(error)


def checked(enabled: Enabled, answer: object, *allowed: Code) -> Status | None:
    """`None` for success, or a status with an allowed code, whose reason names the plugin."""
    if answer is None:
        return None
    if not isinstance(answer, Status) or not isinstance(answer.reason, str):
        raise PluginError(f"returned a {type(answer).__name__} where a Status belongs")
    code = Code(answer.code)
    if code is Code.SUCCESS:
        return None
    if code is Code.ERROR:
        raise PluginError(answer.reason or "no reason given")
    if code not in allowed:
        raise PluginError(f"returned {code.name}, which has no meaning there")
    if not answer.timeout >= 0:  # written so as to catch NaN
        raise PluginError(f"asked to wait for {answer.timeout} seconds")
    return Status(code, f"{enabled.name}: {answer.reason or 'refused'}", answer.timeout)


def one_each(answers: Sequence[T], count: int) -> Sequence[T]:
    if isinstance(answers, Status):
        raise PluginError(answers.reason or "returned one Status for all clusters")
    if len(answers) != count:
        raise PluginError(f"gave {len(answers)} answers for {count} clusters")
    return answers
