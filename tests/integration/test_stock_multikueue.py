"""Living with stock MultiKueue: taking over from it, beside it, and under it."""

from contextlib import asynccontextmanager

import pytest
import yaml

from dispatcher import with_config, with_mode, with_retain_finished
from dispatcher.fleet.outage import report_type
from dispatcher.kube.meta import labels_of, status_of
from dispatcher.kube.resources import JOBS, NODES, ObjectKey, Resource
from dispatcher.kube.rest import USER_AGENT
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import API_VERSION, KIND
from tests.support.dispatchers import Command, dispatching, kubeconfig_file, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import (
    claim_of,
    completes,
    emptied,
    pod_uids,
    running_on,
    start_running,
)
from tests.support.roles import grant
from tests.support.waiting import eventually
from tests.support.webhook import Serving

pytestmark = pytest.mark.usefixtures("real_kueue")

TOPOLOGIES = Resource(api.GROUP, api.VERSION, "Topology", "topologies")


async def test_stock_is_swapped_for_the_dispatcher_and_back_and_no_job_restarts(
    make_fleet, tmp_path
):
    """The steps of docs/migrating.md. No Job sets `managedBy` itself."""
    fleet = await make_fleet(Worker("worker1", cpu="1"), Worker("worker2", cpu="1"))
    serving, started = Serving(fleet, tmp_path), {}
    kueues = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": fleet.secrets_namespace,
        "integrations": {"frameworks": ["batch/job"]},
    }
    ours = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "retainFinished": "0s",
        "webhook": {"bindAddress": serving.address, "certDir": str(serving.folder)},
    }

    @asynccontextmanager
    async def dispatcher(*flags):
        paths = [write_file(fleet, yaml.safe_dump(each)) for each in (kueues, ours)]
        files = [f"--config={path}" for path in paths]
        # While only the webhook runs, the workers' Secrets are MultiKueue's.
        role = await grant(fleet, *map(with_config, paths), on_workers=not flags)
        kubeconfig = f"--kubeconfig={kubeconfig_file(fleet, role)}"
        async with Command.start("run", *files, kubeconfig, *flags) as command:
            await command.says("Ready")
            yield
            command.process.terminate()
            assert await command.exit_status() == 0

    async def submit():
        job = await fleet.submit(seconds=FOREVER, managed_by=None)
        assert job["spec"]["managedBy"] == api.MULTIKUEUE
        return job

    async def note_start(job):
        site = await running_on(fleet, job)
        started[ObjectKey.of(job)] = site, await pod_uids(site, job)

    async def next_to_start(*jobs):
        async def newly_active():
            live = [
                await fleet.manager.find(JOBS, j) for j in jobs if ObjectKey.of(j) not in started
            ]
            return next((job for job in live if job["status"].get("active")), None)

        job = await eventually(newly_active)
        await note_start(job)
        return job

    async def finish_undisturbed(job):
        site, pods = started[ObjectKey.of(job)]
        assert await pod_uids(site, job) == pods
        await completes(fleet, site, job)
        assert Workload(await fleet.manager.workload_of(job, "Finished")).attempt == 0

    async def submit_waiting():
        job = await submit()
        await fleet.manager.workload_of(job, lambda found: Workload(found).nominations)
        return job

    await fleet.restart_kueue(multikueue=True)
    await fleet.manager.wait_for(api.LOCAL_QUEUES, queue_of(fleet), "Active")
    throughout, stock_to_us = await submit(), await submit()
    await note_start(throughout)
    await note_start(stock_to_us)
    us_to_stock = await submit_waiting()

    async with dispatcher("--webhook-only"):
        await serving.register()
        await fleet.restart_kueue(multikueue=False)
        in_the_first_gap = await submit()
    async with dispatcher():
        await finish_undisturbed(stock_to_us)
        await finish_undisturbed(await next_to_start(us_to_stock, in_the_first_gap))
        us_to_stock = await next_to_start(us_to_stock, in_the_first_gap)
        assert claim_of(await fleet.manager.workload_of(throughout)).stands
        waiting = await submit_waiting()

    async with dispatcher("--webhook-only"):
        in_the_second_gap = await submit()
        await fleet.restart_kueue(multikueue=True)
        await serving.unregister()
    await finish_undisturbed(us_to_stock)
    for workload in await fleet.manager.list(api.WORKLOADS):
        nudge = {"metadata": {"annotations": {"migrated": "true"}}}
        await fleet.manager.client.patch(api.WORKLOADS, ObjectKey.of(workload), nudge)
    for _ in range(2):
        await finish_undisturbed(await next_to_start(waiting, in_the_second_gap))
    await finish_undisturbed(throughout)
    await emptied(*fleet.workers.values())


