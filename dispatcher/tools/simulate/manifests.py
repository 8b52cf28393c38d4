"""Turns job manifests into what placement would see once Kueue had made their Workloads."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from dispatcher import yamltree
from dispatcher.jobs.adapter import AdapterRegistry, BadJob, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.dependencies import Dependency
from dispatcher.jobs.needs import NeedRules
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import labels_of, without_nulls
from dispatcher.kube.needs import NEED_KINDS
from dispatcher.kube.resources import (
    NAMESPACES,
    PRIORITY_CLASSES,
    RESOURCE_CLAIM_TEMPLATES,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.kueue.fence import Fence
from dispatcher.kueue.time_limits import time_limit_of
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Job
from dispatcher.settings.documents import Document, read_documents
from dispatcher.settings.errors import ConfigurationError, KeyPath, first_problem, spell
from dispatcher.settings.manifests import (
    AnySchema,
    FileObject,
    JobSchema,
    NamedSchema,
    Schema,
    objects_in,
)
from dispatcher.tools.simulate import schemas

T = TypeVar("T")

DEFAULT_QUEUE = "default"  # Kueue's choice for a job that names none

_PRIORITY_CLASS_LABEL = f"{api.GROUP}/priority-class"
_TIME_LIMIT_LABEL = f"{api.GROUP}/max-exec-time-seconds"
_REFERENCED: dict[Resource, type[Schema]] = {
    PRIORITY_CLASSES: schemas.PriorityClassSchema,
    api.WORKLOAD_PRIORITY_CLASSES: schemas.PriorityClassSchema,
    RESOURCE_CLAIM_TEMPLATES: schemas.ClaimTemplateSchema,
}
_COUNTS = {"parallelism", "completions", "replicas", "numNodes", "numOfHosts", "size"}
_WORKLOAD_INSTEAD = "Give its Workload instead, as `kubectl get workload -o yaml` prints it"


@dataclass(frozen=True, slots=True)
class _ManifestEntry:
    kind: str
    """The adapter's name. Empty for a Workload."""
    metadata: Json
    spec: Json
    """The Workload's."""
    own_limit: float | None = None
    """The job's time limit, as its adapter tells it."""
    source: tuple[JobAdapter, Json] | None = None
    """The job as it was written."""


