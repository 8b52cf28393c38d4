"""The fleet that all contenders share: the same queues, jobs and identity on the workers."""

from contextlib import asynccontextmanager, suppress

import anyio

from benchmarks.end_to_end.meters import COUNTED_ACCOUNT, requests_served
from dispatcher import with_mode
from dispatcher.kube.errors import ApiError, Conflict, NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import true_condition
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox import Sandbox, manifests
from dispatcher.sandbox.layout import Layout, WorkerLayout
from tests.support.roles import built_in_worker_rules
from tests.support.waiting import eventually

SUBMITTERS = 10
PATIENCE_SECONDS = 120


class Testbed:
    """Every worker has room for twice the jobs of a trial.

    With far more, scores would tie, as they are whole percents, and one worker would get every job.
    """

    __test__ = False  # pytest goes by the name

    def __init__(self, sandbox, jobs):
        self.sandbox = sandbox
        self._manager = sandbox.manager.client
        workers = [WorkerLayout(name, cpu=str(2 * jobs), memory="10Ti") for name in sandbox.workers]
        self._layout = Layout("bench", workers, manager_cpu="10k", manager_memory="10Ti")
        self._kubeconfigs = {}

    @classmethod
    @asynccontextmanager
    async def start(cls, workers, jobs):
        async with Sandbox.start([f"worker{n + 1}" for n in range(workers)]) as sandbox:
            testbed = cls(sandbox, jobs)
            await all_of(map(testbed._set_up, testbed._layout.workers))
            yield testbed

    @asynccontextmanager
    async def joined(self):
        """MultiKueueClusters are made anew, so that Active is this contender's word."""
        await self.sandbox.manager.apply(*self._layout.on_manager(self._kubeconfigs))
        await eventually(
            self._clusters, lambda all_: all(true_condition(c, "Active") for c in all_)
        )
        await eventually(self._is_webhook_called)
        yield
        await _empty(self._manager)  # first, or the contender would replace what we delete
        await all_of(map(_empty, [each.client for each in self.sandbox.workers.values()]))
        for cluster in await self._clusters():
            await self._manager.delete(api.MULTIKUEUE_CLUSTERS, cluster)

    async def submit(self, names):
        submitters = anyio.Semaphore(SUBMITTERS)

        async def create(name):
            async with submitters:
                await self._manager.create(JOBS, self._job(name))

        await all_of(map(create, names))

    async def shows_running(self, count):
        """Whether the status of that many jobs has come back to the manager."""
        jobs = (await self._manager.list(JOBS)).items
        return sum(job["status"].get("ready", 0) for job in jobs) == count

    async def worker_requests(self):
        trust = self.sandbox.certificates.for_clients
        return sum([await requests_served(each, trust) for each in self.sandbox.workers.values()])

    async def _set_up(self, worker):
        cluster = self.sandbox.workers[worker.name]
        await cluster.apply(*self._layout.on_worker(worker))
        for_stock = built_in_worker_rules(with_mode("Nominate"))
        rules = [*built_in_worker_rules(), *for_stock]
        access = await cluster.service_account(COUNTED_ACCOUNT, rules)
        self._kubeconfigs[worker.name] = access.kubeconfig

    def _job(self, name):
        """As a user writes it: a webhook must add `managedBy`."""
        where = self._layout.namespace, self._layout.name
        return manifests.job(name, *where, seconds=manifests.FOREVER, managed_by=None)

    async def _clusters(self):
        return (await self._manager.list(api.MULTIKUEUE_CLUSTERS)).items

    async def _is_webhook_called(self):
        with suppress(ApiError):  # the server may still be trying the last contender's
            job = await self._manager.create(JOBS, self._job("probe"), dry_run=True)
            return "managedBy" in job["spec"]
        return False


async def _empty(client):
    async def sweep():
        """Returns how many objects there were. Pods go with their Jobs."""
        found = [(r, obj) for r in (JOBS, api.WORKLOADS) for obj in (await client.list(r)).items]
        for resource, obj in found:
            with suppress(NotFound, Conflict):
                if await client.delete(resource, obj):
                    await client.patch(
                        resource, ObjectKey.of(obj), {"metadata": {"finalizers": []}}
                    )
        return len(found) or len((await client.list(PODS)).items)

    await eventually(sweep, lambda left: left == 0, timeout=PATIENCE_SECONDS)
