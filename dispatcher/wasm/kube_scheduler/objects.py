"""Encodes a cluster as a Node, and a job as a Pod, in protobuf. Field numbers are k8s.io/api's.

The few fields that guests read need only varints and length-delimited fields.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from dispatcher.kube.quantity import BadQuantity, from_milli, to_milli
from dispatcher.kube.resources import Json
from dispatcher.kueue.names import IMAGES
from dispatcher.placement import Cluster, Job
from dispatcher.wasm.plugin import visible_annotations

_VARINT, _DELIMITED = 0, 2


_LARGEST_IMAGE = 2**62
_MAX_CACHED_NODES = 2048


def message(number: int, *fields: bytes) -> bytes:
    payload = b"".join(fields)
    return _varint(number << 3 | _DELIMITED) + _varint(len(payload)) + payload


def text(number: int, value: str | None) -> bytes:
    return b"" if value is None else message(number, value.encode())


def texts(number: int, values: Iterable[str] | None) -> bytes:
    return b"".join(text(number, each) for each in values or ())


def integer(number: int, value: int | None) -> bytes:
    return b"" if value is None else _varint(number << 3 | _VARINT) + _varint(value % 2**64)


def text_map(number: int, entries: Mapping[str, str] | None) -> bytes:
    return b"".join(message(number, text(1, k), text(2, v)) for k, v in (entries or {}).items())


def quantity_map(number: int, entries: Mapping[str, object] | None) -> bytes:
    return b"".join(
        message(number, text(1, resource), message(2, text(1, str(quantity))))
        for resource, quantity in (entries or {}).items()
    )


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


class EncodedNode(NamedTuple):
    cluster: Cluster
    encoded: bytes
    images: Mapping[str, int]
    """Sizes in bytes."""


class EncodedNodes:
    """Encodes a cluster again only when it has changed."""

    def __init__(self) -> None:
        self._by_name: dict[str, EncodedNode] = {}

    def of(self, cluster: Cluster) -> EncodedNode:
        node = self._by_name.get(cluster.name)
        if node is None or node.cluster is not cluster:
            if len(self._by_name) > _MAX_CACHED_NODES:
                self._by_name.clear()
            images = _images(cluster.annotations.get(IMAGES, ""))
            node = self._by_name[cluster.name] = EncodedNode(
                cluster, _encode_node(cluster, images), images
            )
        return node


def _images(annotation: str) -> dict[str, int]:
    """From `image=size`, comma-separated. An entry that cannot be read is left out."""
    images = {}
    for entry in annotation.split(","):
        image, _, size = entry.strip().partition("=")
        with suppress(BadQuantity):
            images[image] = max(0, min(to_milli(size) // 1000, _LARGEST_IMAGE))
    return images


def _encode_node(cluster: Cluster, images: Mapping[str, int]) -> bytes:
    annotations = visible_annotations(cluster.annotations)
    metadata = text(1, cluster.name), text_map(11, cluster.labels), text_map(12, annotations)
    taints = (
        message(5, text(1, t.key), text(2, t.value), text(3, t.effect)) for t in cluster.taints
    )
    totals = cluster.queue.totals.items() if cluster.queue else ()
    status = (
        quantity_map(1, {resource: from_milli(quota.capacity) for resource, quota in totals}),
        quantity_map(2, {resource: from_milli(quota.available) for resource, quota in totals}),
        message(4, text(1, "Ready"), text(2, "True" if cluster.reachable else "Unknown")),
        *(message(8, text(1, image), integer(2, size)) for image, size in images.items()),
    )
    return message(1, *metadata) + message(2, *taints) + message(3, *status)


def encode_pod(job: Job) -> bytes:
    """The job's first pod set, as a Pod named after the job."""
    template = job.pod_sets[0].template if job.pod_sets else {}
    own = template.get("metadata") or {}
    metadata = message(
        1,
        text(1, job.name),
        text(3, job.namespace),
        text(5, job.uid),
        text_map(11, {**job.labels, **(own.get("labels") or {})}),
        text_map(12, visible_annotations({**job.annotations, **(own.get("annotations") or {})})),
    )
    return metadata + _spec(template.get("spec") or {}, job.priority) + message(3)


def _spec(spec: Json, priority: int) -> bytes:
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity")
    return message(
        2,
        *(_container(2, each) for each in spec.get("containers") or ()),
        text_map(7, spec.get("nodeSelector")),
        text(10, spec.get("nodeName")),
        message(18, _node_affinity(node_affinity)) if node_affinity else b"",
        text(19, spec.get("schedulerName")),
        *(_container(20, each) for each in spec.get("initContainers") or ()),
        *map(_toleration, spec.get("tolerations") or ()),
        text(24, spec.get("priorityClassName")),
        integer(25, priority),
        quantity_map(32, spec.get("overhead")),
        _resources(40, spec["resources"]) if spec.get("resources") else b"",
    )


def _container(number: int, container: Json) -> bytes:
    """Guests use these three without a nil check, so none is ever left out."""
    name, image = container.get("name", ""), container.get("image", "")
    resources = container.get("resources") or {}
    # The API server fills these in for a Pod, but not for a template.
    requests = {**(resources.get("limits") or {}), **(resources.get("requests") or {})}
    filled = _resources(8, {**resources, "requests": requests})
    return message(number, text(1, name), text(2, image), filled)


def _resources(number: int, resources: Json) -> bytes:
    limits, requests = resources.get("limits"), resources.get("requests")
    return message(number, quantity_map(1, limits), quantity_map(2, requests))


def _toleration(toleration: Json) -> bytes:
    keys = enumerate(("key", "operator", "value", "effect"), start=1)
    fields = (text(number, toleration.get(key, "")) for number, key in keys)
    return message(22, *fields, integer(5, toleration.get("tolerationSeconds")))


def _node_affinity(affinity: Json) -> bytes:
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    terms = [_term(1, each) for each in required.get("nodeSelectorTerms") or ()]
    preferences = (
        message(2, integer(1, each.get("weight")), _term(2, each.get("preference") or {}))
        for each in affinity.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
    )
    return message(1, message(1, *terms) if terms else b"", *preferences)


def _term(number: int, term: Json) -> bytes:
    return message(
        number,
        *(_requirement(1, each) for each in term.get("matchExpressions") or ()),
        *(_requirement(2, each) for each in term.get("matchFields") or ()),
    )


def _requirement(number: int, requirement: Json) -> bytes:
    key, operator = requirement.get("key", ""), requirement.get("operator", "")
    return message(number, text(1, key), text(2, operator), texts(3, requirement.get("values")))
