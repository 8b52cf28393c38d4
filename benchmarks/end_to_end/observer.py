"""When each job got its quota and when it started, by one clock: ours, as watch events arrive."""

from collections import defaultdict
from contextlib import asynccontextmanager

import anyio

from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import true_condition, uid_of
from dispatcher.kube.resources import JOBS
from dispatcher.kueue.api import WORKLOADS


class Observer:
    """Jobs go by name."""

    def __init__(self, clock=anyio.current_time):
        self._clock = clock
        self.reserved = {}
        self.starts = defaultdict(list)
        self.last_event = clock()

    @classmethod
    @asynccontextmanager
    async def watching(cls, sandbox):
        observer = cls()
        watches = [(sandbox.manager, WORKLOADS, observer.on_workload)]
        watches += [(worker, JOBS, observer.on_copy) for worker in sandbox.workers.values()]
        async with anyio.create_task_group() as tasks:
            for cluster, resource, listener in watches:
                informer = Informer(resource)
                informer.cache.changed.connect(listener)
                tasks.start_soon(informer.run, cluster.client)
                await informer.wait_until_healthy()
            yield observer
            tasks.cancel_scope.cancel()

    def on_workload(self, _old, new):
        self.last_event = self._clock()
        if new and true_condition(new, "QuotaReserved"):
            for owner in new["metadata"].get("ownerReferences", ()):
                self.reserved.setdefault(owner["name"], self.last_event)

    def on_copy(self, old, new):
        self.last_event = self._clock()
        if _runs(new) and not (_runs(old) and uid_of(old) == uid_of(new)):
            self.starts[new["metadata"]["name"]].append(self.last_event)

    def has_seen_start(self, job):
        return job in self.reserved and job in self.starts

    def seconds_to_start(self, job):
        return self.starts[job][0] - self.reserved[job]

    async def wait_until_quiet(self, seconds):
        while self._clock() < (end := self.last_event + seconds):  # noqa: ASYNC110
            await anyio.sleep_until(end)


def _runs(job):
    return job is not None and not job["spec"].get("suspend")
