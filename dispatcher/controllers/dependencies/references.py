"""Which ConfigMaps and Secrets a pod spec names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, Json, Key, Resource

_CONTAINERS = ("initContainers", "containers", "ephemeralContainers")
_DRIVERS = ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos")
_PATHS = {
    CONFIG_MAPS: [
        ("volumes", "configMap", "name"),
        ("volumes", "projected", "sources", "configMap", "name"),
        *((each, "env", "valueFrom", "configMapKeyRef", "name") for each in _CONTAINERS),
        *((each, "envFrom", "configMapRef", "name") for each in _CONTAINERS),
    ],
    SECRETS: [
        ("volumes", "secret", "secretName"),
        ("volumes", "projected", "sources", "secret", "name"),
        ("volumes", "csi", "nodePublishSecretRef", "name"),
        ("volumes", "azureFile", "secretName"),
        *(("volumes", each, "secretRef", "name") for each in _DRIVERS),
        *((each, "env", "valueFrom", "secretKeyRef", "name") for each in _CONTAINERS),
        *((each, "envFrom", "secretRef", "name") for each in _CONTAINERS),
        ("imagePullSecrets", "name"),
    ],
}
# No server checks the pod specs in a CRD, and a name becomes part of a request's path.
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")


class Dependency(NamedTuple):
    kind: Resource
    key: Key

    def __str__(self) -> str:
        return f"{self.kind.kind} {self.key}"


def references(pod_specs: Iterable[Json], namespace: str) -> list[Dependency]:
    """Each once, whether or not it is optional. What is malformed names nothing."""
    found = (
        Dependency(kind, Key(namespace, name))
        for spec in pod_specs
        for kind, paths in _PATHS.items()
        for path in paths
        if isinstance(spec, dict) and path[0] in spec
        for name in _values_at(spec, path)
        if isinstance(name, str) and _NAME.fullmatch(name)
    )
    return list(dict.fromkeys(found))


def _values_at(value: object, path: Sequence[str]) -> Iterator[object]:
    if not path:
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _values_at(each, path)
    elif isinstance(value, dict) and path[0] in value:
        yield from _values_at(value[path[0]], path[1:])
