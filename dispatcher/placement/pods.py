"""A Workload's pod sets, and what each pod asks for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dispatcher.kube.packing import PackedIfLarge
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.kube.selectors import Selector
from dispatcher.placement.taints import Toleration


@dataclass(frozen=True)
class PodSet:
    name: str
    count: int
    template: PackedIfLarge = PackedIfLarge()  # noqa: RUF009 - a descriptor
    """The PodTemplateSpec, as the Workload has it."""
    min_count: int | None = None
    """Set if the job accepts partial admission."""
    charged: Mapping[str, int] = field(default_factory=dict)
    """What the manager charged for one pod, after its Kueue's defaults and transformations."""
    flavor_labels: Mapping[str, str] = field(default_factory=dict)
    """The node labels of the flavors in which it did."""

    @classmethod
    def from_json(
        cls,
        pod_set: Json,
        assignment: Json | None = None,
        flavor_labels: Mapping[str, str] | None = None,
    ) -> "PodSet":
        """`assignment` is its part of the admission on the manager."""
        return cls(
            name=pod_set.get("name", "main"),
            count=pod_set.get("count", 1),
            template=pod_set.get("template") or {},
            min_count=pod_set.get("minCount"),
            charged=_charged(assignment or {}, pod_set.get("count", 1)),
            flavor_labels=flavor_labels or {},
        )

    @property
    def least_count(self) -> int:
        return self.count if self.min_count is None else self.min_count

    @property
    def spec(self) -> Json:
        return self.template.get("spec") or {}

    @cached_property
    def requests(self) -> Mapping[str, int]:
        """Of one pod, in thousandths of each resource's unit."""
        return _pod_requests(self.spec)

    @cached_property
    def usage(self) -> Mapping[str, int]:
        """What we expect a worker to charge for one pod."""
        return {**self.requests, **self.charged}

    @cached_property
    def node_selector(self) -> Mapping[str, str]:
        return self.spec.get("nodeSelector") or {}

    @cached_property
    def affinity(self) -> Json:
        return self.spec.get("affinity") or {}

    @property
    def node_affinity(self) -> Json:
        """The required part, as a NodeSelector."""
        node_affinity = self.affinity.get("nodeAffinity") or {}
        return node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}

    @cached_property
    def node_terms(self) -> tuple[Selector, ...]:
        """If there are any, a node's labels must match one."""
        return tuple(map(Selector.from_json, self.node_affinity.get("nodeSelectorTerms") or ()))

    @cached_property
    def tolerations(self) -> tuple[Toleration, ...]:
        return tuple(Toleration.from_json(each) for each in self.spec.get("tolerations") or ())

    @cached_property
    def claim_templates(self) -> tuple[str, ...]:
        """The names of its ResourceClaimTemplates."""
        claims = self.spec.get("resourceClaims") or ()
        return tuple(name for each in claims if (name := each.get("resourceClaimTemplateName")))

    @cached_property
    def images(self) -> tuple[str, ...]:
        containers = (*(self.spec.get("initContainers") or ()), *self.spec.get("containers", ()))
        return tuple(each["image"] for each in containers if each.get("image"))


def _charged(assignment: Json, asked_for: int) -> dict[str, int]:
    count = assignment.get("count", asked_for)
    totals = _amounts(assignment.get("resourceUsage")) if count else {}
    return {name: total // count for name, total in totals.items() if total and name != "pods"}


def _pod_requests(spec: Json) -> dict[str, int]:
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
    total = Counter({**_amounts(own.get("limits")), **peak, **_amounts(own.get("requests"))})
    return dict(total + Counter(_amounts(spec.get("overhead"))))


def _container_requests(container: Json) -> Counter[str]:
    resources = container.get("resources") or {}
    return Counter(_amounts(resources.get("limits")) | _amounts(resources.get("requests")))


def _amounts(quantities: Json | None) -> dict[str, int]:
    return {resource: to_milli(quantity) for resource, quantity in (quantities or {}).items()}
