"""The link that other tests break."""

import anyio
import pytest

from dispatcher.kube.client import EVERYTHING, Client
from dispatcher.kube.errors import ApiError, Forbidden, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, ObjectKey
from dispatcher.sandbox.resources import new
from tests.support.link import Link
from tests.support.manifests import rule
from tests.support.waiting import eventually

DEFAULT = ObjectKey("", "default")


@pytest.fixture
async def link(sandbox, hold):
    return await hold(Link(sandbox, sandbox.manager))


@pytest.fixture
async def client(link, hold):
    return await hold(Client(link.rest_config))


@pytest.fixture
async def config_map(sandbox):
    obj = new(CONFIG_MAPS, "link", "default")
    yield obj
    if found := await sandbox.manager.client.find(CONFIG_MAPS, ObjectKey.of(obj)):
        await sandbox.manager.client.delete(CONFIG_MAPS, found)


async def test_requests_are_recorded_and_made_as_the_caller(sandbox, link):
    account = ObjectKey("default", "link-reader")
    reader = await sandbox.manager.service_account(account, [rule(NAMESPACES, "get")])

    async with Client(link.route(reader).rest_config) as client:
        await client.get(NAMESPACES, DEFAULT)
        with pytest.raises(Forbidden, match="link-reader"):
            await client.list(SECRETS)

    assert [(each.method, each.path, each.status) for each in link.requests] == [
        ("GET", "/api/v1/namespaces/default", 200),
        ("GET", "/api/v1/secrets", 403),
    ]


async def test_a_cut_link_refuses_until_healed(link, client):
    await client.get(NAMESPACES, DEFAULT)

    link.cut()
    with pytest.raises(Unreachable):
        await client.get(NAMESPACES, DEFAULT)

    await link.heal()
    assert await client.get(NAMESPACES, DEFAULT)


async def test_a_hung_link_answers_nothing_and_freezes_watches(sandbox, link, client, config_map):
    informer = Informer(CONFIG_MAPS)
    async with anyio.create_task_group() as tasks, Client(link.rest_config, timeout=0.5) as hasty:
        tasks.start_soon(informer.run, client)
        await informer.wait_until_healthy()

        link.hang()
        await sandbox.manager.apply(config_map)
        with pytest.raises(Unreachable, match="in time"):
            await hasty.get(NAMESPACES, DEFAULT)
        assert ObjectKey.of(config_map) not in informer.cache

        await link.heal()
        await eventually(lambda: ObjectKey.of(config_map) in informer.cache)
        assert sum(each.is_watch for each in link.requests) == 1
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("end", [Link.drop_watches, Link.cut])
async def test_open_watches_can_be_dropped(link, client, end):
    listing = await client.list(NAMESPACES)
    async with client.watch(NAMESPACES, EVERYTHING, since=listing.version, seconds=60) as events:
        assert link.open_watches == 1
        end(link)
        with pytest.raises(Unreachable):
            [event async for event in events]


async def test_the_same_seed_fails_the_same_requests(link, client):
    for _ in range(2):
        link.fail(429, share=0.5, seed=1, times=3)
        for _ in range(6):
            await client.get(NAMESPACES, DEFAULT)
        await link.heal()

    statuses = [each.status for each in link.requests]
    assert statuses[:9] == statuses[9:]
    assert statuses.count(429) == 6


@pytest.mark.parametrize("lands", [True, False])
async def test_a_failed_write_lands_only_if_told_to(link, client, config_map, lands):
    link.fail(500, matching=lambda request: request.is_write, lands=lands)

    with pytest.raises(ApiError) as failure:
        await client.create(CONFIG_MAPS, config_map)

    assert failure.value.code == 500
    assert bool(await client.find(CONFIG_MAPS, ObjectKey.of(config_map))) == lands
