"""Which of the manager's LocalQueues may be sent to workers, with their namespaces."""

from collections.abc import Iterator, Mapping

from dispatcher.jobs.dependencies import opts_in
from dispatcher.kube.cache import Cache
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import is_terminating, uid_of
from dispatcher.kube.resources import KUBE_SYSTEM, NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api
from dispatcher.kueue.namespaces import QueueSource, pod_security_of
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.sender import Sender
from dispatcher.settings.configuration import Configuration


def why_not_sent(source: QueueSource, capacity: Mapping[Resource, Informer]) -> str | None:
    """Why a worker with those caches cannot get a LocalQueue that it lacks."""
    informers = capacity[NAMESPACES], capacity[api.CLUSTER_QUEUES]
    return source.why_not_sent_to(*(each.cache if each.healthy else None for each in informers))


class QueueSources(Mapping[ObjectKey, QueueSource]):
    """By the LocalQueue's key. It stays empty unless `dependencies.namespaces` is on."""

    def __init__(
        self, namespaces: Cache, local_queues: Cache, configuration: Configuration
    ) -> None:
        self.changed: Signal[[ObjectKey]] = Signal()
        self.is_on = configuration.sends_namespaces
        self._namespaces = namespaces
        self._local_queues = local_queues
        self._configuration = configuration
        self._sources: dict[ObjectKey, QueueSource] = {}
        if self.is_on:
            namespaces.changed.connect(self._on_namespace)
            local_queues.changed.connect(self._on_local_queue)

    def __getitem__(self, key: ObjectKey) -> QueueSource:
        return self._sources[key]

    def __iter__(self) -> Iterator[ObjectKey]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    @property
    def sender(self) -> Sender:
        system = self._namespaces.get(KUBE_SYSTEM)
        return Sender(self._configuration.effective_origin, uid_of(system) if system else None)

    def _on_namespace(self, old: Json | None, new: Json | None) -> None:
        changed = ObjectKey.of(new or old or {})
        for key in self._local_queues:
            if changed == KUBE_SYSTEM or key.namespace == changed.name:
                self._update(key)

    def _on_local_queue(self, old: Json | None, new: Json | None) -> None:
        self._update(ObjectKey.of(new or old or {}))

    def _update(self, key: ObjectKey) -> None:
        before = self._sources.pop(key, None)
        namespace = self._namespaces.get(ObjectKey("", key.namespace))
        if namespace and self._is_sent(namespace) and (queue := self._local_queues.get(key)):
            cluster_queue = LocalQueue.from_json(queue).cluster_queue
            labels = pod_security_of(namespace)
            self._sources[key] = QueueSource(key, cluster_queue, labels, self.sender)
        if before != self._sources.get(key):
            self.changed.emit(key)

    def _is_sent(self, namespace: Json) -> bool:
        if self._configuration.is_system_namespace(ObjectKey.of(namespace).name):
            return False
        is_always = self._configuration.dependencies.namespaces == "Always"
        return (is_always or opts_in(namespace)) and not is_terminating(namespace)
