"""When a worker counts as silent: a real fleet, in virtual time, on a network that is made up."""

import math
from contextlib import asynccontextmanager
from functools import partial, partialmethod
from types import SimpleNamespace
from unittest.mock import AsyncMock

import anyio
import pytest

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.discovery import Discovery
from dispatcher.kube.errors import Unreachable, Untrusted, error_from
from dispatcher.settings.configuration import Configuration

pytestmark = pytest.mark.looptime

CUT = Unreachable("cannot connect")
LONG = 300


class Network:
    """`faults` has what each server raises. Watches of those that are `frozen` notice nothing."""

    def __init__(self):
        self.faults = {}
        self.slow = set()
        self.frozen = set()
        self.dropping = set()

    async def reach(self, client):
        await anyio.sleep(30 if client.server in self.dropping else 0.01)
        if fault := self.faults.get(client.server):
            raise fault

    async def serves(self, client, _kind):
        await self.reach(client)
        return True

    async def get(self, client, _kind, _key):
        await self.reach(client)
        if client.server in self.slow:
            raise Unreachable("did not answer in time")
        return {"metadata": {"uid": client.server}}

    async def list_pages(self, client, _kind, _scope, begin, _take, **_):
        await self.reach(client)
        begin()
        return "1"

    @asynccontextmanager
    async def watch(self, client, *_, **__):
        await self.reach(client)
        yield self._events(client)

    async def _events(self, client):
        while client.server not in {*self.faults, *self.slow} - self.frozen:
            yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}
            await anyio.sleep(1)


@pytest.fixture
def network(monkeypatch):
    made = Network()
    for verb in "serves", "get", "list_pages", "watch":
        monkeypatch.setattr(Client, verb, partialmethod(partial(getattr(made, verb))))
    monkeypatch.setattr(Discovery, "require", AsyncMock())
    return made


@asynccontextmanager
async def connected_fleet():
    configuration = Configuration()
    manager = ManagerCluster(Client(RestConfig("manager")), configuration, ())
    manager.clusters.healthy = True
    for name in "ab":
        spec = {"clusterSource": {"kubeConfig": {"location": name}}}
        metadata = {"name": name, "uid": name, "resourceVersion": "1"}
        manager.clusters.cache.record({"metadata": metadata, "spec": spec})
    access = SimpleNamespace(
        configuration=configuration,
        secrets=Cache(),
        profiles=Cache(),
        rest_config=lambda source: RestConfig(source.location),
    )
    fleet = Fleet(manager, access, job_kinds=(), capacity_kinds=())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(fleet.run)
        await anyio.sleep(1)
        assert fleet.outage("a", None) is fleet.outage("b", None) is None
        yield fleet
        tasks.cancel_scope.cancel()


def silent_for(fleet, cluster):
    outage = fleet.outage(cluster, None)
    return anyio.current_time() - outage.silent_since if outage else -math.inf


def longest_silence_beside_a_connected_worker(fleet, cluster, other):
    """A list that keeps the greatest value that a decision could have read."""
    longest = [-math.inf]

    def look(_):
        if fleet.workers[other].is_connected:
            longest[0] = max(longest[0], silent_for(fleet, cluster))

    fleet.worker_changed.connect(look)
    return longest


@pytest.mark.parametrize(
    ("fault", "reason", "is_silent"),
    [
        (CUT, "ClientConnectionFailed", True),
        (error_from({"code": 502}), "ClientConnectionFailed", True),
        (error_from({"code": 503}), "ClientConnectionFailed", True),
        (error_from({"code": 401}), "Unauthorized", False),
        (error_from({"code": 403}), "Forbidden", False),
        (error_from({"code": 429}), "ServerNotReady", False),
        (error_from({"code": 500}), "ServerNotReady", False),
        (Untrusted("another authority"), "UntrustedCertificate", False),
    ],
)
async def test_only_a_worker_whose_own_server_does_not_answer_is_silent(
    network, fault, reason, is_silent
):
    async with connected_fleet() as fleet:
        network.faults["a"] = fault
        await anyio.sleep(100)

        assert fleet.outage("a", None).reason == reason
        assert silent_for(fleet, "a") == (pytest.approx(100, abs=3) if is_silent else -math.inf)


async def test_a_worker_that_is_too_slow_to_be_read_is_not_silent(network):
    async with connected_fleet() as fleet:
        network.slow.add("a")
        await anyio.sleep(100)

        assert fleet.outage("a", None).reason == "ServerNotReady"
        assert silent_for(fleet, "a") == -math.inf


async def test_the_time_when_all_were_cut_off_does_not_count_against_the_last_to_return(network):
    async with connected_fleet() as fleet:
        network.faults = {"a": CUT, "b": CUT}
        await anyio.sleep(LONG)
        longest = longest_silence_beside_a_connected_worker(fleet, "b", "a")

        del network.faults["a"]
        await anyio.sleep(15)

        assert longest[0] < 2
        assert 0 < silent_for(fleet, "b") < 16


async def test_a_worker_that_only_seems_connected_is_no_reason_to_give_another_up(network):
    async with connected_fleet() as fleet:
        longest = longest_silence_beside_a_connected_worker(fleet, "b", "a")
        network.frozen.add("a")
        network.faults = {"a": CUT, "b": CUT}
        await anyio.sleep(100)

        assert not fleet.workers["a"].is_connected
        assert longest[0] == -math.inf


async def test_no_worker_is_silent_while_the_manager_is_out_of_reach(network):
    async with connected_fleet() as fleet:
        network.faults["a"] = CUT
        await anyio.sleep(100)
        network.faults["manager"] = CUT
        await anyio.sleep(LONG)
        assert silent_for(fleet, "a") == -math.inf

        del network.faults["manager"]
        await anyio.sleep(4)

        assert 95 < silent_for(fleet, "a") < 115


async def test_after_a_pause_a_silent_worker_is_tried_before_anything_is_concluded(
    network, monkeypatch
):
    async with connected_fleet() as fleet:
        network.faults["a"] = CUT
        await anyio.sleep(100)
        assert silent_for(fleet, "a") > 0

        clock = anyio.current_time
        monkeypatch.setattr("dispatcher.fleet.liveness.anyio.current_time", lambda: clock() + LONG)

        assert silent_for(fleet, "a") == -math.inf
        await anyio.sleep(3)
        assert 95 < silent_for(fleet, "a") < 105


async def test_a_worker_that_comes_and_goes_does_not_keep_another_from_being_lost(network):
    async with connected_fleet() as fleet:
        network.faults["a"] = CUT
        for _ in range(5):
            network.faults["b"] = CUT
            await anyio.sleep(5)
            del network.faults["b"]
            await anyio.sleep(55)

        assert silent_for(fleet, "a") > 250


async def test_nor_does_one_that_often_answers_with_errors_while_the_other_drops_packets(network):
    async with connected_fleet() as fleet:
        network.faults["a"] = CUT
        network.dropping.add("a")
        for _ in range(12):
            await anyio.sleep(23)
            network.faults["b"] = error_from({"code": 500})
            await anyio.sleep(2)
            del network.faults["b"]

        assert silent_for(fleet, "a") > 100