class Manifests:
    """The jobs in some files, and the fences, priority classes and claim templates beside them."""

    def __init__(
        self,
        files: Iterable[Path],
        adapters: AdapterRegistry,
        namespace: str,
        note: Callable[[str], None],
    ) -> None:
        self._adapters = adapters
        self._namespace = namespace
        self._note = note
        self.unsized: dict[ObjectKey, str] = {}
        """The jobs whose pods are not known, and why."""
        self.fences: dict[str, Fence] = {}
        self._entries: dict[ObjectKey, _ManifestEntry] = {}
        self._referenced: list[Json] = []
        self._others: set[Dependency] = set()
        """What else the files would put on the manager, and a job could take along."""
        self._generated: Counter[str] = Counter()
        for file in files:
            for found in objects_in(read_documents(file)):
                self._take(found)
        if not self._entries:
            raise ConfigurationError("these files hold no job, so there is nothing to place")

    def jobs(self, on_manager: Iterable[Json] = ()) -> list[Job]:
        """An object in the files overrides one of the same name `on_manager`."""
        known = {
            (each["kind"], ObjectKey.of(each)): each for each in (*on_manager, *self._referenced)
        }
        templates = [
            each for each in known.values() if each["kind"] == RESOURCE_CLAIM_TEMPLATES.kind
        ]
        jobs = []
        for key, entry in self._entries.items():
            workload = {"metadata": key._asdict(), "spec": entry.spec}
            job = Job.from_workload(
                workload,
                kind=entry.kind,
                metadata=entry.metadata,
                claim_templates=[
                    t for t in templates if ObjectKey.of(t).namespace == key.namespace
                ],
                time_limit=time_limit_of(Workload(workload), entry.own_limit),
            )
            if "priority" not in entry.spec:
                job = replace(job, priority=self._priority_of(job, entry, known))
            jobs.append(job)
        return jobs

    def with_needs(self, job: Job, rules: NeedRules) -> Job:
        """Nothing is known of a Workload's, since that depends on the kind of its job."""
        entry = self._entries[job.key]
        if not entry.source:
            return job
        adapter, written = entry.source
        needs = rules.needs_of(adapter, [written | {"metadata": entry.metadata}], self._others)
        return replace(job, needs=needs)

    def _take(self, found: FileObject) -> None:
        if found.is_a(api.WORKLOADS):
            workload = found.checked(schemas.WorkloadSchema)
            self._add(found, _ManifestEntry("", workload["metadata"], workload["spec"]))
        elif adapter := self._adapters.find(found.api_version, found.kind):
            self._add_job(found, adapter)
        elif found.is_a(NAMESPACES):
            namespace = found.checked(NamedSchema)
            if fence := Fence.on(namespace):
                self.fences[ObjectKey.of(namespace).name] = fence
        elif resource := next(filter(found.is_a, _REFERENCED), None):
            obj = found.checked(_REFERENCED[resource])
            given = obj["metadata"].pop("namespace", self._namespace)
            if resource == RESOURCE_CLAIM_TEMPLATES:
                obj["metadata"]["namespace"] = given
            self._referenced.append(obj)
        else:
            self._skip(found)

    def _add_job(self, found: FileObject, adapter: JobAdapter) -> None:
        job = found.checked(JobSchema)
        try:
            pod_sets = _pod_sets(found, adapter)
        except BadJob as error:
            self._add_unsized(found, str(error))
            return
        if pod_sets is None:
            cause = f"adapter {adapter.name} cannot tell which pods this {found.kind} has"
            self._add_unsized(found, f"{cause}. {_WORKLOAD_INSTEAD}")
            return
        in_group = api.POD_GROUP_NAME in labels_of(job)  # one Pod's deadline does not end its group
        own_limit = None if in_group else _ask(adapter.time_limit, found)
        spec = _workload_spec(job, pod_sets)
        source = adapter, found.document.value
        self._add(found, _ManifestEntry(adapter.name, job["metadata"], spec, own_limit, source))

    def _add_unsized(self, found: FileObject, cause: str) -> None:
        job = found.checked(JobSchema)
        key = self._add(found, _ManifestEntry(found.kind, job["metadata"], _workload_spec(job, [])))
        self.unsized[key] = str(found.document.error((), cause))

    def _add(self, found: FileObject, entry: _ManifestEntry) -> ObjectKey:
        metadata = entry.metadata
        if "name" not in metadata:
            prefix = metadata["generateName"]
            self._generated[prefix] += 1
            metadata["name"] = f"{prefix}{self._generated[prefix]}"
        name = f"{found.kind.lower()}-{metadata['name']}" if entry.kind else metadata["name"]
        key = ObjectKey(metadata.setdefault("namespace", self._namespace), name)
        if key in self._entries:
            cause = "an earlier job has this name too; rename one, or use generateName"
            raise found.document.error(("metadata", "name"), cause)
        self._entries[key] = entry
        return key

    def _skip(self, found: FileObject) -> None:
        cause = f"no adapter is enabled for {found.kind} ({found.api_version})"
        metadata = found.document.validate(AnySchema).metadata
        if metadata and api.QUEUE_NAME in (metadata.labels or {}):
            self._add_unsized(found, f"{cause}. {_WORKLOAD_INSTEAD}")
            return
        self._note(str(found.document.error((), f"skipped, since {cause}")))
        if kind := next(filter(found.is_a, NEED_KINDS.values()), None):
            with suppress(ConfigurationError):  # no job can name one whose name is generated
                named = found.checked(NamedSchema)["metadata"]
                key = ObjectKey(named.get("namespace", self._namespace), named["name"])
                self._others.add(Dependency(kind, key))

    def _priority_of(
        self, job: Job, entry: _ManifestEntry, known: dict[tuple[str, ObjectKey], Json]
    ) -> int:
        named = _priority_class_of(job, entry)
        if named is None:
            defaults = (each["value"] for each in known.values() if each.get("globalDefault"))
            return int(min(defaults, default=0))
        kind, name = named
        if found := known.get((kind, ObjectKey("", name))):
            return int(found["value"])
        self._note(f"{kind} {name} is not known, so its jobs get priority 0; add it to a job file")
        return 0


