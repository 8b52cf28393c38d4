"""Finds the Kubernetes objects in a file, and validates what all of them have."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from dispatcher.kube.meta import without_nulls
from dispatcher.kube.resources import Json, Resource
from dispatcher.settings.documents import Document
from dispatcher.settings.errors import KeyPath
from dispatcher.settings.values import Name, NamespaceName, ObjectName

Strings: TypeAlias = dict[str, str]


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


class Labelled(Schema):
    labels: Strings | None = None
    annotations: Strings | None = None


class AnySchema(TypeMeta):
    metadata: Labelled | None = None


class _Metadata(Labelled):
    name: ObjectName
    namespace: NamespaceName | None = None


class NamedSchema(TypeMeta):
    metadata: _Metadata


class _JobMetadata(Labelled):
    name: ObjectName | None = None
    generate_name: str = ""
    namespace: NamespaceName | None = None


def _has_a_name(metadata: _JobMetadata) -> _JobMetadata:
    if not (metadata.name or metadata.generate_name):
        raise ValueError("needs a name or a generateName")
    return metadata


class JobSchema(TypeMeta):
    metadata: Annotated[_JobMetadata, AfterValidator(_has_a_name)]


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
