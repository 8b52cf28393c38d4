"""Whether a LocalQueue on the manager leads to one of our AdmissionChecks."""

from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import NAMESPACES, Json, ObjectKey
from dispatcher.kube.selectors import Selector
from dispatcher.kueue import api
from dispatcher.kueue.checks import QueueChecks, check_names_of
from dispatcher.kueue.queues import LocalQueue

_EVERY_NAMESPACE = Selector()


@dataclass(slots=True)
class Destination:
    """The ClusterQueue behind a LocalQueue. While either is missing, each that it could become."""

    ours: list[Json] = field(default_factory=list)
    local: list[Json] = field(default_factory=list)
    """Those whose jobs run on the manager."""
    other: list[Json] = field(default_factory=list)
    """Those of another dispatcher, or with a check that is missing."""
    missing: str = ""
    """Such as `LocalQueue main`."""
    problem: str = ""
    """Why a job that we held might run nowhere."""
    warnings: list[str] = field(default_factory=list)
    """Why it would wait until the queue is fixed."""

    @property
    def is_ours(self) -> bool:
        return bool(self.ours) and not (self.local or self.other)

    @property
    def is_local(self) -> bool:
        return bool(self.local) and not self.missing


class QueueLookup:
    def __init__(
        self, client: Client, controller_name: str, namespaces: Selector = _EVERY_NAMESPACE
    ) -> None:
        self.client = client
        self.controller_name = controller_name
        self._namespaces = namespaces
        self._local_queues = Informer(api.LOCAL_QUEUES, unpacked_bytes=1 << 20)
        self._cluster_queues = Informer(api.CLUSTER_QUEUES)
        self._checks = Informer(api.ADMISSION_CHECKS)
        self.informers = self._local_queues, self._cluster_queues, self._checks

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for informer in self.informers:
                tasks.start_soon(informer.run, self.client)

    async def serves(self, namespace: str) -> bool:
        """Whether it matches the setting `namespaceSelector`."""
        return await self.selects(self._namespaces, namespace)

    async def selects(self, selector: Selector, namespace: str) -> bool:
        return not selector.requirements or selector.matches(await self._labels_of(namespace))

    async def destination_of(self, local_queue: ObjectKey) -> Destination:
        destination = Destination()
        name = LocalQueue.from_json(await self._find(self._local_queues, local_queue)).cluster_queue
        if name and (queue := await self._find(self._cluster_queues, ObjectKey("", name))):
            await self._add(destination, queue)
            return destination
        destination.missing = f"ClusterQueue {name}" if name else f"LocalQueue {local_queue.name}"
        for queue in await self._open_to(local_queue.namespace):
            await self._add(destination, queue)
        return destination

    async def _add(self, destination: Destination, queue: Json) -> None:
        names = check_names_of(queue)
        found = {name: await self._find(self._checks, ObjectKey("", name)) for name in names}
        checks = QueueChecks.of(queue, found.get, self.controller_name)
        if checks.ours:
            destination.ours.append(queue)
        elif checks.others or checks.missing:
            destination.other.append(queue)
        else:
            destination.local.append(queue)
        if checks.missing and not (checks.ours or destination.missing):
            destination.missing = f"AdmissionCheck {checks.missing[0]}"
        for fault in checks.faults:
            if fault.loses_jobs:
                destination.problem = str(fault)
            else:
                destination.warnings.append(str(fault))

    async def _open_to(self, namespace: str) -> list[Json]:
        """A ClusterQueue without a namespaceSelector admits nothing."""
        labels, informer = None, self._cluster_queues
        with suppress(Forbidden):  # that right is optional, and without it any selector may match
            labels = await self._labels_of(namespace)
        if informer.healthy:
            queues = list(informer.cache.values())
        else:
            queues = (await self.client.list(informer.resource)).items
        return [
            queue
            for queue in queues
            if (selector := queue["spec"].get("namespaceSelector")) is not None
            and (labels is None or Selector.from_json(selector).matches(labels))
        ]

    async def _labels_of(self, namespace: str) -> dict[str, str]:
        """Not cached: a job often follows its namespace's label at once."""
        return labels_of(await self.client.get(NAMESPACES, ObjectKey("", namespace)))

    async def _find(self, informer: Informer, key: ObjectKey) -> Json:
        """A miss goes to the server: one `kubectl apply` may bring a queue and its job together."""
        cached = informer.cache.get(key) if informer.healthy else None
        return cached or await self.client.find(informer.resource, key) or {}


def queue_of(job: Json) -> str:
    return labels_of(job).get(api.QUEUE_NAME, "")
