import asyncio

import pytest
import uvloop

from tests.unit.serve.kubelet.rig import Rig


def pytest_asyncio_loop_factories():
    """The command's loop, whose TLS is not Python's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
async def _deadline():
    """uvloop swallows the exception with which pytest-timeout would end a test."""

    def cancel_all():
        for task in asyncio.all_tasks():
            task.cancel()

    timer = asyncio.get_running_loop().call_later(30, cancel_all)
    yield
    timer.cancel()


@pytest.fixture
async def start(hold):
    return lambda **options: hold(Rig().running(**options))


@pytest.fixture
async def rig(start):
    return await start()
