from contextlib import AsyncExitStack

import pytest

from tests.support.waiting import held


@pytest.fixture
async def hold():
    """`value = await hold(manager)` stays inside an async context manager until the test ends.

    They are left in reverse order, so what is held last ends first.
    """
    async with AsyncExitStack() as stack:
        yield lambda manager: stack.enter_async_context(held(manager))
