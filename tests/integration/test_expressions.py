"""A declarative adapter with expressions, for a kind whose operator the tests play."""

import pytest
import pytest_asyncio
import yaml

from dispatcher import with_adapters, with_custom_adapters, with_dependencies
from dispatcher.controllers.workload import operators, retries
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import status_of, uid_of
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import crds
from dispatcher.sandbox.resources import new
from tests.support import bakes
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, event_on

GROUP = "expressions.example"
BAKES = bakes.kind(GROUP)
CRD = bakes.crd(GROUP, spec=bakes.ANYTHING, status=bakes.ANYTHING)
ENTRY = yaml.safe_load("""
name: Bake.v1.expressions.example
heldBy: AbsentOperator
podSets: "job.spec.ovens.map(o, {'name': o.name, 'count': o.loaves, 'template': o.template})"
succeededWhen: {cel: "has(job.status) && has(job.status.baked) && job.status.baked == 3"}
""")


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def served(sandbox):
    clusters = sandbox.manager, sandbox.workers["worker1"]
    await all_of(crds.install(each.client, [CRD]) for each in clusters)


@pytest.fixture
async def fleet(served, make_fleet, monkeypatch):
    monkeypatch.setattr(operators, "WATCHING_SECONDS", 0)
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1"))
    yield fleet
    for site in fleet.sites:
        for job in await site.list(BAKES):
            await site.client.delete(BAKES, job)


def baking(fleet, *options, **keys):
    return dispatching(fleet, with_adapters(), with_custom_adapters(ENTRY | keys), *options)


async def submit(fleet, name, **spec):
    oven = bakes.oven("rye", "100m", loaves=2)
    job = new(BAKES, name, fleet.namespace, spec={"ovens": [oven], **spec})
    job["metadata"] |= {
        "labels": {api.QUEUE_NAME: fleet.queue},
        "annotations": {names.PROPAGATE: "true"},
    }
    return await fleet.manager.client.create(BAKES, job)


async def report(fleet, job, **status):
    """As the worker's operator. Returns the copy, once the manager shows its status."""
    site = await fleet.worker_of(job)
    await site.wait_for(BAKES, job)
    patch = {"status": status}
    copy = await site.client.patch(BAKES, ObjectKey.of(job), patch, subresource="status")
    await fleet.manager.wait_for(BAKES, job, lambda found: status_of(found) == status_of(copy))
    return copy


async def succeeds(fleet, job):
    await report(fleet, job, baked=3)
    workload = Workload(await fleet.manager.workload_of(job, "Finished"))
    assert workload.finish["reason"] == "Succeeded"
    return workload


async def test_a_size_that_fails_or_is_too_costly_affects_that_job_alone(fleet):
    oven = {"name": "a", "loaves": 1, "template": {}}
    async with baking(fleet):
        lacking = await submit(fleet, "lacking", ovens=[{"name": "rye", "template": {}}])
        costly = await submit(fleet, "costly", ovens=[oven] * 10_001)
        good = await submit(fleet, "good")

        assert "the job has no field 'loaves'" in await event_on(fleet, lacking, "NotQueued")
        assert "podSets fails for this job: it needs" in await event_on(fleet, costly, "NotQueued")
        assert (await succeeds(fleet, good)).counts == {"rye": 2}
        assert len(await fleet.manager.list(api.WORKLOADS)) == 1

        await fleet.manager.client.patch(BAKES, ObjectKey.of(lacking), {"spec": good["spec"]})
        await succeeds(fleet, lacking)


async def test_a_job_whose_status_cannot_be_read_says_so_and_can_be_evicted(fleet):
    keys = {"activeWhen": {"cel": "job.status.lit > 0"}, "statusWithoutCopy": {"status.lit": 0}}
    async with baking(fleet, **keys):
        job = await submit(fleet, "odd")
        first = await report(fleet, job, lit="both", baked=1)
        workload = await check_saying(fleet, job, "activeWhen fails for this job")

        await fleet.manager.evict(workload)
        site = fleet.workers["worker1"]
        await site.wait_for(BAKES, job, lambda found: uid_of(found) != uid_of(first))
        assert status_of(await fleet.manager.find(BAKES, job)) == {"lit": 0, "baked": 1}
        await succeeds(fleet, job)


async def test_what_a_job_names_outside_its_pod_templates_is_sent_and_removed(fleet):
    paths = {"configMaps": ["spec.recipe"], "volumes": ["spec.shelves.*"]}
    named = {
        CONFIG_MAPS: new(CONFIG_MAPS, "recipe", fleet.namespace, data={"flour": "rye"}),
        SECRETS: new(SECRETS, "starter", fleet.namespace, data={"age": "OQ=="}),
    }
    await fleet.manager.apply(*named.values())
    site = fleet.workers["worker1"]
    async with baking(fleet, with_dependencies(secrets="OptIn"), dependencies=paths):
        shelves = [{"name": "top", "secret": {"secretName": "starter"}}]
        job = await submit(fleet, "sour", recipe="recipe", shelves=shelves)
        await site.wait_for(BAKES, job)
        for kind, obj in named.items():
            assert (await site.find(kind, obj))["data"] == obj["data"]

        await succeeds(fleet, job)
        for kind, obj in named.items():
            await site.wait_until_gone(kind, obj)
