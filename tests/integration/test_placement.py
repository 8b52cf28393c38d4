"""Plugins, profiles and quota shaping real dispatches."""

import shutil

import aiohttp
import orjson
import pytest
from structlog.testing import capture_logs

from dispatcher import (
    MAX_SCORE,
    Plugin,
    Status,
    with_config,
    with_health_probe_address,
    with_leader_election,
    with_placement,
    with_plugins,
)
from dispatcher.kube.resources import LEASES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support import guests
from tests.support.dispatchers import dispatching, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, completes, emptied, running_on, start_running
from tests.support.roles import restrict_workers
from tests.support.waiting import eventually

COST = {"guestURL": "builtin://cost"}
NEVER_SPILL = with_placement(spill_after="5m")


def profile(name="default-scheduler", **plugins):
    return {
        "schedulerName": name,
        "plugins": {"multiPoint": {"enabled": [{"name": each, "weight": 10} for each in plugins]}},
        "pluginConfig": [{"name": each, "args": args} for each, args in plugins.items()],
    }


def scheduler_configuration(*profiles):
    kind = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return orjson.dumps({**kind, "profiles": profiles}).decode()


@pytest.fixture
async def priced(make_fleet):
    return await make_fleet(
        Worker("worker1", labels={"price": "1", "carbon": "90"}),
        Worker("worker2", labels={"price": "2", "carbon": "20"}),
        Worker("worker3", labels={"price": "3", "carbon": "10"}),
    )


@pytest.mark.parametrize(("label", "expected"), [("price", "worker1"), ("carbon", "worker3")])
async def test_the_plugins_configuration_alone_decides_where_a_job_lands(priced, label, expected):
    cheapest = profile(cost={**COST, "guestConfig": {"label": label}})
    async with dispatching(priced, with_placement(profiles=[cheapest])):
        job, site = await start_running(priced)

        assert site is priced.workers[expected]
        await check_saying(priced, job, "cost")


async def test_two_wasm_plugins_from_one_scheduler_configuration_both_shape_a_dispatch(priced):
    # By price alone it would be worker1, and by carbon alone worker3.
    both = profile(
        budget={**COST, "guestConfig": '{"label": "price", "maxPrice": 2}'},
        green={**COST, "guestConfig": '{"label": "carbon", "maxPrice": 50}'},
    )
    async with dispatching(priced, with_config(write_file(priced, scheduler_configuration(both)))):
        job, site = await start_running(priced)

        assert site is priced.workers["worker2"]
        await check_saying(priced, job, "budget", "green")


async def test_a_checks_annotation_chooses_the_profile(priced):
    profiles = [
        profile(cost=COST),
        profile("green", cost={**COST, "guestConfig": {"label": "carbon"}}),
    ]
    chosen = {"metadata": {"annotations": {names.PROFILE: "green"}}}
    await priced.manager.client.patch(api.ADMISSION_CHECKS, ObjectKey("", priced.check), chosen)
    async with dispatching(priced, with_placement(profiles=profiles)):
        assert (await start_running(priced))[1] is priced.workers["worker3"]


async def test_a_python_plugin_filters_scores_and_hears_of_the_binding(priced):
    bound = []

    class Dearest(Plugin):
        def filter(self, state, job, cluster):
            return Status.unschedulable("too dear") if cluster.labels["price"] == "3" else None

        def score(self, state, job, cluster):
            return MAX_SCORE if cluster.labels["price"] == "2" else 0

        def post_bind(self, state, job, cluster):
            bound.append(cluster.name)

    async with dispatching(priced, with_plugins(Dearest())):
        job, site = await start_running(priced)

        assert site is priced.workers["worker2"]
        assert bound == [site.name]
        await check_saying(priced, job, "too dear")


async def test_a_changed_profile_is_reloaded_and_a_bad_plugin_leaves_the_old_one(priced, tmp_path):
    module = shutil.copy(guests.SHIPPED_COST, tmp_path / "cost.wasm")

    def by(label):
        return scheduler_configuration(
            profile(cost={"guestPath": str(module), "guestConfig": {"label": label}})
        )

    def logged(words):
        return any(words in entry["event"] for entry in logs)

    file = write_file(priced, by("price"))
    with capture_logs() as logs:
        async with dispatching(priced, with_config(file)):
            assert (await start_running(priced))[1] is priced.workers["worker1"]

            file.write_text(by("carbon"))
            await eventually(lambda: logged("Reloaded"))
            assert (await start_running(priced))[1] is priced.workers["worker3"]

            file.write_text("")
            await eventually(lambda: any("is empty" in entry.get("error", "") for entry in logs))
            logs.clear()
            file.write_text(by("carbon"))
            await eventually(lambda: logged("Reloaded"))

            module.write_bytes(b"not wasm")
            await eventually(lambda: logged("Cannot reload"))
            assert (await start_running(priced))[1] is priced.workers["worker3"]


