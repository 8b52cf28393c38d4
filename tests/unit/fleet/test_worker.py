"""A worker's connection when its credentials or its role change, in virtual time."""

from contextlib import asynccontextmanager
from functools import partial, partialmethod
from unittest.mock import AsyncMock

import anyio
import pytest

from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.discovery import Discovery
from dispatcher.kube.errors import error_from
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api

pytestmark = pytest.mark.looptime

CACHED_SECONDS = 10  # for so long, a real server still accepts a revoked token


class Server:
    """An idle one. Like a real one, it checks a token only when a request begins."""

    def __init__(self):
        self.users = {"old": "dispatcher", "new": "dispatcher", "anothers": "another"}
        self.clusters = {}
        self.hides_namespace = False
        self.requests = []

    async def _accept(self, client, verb):
        await anyio.sleep(0.01)
        token = (await client.rest_config.credential_cache.get()).token
        self.requests.append((verb, token))
        client._transport._report("GET", 200 if token in self.users else 401, 0)
        if token not in self.users:
            raise error_from({"code": 401})
        return token

    async def get(self, client, _kind, _key):
        token = await self._accept(client, "get")
        if self.hides_namespace:
            raise error_from({"code": 403})
        return {"metadata": {"uid": self.clusters.get(token, "usual")}}

    async def create(self, client, _kind, _review):
        token = await self._accept(client, "create")
        return {"status": {"userInfo": {"username": self.users[token]}}}

    async def list_pages(self, client, _kind, _scope, begin, _take, **_):
        await self._accept(client, "list")
        begin()
        return "1"

    @asynccontextmanager
    async def watch(self, client, *_, seconds, **__):
        async def events():
            yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}
            await anyio.sleep(seconds)

        await self._accept(client, "watch")
        yield events()


@pytest.fixture
def server(monkeypatch):
    made = Server()
    for verb in "get", "create", "list_pages", "watch":
        monkeypatch.setattr(Client, verb, partialmethod(partial(getattr(made, verb))))
    monkeypatch.setattr(Discovery, "require", AsyncMock())
    return made


def with_token(token):
    return RestConfig("https://oslo", Credentials(token))


@asynccontextmanager
async def connected():
    queues = api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS, api.COHORTS
    worker = Worker("oslo", "origin", {JOBS: None}, queues, {})
    worker.use(with_token("old"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(worker.run)
        await anyio.sleep(1)
        assert worker.is_connected
        yield worker
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("idle_for", range(0, 300, 37))
async def test_an_idle_worker_is_unusable_within_a_minute_of_a_revocation(server, idle_for):
    async with connected() as worker:
        await anyio.sleep(idle_for)
        del server.users["old"]
        await anyio.sleep(60 - CACHED_SECONDS)
        assert worker.problem.reason == "Unauthorized"

        worker.use(with_token("new"))
        await anyio.sleep(1)
        assert worker.is_connected


async def test_the_same_users_new_token_costs_no_list_and_no_change_of_health(server):
    async with connected() as worker:
        changes = []
        worker.health_changed.connect(lambda: changes.append(worker.is_connected))
        server.requests.clear()

        worker.use(with_token("new"))
        await anyio.sleep(1)
        assert {verb for verb, _ in server.requests} == {"get", "create"}
        server.requests.clear()
        await anyio.sleep(300)

        assert set(server.requests) == {("watch", "new"), ("get", "new")}
        assert not changes


async def test_another_user_lists_again(server):
    async with connected() as worker:
        worker.use(with_token("anothers"))
        await anyio.sleep(1)

        assert ("list", "anothers") in server.requests


@pytest.mark.parametrize(("token", "reason"), [("wrong", "Unauthorized"), ("new", "WrongCluster")])
async def test_a_token_that_fails_or_leads_elsewhere_is_reported_at_once(server, token, reason):
    server.clusters["new"] = "another"
    async with connected() as worker:
        worker.use(with_token(token))
        await anyio.sleep(1)

        assert worker.problem.reason == reason


async def test_another_fault_in_the_same_words_is_announced(server, monkeypatch):
    async with connected() as worker:
        reasons = []
        worker.health_changed.connect(lambda: reasons.append(getattr(worker.problem, "reason", "")))
        for code in 401, 502:
            fault = error_from({"code": code, "message": "no"})
            monkeypatch.setattr(Client, "get", AsyncMock(side_effect=fault))
            if code == 401:
                worker.reconnect()
            await anyio.sleep(30)

        assert reasons[-1] == "ClientConnectionFailed"


async def test_a_role_that_comes_to_show_the_clusters_uid_is_noticed(server):
    server.hides_namespace = True
    async with connected() as worker:
        server.hides_namespace = False
        assert not worker.verifier.known.cluster
        await anyio.sleep(360)

        assert worker.verifier.known.cluster == "usual"
