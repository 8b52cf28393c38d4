"""A cluster, as a Node. Numbers are those of k8s.io/api's fields."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from dispatcher.kube.quantity import BadQuantity, from_milli, to_milli
from dispatcher.kueue.names import IMAGES
from dispatcher.placement import Cluster
from dispatcher.wasm.annotations import visible
from dispatcher.wasm.kube_scheduler.protobuf import integer, message, quantity_map, text, text_map

_LARGEST_IMAGE = 2**62
_REMEMBERED_NODES = 2048


class Node(NamedTuple):
    cluster: Cluster
    encoded: bytes
    images: Mapping[str, int]
    """Sizes in bytes."""


class Nodes:
    """Encodes a cluster again only when it has changed."""

    def __init__(self) -> None:
        self._by_name: dict[str, Node] = {}

    def of(self, cluster: Cluster) -> Node:
        node = self._by_name.get(cluster.name)
        if node is None or node.cluster is not cluster:
            if len(self._by_name) > _REMEMBERED_NODES:
                self._by_name.clear()
            images = _images(cluster.annotations.get(IMAGES, ""))
            node = self._by_name[cluster.name] = Node(cluster, _encode(cluster, images), images)
        return node


def _images(annotation: str) -> dict[str, int]:
    """From `image=size`, comma-separated. An entry that cannot be read is left out."""
    images = {}
    for entry in annotation.split(","):
        image, _, size = entry.strip().partition("=")
        with suppress(BadQuantity):
            images[image] = max(0, min(to_milli(size) // 1000, _LARGEST_IMAGE))
    return images


def _encode(cluster: Cluster, images: Mapping[str, int]) -> bytes:
    annotations = visible(cluster.annotations)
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