def queue_of(fleet):
    return new(api.LOCAL_QUEUES, fleet.queue, fleet.namespace)


async def test_in_nominate_mode_we_place_and_stock_mirrors(make_fleet):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), Worker("worker3"))
    wanted = fleet.workers["worker2"]
    await fleet.restart_kueue(multikueue=True, dispatcher_name=f"{names.PREFIX}/dispatcher")
    async with dispatching(fleet, with_mode("Nominate")):
        job, site = await start_running(fleet, annotations={names.CLUSTERS: wanted.name})

        assert site is wanted
        assert Stamp.on(await site.find(JOBS, job)) is None

        await fleet.manager.evict(await fleet.manager.workload_of(job))

        assert await running_on(fleet, job, attempt=1) is wanted
        await completes(fleet, wanted, job)
        await emptied(*fleet.workers.values())

    ours = [r for r in fleet.manager.link.requests if r.is_write and "review" not in r.path]
    assert {r.path.split("/")[-3] for r in ours if not (r.is_event or r.is_heartbeat)} == {
        "workloads"
    }


async def test_beside_stock_each_dispatches_its_own_queue_to_one_worker(make_fleet):
    stocks = await make_fleet(Worker("worker1"))
    ours = await make_fleet(Worker("worker1"), controller_name="acme.example/dispatcher")
    await stocks.restart_kueue(multikueue=True)
    async with dispatching(ours, with_retain_finished(0)):
        their_job, their_site = await start_running(stocks, managed_by=None)
        our_job, our_site = await start_running(ours)

        assert labels_of(await their_site.find(JOBS, their_job))[api.ORIGIN] == "multikueue"
        assert labels_of(await our_site.find(JOBS, our_job))[api.ORIGIN] != "multikueue"
        await completes(stocks, their_site, their_job)
        await completes(ours, our_site, our_job)
        await emptied(their_site, our_site)

    writes = [r.path for site in ours.sites for r in site.link.requests if r.is_write]
    assert not [path for path in writes if stocks.name in path]
    cluster = await ours.manager.client.get(api.MULTIKUEUE_CLUSTERS, ObjectKey("", our_site.name))
    managed = [e for e in cluster["metadata"]["managedFields"] if e["manager"] == USER_AGENT]
    conditions = [each["fieldsV1"].get("f:status", {}).get("f:conditions", ()) for each in managed]
    assert {key for each in conditions for key in each} - {"."} == {
        f'k:{{"type":"{report_type("acme.example/dispatcher")}"}}'
    }


async def test_a_delayed_topology_request_is_met_by_the_workers_assignment(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    rack, pool = "tests.example/rack", {"tests.example/pool": fleet.name}
    node = new(NODES, fleet.name)
    node["metadata"]["labels"] = {**pool, rack: "r1"}
    await site.apply(node)
    room = {"cpu": "8", "memory": "32Gi", "pods": "10"}
    ready = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    await site.client.patch(NODES, ObjectKey.of(node), {"spec": {"taints": None}})
    await site.client.patch(NODES, ObjectKey.of(node), {"status": ready}, subresource="status")
    for each in fleet.sites:
        await each.apply(
            new(TOPOLOGIES, fleet.name, spec={"levels": [{"nodeLabel": rack}]}),
            new(
                api.RESOURCE_FLAVORS,
                fleet.name,
                spec={"nodeLabels": pool, "topologyName": fleet.name},
            ),
        )
    manifest = fleet.manager.job(seconds=FOREVER)
    manifest["spec"]["template"]["metadata"]["annotations"][
        f"{api.GROUP}/podset-required-topology"
    ] = rack
    async with dispatching(fleet):
        job = await fleet.manager.client.create(JOBS, manifest)

        admitted = await fleet.manager.workload_of(job, "Admitted")

        [assignment] = status_of(admitted)["admission"]["podSetAssignments"]
        assert assignment["delayedTopologyRequest"] == "Ready"
