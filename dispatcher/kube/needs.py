"""The objects without which a Pod cannot start, and whether a cluster has one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from dispatcher.kube.resources import (
    CONFIG_MAPS,
    PERSISTENT_VOLUME_CLAIMS,
    PRIORITY_CLASSES,
    RUNTIME_CLASSES,
    SECRETS,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
    Resource,
)

MAX_NEEDS = 100  # that are checked for one job: each costs a request to each worker that is asked

_CLASSES = (RUNTIME_CLASSES, PRIORITY_CLASSES)
NEED_KINDS = {
    each.kind: each
    for each in (PERSISTENT_VOLUME_CLAIMS, *_CLASSES, SERVICE_ACCOUNTS, CONFIG_MAPS, SECRETS)
}

# No server checks the pod specs in a CRD, and a name becomes part of a request's path.
NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")
CLUSTERS_OWN_CAS = ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert")
"""ConfigMaps that a cluster puts into each new namespace. Another cluster's would be wrong."""
DEFAULT_ACCOUNT = "default"
_CREATED_BY_THE_CLUSTER = {
    *((CONFIG_MAPS.kind, name) for name in CLUSTERS_OWN_CAS),
    (SERVICE_ACCOUNTS.kind, DEFAULT_ACCOUNT),
    (PRIORITY_CLASSES.kind, "system-cluster-critical"),
    (PRIORITY_CLASSES.kind, "system-node-critical"),
}

_DRIVERS = ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos")
IN_VOLUME = (
    (CONFIG_MAPS, ("configMap", "name")),
    (CONFIG_MAPS, ("projected", "sources", "configMap", "name")),
    (SECRETS, ("secret", "secretName")),
    (SECRETS, ("projected", "sources", "secret", "name")),
    (SECRETS, ("csi", "nodePublishSecretRef", "name")),
    (SECRETS, ("azureFile", "secretName")),
    *((SECRETS, (each, "secretRef", "name")) for each in _DRIVERS),
)
"""Where a volume names a ConfigMap or a Secret."""
IN_CONTAINER = (
    (CONFIG_MAPS, ("env", "valueFrom", "configMapKeyRef", "name")),
    (CONFIG_MAPS, ("envFrom", "configMapRef", "name")),
    (SECRETS, ("env", "valueFrom", "secretKeyRef", "name")),
    (SECRETS, ("envFrom", "secretRef", "name")),
)
"""Where a container does."""


class Need(NamedTuple):
    """An object that a worker must have before a job can run there."""

    kind: Resource
    key: ObjectKey

    @classmethod
    def of(cls, kind: str, namespace: str, name: str) -> "Need":
        """The namespace is left out for a kind that has none."""
        resource = NEED_KINDS[kind]
        return cls(resource, ObjectKey("" if resource in _CLASSES else namespace, name))

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.key}"


class Presence(Enum):
    """What a worker said of a need."""

    PRESENT = auto()
    MISSING = auto()
    FORBIDDEN = auto()
    UNKNOWN = auto()
    """It did not answer in time, or not with either of the above."""


def needs_in(pod_specs: Iterable[Json]) -> set[tuple[str, str]]:
    """The kind and name of each object without which those Pods cannot start.

    A spec may be partial. If it has no containers, all its volumes are taken to be mounted.
    """
    return {
        (kind.kind, name)
        for spec in pod_specs
        if isinstance(spec, dict)
        for kind, name in _required_by(spec)
        if isinstance(name, str) and NAME.fullmatch(name)
    } - _CREATED_BY_THE_CLUSTER


def found_at(value: object, path: Sequence[str]) -> Iterator[object]:
    """A list on the way stands for each of its items."""
    if not path:
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from found_at(each, path)
    elif isinstance(value, dict) and path[0] in value:
        yield from found_at(value[path[0]], path[1:])


def _required_by(spec: Json) -> Iterator[tuple[Resource, object]]:
    """Not `imagePullSecrets`: the kubelet pulls without one that is missing."""
    yield SERVICE_ACCOUNTS, spec.get("serviceAccountName") or spec.get("serviceAccount")
    yield RUNTIME_CLASSES, spec.get("runtimeClassName")
    yield PRIORITY_CLASSES, spec.get("priorityClassName")
    containers = [*_objects_at(spec, "initContainers"), *_objects_at(spec, "containers")]
    for container in containers:
        yield from _not_optional(container, IN_CONTAINER)
    if volumes := _objects_at(spec, "volumes"):
        uses = ("volumeMounts", "volumeDevices")
        mounted = [name for use in uses for name in found_at(containers, (use, "name"))]
        for volume in volumes:
            # The scheduler waits for every claim, but the kubelet skips a volume that is unused.
            for claim in _objects_at(volume, "persistentVolumeClaim"):
                yield PERSISTENT_VOLUME_CLAIMS, claim.get("claimName")
            if volume.get("name") in mounted or not containers:
                yield from _not_optional(volume, IN_VOLUME)


def _not_optional(
    parent: Json, paths: Iterable[tuple[Resource, Sequence[str]]]
) -> Iterator[tuple[Resource, object]]:
    for kind, path in paths:
        for reference in _objects_at(parent, *path[:-1]) if path[0] in parent else ():
            if not reference.get("optional"):
                yield kind, reference.get(path[-1])


def _objects_at(parent: Json, *path: str) -> list[Json]:
    """The last field may hold one, or a list of them."""
    lists = (each if isinstance(each, list) else [each] for each in found_at(parent, path))
    return [each for found in lists for each in found if isinstance(each, dict)]
