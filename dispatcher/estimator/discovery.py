"""Where a cluster's estimator is, by its Service."""

from typing import NamedTuple

from dispatcher.estimator.errors import NoEstimate
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.settings.configuration import EstimatorSettings
from dispatcher.settings.values import Address


class Target(NamedTuple):
    address: Address
    name: str
    """The name that its certificate must have."""


def service_key(settings: EstimatorSettings, cluster: str) -> ObjectKey:
    return ObjectKey(settings.service_namespace, f"{settings.service_prefix}-{cluster}")


def cluster_of(settings: EstimatorSettings, service: ObjectKey) -> str | None:
    cluster = service.name.removeprefix(f"{settings.service_prefix}-")
    return cluster if service_key(settings, cluster) == service else None


def targets_of(key: ObjectKey, service: Json | None, port: int) -> tuple[Target, ...]:
    """In the order to try them. Raises `NoEstimate` if the Service has no usable port.

    A Service that the manager lacks may be in the dispatcher's own cluster, so DNS is tried.
    """
    short = f"{key.name}.{key.namespace}.svc"
    names = f"{short}.cluster.local", short
    if service is None:
        return tuple(Target(Address(name, port), name) for name in names)
    spec = service["spec"]
    target_port = _target_port(key, spec, port)
    if is_external(service):
        if not isinstance(target_port, int):
            raise NoEstimate(f"the targetPort of Service {key} must be a number")
        host = spec["externalName"]
        return (Target(Address(host, target_port), host.removesuffix(".")),)
    if (ip := spec.get("clusterIP")) not in (None, "", "None"):
        return tuple(Target(Address(ip, port), name) for name in names)
    # A headless Service's names lead straight to its pods, with no proxy to map the port.
    pods_port = target_port if isinstance(target_port, int) else port
    return tuple(Target(Address(name, pods_port), name) for name in names)


def is_external(service: Json) -> bool:
    return bool(service["spec"].get("type") == "ExternalName")


def _target_port(key: ObjectKey, spec: Json, port: int) -> int | str:
    """ExternalName and headless Services need not list any ports."""
    for entry in spec.get("ports") or [{"port": port}]:
        if entry["port"] == port and entry.get("protocol", "TCP") == "TCP":
            return entry.get("targetPort") or port
    raise NoEstimate(f"Service {key} has no port {port}")
