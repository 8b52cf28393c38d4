"""Reads the files that `adapters check` and `adapters new` are given."""

from collections.abc import Sequence
from pathlib import Path

from dispatcher.kube.crd import CustomResourceDefinition
from dispatcher.kube.meta import without_nulls
from dispatcher.kube.resources import CLUSTER_ROLES, PRIORITY_CLASSES, Json, Resource
from dispatcher.kueue import api
from dispatcher.settings.documents import read_documents
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.manifests import FileObject, JobSchema, objects_in
from dispatcher.telemetry.findings import listed

_CRD = Resource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "")
_NO_JOBS = (_CRD.group, api.GROUP, CLUSTER_ROLES.group, PRIORITY_CLASSES.group)
_MOST_JOBS = 100


class SampleFile:
    """Jobs of one kind, perhaps among other objects such as their ConfigMaps."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._objects = list(objects_in(read_documents(file)))
        if all(each.kind == _CRD.kind for each in self._objects):
            raise ConfigurationError(f"{file} holds no job. Give a sample, and its CRD with --crd")

    def first_of(self, kinds: Sequence[Resource]) -> Resource | None:
        """The one that is the kind of the earliest object, in its version if there is a choice."""
        for wanted in self.kinds:
            same = [each for each in kinds if _is_same_kind(each, wanted)]
            if found := [each for each in same if each.version == wanted.version] or same:
                return found[0]
        return None

    @property
    def kinds(self) -> list[Resource]:
        return list(dict.fromkeys(map(_kind_of, self._objects)))

    def custom_kinds(self) -> list[Resource]:
        """Those that may be a job's, to judge by their groups. There is at least one."""
        if kinds := [
            each for each in self.kinds if each.may_be_custom and each.group not in _NO_JOBS
        ]:
            return kinds
        raise ConfigurationError(f"{self._file} holds no job of a kind that a CRD defines")

    def jobs(self, kind: Resource) -> list[Json]:
        found = [each for each in self._objects if each.is_a(kind)]
        if len(found) > _MOST_JOBS:
            raise ConfigurationError(f"{self._file}: a sample may have at most {_MOST_JOBS} jobs")
        return [each.checked(JobSchema) for each in found]


def read_crd(file: Path, kinds: Sequence[Resource]) -> tuple[Resource, CustomResourceDefinition]:
    """The first of the kinds that the file defines. It may hold anything else, as a bundle does."""
    found = [each for each in objects_in(read_documents(file)) if each.is_a(_CRD)]
    crds = [each.document.validate(CustomResourceDefinition) for each in found]
    for kind in kinds:
        for crd in crds:
            if (crd.spec.group, crd.spec.names.kind) == (kind.group, kind.kind):
                return kind, crd
    others = listed(f"{each.spec.names.kind}.{each.spec.group}" for each in crds)
    wanted = " or ".join(f"{each.kind}.{each.group}" for each in kinds)
    raise ConfigurationError(f"{file} has no CRD for {wanted}" + (f", only {others}" * bool(crds)))


def read_status(file: Path) -> Json:
    """Of a job as kubectl prints it, or else a status by itself."""
    documents = read_documents(file)
    if len(documents) != 1 or not isinstance(found := documents[0].value, dict):
        raise ConfigurationError(f"{file} must hold one job, or one job's status")
    if "kind" in found:
        jobs = list(objects_in(documents))
        found = jobs[0].document.value.get("status") if len(jobs) == 1 else None
    elif found.keys() == {"status"}:
        found = found["status"]
    if not (found and isinstance(found, dict)):
        raise ConfigurationError(f"{file} must hold one job that has a status")
    status: Json = without_nulls(found)
    return status


def _kind_of(found: FileObject) -> Resource:
    group, _, version = found.api_version.rpartition("/")
    return Resource(group, version, found.kind, "")


def _is_same_kind(one: Resource, other: Resource) -> bool:
    return (one.group, one.kind) == (other.group, other.kind)
