"""A fence on a Namespace. Each worker's link records every request that the dispatcher sends it."""

import anyio
import orjson
import pytest

from dispatcher import with_adapters, with_dependencies, with_mode, with_placement
from dispatcher.controllers.workload import retries
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, NAMESPACES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from dispatcher_adapters import BatchJob
from tests.integration.test_dependencies import config_map, secret, submit
from tests.integration.test_doctor import consult, said
from tests.integration.test_simulate import simulate
from tests.support.dispatchers import COMMAND, config_file, dispatching, kubeconfig_file
from tests.support.fleet import Worker
from tests.support.outcomes import (
    change_cluster,
    check_saying,
    cluster_becomes,
    emptied,
    event_on,
    pod_uids,
    running_on,
    start_running,
)
from tests.support.running import cluster_of
from tests.support.waiting import eventually

JOBS_ONLY = with_adapters(BatchJob())
WITH_SECRETS = with_dependencies(secrets="OptIn")


@pytest.fixture
async def fleet(make_fleet, monkeypatch):
    """Only the worker in the US has room for a large job."""
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0.1)
    return await make_fleet(
        Worker("worker1", cpu="2", labels={"region": "eu"}),
        Worker("worker2", labels={"region": "us"}),
    )


async def fence(fleet, selector):
    patch = {"metadata": {"annotations": {names.CLUSTER_SELECTOR: selector}}}
    await fleet.manager.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), patch)


def requests_about_namespace(site):
    name = f"/namespaces/{site.namespace}"
    return [(r.method, r.path) for r in site.link.requests if name in r.path]


async def report(fleet, *arguments):
    files = "--kubeconfig", kubeconfig_file(fleet), "--config", config_file(fleet)
    done = await anyio.run_process([COMMAND, *arguments, *files, "-n", fleet.namespace, "-ojson"])
    return orjson.loads(done.stdout)


async def test_nothing_of_a_fenced_namespace_reaches_another_worker(fleet):
    eu, us = fleet.workers.values()
    await fence(fleet, "region!=us")
    sent = config_map(fleet, "settings"), secret(fleet, "password")
    await fleet.manager.apply(*sent)
    joined = await fleet.manager.find(api.MULTIKUEUE_CLUSTERS, cluster_of(us))
    await fleet.manager.client.delete(api.MULTIKUEUE_CLUSTERS, joined)
    to_all = with_placement(profiles=[{"strategy": "AllAtOnce"}])
    async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS, to_all):
        wishes = {names.PROPAGATE: "true", names.PREFERRED_CLUSTERS: us.name}
        job = await submit(fleet, *sent, annotations=wishes)
        insists = await submit(fleet, *sent, annotations=wishes | {names.CLUSTERS: us.name})
        assert await running_on(fleet, job) is eu
        await check_saying(fleet, insists, 'fence "region!=us"', "it has no MultiKueueCluster")

        await fleet.manager.apply(cluster_of(us) | {"spec": joined["spec"]})
        await cluster_becomes(fleet, us, "Active")
        await check_saying(fleet, insists, "it has no label region")
        await change_cluster(fleet, us, metadata={"labels": {"region": "us"}})
        await check_saying(fleet, insists, f'fence "region!=us" (1 cluster: {us.name})')
        await fleet.manager.evict(await fleet.manager.workload_of(job))
        assert await running_on(fleet, job, attempt=1) is eu

        await fence(fleet, "region=eu,")
        await check_saying(fleet, insists, "Held until", fleet.namespace, "is malformed")
        await fence(fleet, "region=mars")
        await check_saying(fleet, insists, '"region=mars", matches no worker')
        assert requests_about_namespace(us) == []

        await change_cluster(fleet, us, metadata={"labels": {"region": "mars"}})
        assert await running_on(fleet, insists) is us
        assert requests_about_namespace(us)


