"""The order of our writes, shown by holding one of them back."""

import gc

from dispatcher import with_retain_finished
from dispatcher.kube.meta import status_of, true_condition
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.outcomes import emptied, running_on, start_running
from tests.support.waiting import eventually


def refuse(fleet, matching):
    fleet.manager.link.fail(500, matching=lambda request: request.is_write and matching(request))


async def refused_twice(fleet):
    await eventually(lambda: sum(r.status == 500 for r in fleet.manager.link.requests) >= 2)


def created_on_workers(fleet):
    requests = (request for site in fleet.workers.values() for request in site.link.requests)
    return [request.path.rsplit("/", 1)[1] for request in requests if request.method == "POST"]


async def test_no_mirror_is_made_before_its_nomination_is_stored(fleet):
    async with dispatching(fleet):
        refuse(fleet, lambda request: b"nominatedClusterNames" in request.body)
        job = await fleet.submit(seconds=FOREVER)
        await refused_twice(fleet)

        assert created_on_workers(fleet) == []

        await fleet.manager.link.heal()
        await running_on(fleet, job)


async def test_no_copy_is_made_before_its_claim_is_stored(fleet):
    async with dispatching(fleet):
        refuse(fleet, lambda request: b"Claimed" in request.body)
        job = await fleet.submit(seconds=FOREVER)
        await refused_twice(fleet)

        assert created_on_workers(fleet) == ["workloads"]

        await fleet.manager.link.heal()
        await running_on(fleet, job)


async def test_a_copy_that_runs_before_the_commit_shows_only_once_the_job_is_unsuspended(fleet):
    async with dispatching(fleet):
        refuse(fleet, lambda request: b"clusterName" in request.body)
        job = await fleet.submit(seconds=FOREVER)
        workload = await fleet.manager.workload_of(job, lambda found: Workload(found).nominations)
        [site] = (s for s in fleet.workers.values() if s.name in Workload(workload).nominations)
        await site.wait_for(JOBS, job, lambda copy: status_of(copy).get("ready"))

        assert "startTime" not in status_of(await fleet.manager.find(JOBS, job))

        await fleet.manager.link.heal()  # the copy does not change again
        await fleet.manager.wait_for(JOBS, job, lambda found: status_of(found).get("ready"))


async def test_nothing_is_removed_before_the_result_has_reached_the_manager(fleet):
    async with dispatching(fleet, with_retain_finished(0)):
        job, site = await start_running(fleet)
        refuse(fleet, lambda request: "/jobs/" in request.path)
        await site.finish_pods(job)
        await site.workload_of(job, "Finished")
        fleet.manager.link.requests.clear()
        await refused_twice(fleet)

        assert not any(request.method == "DELETE" for request in site.link.requests)
        assert not true_condition(await fleet.manager.workload_of(job), "Finished")

        await fleet.manager.link.heal()
        await fleet.manager.wait_for(JOBS, job, "Complete")
        await emptied(site)


async def test_an_eviction_clears_the_cluster_that_we_wrote(fleet):
    async with dispatching(fleet):
        job, _ = await start_running(fleet)

    await fleet.manager.set_active(await fleet.manager.workload_of(job), False)

    evicted = await fleet.manager.workload_of(job, "Evicted")
    assert not {"clusterName", "nominatedClusterNames"} & evicted["status"].keys()


async def test_nothing_is_remembered_of_workloads_that_are_gone(fleet):
    def remembered():
        gc.collect()
        keys = (each for each in gc.get_objects() if type(each) is ObjectKey)
        return {key.name for key in keys if "transient" in key.name}

    local = f"{fleet.name}-local"
    await fleet.manager.apply(
        new(api.RESOURCE_FLAVORS, local),
        manifests.cluster_queue(local, {"cpu": "1", "memory": "1Gi"}),
        manifests.local_queue(local, fleet.namespace, local),
    )
    async with dispatching(fleet):
        jobs = [
            await fleet.manager.submit("transient-local", labels={api.QUEUE_NAME: local}),
            await fleet.submit("transient-waiting", cpu="500"),
            (await start_running(fleet, "transient-running"))[0],
        ]
        expected = 2 * len(jobs) + 1  # each has a Workload, and one has a Pod
        await eventually(remembered, lambda names: len(names) == expected)

        for job in jobs:
            await fleet.manager.client.delete(JOBS, job)

        await start_running(fleet)  # so that no loop's variable still holds the last key
        await eventually(remembered, lambda names: not names)
