"""The sandbox's servers, and the slices that tests take of it."""

import asyncio
import sys
from pathlib import Path

import anyio
import pytest

from dispatcher.kube.client import EVERYTHING
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS, NAMESPACES, SECRETS, ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox import SandboxError
from dispatcher.sandbox.kueue_standin.status import with_fields
from dispatcher.sandbox.manifests import FOREVER
from tests.support.fleet import Fleet, Worker

LISTENING = "0A"
LOOPBACK_IN_PROC = "0100007F"


@pytest.fixture
async def loop_of_a_fixture():
    return asyncio.get_running_loop()


def addresses_that_our_children_listen_on():
    lists = Path("/proc/self/task").glob("*/children")
    children = [pid for each in lists for pid in each.read_text().split()]
    held = {str(fd.resolve().name) for pid in children for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in held]


async def test_fixtures_and_tests_share_the_sandboxs_loop(sandbox, loop_of_a_fixture):
    assert asyncio.get_running_loop() is loop_of_a_fixture
    assert await sandbox.manager.client.serves(api.WORKLOADS)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_listener_is_on_loopback(sandbox):
    addresses = addresses_that_our_children_listen_on()

    assert len(addresses) > len(sandbox.clusters)
    assert {address.partition(":")[0] for address in addresses} == {LOOPBACK_IN_PROC}


async def test_the_kubeconfig_has_a_context_for_each_cluster(sandbox, fleet, kubectl):
    async def namespaces(*options):
        command = [kubectl, "--kubeconfig", sandbox.kubeconfig, *options, "get", "namespaces"]
        return (await anyio.run_process([*command, "--cache-dir", sandbox.folder])).stdout.decode()

    assert fleet.secrets_namespace in await namespaces()
    on_worker = await namespaces("--context", "worker1")
    assert fleet.namespace in on_worker
    assert fleet.secrets_namespace not in on_worker


async def test_a_restarted_server_has_its_objects_and_runs_jobs(make_fleet):
    worker = (await make_fleet(Worker("worker5"))).workers["worker5"]
    before = await worker.submit(seconds=FOREVER)

    await worker.cluster.stop_server()
    with pytest.raises(Unreachable):
        await worker.find(JOBS, before)
    await worker.cluster.start_server()

    assert uid_of(await worker.find(JOBS, before)) == uid_of(before)
    await worker.wait_for(JOBS, await worker.submit(seconds=0), "Complete")


async def test_no_watch_resumes_from_before_a_compaction(sandbox):
    client = sandbox.manager.client
    version = (await client.list(NAMESPACES)).version

    await sandbox.compact_etcd()

    async with client.watch(NAMESPACES, EVERYTHING, since=version, seconds=10) as events:
        assert [event["object"].get("code") async for event in events] == [410]


async def test_a_slice_leaves_nothing_for_a_later_dispatcher(sandbox):
    async with Fleet.carve(sandbox, Worker("worker1"), extra_checks=1) as fleet:
        await fleet.manager.workload_of(await fleet.submit())
        worker = fleet.workers["worker1"]
        await worker.workload_of(await worker.submit(seconds=FOREVER), "Admitted")

    for site in fleet.sites:
        for resource in (
            JOBS,
            SECRETS,
            api.WORKLOADS,
            api.LOCAL_QUEUES,
            api.CLUSTER_QUEUES,
            api.ADMISSION_CHECKS,
            api.MULTIKUEUE_CONFIGS,
            api.MULTIKUEUE_CLUSTERS,
        ):
            keys = map(ObjectKey.of, (await site.client.list(resource)).items)
            assert [key for key in keys if fleet.name in str(key)] == []


@pytest.mark.usefixtures("real_kueue")
async def test_stock_multikueue_can_be_switched_on(fleet):
    await fleet.restart_kueue(multikueue=True)

    job = await fleet.submit(seconds=0)

    await fleet.manager.wait_for(JOBS, job, "Complete")
    assert any(request.is_write for request in (await fleet.worker_of(job)).link.requests)


@pytest.mark.usefixtures("real_kueue")
async def test_stock_multikueue_can_follow_an_external_dispatcher(fleet):
    await fleet.restart_kueue(multikueue=True, dispatcher_name="tests.example/dispatcher")
    job, chosen = await fleet.submit(seconds=FOREVER), fleet.workers["worker2"]
    workload = await fleet.manager.workload_of(job, "QuotaReserved")

    await fleet.manager.write_status(
        workload, lambda newest: with_fields(newest, nominatedClusterNames=[chosen.name])
    )

    assert await fleet.worker_of(job) is chosen
    assert not any(request.is_write for request in fleet.workers["worker1"].link.requests)


async def test_the_stand_in_says_that_it_has_no_multikueue(sandbox):
    if sandbox.has_real_kueue:
        pytest.skip("is about the stand-in")
    with pytest.raises(SandboxError, match="KUEUE_BIN"):
        await sandbox.restart_kueue(multikueue=True)
