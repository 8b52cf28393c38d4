import asyncio
import os
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from tests.unit.kube.credentials import Authority


@pytest.fixture
async def serve():
    """Starts a server on loopback that answers everything with one handler, and gives its URL."""
    async with AsyncExitStack() as stack:

        async def start(handler, tls=None):
            server = web.Server(handler, handler_cancellation=True)
            runner = web.ServerRunner(server, shutdown_timeout=0.01)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=512).start()
            return f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"

        yield start


@pytest.fixture
async def no_leaked_tasks():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()


@pytest.fixture(scope="session")
def authority():
    return Authority()


@pytest.fixture
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [*os.environ]:
        if name.upper().endswith("_PROXY") or name.startswith(("KUBECONFIG", "KUBERNETES_")):
            monkeypatch.delenv(name)
