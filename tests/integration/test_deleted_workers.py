"""MultiKueueClusters that are deleted, or declared dead, under running jobs."""

from dispatcher import with_worker_lost_timeout
from dispatcher.kube.resources import SECRETS, ObjectKey
from dispatcher.kueue import api, names
from tests.support.dispatchers import dispatching
from tests.support.outcomes import (
    change_cluster,
    cluster_becomes,
    emptied,
    pod_uids,
    running_on,
    start_running,
)
from tests.support.running import (
    cluster_of,
    ends_undisturbed,
    is_protected,
    secret_of,
    start_running_on,
)

SOON_LOST = with_worker_lost_timeout("1s")


def objects_of(fleet, site):
    return (SECRETS, secret_of(fleet, site)), (api.MULTIKUEUE_CLUSTERS, cluster_of(site))


async def delete(fleet, site):
    for kind, obj in objects_of(fleet, site):
        await fleet.manager.client.delete(kind, await fleet.manager.find(kind, obj))


async def is_gone(fleet, site):
    for kind, obj in objects_of(fleet, site):
        await fleet.manager.wait_until_gone(kind, obj)


async def test_a_deleted_worker_ends_its_job_across_a_restart_and_nothing_is_left(fleet):
    site, other = fleet.workers.values()
    async with dispatching(fleet, SOON_LOST):
        job = await start_running_on(fleet, site)
        pods = await pod_uids(site, job)
        await is_protected(fleet, site)

        await delete(fleet, site)

        await cluster_becomes(fleet, site, "Terminating")
    async with dispatching(fleet, SOON_LOST):
        _, chosen = await start_running(fleet, annotations={names.PREFERRED_CLUSTERS: site.name})
        assert chosen is other
        await ends_undisturbed(fleet, site, job, pods)

        await emptied(site)
        await is_gone(fleet, site)


async def test_a_worker_is_followed_to_the_end_though_its_finalizers_are_taken_off(fleet):
    async with dispatching(fleet, SOON_LOST):
        job, site = await start_running(fleet)
        pods = await pod_uids(site, job)
        await is_protected(fleet, site)

        await delete(fleet, site)
        for kind, obj in objects_of(fleet, site):
            await fleet.manager.client.patch(
                kind, ObjectKey.of(obj), {"metadata": {"finalizers": []}}
            )

        await ends_undisturbed(fleet, site, job, pods)
        await emptied(site)


async def test_a_worker_that_is_declared_dead_gives_up_even_a_waiting_job_and_goes(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet, annotations={names.ON_WORKER_LOST: "Wait"})
        await is_protected(fleet, site)
        site.link.cut()
        await delete(fleet, site)

        await change_cluster(fleet, site, metadata={"annotations": {names.DEAD: "true"}})

        assert await running_on(fleet, job, attempt=1) is not site
        await is_gone(fleet, site)
