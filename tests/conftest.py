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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The sandbox's tests mostly wait, so `make test` runs all others beside them."""
    for item in items:
        group = "sandbox" if "sandbox" in item.fixturenames else "others"
        item.add_marker(pytest.mark.xdist_group(group))
