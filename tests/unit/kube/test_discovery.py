import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from dispatcher.kube.discovery import POLL_SECONDS, Discovery
from dispatcher.kube.errors import Garbled, NotFound, NotServed, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import Resource
from tests.unit.kube.objects import running, thing

pytestmark = [pytest.mark.looptime, pytest.mark.usefixtures("no_leaked_tasks")]

CACTUS = Resource("plants.example", "v1", "Cactus", "")
FERN = Resource("plants.example", "v1", "Fern", "ferns")


class Server:
    """A transport in virtual time."""

    def __init__(self):
        self.documents, self.requests = {"/apis": {"groups": []}}, []

    def serve(self, **kinds):
        self.documents["/apis"] = {"groups": [{"versions": [{"groupVersion": FERN.api_version}]}]}
        names = [(f"{plural}{end}", kinds[plural]) for end in ("/status", "") for plural in kinds]
        self.documents[FERN.root] = {"resources": [{"name": n, "kind": k} for n, k in names]}

    async def request(self, _method, path):
        self.requests.append(path)
        await asyncio.sleep(0.01)
        answer = self.documents.get(path, NotFound(404, "absent"))
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def discovery(server):
    return Discovery("https://server", server)


async def test_many_absent_kinds_share_one_poll_and_are_never_listed(server, discovery):
    kinds = [Resource(f"g{n}.example", "v1", "Thing", "things") for n in range(16)]
    informers = [Informer(kind, may_be_absent=True) for kind in kinds]
    informers[0].cache.record(thing("left over", 1))
    async with AsyncExitStack() as stack:
        for informer in informers:
            await stack.enter_async_context(
                running(informer.run(SimpleNamespace(discovery=discovery)))
            )
        await asyncio.sleep(10 * POLL_SECONDS)

    assert set(server.requests) == {"/apis"}
    assert 10 <= len(server.requests) <= 11
    assert all(informer.is_absent and not informer.cache for informer in informers)


async def test_a_kind_that_joins_its_group_after_an_outage_is_seen_in_one_poll(server, discovery):
    server.documents["/apis"] = Unreachable("down")
    async with running(discovery.wait_until_served(FERN)) as waiting:
        await asyncio.sleep(2 * POLL_SECONDS)
        server.serve(cacti="Cactus")
        await asyncio.sleep(2 * POLL_SECONDS)
        assert not waiting.done()

        server.serve(cacti="Cactus", ferns="Fern")

        await asyncio.wait_for(waiting, POLL_SECONDS + 1)


async def test_a_plural_is_looked_up_once_and_is_never_a_subresources(server, discovery):
    with pytest.raises(NotServed, match=r"does not serve Cactus\.plants\.example v1"):
        await discovery.resolve(CACTUS)
    server.serve(cacti="Cactus")

    plurals = [(await discovery.resolve(kind)).plural for kind in (CACTUS, CACTUS, FERN)]

    assert plurals == ["cacti", "cacti", "ferns"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("groups", [7, ["a"], [{}], [{"versions": None}]])
async def test_nonsense_is_not_taken_for_absence(server, discovery, groups):
    server.documents["/apis"] = {"groups": groups}

    with pytest.raises(Garbled):
        await discovery.require(FERN)


async def test_a_kind_is_not_polled_for_while_the_one_that_needs_it_is_absent(server, discovery):
    on_manager = Informer(FERN)
    on_manager.error = NotServed(404, "absent")
    on_worker = Informer(FERN, may_be_absent=True, needed_for=on_manager)
    async with running(on_worker.run(SimpleNamespace(discovery=discovery))):
        await asyncio.sleep(10 * POLL_SECONDS)
        assert (on_worker.is_absent, len(server.requests)) == (True, 1)

        on_manager.error = None
        on_manager.health_changed.emit()
        await asyncio.sleep(1)
        assert len(server.requests) >= 2
        await asyncio.sleep(10 * POLL_SECONDS)
        assert len(server.requests) >= 12


async def test_short_names_are_those_of_the_kind_and_cost_one_request(server, discovery):
    entries = [{"kind": "Fern", "shortNames": ["fn"]}, {"kind": "Cactus"}]
    server.documents[FERN.root] = {"resources": entries}

    assert [await discovery.short_names(kind) for kind in (FERN, CACTUS)] == [["fn"], []]
    assert server.requests == [FERN.root]
