from collections import Counter
from types import SimpleNamespace

import anyio
import pytest

from dispatcher.fleet.fleet import CONNECTING_AT_ONCE, LONGEST_CONNECT_SECONDS, Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.worker import Worker
from dispatcher.kube.cache import Cache
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Unauthorized
from dispatcher.kube.resources import ObjectKey
from dispatcher.settings.configuration import Configuration

pytestmark = pytest.mark.looptime

NAMES = [f"w{number:02}" for number in range(2 * CONNECTING_AT_ONCE + 1)]


@pytest.fixture
def clusters():
    cache = Cache()
    for name in NAMES:
        cache.record({"metadata": {"name": name, "uid": name, "resourceVersion": "1"}})
    return cache


@pytest.fixture
def connect(clusters, monkeypatch):
    """Runs a fleet whose workers fail after that many seconds, and tells when each began."""

    async def connect(seconds, meanwhile=lambda: None):
        began, zero = {}, anyio.current_time()

        async def run(worker):
            began[worker.name] = round(anyio.current_time() - zero, 1)
            await anyio.sleep(seconds)
            worker.mirrors.error = Unauthorized(401, "refused")
            worker.health_changed.emit()

        monkeypatch.setattr(Worker, "run", run)
        access = SimpleNamespace(
            configuration=Configuration(),
            secrets=Cache(),
            profiles=Cache(),
            rest_config=lambda _: RestConfig("https://worker.example"),
        )
        manager = ManagerCluster(None, access.configuration, ())
        manager.clusters.cache = clusters
        fleet = Fleet(manager, access, job_kinds=(), capacity_kinds=())
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(fleet.run)
            await anyio.sleep(0.1)
            meanwhile()
            await fleet.wait_until_settled()
            tasks.cancel_scope.cancel()
        return began

    return connect


@pytest.mark.parametrize(("seconds", "wait"), [(0.5, 0.5), (60, LONGEST_CONNECT_SECONDS)])
async def test_workers_connect_a_few_at_a_time_and_a_silent_one_holds_up_no_other(
    connect, seconds, wait
):
    began = await connect(seconds)

    assert Counter(began.values()) == {0: CONNECTING_AT_ONCE, wait: CONNECTING_AT_ONCE, 2 * wait: 1}


async def test_a_worker_that_is_removed_before_its_turn_is_never_connected(connect, clusters):
    began = await connect(0.5, lambda: clusters.record_deletion(clusters[ObjectKey("", NAMES[-1])]))

    assert list(began) == NAMES[:-1]
