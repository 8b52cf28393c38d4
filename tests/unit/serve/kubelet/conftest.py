import pytest
import uvloop

from tests.unit.serve.kubelet.rig import Rig


def pytest_asyncio_loop_factories():
    """The command's loop, whose TLS is not Python's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def start(hold):
    return lambda **options: hold(Rig().running(**options))


@pytest.fixture
async def rig(start):
    return await start()