def _priority_class_of(job: Job, entry: _ManifestEntry) -> tuple[str, str] | None:
    if reference := entry.spec.get("priorityClassRef"):
        return reference["kind"], reference["name"]
    if name := job.labels.get(_PRIORITY_CLASS_LABEL):
        return api.WORKLOAD_PRIORITY_CLASSES.kind, name
    names = (each.spec.get("priorityClassName") for each in job.pod_sets)
    return next(((PRIORITY_CLASSES.kind, name) for name in names if name), None)


def _workload_spec(job: Json, pod_sets: list[Json]) -> Json:
    labels = labels_of(job)
    spec: Json = {"queueName": labels.get(api.QUEUE_NAME) or DEFAULT_QUEUE, "podSets": pod_sets}
    limit = labels.get(_TIME_LIMIT_LABEL, "")
    if limit.isdecimal() and len(limit) <= 10 and int(limit):
        spec["maximumExecutionTimeSeconds"] = int(limit)
    return spec


def _ask(method: Callable[[Json], T], found: FileObject) -> T:
    """Calls an adapter, which expects a job that an API server has validated."""
    document, kind = found.document, found.kind
    try:
        return method(document.value)
    except KeyError as error:
        raise document.error((), f"this {kind} lacks the key {error}") from None
    except (AttributeError, TypeError, ValueError) as error:
        _refuse_quoted_count(document)
        raise document.error((), f"this {kind} has a value of the wrong type: {error}") from None


def _pod_sets(found: FileObject, adapter: JobAdapter) -> list[Json] | None:
    def of(job: Json) -> list[Json] | None:
        is_ours_to_size = isinstance(adapter, PodSetsAdapter)
        return size_of(adapter, job).pod_sets if is_ours_to_size else adapter.pod_sets(job)

    document, kind = found.document, found.kind
    if (pod_sets := _ask(of, found)) is None:
        return None
    for pod_set in pod_sets:
        try:
            schemas.PodSetSchema.model_validate(pod_set)
        except ValidationError as error:
            path, cause = first_problem(error)
            template = pod_set.get("template")
            if path[:1] == ("template",) and (start := _path_to(template, document.root)):
                raise document.error((*start, *path[1:]), cause) from None
            _refuse_quoted_count(document)
            raise document.error((), f"the {spell(path)} of this {kind}'s pods {cause}") from None
    return [without_nulls(each) for each in pod_sets]


def _refuse_quoted_count(document: Document) -> None:
    """An adapter computes with counts, so its failure does not tell which one is at fault."""
    if path := next(_quoted_counts(document.root, ()), None):
        cause = "must be a number without quotes; the API server would refuse it too"
        raise document.error(path, cause) from None


def _quoted_counts(node: yamltree.YamlNode, at: KeyPath) -> Iterator[KeyPath]:
    for step, child in node.children.items():
        if step in _COUNTS and isinstance(child.value, str) and child.value.isdecimal():
            yield *at, step
        elif step not in ("metadata", "containers", "nodeSelector"):
            yield from _quoted_counts(child, (*at, step))


def _path_to(value: object, node: yamltree.YamlNode) -> KeyPath | None:
    """Where that same mapping is in the document, if the adapter passed it on unchanged."""
    if isinstance(value, dict) and node.value is value:
        return ()
    for step, child in node.children.items():
        if (rest := _path_to(value, child)) is not None:
            return step, *rest
    return None
