"""The stand-in's caches of one cluster, and its writes, which update those caches at once."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from dispatcher.kube.cache import Cache, Index
from dispatcher.kube.client import Client
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import version_of
from dispatcher.kube.resources import NAMESPACES, PODS, PRIORITY_CLASSES, Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import names, status
from dispatcher.sandbox.kueue_standin.configuration import KueueConfiguration
from dispatcher.sandbox.resources import resource_of

QUEUE_SETTINGS = (
    api.CLUSTER_QUEUES,
    api.LOCAL_QUEUES,
    api.RESOURCE_FLAVORS,
    api.ADMISSION_CHECKS,
    NAMESPACES,
)
"""The resources that decide whether a queue admits."""

_FINALIZERS = {api.WORKLOADS: api.IN_USE_FINALIZER, PODS: names.MANAGED}

K = TypeVar("K")


class Store:
    def __init__(self, client: Client, job_kinds: Sequence[Resource]) -> None:
        self._client = client
        self.configuration = KueueConfiguration()
        watched = (api.WORKLOADS, PRIORITY_CLASSES, api.WORKLOAD_PRIORITY_CLASSES, *QUEUE_SETTINGS)
        self.informers = [Informer(resource) for resource in (*watched, *job_kinds)]
        self._caches = {informer.resource: informer.cache for informer in self.informers}
        self.workloads = self[api.WORKLOADS]
        self.unfinished_by_local_queue = Index(self.workloads, _local_queue_unless_finished)
        self.holders_by_cluster_queue = Index(self.workloads, _cluster_queue_if_holding)
        self.local_queues_by_cluster_queue = Index(
            self[api.LOCAL_QUEUES], lambda queue: [queue["spec"]["clusterQueue"]]
        )

    def __getitem__(self, resource: Resource) -> Cache:
        return self._caches[resource]

    def watch(
        self,
        resource: Resource,
        keys_of: Callable[[Json], Iterable[K]],
        enqueue: Callable[[K], None],
    ) -> None:
        """On each change of an object, enqueues the keys of both its old and its new state."""

        def changed(old: Json | None, new: Json | None) -> None:
            for obj in filter(None, (old, new)):
                for key in keys_of(obj):
                    enqueue(key)

        self[resource].changed.connect(changed)

    def named(self, resource: Resource, name: str) -> Json | None:
        return self[resource].get(ObjectKey("", name))

    def queues_of(self, workload: Json) -> tuple[Json | None, Json | None]:
        """Its LocalQueue and its ClusterQueue."""
        local = self[api.LOCAL_QUEUES].get(local_queue_of(workload))
        return local, local and self.named(api.CLUSTER_QUEUES, local["spec"]["clusterQueue"])

    async def create(self, resource: Resource, obj: Json) -> None:
        self[resource].record(await self._client.create(resource, obj))

    async def update(self, resource: Resource, obj: Json) -> None:
        self[resource].record(await self._client.update(resource, obj))

    async def replace_status(self, resource: Resource, obj: Json, new: Json) -> None:
        self[resource].record(await self._client.replace_status(resource, obj, new))

    async def apply_status(self, workload: Json, *, conditional: bool = True) -> None:
        """Writes the status that `workload` has, unless that is what is stored."""
        if workload == self.workloads.get(ObjectKey.of(workload)):
            return
        await self._apply(
            status.as_applied(workload, conditional=conditional), status.FIELD_MANAGER
        )

    async def apply_fields(self, workload: Json, manager: str, fields: Json) -> None:
        """Writes the fields of the status that have a field manager of their own."""
        await self._apply(
            {**status.as_applied(workload, conditional=False), "status": fields}, manager
        )

    async def remove_finalizer(self, obj: Json) -> None:
        """Removes Kueue's own from a Workload or a Pod."""
        resource, finalizers = resource_of(obj), obj["metadata"].get("finalizers", ())
        if _FINALIZERS[resource] in finalizers:
            others = [each for each in finalizers if each != _FINALIZERS[resource]]
            patch = {"metadata": {"finalizers": others, "resourceVersion": version_of(obj)}}
            self[resource].record(await self._client.patch(resource, ObjectKey.of(obj), patch))

    async def delete(self, obj: Json) -> None:
        resource = resource_of(obj)
        if kept := await self._client.delete(resource, obj):
            self[resource].record(kept)
        else:
            self[resource].record_deletion(obj)

    async def _apply(self, patch: Json, manager: str) -> None:
        applied = await self._client.apply(
            api.WORKLOADS, patch, manager=manager, subresource="status"
        )
        self.workloads.record(applied)


def local_queue_of(workload: Json) -> ObjectKey:
    return ObjectKey(workload["metadata"]["namespace"], workload["spec"].get("queueName", ""))


def _local_queue_unless_finished(workload: Json) -> Iterable[ObjectKey]:
    return () if status.has(workload, "Finished") else (local_queue_of(workload),)


def _cluster_queue_if_holding(workload: Json) -> Iterable[str]:
    holds = status.has(workload, "QuotaReserved") and not status.has(workload, "Finished")
    return (workload["status"]["admission"]["clusterQueue"],) if holds else ()