async def test_a_guest_that_loops_is_named_and_starves_neither_probes_nor_the_lease(fleet):
    looping = profile(spinner={"guestPath": str(guests.misbehaving("loops"))})
    port = fleet.sandbox.reserve_port()
    options = (
        with_placement(profiles=[looping]),
        with_health_probe_address(f"127.0.0.1:{port}"),
        with_leader_election(resource_name="lease", retry_period="200ms"),
    )
    with capture_logs() as logs:
        async with dispatching(fleet, *options), aiohttp.ClientSession() as http:
            jobs = [await fleet.submit() for _ in range(20)]

            for job in jobs:
                await check_saying(fleet, job, "spinner")
                async with http.get(f"http://127.0.0.1:{port}/readyz") as answer:
                    assert answer.status == 200

            lease = await fleet.manager.client.get(
                LEASES, ObjectKey(fleet.secrets_namespace, "lease")
            )
    assert lease["spec"]["renewTime"] > lease["spec"]["acquireTime"]
    assert [entry["event"] for entry in logs if "leader" in entry["event"]] == ["Became the leader"]


async def test_a_burst_that_exactly_fills_five_unequal_workers_is_all_admitted(make_fleet):
    sizes = {"worker1": 1, "worker2": 2, "worker3": 3, "worker4": 4, "worker5": 5}
    fleet = await make_fleet(*(Worker(name, cpu=str(cpus)) for name, cpus in sizes.items()))
    async with dispatching(fleet, NEVER_SPILL):
        jobs = [await fleet.submit(seconds=FOREVER) for _ in range(sum(sizes.values()))]

        sites = [await fleet.worker_of(job) for job in jobs]

        assert {name: sites.count(site) for name, site in fleet.workers.items()} == sizes
        waiting = await fleet.submit(seconds=FOREVER)
        nominated = Workload(
            await fleet.manager.workload_of(waiting, lambda w: Workload(w).nominations)
        )
        job, site = next(
            pair
            for pair in zip(jobs, sites, strict=True)
            if pair[1].name not in nominated.nominations
        )

        await site.finish_pods(job)

        assert await running_on(fleet, waiting) is site  # no timer could have brought it there


async def test_with_quota_hidden_a_job_still_gets_to_the_one_worker_with_room(make_fleet):
    fleet = await make_fleet(*(Worker(f"worker{n}", cpu="1") for n in range(1, 6)))
    *full, free = fleet.workers.values()
    for site in full:
        await site.workload_of(await site.submit(seconds=FOREVER), "Admitted")
    await restrict_workers(
        fleet, without=("localqueues", "clusterqueues", "resourceflavors", "cohorts")
    )
    async with dispatching(fleet, with_placement(spill_after="1s")):
        job, site = await start_running(fleet)

        assert site is free
        await completes(fleet, site, job)


async def test_when_room_is_scarce_the_higher_priority_goes_first(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="1"))
    low, high, highest = [await fleet.priority(value) for value in (1, 2, 3)]
    async with dispatching(fleet):
        blocker, site = await start_running(fleet, labels=highest)
        older = await fleet.submit(seconds=FOREVER, labels=low)
        urgent = await fleet.submit(seconds=FOREVER, labels=high)
        await site.wait_for(api.WORKLOADS, await fleet.manager.workload_of(urgent))

        await completes(fleet, site, blocker)

        await running_on(fleet, urgent)
        assert not Workload(await fleet.manager.workload_of(older)).cluster_name


async def test_a_group_stays_together_across_a_restart(fleet):
    together = {names.GROUP: "experiment"}
    async with dispatching(fleet):
        _, first = await start_running(fleet, annotations=together)

    async with dispatching(fleet):
        _, second = await start_running(fleet, annotations=together)

        assert second is first
        await emptied(*(site for site in fleet.workers.values() if site is not first))
