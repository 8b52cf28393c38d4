"""Finds the Kubernetes objects in a file, and keeps the place of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dispatcher.kube.resources import Json, Resource
from dispatcher.settings.documents import Document
from dispatcher.settings.errors import KeyPath
from dispatcher.tools.simulate import schemas


@dataclass(frozen=True, slots=True)
class FileObject:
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

    def checked(self, shape: type[schemas.Shape]) -> Json:
        """A copy of the object."""
        self.document.validate(shape)
        obj: Json = schemas.without_nulls(self.document.value)
        return obj


def objects_in(documents: Iterable[Document]) -> Iterator[FileObject]:
    """A List stands for its items, and so does a bare sequence."""
    for document in documents:
        if isinstance(document.value, list):
            yield from objects_in(members_of(document, ()))
            continue
        typed = document.validate(schemas.Typed)
        if typed.kind.endswith("List") and "items" in document.value:
            yield from objects_in(members_of(document, ("items",)))
        else:
            yield FileObject(document, typed.api_version, typed.kind)


def members_of(document: Document, path: KeyPath) -> list[Document]:
    node = document.root
    for step in path:
        node = node.children[step]
    return [Document(document.file, member) for member in node.children.values()]