async def test_a_new_fence_moves_waiting_jobs_and_sends_a_running_one_nothing_more(fleet):
    eu, us = fleet.workers.values()
    settings, revoked = config_map(fleet, "settings"), config_map(fleet, "revoked")
    await fleet.manager.apply(settings, revoked)
    to_us = {names.PROPAGATE: "true", names.PREFERRED_CLUSTERS: us.name}
    async with dispatching(fleet, JOBS_ONLY):
        job = await submit(fleet, settings, revoked, annotations=to_us)
        assert await running_on(fleet, job) is us
        pods = await pod_uids(us, job)
        large = await fleet.submit(cpu="8", seconds=FOREVER)
        mirror = await us.wait_for(api.WORKLOADS, await fleet.manager.workload_of(large))

        await fence(fleet, "region=eu")

        await us.wait_until_gone(api.WORKLOADS, mirror)
        assert "spec.active" in await event_on(fleet, job, "OutsideFence")
        us.link.requests.clear()
        await fleet.manager.apply(config_map(fleet, "settings", "2"))
        await fleet.manager.client.patch(
            JOBS, ObjectKey.of(job), {"metadata": {"labels": {"a": "b"}}}
        )
        assert "fence" in await event_on(fleet, job, "EditNotApplied")
        await fleet.manager.client.delete(
            CONFIG_MAPS, await fleet.manager.find(CONFIG_MAPS, revoked)
        )
        await us.wait_until_gone(CONFIG_MAPS, revoked)
        await fleet.manager.apply(revoked)

        status = await report(fleet, "status")
        [explained] = (await report(fleet, "explain", f"job/{ObjectKey.of(job).name}"))["jobs"]
        [shown] = status["fences"]
        assert (shown["selector"], shown["workers"]) == ("region=eu", [eu.name])
        assert "OutsideFence" in {each["reason"] for each in status["jobs"]}
        assert (explained["reason"], explained["fence"]) == ("OutsideFence", shown)
        assert {r.method for r in us.link.requests if r.is_write} == {"DELETE"}
        assert await pod_uids(us, job) == pods

        workload = await fleet.manager.workload_of(job)
        await fleet.manager.set_active(workload, False)
        await fleet.manager.workload_of(job, lambda found: not Workload(found).has_quota)
        await fleet.manager.set_active(workload, True)
        assert await running_on(fleet, job, attempt=1) is eu
        await emptied(us)


async def test_a_fence_that_is_set_while_its_watch_is_broken_holds(fleet):
    eu, us = fleet.workers.values()
    link = fleet.manager.link
    async with dispatching(fleet, JOBS_ONLY):
        link.fail(500, matching=lambda request: request.path == "/api/v1/namespaces")
        link.requests.clear()
        link.drop_watches()
        await eventually(lambda: sum(r.status == 500 for r in link.requests) > 1)
        await fence(fleet, "region=eu")
        job = await fleet.submit(seconds=FOREVER, annotations={names.PREFERRED_CLUSTERS: us.name})
        await check_saying(fleet, job, "cannot watch namespaces")

        await link.heal()

        assert await running_on(fleet, job) is eu
        assert requests_about_namespace(us) == []


async def test_simulate_and_doctor_go_by_the_fence(fleet):
    eu, us = fleet.workers.values()
    await fence(fleet, "region=eu")
    [result] = await simulate(fleet, [fleet.manager.job()], "--config", config_file(fleet))
    assert result["placement"]["cluster"] == eu.name

    await fence(fleet, "region=mars")
    findings = await consult(fleet)
    assert f'Namespace {fleet.namespace}, "region=mars", matches no' in said(findings, "fences")
    assert requests_about_namespace(us) == []


@pytest.mark.usefixtures("real_kueue")
async def test_in_nominate_mode_a_new_fence_takes_a_nomination_back(fleet):
    _, us = fleet.workers.values()
    await fleet.restart_kueue(multikueue=True, dispatcher_name=f"{names.PREFIX}/dispatcher")
    async with dispatching(fleet, with_mode("Nominate")):
        await start_running(fleet, cpu="8")
        await start_running(fleet, cpu="2")
        job = await fleet.submit(annotations={names.CLUSTERS: us.name})
        mirror = await us.wait_for(api.WORKLOADS, await fleet.manager.workload_of(job))

        await fence(fleet, "region=eu")

        await us.wait_until_gone(api.WORKLOADS, mirror)
        workload = Workload(await check_saying(fleet, job, "outside the namespace's fence"))
        assert (workload.attempt, workload.nominations) == (1, ())
