"""Questions that tests ask of a fleet in which a dispatcher is at work."""

from dispatcher.fleet.outage import reported_state
from dispatcher.kube.client import Scope
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, JOBS, PODS, ObjectKey
from dispatcher.kueue.api import ADMISSION_CHECKS, MULTIKUEUE_CLUSTERS, WORKLOADS
from dispatcher.kueue.records import Claim, placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support.waiting import eventually


def check_of(fleet, workload):
    return next((each for each in Workload(workload).checks if each.name == fleet.check), None)


def claim_of(workload):
    return Claim.on(Workload(workload))


async def check_saying(fleet, job, *words):
    """The job's Workload, once our check's message, or its placement record, has those words."""
    __tracebackhide__ = True

    def says(workload):
        check = check_of(fleet, workload)
        record = placement_of(Workload(workload))
        texts = (check.message, record.message if record else "") if check else ()
        return any(all(word in text for word in words) for text in texts)

    return await fleet.manager.workload_of(job, says)


async def start_running(fleet, name=None, **options):
    """A Job that runs until it is told to end, and its worker, once the manager sees it run."""
    job = await fleet.submit(name, seconds=FOREVER, **options)
    return job, await running_on(fleet, job)


async def running_on(fleet, job, attempt=0):
    __tracebackhide__ = True
    await fleet.manager.workload_of(
        job, lambda found: Workload(found).attempt >= attempt and Workload(found).cluster_name
    )
    site = await fleet.worker_of(job)
    await site.wait_until_running(job)
    await fleet.manager.wait_for(JOBS, job, lambda found: found["status"].get("ready"))
    return site


async def event_on(fleet, obj, reason):
    """The note of an event with that reason about an object of the manager, once there is one."""
    __tracebackhide__ = True
    scope = Scope(fields=f"regarding.uid={uid_of(obj)},reason={reason}")
    found = await eventually(lambda: fleet.manager.client.list(EVENTS, scope), lambda r: r.items)
    return found.items[0]["note"]


async def pod_uids(site, job):
    return {uid_of(pod) for pod in await site.running_pods(job)}


async def completes(fleet, site, job):
    __tracebackhide__ = True
    await site.finish_pods(job)
    return await fleet.manager.wait_for(JOBS, job, "Complete")


async def emptied(*sites):
    """Waits until the workers have no Job, Workload or Pod."""
    __tracebackhide__ = True

    async def leftovers():
        return [
            f"{site.name} {kind.kind} {obj['metadata']['name']}"
            for site in sites
            for kind in (JOBS, WORKLOADS, PODS)
            for obj in await site.list(kind)
        ]

    await eventually(leftovers, lambda found: not found)


async def cluster_becomes(fleet, site, reason):
    """The state of the worker's MultiKueueCluster, once it has that reason or cause."""
    __tracebackhide__ = True
    return await _active_for(fleet, MULTIKUEUE_CLUSTERS, site.name, reason)


async def check_becomes(fleet, reason):
    __tracebackhide__ = True
    return await _active_for(fleet, ADMISSION_CHECKS, fleet.check, reason)


async def change_cluster(fleet, site, **patch):
    await fleet.manager.client.patch(MULTIKUEUE_CLUSTERS, ObjectKey("", site.name), patch)


async def _active_for(fleet, resource, name, reason):
    __tracebackhide__ = True

    async def active():
        return reported_state(await fleet.manager.client.get(resource, ObjectKey("", name)))

    return await eventually(active, lambda found: found and found["reason"] == reason)


async def rejection_of(fleet):
    """What the owner of the first rejected Workload reads. Kueue moves it from the check."""
    __tracebackhide__ = True

    async def messages():
        workloads = map(Workload, await fleet.manager.list(WORKLOADS))
        return [each.eviction["message"] for each in workloads if each.eviction]

    return (await eventually(messages))[0]
