"""Fences over caches that a test fills by hand."""

from itertools import count

from dispatcher.fleet.fences import Fences
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import NAMESPACES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import multikueue_cluster
from dispatcher.sandbox.resources import new


class FencedFleet:
    """Starts with the namespace `team`, and a worker in each of those regions."""

    def __init__(self, selector=None, **regions):
        self.namespaces = Informer(NAMESPACES)
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.fences = Fences(self.namespaces, self.clusters)
        self._versions = count(1)
        self.fence(selector)
        for name, region in regions.items():
            self.label(name, region)

    def fence(self, selector, namespace="team"):
        annotations = {} if selector is None else {names.CLUSTER_SELECTOR: selector}
        self._put(self.namespaces, new(NAMESPACES, namespace), annotations=annotations)

    def label(self, name, region, *, secret=None, **metadata):
        labels = {"region": region} if region else {}
        self._put(self.clusters, multikueue_cluster(name, secret or name, labels, {}), **metadata)

    def _put(self, informer, obj, **metadata):
        version = {"uid": ObjectKey.of(obj).name, "resourceVersion": str(next(self._versions))}
        obj["metadata"] |= version | metadata
        informer.cache.observe(obj, deleted=False)
