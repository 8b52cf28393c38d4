"""Edits to a fleet's ClusterQueues, and the admission checks of its workers."""

from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new


async def edit_queue(site, **spec):
    """Returns once Kueue has taken the edit in. The manager's queue waits for a dispatcher."""
    await site.set_queue(**spec)

    def is_active(queue):
        [active] = (each for each in queue["status"]["conditions"] if each["type"] == "Active")
        is_current = active["observedGeneration"] == queue["metadata"]["generation"]
        return is_current and (active["status"] == "True" or site.name == "manager")

    await site.wait_for(api.CLUSTER_QUEUES, new(api.CLUSTER_QUEUES, site.queue), is_active)


async def add_provisioning(fleet):
    """Every worker waits for this check, which only the test answers."""
    check = f"{fleet.name}-provisioning"
    for site in fleet.workers.values():
        await site.apply(manifests.admission_check(check, "tests.example/provisioning"))
        await site.activate_check(check)
        await edit_queue(site, admissionChecksStrategy={"admissionChecks": [{"name": check}]})
    return check


async def awaiting_check(site, workload):
    def awaits(mirror):
        return Workload(mirror).has_quota and Workload(mirror).checks

    return await site.wait_for(api.WORKLOADS, workload, awaits)
