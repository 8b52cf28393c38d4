"""A fleet that a file describes. The file's keys are a stable interface."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from dispatcher.kube.needs import NEED_KINDS, Need, Presence
from dispatcher.kube.resources import DEVICE_CLASSES, Json, ObjectKey, Resource
from dispatcher.kube.selectors import Selector
from dispatcher.kube.taints import parse_taints
from dispatcher.kueue import api, names
from dispatcher.kueue.fence import Fence
from dispatcher.kueue.queues import summed_quota
from dispatcher.placement import ClusterFacts, Job, Request, Scheduler
from dispatcher.settings.configuration import API_VERSION
from dispatcher.settings.documents import Document, read_documents
from dispatcher.settings.errors import ConfigurationError, advice_on
from dispatcher.settings.manifests import NamedSchema, Schema, TypeMeta, members_of, objects_in
from dispatcher.settings.section import Section
from dispatcher.settings.values import LabelKey, LabelValue, Name, NamespaceName, ObjectName
from dispatcher.tools.simulate import schemas

KIND = "SimulatedFleet"

_SCHEMAS: dict[Resource, type[Schema]] = {
    api.LOCAL_QUEUES: schemas.LocalQueueSchema,
    api.CLUSTER_QUEUES: schemas.QuotaHolderSchema,
    api.RESOURCE_FLAVORS: schemas.ResourceFlavorSchema,
    api.COHORTS: schemas.QuotaHolderSchema,
    DEVICE_CLASSES: NamedSchema,
}


def _taint(text: str) -> str:
    parse_taints(text)
    return text


def _fence(text: str) -> str:
    if not Selector.parse(text).requirements:
        raise ValueError("must be a selector, such as region=eu")
    return text


def _need_kind(kind: str) -> str:
    if kind not in NEED_KINDS:
        raise ValueError(f"unknown kind; {advice_on(kind, NEED_KINDS)}")
    return kind


class _ClusterEntry(Section):
    name: ObjectName
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    annotations: dict[LabelKey, str] = Field(default_factory=dict)
    taints: tuple[Annotated[str, AfterValidator(_taint)], ...] = ()
    reachable: bool = True
    quota: dict[LabelKey, schemas.Quantity] | None = None
    used: dict[LabelKey, schemas.Quantity] = Field(default_factory=dict)
    backlog: schemas.Natural = 0
    objects: tuple[object, ...] = ()
    quota_hidden: bool = False
    has: dict[Annotated[str, AfterValidator(_need_kind)], tuple[Name, ...]] = Field(
        default_factory=dict
    )

    @model_validator(mode="after")
    def _check_quota(self) -> Self:
        if self.quota is not None and self.objects:
            raise ValueError("has both quota and objects; keep one")
        if self.quota is None and (self.used or self.backlog):
            raise ValueError("used and backlog go with quota, which is not set")
        if unlisted := [name for name in self.used if name not in (self.quota or {})]:
            raise ValueError(f"used has {unlisted[0]}, which quota does not list")
        return self

    def presence_of(self, need: Need) -> Presence:
        """A name without a namespace stands for one in each."""
        if (listed := self.has.get(need.kind.kind)) is None:
            return Presence.UNKNOWN
        is_listed = need.key.name in listed or str(need.key) in listed
        return Presence.PRESENT if is_listed else Presence.MISSING

    @property
    def facts(self) -> ClusterFacts:
        annotations = dict(self.annotations)
        if self.taints:
            annotated = annotations.get(names.TAINTS)
            annotations[names.TAINTS] = ",".join(filter(None, (annotated, *self.taints)))
        return ClusterFacts(labels=self.labels, annotations=annotations, reachable=self.reachable)


class _FleetFile(Section):
    api_version: str
    kind: str
    clusters: tuple[_ClusterEntry, ...]
    fences: dict[NamespaceName, Annotated[str, AfterValidator(_fence)]] = Field(
        default_factory=dict
    )


class DescribedWorker(NamedTuple):
    name: str
    facts: ClusterFacts
    objects: Mapping[Resource, Sequence[Json]]
    is_hidden: bool
    """Whether the dispatcher may not read those objects."""

    def feed(self, scheduler: Scheduler) -> None:
        scheduler.set_cluster(self.name, self.facts)
        for resource, listed in () if self.is_hidden else self.objects.items():
            scheduler.set_objects(self.name, resource, listed)


class DescribedFleet:
    """All its clusters are in one MultiKueueConfig, to which every queue leads."""

    def __init__(self, file: Path, namespace: str) -> None:
        document = _only_document(file)
        described = document.validate(_FleetFile)
        self.fences = {name: Fence.parse(text) for name, text in described.fences.items()}
        self._clusters = described.clusters
        if not self._clusters:
            raise document.error(("clusters",), "must list at least one cluster")
        self._objects: dict[str, dict[Resource, list[Json]]] = {}
        for number, cluster in enumerate(self._clusters):
            if cluster.name in self._objects:
                raise document.error(("clusters", number, "name"), "an earlier cluster has it too")
            objects = self._objects.setdefault(cluster.name, {})
            if cluster.objects:
                members = members_of(document, ("clusters", number, "objects"))
                objects |= _read_objects(members, namespace)
            if cluster.quota is not None:
                objects[api.CLUSTER_QUEUES] = [_cluster_queue(cluster, cluster.quota)]

    @property
    def quota(self) -> dict[str, int]:
        """The nominal quota of all its ClusterQueues and Cohorts, by resource."""
        kinds = api.CLUSTER_QUEUES, api.COHORTS
        holders = (
            each for own in self._objects.values() for kind in kinds for each in own.get(kind, ())
        )
        return {resource: total.nominal for resource, total in summed_quota(holders).items()}

    def workers(self, queues: Collection[ObjectKey]) -> list[DescribedWorker]:
        """On one that lists no LocalQueue, these `queues` lead to its first ClusterQueue."""
        workers = []
        for cluster in self._clusters:
            objects = self._objects[cluster.name]
            if api.CLUSTER_QUEUES in objects:
                first = ObjectKey.of(objects[api.CLUSTER_QUEUES][0]).name
                local_queues = [_local_queue(key, first) for key in queues]
                objects = {api.LOCAL_QUEUES: local_queues, api.COHORTS: [], **objects}
            is_hidden = cluster.quota_hidden
            workers.append(DescribedWorker(cluster.name, cluster.facts, objects, is_hidden))
        return workers

    def feed(self, scheduler: Scheduler, jobs: Sequence[Job]) -> None:
        for worker in self.workers({job.queue_key for job in jobs}):
            worker.feed(scheduler)
        for cluster, need in product(self._clusters, {n for job in jobs for n in job.needs}):
            scheduler.snapshot.needs.put(cluster.name, need, cluster.presence_of(need))

    def request_for(self, job: Job) -> Request:
        excluded = self.outside_fence(job.namespace)
        return Request(job=job, clusters=tuple(self._objects), excluded=excluded)

    def outside_fence(self, namespace: str) -> dict[str, str]:
        fence = self.fences.get(namespace)
        return {
            each.name: why
            for each in self._clusters
            if fence and (why := fence.why_outside(each.labels))
        }


def _only_document(file: Path) -> Document:
    documents = read_documents(file)
    wanted = f"a fleet has apiVersion {API_VERSION} and kind {KIND}"
    if not documents:
        raise ConfigurationError(f"{file} is empty; {wanted}")
    document, *others = documents
    header = document.validate(TypeMeta)
    if (header.api_version, header.kind) != (API_VERSION, KIND):
        raise document.error(("apiVersion" if header.kind == KIND else "kind",), wanted)
    if others:
        raise others[0].error((), "a fleet is one document; Kueue's objects go under `objects`")
    return document


def _read_objects(documents: Sequence[Document], namespace: str) -> dict[Resource, list[Json]]:
    objects: dict[Resource, list[Json]] = {}
    for found in objects_in(documents):
        resource = next(filter(found.is_a, _SCHEMAS), None)
        if not resource:
            kinds = {each.kind: each for each in _SCHEMAS}
            if meant := kinds.get(found.kind):
                raise found.document.error(("apiVersion",), f"must be {meant.api_version}")
            raise found.document.error(("kind",), f"unknown value; {advice_on(found.kind, kinds)}")
        obj = found.checked(_SCHEMAS[resource])
        given = obj["metadata"].pop("namespace", namespace)
        if resource == api.LOCAL_QUEUES:
            obj["metadata"]["namespace"] = given
        objects.setdefault(resource, []).append(obj)
    return objects


def _cluster_queue(cluster: _ClusterEntry, quota: schemas.Amounts) -> Json:
    nominal = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    used = [{"name": name, "total": amount} for name, amount in cluster.used.items()]
    group = {
        "coveredResources": list(quota),
        "flavors": [{"name": "default", "resources": nominal}],
    }
    return {
        "metadata": {"name": "default"},
        "spec": {"resourceGroups": [group]},
        "status": {
            "flavorsReservation": [{"name": "default", "resources": used}],
            "pendingWorkloads": cluster.backlog,
        },
    }


def _local_queue(key: ObjectKey, cluster_queue: str) -> Json:
    return {"metadata": key._asdict(), "spec": {"clusterQueue": cluster_queue}}
