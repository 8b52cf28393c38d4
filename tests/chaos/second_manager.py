"""Another manager with default settings, which runs jobs of its own on one of the workers."""

import secrets
from contextlib import AsyncExitStack

import anyio

from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS, NAMESPACES
from dispatcher.kueue.api import LOCAL_QUEUES, WORKLOADS
from dispatcher.sandbox.layout import Layout, WorkerLayout
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import Command, config_file
from tests.support.fleet import Site
from tests.support.waiting import eventually

_JOB_COUNT = 2
_START_SECONDS = 60


class SecondManager:
    def __init__(self, fleet):
        self.commands = []
        self.thrown_away = {}
        """By job's name, as in a `Verdict`."""
        self._fleet = fleet

    async def share(self, cluster, home, seconds):
        """Keeps jobs running on that worker for `seconds`, then sees them to their end.

        The manager needs an identity of its own, so it is `home`, another worker's cluster.
        """
        async with AsyncExitStack() as stack:
            manager, worker = await self._join(cluster, home, stack)
            names = [f"{manager.namespace}-job{number}" for number in range(_JOB_COUNT)]
            jobs = await manager.create(*(manager.job(name, seconds=FOREVER) for name in names))
            pods = [await _first_pod_of(job, worker) for job in jobs]
            await anyio.sleep(seconds)
            for name, job, pod in zip(names, jobs, pods, strict=True):
                if [*map(uid_of, await worker.running_pods(job))] != [uid_of(pod)]:
                    self.thrown_away[name] = (
                        f"the second manager's Pod on {cluster.name} was stopped"
                    )
                    continue
                await worker.finish_pods(job)
                await manager.wait_for(JOBS, job, "Complete")
            for job in jobs:
                await manager.client.delete(JOBS, job)
            for resource in (JOBS, WORKLOADS):
                await eventually(lambda kind=resource: worker.list(kind), lambda left: not left)

    async def _join(self, cluster, home, stack):
        fleet, name = self._fleet, f"second-{secrets.token_hex(4)}"
        layout = Layout(name, [WorkerLayout(cluster.name)], name, name, cluster_prefix=f"{name}-")
        manager, worker = (Site(each.name, each, None, name) for each in (home, cluster))
        for site in (manager, worker):
            stack.push_async_callback(_clear, site)
            await site.apply(new(NAMESPACES, name))
        await worker.apply(*layout.on_worker(*layout.workers))
        await manager.apply(*layout.on_manager({cluster.name: cluster.kubeconfig}))
        files = "--config", config_file(fleet, namespace=name), "--kubeconfig", home.kubeconfig_path
        command = Command.start("run", *files, "--log-format=json")
        self.commands.append(await stack.enter_async_context(command))
        for site in (manager, worker):  # Kueue drops a job whose Namespace it has yet to see
            await site.wait_for(LOCAL_QUEUES, new(LOCAL_QUEUES, name, name), "Active")
        return manager, worker


async def _first_pod_of(job, worker):
    pod, *_ = await eventually(lambda: worker.running_pods(job), timeout=_START_SECONDS)
    return pod


async def _clear(site):
    """Even if the run is cut short, since the sandbox may serve other tests."""
    with anyio.CancelScope(shield=True):
        await site.clear()
