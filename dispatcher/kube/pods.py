"""Facts about any Pod. Its requests are as kube-scheduler counts them, in thousandths."""

from collections import Counter

from dispatcher.kube.meta import status_of
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
ENDED_PHASES = ("Succeeded", "Failed")
ON_EVERY_NODE = frozenset({"cpu", "memory", "ephemeral-storage", "pods"})
"""The resources that are not devices."""


def has_ended(pod: Json) -> bool:
    return status_of(pod).get("phase") in ENDED_PHASES


def pod_requests(spec: Json) -> dict[str, int]:
    """Init containers run one by one, beside the sidecars that started before them."""
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += _container_requests(container)
        else:
            peak |= sidecars + _container_requests(container)
    peak |= sum(map(_container_requests, spec.get("containers") or ()), start=sidecars)

    own = spec.get("resources") or {}
    total = Counter({**amounts_of(own.get("limits")), **peak, **amounts_of(own.get("requests"))})
    return dict(total + Counter(amounts_of(spec.get("overhead"))))


def _container_requests(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return Counter(amounts_of(resources.get("limits")) | amounts_of(resources.get("requests")))


def amounts_of(quantities: Json | None) -> dict[str, int]:
    """Parses a ResourceList."""
    return {resource: to_milli(quantity) for resource, quantity in (quantities or {}).items()}
