"""The parts of Kubernetes objects that placement reads.

Placement trusts an API server to have checked them. For objects from a file, these models do that.
"""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.settings.values import Name, NamespaceName, ObjectName


def _quantity(value: object) -> str:
    if to_milli(str(value)) < 0:
        raise ValueError("must not be negative")
    return str(value)


Quantity = Annotated[str, PlainValidator(_quantity)]
Amounts: TypeAlias = dict[str, Quantity]
Texts: TypeAlias = dict[str, str]
Whole = Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)]
Natural = Annotated[Whole, Field(ge=0)]


def without_nulls(value: Any) -> Any:
    """A copy. To an API server, a key without a value is not there."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


class Shape(BaseModel):
    """Keys that it does not name may hold anything."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: object) -> object:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Typed(Shape):
    api_version: Name
    kind: Name


class _Labelled(Shape):
    labels: Texts | None = None
    annotations: Texts | None = None


class Other(Typed):
    metadata: _Labelled | None = None


class _Metadata(_Labelled):
    name: ObjectName
    namespace: NamespaceName | None = None


class Named(Typed):
    metadata: _Metadata


class _JobMetadata(_Labelled):
    name: ObjectName | None = None
    generate_name: str = ""
    namespace: NamespaceName | None = None


def _has_a_name(metadata: _JobMetadata) -> _JobMetadata:
    if not (metadata.name or metadata.generate_name):
        raise ValueError("needs a name or a generateName")
    return metadata


class Job(Typed):
    metadata: Annotated[_JobMetadata, AfterValidator(_has_a_name)]


class _Resources(Shape):
    requests: Amounts | None = None
    limits: Amounts | None = None


class _Container(Shape):
    name: str = ""
    image: str = ""
    resources: _Resources | None = None


class _Toleration(Shape):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class _Requirement(Shape):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Term(Shape):
    match_expressions: tuple[_Requirement, ...] = ()


class _Terms(Shape):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Shape):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(Shape):
    node_affinity: _NodeAffinity | None = None


class _Claim(Shape):
    resource_claim_template_name: str = ""


class _PodSpec(Shape):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources | None = None
    overhead: Amounts | None = None
    node_selector: Texts | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[_Toleration, ...] = ()
    resource_claims: tuple[_Claim, ...] = ()
    priority_class_name: str = ""


class _Template(Shape):
    metadata: _Labelled | None = None
    spec: _PodSpec


class PodSet(Shape):
    name: str = "main"
    count: Natural = 1
    min_count: Natural | None = None
    template: _Template


class _PriorityClassRef(Shape):
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: str


class _WorkloadSpec(Shape):
    pod_sets: tuple[PodSet, ...]
    queue_name: str = ""
    priority: Whole | None = None
    priority_class_ref: _PriorityClassRef | None = None


class Workload(Job):
    spec: _WorkloadSpec


class PriorityClass(Named):
    value: Whole


class _DeviceRequest(Shape):
    device_class_name: str = ""
    exactly: "_DeviceRequest | None" = None


class _Devices(Shape):
    requests: tuple[_DeviceRequest, ...] = ()


class _ClaimSpec(Shape):
    devices: _Devices | None = None


class _ClaimTemplateSpec(Shape):
    spec: _ClaimSpec


class ClaimTemplate(Named):
    spec: _ClaimTemplateSpec


class _Limits(Shape):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuota(Shape):
    name: str
    resources: tuple[_Limits, ...]


class _ResourceGroup(Shape):
    covered_resources: tuple[str, ...]
    flavors: tuple[_FlavorQuota, ...]


class _Preemption(Shape):
    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"


class _QuotaSpec(Shape):
    preemption: _Preemption = _Preemption()
    cohort_name: str = ""
    parent_name: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()


class _Reserved(Shape):
    name: str
    total: Quantity = "0"


class _FlavorReservation(Shape):
    name: str
    resources: tuple[_Reserved, ...] = ()


class _EffectiveQuotas(Shape):
    resource_groups: tuple[_ResourceGroup, ...] = ()


class _QueueStatus(Shape):
    conditions: tuple[Json, ...] = ()
    effective_quotas: _EffectiveQuotas | None = None
    flavors_reservation: tuple[_FlavorReservation, ...] = ()
    pending_workloads: Natural = 0


class QuotaHolder(Named):
    """A ClusterQueue or a Cohort."""

    spec: _QuotaSpec | None = None
    status: _QueueStatus | None = None


class _LocalQueueSpec(Shape):
    cluster_queue: str


class LocalQueue(Named):
    spec: _LocalQueueSpec
    status: _QueueStatus | None = None


class _Taint(Shape):
    key: str
    value: str = ""
    effect: str


class _FlavorSpec(Shape):
    node_labels: Texts | None = None
    node_taints: tuple[_Taint, ...] = ()
    tolerations: tuple[_Toleration, ...] = ()


class ResourceFlavor(Named):
    spec: _FlavorSpec | None = None
