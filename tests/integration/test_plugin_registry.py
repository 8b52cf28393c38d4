"""A Go plugin, which fits no ConfigMap, goes through a real registry that needs a password."""

import anyio
import pytest

from dispatcher import ConfigurationError, with_placement
from dispatcher.wasm.oci.artifact import digest_of
from tests.support import guests
from tests.support.dispatchers import COMMAND, dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, start_running
from tests.support.registry import docker_login, local_registry


@pytest.fixture
def module():
    return guests.example("go", "cost")


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with local_registry(tmp_path / "registry", password=True) as started:
        docker_login(tmp_path, started)
        yield started


async def test_a_pushed_plugin_places_a_job_even_once_its_registry_is_down(
    module, registry, make_fleet, tmp_path
):
    url, code = registry.url("plugins/cost:v1"), module.read_bytes()
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "Cheapest"}]}},
        "pluginConfig": [
            {"name": "Cheapest", "args": {"guestURL": url, "guestConfig": {"maxPrice": 2}}}
        ],
    }
    placement = with_placement(profiles=[profile], plugin_cache_dir=tmp_path / "cache")
    fleet = await make_fleet(
        Worker("worker1", labels={"price": "3"}), Worker("worker2", labels={"price": "1"})
    )

    async def places_a_job():
        async with dispatching(fleet, placement):
            job, site = await start_running(fleet)
            assert site is fleet.workers["worker2"]
            await check_saying(fleet, job, "Cheapest")

    assert len(code) > 3_000_000
    await anyio.run_process([COMMAND, "plugin", "push", module, url])

    stored = registry.stored(digest_of(code))
    stored.write_bytes(code.replace(b"maxPrice", b"minPrice"))
    refused = pytest.RaisesExc(ConfigurationError, match="its module has been altered")
    with pytest.RaisesGroup(refused):
        await places_a_job()

    stored.write_bytes(code)
    await places_a_job()

    registry.stop()
    await places_a_job()
