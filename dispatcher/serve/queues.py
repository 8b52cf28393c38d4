"""Whether a LocalQueue on the manager leads to one of our AdmissionChecks."""

import anyio

from dispatcher.kube.client import Client
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import api
from dispatcher.kueue.checks import check_rules_of, flavors_left_out
from dispatcher.kueue.queues import LocalQueue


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
        name = LocalQueue.from_json(await self._find(self._local_queues, local_queue)).cluster_queue
        if not name:
            return False
        queue = await self._find(self._cluster_queues, Key("", name))
        for rule in check_rules_of(queue):
            check = await self._find(self._checks, Key("", rule["name"]))
            if check.get("spec", {}).get("controllerName") != self._controller_name:
                continue
            if flavors_left_out(queue, rule):
                raise PartlyDispatched(
                    f"ClusterQueue {name} applies the dispatcher's check {rule['name']} "
                    "to only some of its flavors. Remove onFlavors, or split the queue"
                )
            return True
        return False

    async def _find(self, informer: Informer, key: Key) -> Json:
        """A miss goes to the server: one `kubectl apply` may bring a queue and its job together."""
        cached = informer.cache.get(key) if informer.healthy else None
        return cached or await self._client.find(informer.resource, key) or {}
