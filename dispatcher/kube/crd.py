"""One version of a CRD, and what an API server does with an object of it.

It prunes unknown fields, applies defaults, and then validates. The rules in
`x-kubernetes-validations` are not run here.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from dispatcher.kube.resources import Json, Resource
from dispatcher.telemetry.text import printable

_EACH = "*"
_OF_ANY_OBJECT = ("apiVersion", "kind", "metadata")
_MAX_CAUSE = 400
_BLANKS: Json = {"array": [], "boolean": False, "integer": 0, "number": 0, "string": ""}


class InvalidField(NamedTuple):
    path: tuple[str, ...]
    """With `*` for an item of a list."""
    cause: str


class StructuralSchema(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    type: Literal["array", "boolean", "integer", "number", "object", "string"] | None = None
    properties: "dict[str, StructuralSchema]" = {}
    items: "StructuralSchema | None" = None
    additional_properties: "StructuralSchema | bool | None" = None
    keeps_unknown: bool = Field(False, alias="x-kubernetes-preserve-unknown-fields")
    is_resource: bool = Field(False, alias="x-kubernetes-embedded-resource")
    default: Any = None
    required: list[str] = []
    enum: list[Any] = []
    format: str | None = None
    pattern: str | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    min_length: int | None = None
    max_length: int | None = None
    min_items: int | None = None
    max_items: int | None = None
    any_of: "list[StructuralSchema]" = []

    def at(self, path: tuple[str, ...]) -> "StructuralSchema | None":
        """None if the server would prune that field. With `*`, the first that is there."""
        return next(self._matching(path), None)

    def child(self, field: str) -> "StructuralSchema | None":
        if self.is_resource and field in _OF_ANY_OBJECT:
            return _ANYTHING
        if field in self.properties:
            return self.properties[field]
        if isinstance(values := self.additional_properties, StructuralSchema):
            return values
        is_untyped = not (self.type or self.any_of)  # a reference, in a built-in kind's schema
        is_open = values or is_untyped or (self.keeps_unknown and self.type != "array")
        return _ANYTHING if is_open else None

    def stored(self, value: Any) -> Any:
        """A copy without unknown fields and nulls, and with defaults."""
        if isinstance(value, list) and self.type in ("array", None):
            return [(self.items or _ANYTHING).stored(each) for each in value]
        if not (isinstance(value, dict) and self.type in ("object", None)):
            return value
        defaults = {name: each.default for name, each in self.properties.items()}
        given = {name: each for name, each in value.items() if each is not None}
        return {
            name: child.stored(each)
            for name, each in (defaults | given).items()
            if each is not None and (child := self.child(name))
        }

    def pruned(self, value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
        """The paths of the fields that `stored` leaves out, unless they are empty."""
        if isinstance(value, list) and self.items:
            for each in value:
                yield from self.items.pruned(each, (*path, _EACH))
        elif isinstance(value, dict) and self.type == "object":
            for name, each in value.items():
                if child := self.child(name):
                    yield from child.pruned(each, (*path, name))
                elif each not in (None, {}, []):
                    yield *path, name

    def invalid(self, value: object) -> Iterator[InvalidField]:
        """Why the server would refuse the value."""
        for error in self._validator.iter_errors(self.stored(value)):
            path = (_EACH if isinstance(step, int) else step for step in error.absolute_path)
            yield InvalidField(
                tuple(path), printable((error.context or [error])[-1].message, _MAX_CAUSE)
            )

    def smallest(self) -> Any:
        """A value with just the required fields, each blank or else the first that is allowed."""
        if self.enum:
            return self.enum[0]
        if self.type in _BLANKS:
            return self.stored(_BLANKS[self.type])
        return {name: (self.child(name) or _ANYTHING).smallest() for name in self.required}

    def _matching(self, path: tuple[str, ...]) -> Iterator["StructuralSchema"]:
        if not path:
            yield self
            return
        children = [self.child(path[0])]
        if path[0] == _EACH:
            children += [self.items, *self.properties.values()]
        for child in filter(None, children):
            yield from child._matching(path[1:])

    @cached_property
    def _validator(self) -> Any:
        import jsonschema  # it takes a tenth of a second, and most commands do not need it

        def pattern(*arguments: Any) -> Iterator[jsonschema.ValidationError]:
            with suppress(re.error):  # Go's syntax is not quite Python's
                yield from jsonschema.Draft4Validator.VALIDATORS["pattern"](*arguments)

        formats = jsonschema.FormatChecker(formats=())
        formats.checks("date-time", raises=ValueError)(_is_time)
        extend: Any = jsonschema.validators.extend
        validator = extend(jsonschema.Draft4Validator, {"pattern": pattern})
        schema = self.model_dump(by_alias=True, exclude_defaults=True)
        return validator(schema, format_checker=formats)


_ANYTHING = StructuralSchema()


def _is_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.fromisoformat(value).tzinfo)


@dataclass(frozen=True, slots=True)
class CrdVersion:
    resource: Resource
    """With its plural."""
    schema: StructuralSchema
    is_namespaced: bool = True
    has_status_subresource: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "schema", self.schema.model_copy(update={"is_resource": True}))

    @classmethod
    def from_openapi(cls, document: Json, resource: Resource) -> Self | None:
        """From a server's document for the group and version. None if that lacks the kind."""
        kind = {"group": resource.group, "version": resource.version, "kind": resource.kind}
        for schema in document["components"]["schemas"].values():
            if kind in schema.get("x-kubernetes-group-version-kind", ()):
                namespaced = f"{resource.root}/namespaces/{{namespace}}/{resource.plural}/{{name}}"
                is_namespaced = namespaced in document["paths"]
                path = namespaced if is_namespaced else f"{resource.path()}/{{name}}"
                has_status = f"{path}/status" in document["paths"]
                # A server publishes no fields for an old CRD that it does not prune.
                structure = StructuralSchema.model_validate(
                    schema if "properties" in schema else {}
                )
                return cls(resource, structure, is_namespaced, has_status)
        return None


@dataclass(frozen=True, slots=True)
class UnservedVersion:
    """A CRD is there, but does not serve the version that was asked for."""

    served: tuple[str, ...]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True)


class _Validation(_Part):
    root: StructuralSchema = Field(alias="openAPIV3Schema")


class _Version(_Part):
    name: str
    served: bool
    validation: _Validation = Field(alias="schema")
    subresources: dict[str, Any] | None = None


class _Names(_Part):
    kind: str
    plural: str


class _CrdSpec(_Part):
    group: str
    names: _Names
    scope: Literal["Namespaced", "Cluster"]
    versions: list[_Version]


class CustomResourceDefinition(_Part):
    """As a manifest has it."""

    spec: _CrdSpec

    def version_for(self, resource: Resource) -> CrdVersion | UnservedVersion:
        served = {each.name: each for each in self.spec.versions if each.served}
        if not (version := served.get(resource.version)):
            return UnservedVersion(tuple(served))
        return CrdVersion(
            replace(resource, plural=self.spec.names.plural),
            version.validation.root,
            is_namespaced=self.spec.scope == "Namespaced",
            has_status_subresource=(version.subresources or {}).get("status") is not None,
        )
