"""Finds the Kubernetes objects in a file, and validates the parts that placement reads.

Placement trusts an API server to have validated them. For objects from a file, these models do.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json, Resource
from dispatcher.settings.documents import Document
from dispatcher.settings.errors import KeyPath
from dispatcher.settings.values import Name, NamespaceName, ObjectName


def _quantity(value: object) -> str:
    if to_milli(str(value)) < 0:
        raise ValueError("must not be negative")
    return str(value)


Quantity = Annotated[str, PlainValidator(_quantity)]
Amounts: TypeAlias = dict[str, Quantity]
Strings: TypeAlias = dict[str, str]
Int32 = Annotated[int, Field(strict=True, ge=-(2**31), lt=2**31)]
Natural = Annotated[Int32, Field(ge=0)]


def without_nulls(value: Any) -> Any:
    """A copy. To an API server, a key without a value is not there."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


class Schema(BaseModel):
    """Keys that it does not name may hold anything."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: object) -> object:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class TypeMeta(Schema):
    api_version: Name
    kind: Name


class _Labelled(Schema):
    labels: Strings | None = None
    annotations: Strings | None = None


class AnySchema(TypeMeta):
    metadata: _Labelled | None = None


class _Metadata(_Labelled):
    name: ObjectName
    namespace: NamespaceName | None = None


class NamedSchema(TypeMeta):
    metadata: _Metadata


class _JobMetadata(_Labelled):
    name: ObjectName | None = None
    generate_name: str = ""
    namespace: NamespaceName | None = None


def _has_a_name(metadata: _JobMetadata) -> _JobMetadata:
    if not (metadata.name or metadata.generate_name):
        raise ValueError("needs a name or a generateName")
    return metadata


class JobSchema(TypeMeta):
    metadata: Annotated[_JobMetadata, AfterValidator(_has_a_name)]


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
    metadata: _Labelled | None = None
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


@dataclass(frozen=True, slots=True)
class FileObject:
    """An object, with its place in its file for error messages."""

    document: Document
    api_version: str
    kind: str

    def is_a(self, resource: Resource) -> bool:
        """Another version of that resource is an error, since its fields would be misread."""
        if (self.api_version.rpartition("/")[0], self.kind) != (resource.group, resource.kind):
            return False
        if self.api_version != resource.api_version:
            raise self.document.error(("apiVersion",), f"must be {resource.api_version}")
        return True

    def checked(self, schema: type[Schema]) -> Json:
        """A validated copy of the object."""
        self.document.validate(schema)
        obj: Json = without_nulls(self.document.value)
        return obj


def objects_in(documents: Iterable[Document]) -> Iterator[FileObject]:
    """A List stands for its items, and so does a bare sequence."""
    for document in documents:
        if isinstance(document.value, list):
            yield from objects_in(members_of(document, ()))
            continue
        typed = document.validate(TypeMeta)
        if typed.kind.endswith("List") and "items" in document.value:
            yield from objects_in(members_of(document, ("items",)))
        else:
            yield FileObject(document, typed.api_version, typed.kind)


def members_of(document: Document, path: KeyPath) -> list[Document]:
    node = document.root
    for step in path:
        node = node.children[step]
    return [Document(document.file, member) for member in node.children.values()]
