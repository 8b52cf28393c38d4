"""The Namespace and the LocalQueue that are created on a worker which lacks a job's.

Placement, the controller and the tools all ask `QueueSource.why_not_sent`, so they agree on which
workers can get them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from dispatcher.kube.meta import annotations_of, is_terminating, labels_of
from dispatcher.kube.resources import NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kueue import api, names
from dispatcher.kueue.queues import ClusterQueue, LocalQueue
from dispatcher.kueue.sender import Sender

T = TypeVar("T")

UPDATE_ROLE = "Update the dispatcher's role there with `dispatcher join --all`"

_POD_SECURITY = "pod-security.kubernetes.io/"
_NAME_LABEL = "kubernetes.io/metadata.name"  # a server adds it to every Namespace


@dataclass(frozen=True, slots=True)
class Namespace:
    """One that a worker has."""

    labels: Mapping[str, str]
    sender: Sender | None = None
    is_terminating: bool = False

    @classmethod
    def from_json(cls, obj: Json) -> "Namespace":
        return cls(labels_of(obj), Sender.of(obj), is_terminating(obj))


@dataclass(frozen=True, slots=True)
class QueueSource:
    """A LocalQueue on the manager that workers may be sent, with its namespace."""

    key: ObjectKey
    cluster_queue: str
    pod_security: Mapping[str, str]
    """The labels of its namespace that are sent."""
    sender: Sender

    def why_not_sent(
        self,
        namespaces: Mapping[ObjectKey, Namespace] | None,
        cluster_queues: Mapping[ObjectKey, ClusterQueue | None] | None,
    ) -> str | None:
        """Why a worker with these cannot get it. None stands for what cannot be read there."""
        name = self.key.namespace
        if namespaces is None or cluster_queues is None:
            kind = NAMESPACES if namespaces is None else api.CLUSTER_QUEUES
            return f"cannot list {kind.plural} to create LocalQueue {self.key}. {UPDATE_ROLE}"
        if ObjectKey("", self.cluster_queue) not in cluster_queues:
            return f"no LocalQueue {self.key}, and no ClusterQueue {self.cluster_queue} for one"
        existing = namespaces.get(ObjectKey("", name))
        namespace = existing or Namespace({**self._labels, _NAME_LABEL: name}, self.sender)
        if namespace.is_terminating:
            return f"namespace {name} is being deleted"
        if self.key.name == api.DEFAULT_QUEUE and namespace.sender != self.sender:
            return (
                f"no LocalQueue {self.key}, and one of that name would take all the jobs "
                "of a namespace that is the worker's own"
            )
        queue = cluster_queues[ObjectKey("", self.cluster_queue)]
        if queue and not queue.admits(namespace.labels):
            which = f"namespace {name}" if existing else f"a new namespace {name}"
            return f"the namespaceSelector of ClusterQueue {self.cluster_queue} excludes {which}"
        return None

    def why_not_sent_to(
        self,
        namespaces: Mapping[ObjectKey, Json] | None,
        cluster_queues: Mapping[ObjectKey, Json] | None,
    ) -> str | None:
        """`why_not_sent`, from the objects as a server has them."""
        return self.why_not_sent(
            _parsed(namespaces, self.key.namespace, Namespace.from_json),
            _parsed(cluster_queues, self.cluster_queue, ClusterQueue.parse),
        )

    def replaces(self, queue: LocalQueue) -> bool:
        """Whether we sent that one for an earlier original. Its ClusterQueue cannot be edited."""
        return queue.sender == self.sender and queue.cluster_queue != self.cluster_queue

    def namespace_for(self, cluster: str) -> Json:
        annotations = self.sender.annotations(cluster) | _record_of(self.pod_security)
        key = ObjectKey("", self.key.namespace)
        return _new(NAMESPACES, key, self._labels, annotations)

    def local_queue_for(self, cluster: str) -> Json:
        """The manager's Kueue applies the original's stop policy and fair-sharing weight."""
        queue = _new(
            api.LOCAL_QUEUES, self.key, self.sender.labels, self.sender.annotations(cluster)
        )
        return {**queue, "spec": {"clusterQueue": self.cluster_queue}}

    @property
    def _labels(self) -> dict[str, str]:
        return {**self.pod_security, **self.sender.labels}


def pod_security_of(namespace: Json) -> dict[str, str]:
    return {k: value for k, value in labels_of(namespace).items() if k.startswith(_POD_SECURITY)}


def pod_security_patch(sent: Json, original: Json) -> Json | None:
    """Passes on only what has changed on the manager since the labels were last sent.

    A policy on the worker may set such labels too, and undoing its edits would never end.
    """
    pairs = annotations_of(sent).get(names.SENT_LABELS, "").split(",")
    recorded = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    before = {key: value for key, value in recorded.items() if key.startswith(_POD_SECURITY)}
    now = pod_security_of(original)
    changed = {key: now.get(key) for key in before | now if before.get(key) != now.get(key)}
    return {"metadata": {"labels": changed, "annotations": _record_of(now)}} if changed else None


def _parsed(
    objects: Mapping[ObjectKey, Json] | None, name: str, parse: Callable[[Json], T]
) -> dict[ObjectKey, T] | None:
    """Only the one of that name."""
    if objects is None:
        return None
    key = ObjectKey("", name)
    return {key: parse(objects[key])} if key in objects else {}


def _record_of(labels: Mapping[str, str]) -> dict[str, str]:
    return {names.SENT_LABELS: ",".join(f"{key}={labels[key]}" for key in sorted(labels))}


def _new(kind: Resource, key: ObjectKey, labels: Json, annotations: Json) -> Json:
    place = {"namespace": key.namespace} if key.namespace else {}
    metadata = {**place, "name": key.name, "labels": labels, "annotations": annotations}
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}
