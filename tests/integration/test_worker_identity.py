"""A worker is known by its identity, and a manager by its own."""

from dataclasses import replace

from dispatcher import with_worker_lost_timeout
from dispatcher.kube.meta import annotations_of, uid_of
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.status.model import watch_fleet
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.manifests import workload_for
from tests.support.outcomes import (
    change_cluster,
    check_saying,
    cluster_becomes,
    emptied,
    pod_uids,
    running_on,
    start_running,
)
from tests.support.roles import identity, set_secret
from tests.support.running import ends_undisturbed, identity_is_recorded, start_running_on

SOON_LOST = with_worker_lost_timeout("1s")


async def test_a_swapped_or_broken_kubeconfig_moves_no_job_even_across_a_restart(fleet):
    """With MultiKueue's role, which cannot read kube-system."""
    site, other = fleet.workers.values()
    own, others = [await identity(each, without=["namespaces"]) for each in (site, other)]
    await set_secret(fleet, site, own)
    async with dispatching(fleet, SOON_LOST):
        job = await start_running_on(fleet, site)
        await identity_is_recorded(fleet, site)
    pods = await pod_uids(site, job)
    nowhere = f"https://127.0.0.1:{fleet.sandbox.reserve_port()}"

    await set_secret(fleet, site, others)
    async with dispatching(fleet, SOON_LOST):
        await cluster_becomes(fleet, site, "WrongCluster")
        settings = Configuration(namespace=fleet.secrets_namespace)
        async with watch_fleet(fleet.manager.client, settings, fleet.namespace) as shown:
            assert "another cluster" in shown.worker_queues[site.name].problem
        await set_secret(fleet, site, "[")
        await cluster_becomes(fleet, site, "InsecureKubeConfig")
        await set_secret(fleet, site, own.replace(site.access.server, nowhere))
        await check_saying(fleet, job, "never been seen at this address")

        elsewhere = replace(site.access, server=site.cluster.access.server)
        await set_secret(fleet, site, elsewhere.kubeconfig)  # another token, role and address

        await cluster_becomes(fleet, site, "Active")
        await ends_undisturbed(fleet, site, job, pods)


async def test_an_address_that_comes_to_lead_elsewhere_is_not_believed_until_accepted(fleet):
    site, other = fleet.workers.values()
    async with dispatching(fleet, SOON_LOST):
        job = await start_running_on(fleet, site)
        pods = await pod_uids(site, job)

        site.link.lead_to(other.cluster)
        await cluster_becomes(fleet, site, "WrongCluster")
        site.link.lead_to(site.cluster)
        await cluster_becomes(fleet, site, "Active")
        await ends_undisturbed(fleet, site, job, pods)

        site.link.lead_to(other.cluster)
        advice = (await cluster_becomes(fleet, site, "WrongCluster"))["message"]
        key, value = advice.split()[-1].split("=")
        await change_cluster(fleet, site, metadata={"annotations": {key: value}})

        await cluster_becomes(fleet, site, "Active")


async def test_another_managers_objects_are_left_alone_whether_or_not_they_are_marked(fleet):
    shared, other = fleet.workers.values()
    stamp = Stamp(shared.name, "their-job", "their-workload", "0").annotations
    marks = {"marked": {**stamp, names.MANAGER_UID: "theirs"}, "stamped": stamp, "stock": {}}
    theirs = []
    for name, annotations in marks.items():
        copy = shared.job(name, seconds=FOREVER, managed_by=None)
        mirror = workload_for(copy, f"job-{name}")
        for obj in mirror, copy:
            obj["metadata"].setdefault("labels", {})[api.ORIGIN] = "multikueue"
            obj["metadata"]["annotations"] = annotations
        copy["metadata"]["labels"][api.PREBUILT_WORKLOAD] = f"job-{name}"
        theirs += await shared.create(mirror, copy)

    async with dispatching(fleet):
        preference = {names.PREFERRED_CLUSTERS: shared.name}
        namesake, site = await start_running(fleet, "marked", annotations=preference)
        assert site is other
        ours = await start_running_on(fleet, shared)
        for job in namesake, ours:
            await fleet.manager.client.delete(JOBS, job)
        await shared.wait_until_gone(JOBS, ours)
        await emptied(other)

    for obj in theirs:
        found = await shared.find(JOBS if obj["kind"] == "Job" else api.WORKLOADS, obj)
        assert uid_of(found) == uid_of(obj)
        assert annotations_of(found).get(names.MANAGER_UID) in (None, "theirs")


async def test_unmarked_jobs_of_our_own_are_adopted_and_removed_when_deleted(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    async with dispatching(fleet):
        jobs = [await fleet.submit(seconds=FOREVER) for _ in range(3)]
        for job in jobs:
            await running_on(fleet, job)
    ends, deleted, deleted_unseen = jobs
    workloads = [await fleet.manager.workload_of(job) for job in jobs]
    pods = await pod_uids(site, ends)
    as_stock = [names.MANAGER_UID, *Stamp("", "", "", "").annotations]
    for job, workload in zip(jobs, workloads, strict=True):
        keys = [names.MANAGER_UID] if job is deleted else as_stock
        for kind, obj in (JOBS, job), (api.WORKLOADS, workload):
            patch = {"metadata": {"annotations": dict.fromkeys(keys)}}
            await site.client.patch(kind, ObjectKey.of(obj), patch)

    async with dispatching(fleet):
        await ends_undisturbed(fleet, site, ends, pods)
        await site.wait_for(
            api.WORKLOADS, workloads[-1], lambda found: names.MANAGER_UID in annotations_of(found)
        )
        for job in ends, deleted:
            await fleet.manager.client.delete(JOBS, job)
            await site.wait_until_gone(JOBS, job)
    await fleet.manager.client.delete(JOBS, deleted_unseen)
    await fleet.manager.wait_until_gone(api.WORKLOADS, workloads[-1])

    async with dispatching(fleet):
        await emptied(site)
