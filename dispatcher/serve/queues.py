"""Whether a LocalQueue on the manager leads to one of our AdmissionChecks."""

import anyio

from dispatcher.kube.client import Client
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import api


class PartlyDispatched(Exception):
    """A job that is held back and then gets a flavor without our check would run nowhere."""


class Queues:
    def __init__(self, client: Client, controller_name: str) -> None:
        self._client = client
        self._controller_name = controller_name
        self._local_queues = Informer(api.LOCAL_QUEUES)
        self._cluster_queues = Informer(api.CLUSTER_QUEUES)
        self._checks = Informer(api.ADMISSION_CHECKS)
        self.informers = self._local_queues, self._cluster_queues, self._checks

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for informer in self.informers:
                tasks.start_soon(informer.run, self._client)

    async def leads_to_us(self, local_queue: Key) -> bool:
        cluster_queue = (await self._spec(self._local_queues, local_queue)).get("clusterQueue")
        if not cluster_queue:
            return False
        spec = await self._spec(self._cluster_queues, Key("", cluster_queue))
        for rule in spec.get("admissionChecksStrategy", {}).get("admissionChecks") or ():
            check = await self._spec(self._checks, Key("", rule["name"]))
            if check.get("controllerName") != self._controller_name:
                continue
            if rule.get("onFlavors") and not _flavors_of(spec) <= set(rule["onFlavors"]):
                raise PartlyDispatched(
                    f"ClusterQueue {cluster_queue} applies the dispatcher's check {rule['name']} "
                    "to only some of its flavors. Remove onFlavors, or split the queue"
                )
            return True
        return False

    async def _spec(self, informer: Informer, key: Key) -> Json:
        """A miss goes to the server: one `kubectl apply` may bring a queue and its job together."""
        cached = informer.cache.get(key) if informer.healthy else None
        found = cached or await self._client.find(informer.resource, key) or {}
        return found.get("spec") or {}


def _flavors_of(cluster_queue_spec: Json) -> set[str]:
    groups = cluster_queue_spec.get("resourceGroups") or ()
    return {flavor["name"] for group in groups for flavor in group["flavors"]}
