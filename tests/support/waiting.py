"""Waiting for conditions, and for the end of a fixture."""

import asyncio
import inspect
import traceback
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from dispatcher.kube.errors import NotFound

_LONGEST_PAUSE_SECONDS = 0.2
_TESTS = Path(__file__).parents[1]


async def eventually(probe, satisfies=bool, *, timeout=30):
    """Calls `probe`, which may be async, until its value `satisfies`, and returns that value.

    A failed assertion or a NotFound means "not yet", and so does a field or an item that the test's
    own code finds missing. A probe that only asserts must return True.
    """
    __tracebackhide__ = True
    deadline = anyio.current_time() + timeout
    pause = 0.01
    while True:
        seen, failure = "no value", None
        try:
            value = probe()
            if inspect.isawaitable(value):
                value = await value
            seen = value
            if satisfies(value):
                return value
        except (AssertionError, NotFound) as error:
            failure = error
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            if not raised_in.is_relative_to(_TESTS):
                raise
            failure = error
        if anyio.current_time() >= deadline:
            cause = f"{failure}\n" if failure else ""
            error = AssertionError(f"not so after {timeout} s: {cause}last saw {_describe(seen)}")
            raise error.with_traceback(failure and failure.__traceback__)
        await anyio.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


def _describe(seen):
    """Objects' names and conditions come first, since a log may cut a long line."""
    found = seen if isinstance(seen, list) else [seen]
    summaries = [_summary(each) for each in found if isinstance(each, dict) and "metadata" in each]
    return "\n".join([*filter(None, ["; ".join(summaries)]), repr(seen)])


def _summary(obj):
    conditions = (obj.get("status") or {}).get("conditions") or ()
    true = [f"{c['type']}: {c.get('reason')}" for c in conditions if c.get("status") == "True"]
    return f"{obj['metadata'].get('name')} ({', '.join(true)})"


@asynccontextmanager
async def held(manager):
    """Enters and leaves an async context manager in a task of its own.

    A fixture's set-up and tear-down run in different tasks, which a task group does not allow.
    """
    entered = asyncio.get_running_loop().create_future()
    released = asyncio.Event()

    async def own():
        async with manager as value:
            entered.set_result(value)
            await released.wait()

    owner = asyncio.create_task(own())
    try:
        await asyncio.wait([entered, owner], return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            await owner
        yield entered.result()
    finally:
        released.set()
        if not entered.done():
            owner.cancel()
        await owner
