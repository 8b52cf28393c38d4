"""The API stub, in the test's process and through the dispatcher's own client."""

import asyncio
from functools import partial

import pytest

from benchmarks.stub import objects, usual_path
from benchmarks.stub.api import Api
from benchmarks.stub.connection import Connection
from benchmarks.stub.control import Control
from benchmarks.stub.world import World
from dispatcher.kube.client import PAGE_SIZE, Client, Scope
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import Conflict
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api
from dispatcher.kueue.status import owned_status

KEY = objects.workload_key(0)


@pytest.fixture
async def world():
    return World(workers=2, slots=1, address="https://127.0.0.1", ca=b"")


@pytest.fixture
async def manager(world):
    protocol = partial(Connection, Api(world, Control(world)).answer)
    server = await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", 0)
    address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/manager"
    async with server, Client(RestConfig(address, Credentials(""))) as client:
        yield client


async def test_a_list_comes_in_pages_and_clones_are_distinct(world, manager):
    Control(world).seed("queued", PAGE_SIZE + 1)

    items, _ = await manager.list(api.WORKLOADS)

    assert len({*map(uid_of, items)}) == len({*map(version_of, items)}) == PAGE_SIZE + 1
    assert world.tally.requests == {("manager", "list", "workloads", 200): 2}


async def test_a_watch_catches_up_and_follows_its_selector(world, manager):
    Control(world).seed("queued", 1)
    _, version = await manager.list(api.WORKLOADS)
    for tier in ("other", "gold", "gold", "other"):
        await manager.patch(api.WORKLOADS, KEY, {"metadata": {"labels": {"tier": tier}}})

    watch = manager.watch(api.WORKLOADS, Scope(labels="tier=gold"), since=version, seconds=0)
    async with watch as events:
        seen = [event["type"] async for event in events]

    assert seen == ["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]


async def test_an_apply_is_conditional_and_drops_only_what_its_manager_owned(world, manager):
    Control(world).seed("reserved", 1)
    apply = partial(manager.apply, api.WORKLOADS, manager="kueue-admission", subresource="status")
    reserved = await manager.get(api.WORKLOADS, KEY)
    nomination = usual_path.nomination(reserved, "worker001")

    nominated = await apply(nomination)
    with pytest.raises(Conflict):
        await apply(nomination)
    checks = {"admissionChecks": reserved["status"]["admissionChecks"]}
    emptied = await apply(usual_path.nomination(nominated, "") | {"status": checks})

    assert owned_status(nominated, "kueue-admission") == nomination["status"]
    assert emptied["status"].keys() == {"admissionChecks", "conditions"}
    assert [each["type"] for each in emptied["status"]["conditions"]] == ["PodsReady"]
    assert world.tally.requests["manager", "patch", "workloads/status", 409] == 1
    assert world.tally.writes_for_old_jobs == 0
    world.tally.reset()
    await manager.patch(api.WORKLOADS, KEY, {"spec": {"priority": 1}})
    assert world.tally.writes_for_old_jobs == 1


async def test_a_mirror_waits_for_room_and_a_second_start_is_a_fault(world):
    control, worker = Control(world), world.workers[1]
    control.seed("running", 2)
    job, workload = world.manager.jobs.get(objects.job_key(0)), world.manager.workloads.get(KEY)
    job["spec"]["suspend"] = True

    with world.clock.hurried():
        worker.create(api.WORKLOADS, usual_path.mirror(workload, worker.name))
        worker.create(JOBS, usual_path.copy(job, workload, worker.name))
        assert not usual_path.holds(worker.workloads.get(KEY), "QuotaReserved")
        assert control.progress()["faults"] == []

        control.finish(worker=1, count=1)

    assert usual_path.holds(worker.workloads.get(KEY), "Admitted")
    assert control.progress()["faults"] == [
        "job 0 was started twice, on worker001 and on worker002"
    ]
