"""Waiting for several things at once."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import anyio

T = TypeVar("T")


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
    """Acts on all at once. The first failure cancels the rest, and is raised as it is."""

    async def run(item: T) -> None:
        await act(item)

    try:
        async with anyio.create_task_group() as tasks:
            for item in items:
                tasks.start_soon(run, item)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
