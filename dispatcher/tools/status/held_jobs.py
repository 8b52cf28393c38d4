"""Whether a job that Kueue admitted without a dispatcher runs on the manager, or nowhere.

Its Workload does not tell. Most managers have no such jobs, so a kind is watched only once it has.
"""

from collections.abc import Iterable

from anyio.abc import TaskGroup

from dispatcher.jobs.adapter import AdapterRegistry, JobAdapter
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload


def is_held(adapter: JobAdapter, job: Json) -> bool:
    """Whether it is kept from running on the manager, as by `managedBy`."""
    return not adapter.why_not_held(job, {api.MULTIKUEUE})


class HeldJobs:
    def __init__(self, adapters: AdapterRegistry, namespace: str) -> None:
        self._adapters = adapters
        self._scope = Scope(namespace)
        self._informers: dict[Resource, Informer] = {}

    def is_held(self, workload: Workload) -> bool | None:
        """None if its job is not known."""
        owner, adapter = workload.owner, self._adapter_for(workload)
        if not (owner and adapter and (informer := self._informers.get(adapter.resource))):
            return None
        job = informer.cache.get(workload.key._replace(name=owner.name))
        return is_held(adapter, job) if job else None

    async def watch(self, workloads: Iterable[Workload], client: Client, tasks: TaskGroup) -> None:
        """Returns once their jobs are known, as far as the user may read them."""
        kinds = {each.resource for each in map(self._adapter_for, workloads) if each}
        for kind in kinds - self._informers.keys():
            informer = self._informers[kind] = Informer(kind, self._scope)
            tasks.start_soon(informer.run, client)
            await informer.wait_until_settled()

    def _adapter_for(self, workload: Workload) -> JobAdapter | None:
        owner = workload.owner
        return self._adapters.find(owner.api_version, owner.kind) if owner else None
