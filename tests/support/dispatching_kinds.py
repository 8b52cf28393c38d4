"""A fleet that dispatches every kind as it would be deployed, with the webhook."""

from contextlib import asynccontextmanager

import anyio

from dispatcher import with_retain_finished
from dispatcher.kube.client import Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import PODS, ObjectKey
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.workload import Workload
from tests.support.dispatchers import dispatching
from tests.support.fleet import Fleet, Worker
from tests.support.waiting import eventually
from tests.support.webhook import Serving


@asynccontextmanager
async def deployed(sandbox, folder):
    """The fleet's `schedulable` names each Pod that was ever without a gate on the manager."""
    async with Fleet.carve(sandbox, Worker("worker1"), Worker("worker2")) as fleet:
        serving, pods = Serving(fleet, folder), Informer(PODS, Scope(fleet.namespace))
        fleet.schedulable = set()

        def note(_, pod):
            if pod and not pod["spec"].get("schedulingGates"):
                fleet.schedulable.add(ObjectKey.of(pod).name)

        pods.cache.changed.connect(note)
        await serving.register()
        async with (
            dispatching(fleet, serving.option, with_retain_finished(0)),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(pods.run, fleet.manager.client)
            await serving.wait_until_called()
            yield fleet
            tasks.cancel_scope.cancel()


async def admitted(fleet, job, *, count=1, after=None):
    """The job's Workloads and their worker, once all are admitted, and later than `after` was."""
    __tracebackhide__ = True

    def is_admitted(found):
        workload = Workload(found)
        is_later = not (after and workload.uid == after.uid and workload.attempt <= after.attempt)
        return workload.is_admitted and workload.cluster_name and not workload.eviction and is_later

    workloads = [*map(Workload, await fleet.manager.workloads_of(job, is_admitted, count=count))]
    [cluster] = {workload.cluster_name for workload in workloads}
    return workloads, next(site for site in fleet.sites if site.name == cluster)


async def running_pods(site, count):
    __tracebackhide__ = True

    async def running():
        return [pod for pod in await site.list(PODS) if is_running(pod)]

    return await eventually(running, lambda pods: len(pods) == count)


def is_running(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


async def all_gone(sites, *resources):
    __tracebackhide__ = True

    async def leftovers():
        return [
            f"{site.name} {resource.kind} {ObjectKey.of(obj).name}"
            for site in sites
            for resource in {WORKLOADS, PODS, *resources}
            for obj in await site.list(resource)
        ]

    await eventually(leftovers, lambda found: not found)
