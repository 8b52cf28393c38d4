"""Validates the parts of Kubernetes objects that placement reads.

Placement trusts an API server to have validated them. For objects from a file, these models do.
"""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PlainValidator

from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.settings.manifests import JobSchema, Labelled, NamedSchema, Schema, Strings


def _quantity(value: object) -> str:
    if to_milli(str(value)) < 0:
        raise ValueError("must not be negative")
    return str(value)


Quantity = Annotated[str, PlainValidator(_quantity)]
Amounts: TypeAlias = dict[str, Quantity]
Int32 = Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)]
Natural = Annotated[Int32, Field(ge=0)]


class _ResourcesSchema(Schema):
    requests: Amounts | None = None
    limits: Amounts | None = None


class _Container(Schema):
    name: str = ""
    image: str = ""
    resources: _ResourcesSchema | None = None


class _TolerationSchema(Schema):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class _RequirementSchema(Schema):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class _Term(Schema):
    match_expressions: tuple[_RequirementSchema, ...] = ()


class _Terms(Schema):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Schema):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(Schema):
    node_affinity: _NodeAffinity | None = None


class _PodResourceClaim(Schema):
    resource_claim_template_name: str = ""


class _PodSpec(Schema):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: _ResourcesSchema | None = None
    overhead: Amounts | None = None
    node_selector: Strings | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[_TolerationSchema, ...] = ()
    resource_claims: tuple[_PodResourceClaim, ...] = ()
    priority_class_name: str = ""


class _Template(Schema):
    metadata: Labelled | None = None
    spec: _PodSpec


class PodSetSchema(Schema):
    name: str = "main"
    count: Natural = 1
    min_count: Natural | None = None
    template: _Template


class _PriorityClassRef(Schema):
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    name: str


class _WorkloadSpec(Schema):
    pod_sets: tuple[PodSetSchema, ...]
    queue_name: str = ""
    priority: Int32 | None = None
    maximum_execution_time_seconds: Natural | None = None
    priority_class_ref: _PriorityClassRef | None = None


class WorkloadSchema(JobSchema):
    spec: _WorkloadSpec


class PriorityClassSchema(NamedSchema):
    value: Int32


class _DeviceRequest(Schema):
    device_class_name: str = ""
    exactly: "_DeviceRequest | None" = None


class _Devices(Schema):
    requests: tuple[_DeviceRequest, ...] = ()


class _ClaimSpec(Schema):
    devices: _Devices | None = None


class _ClaimTemplateSpec(Schema):
    spec: _ClaimSpec


class ClaimTemplateSchema(NamedSchema):
    spec: _ClaimTemplateSpec


class _LimitsSchema(Schema):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuota(Schema):
    name: str
    resources: tuple[_LimitsSchema, ...]


class _ResourceGroupSchema(Schema):
    covered_resources: tuple[str, ...]
    flavors: tuple[_FlavorQuota, ...]


class _Preemption(Schema):
    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"


class _QuotaSpecSchema(Schema):
    preemption: _Preemption = _Preemption()
    cohort_name: str = ""
    parent_name: str = ""
    resource_groups: tuple[_ResourceGroupSchema, ...] = ()


class _Reserved(Schema):
    name: str
    total: Quantity = "0"


class _FlavorReservation(Schema):
    name: str
    resources: tuple[_Reserved, ...] = ()


class _EffectiveQuotas(Schema):
    resource_groups: tuple[_ResourceGroupSchema, ...] = ()


class _QueueStatus(Schema):
    conditions: tuple[Json, ...] = ()
    effective_quotas: _EffectiveQuotas | None = None
    flavors_reservation: tuple[_FlavorReservation, ...] = ()
    pending_workloads: Natural = 0


class QuotaHolderSchema(NamedSchema):
    """A ClusterQueue or a Cohort."""

    spec: _QuotaSpecSchema | None = None
    status: _QueueStatus | None = None


class _LocalQueueSpec(Schema):
    cluster_queue: str


class LocalQueueSchema(NamedSchema):
    spec: _LocalQueueSpec
    status: _QueueStatus | None = None


class _TaintSchema(Schema):
    key: str
    value: str = ""
    effect: str


class _FlavorSpec(Schema):
    node_labels: Strings | None = None
    node_taints: tuple[_TaintSchema, ...] = ()
    tolerations: tuple[_TolerationSchema, ...] = ()


class ResourceFlavorSchema(NamedSchema):
    spec: _FlavorSpec | None = None
