"""An entry of `adapters.custom`: a declarative adapter."""

import re
from typing import Annotated, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    model_validator,
)

from dispatcher.settings.section import Section
from dispatcher.settings.values import Name

FieldPath: TypeAlias = tuple[str, ...]

EACH = "*"
"""The step that stands for every item of a list, or every value of a mapping."""
ALWAYS_COPIED = ("apiVersion", "kind", "metadata", "spec")

_KIND = re.compile(r"[A-Z][A-Za-z0-9]*\.v[0-9][a-z0-9]*\.([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?")
_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")
_MAX_STEPS = 32


def _split(text: object) -> FieldPath:
    if not isinstance(text, str):
        raise ValueError("must be a path such as spec.template")
    path = tuple(step.replace(r"\.", ".") for step in _UNESCAPED_DOT.split(text.removeprefix(".")))
    if not all(path) or re.search(r"[\[\]\s]", text):
        raise ValueError(f"must be names joined by dots, with {EACH} for each item of a list")
    if len(path) > _MAX_STEPS:
        raise ValueError(f"may have at most {_MAX_STEPS} steps")
    return path


def _join(path: FieldPath) -> str:
    return ".".join(step.replace(".", r"\.") for step in path)


def _under(root: str) -> AfterValidator:
    def check(path: FieldPath) -> FieldPath:
        if path[0] != root or len(path) < 2:
            raise ValueError(f"must start with {root}, as in {root}.{path[-1]}")
        return path

    return AfterValidator(check)


def _check_single(path: FieldPath) -> FieldPath:
    if EACH in path:
        raise ValueError(f"must name one field, without {EACH}")
    return path


def _check_droppable(path: FieldPath) -> FieldPath:
    is_label = path[:2] in (("metadata", "labels"), ("metadata", "annotations")) and len(path) == 3
    if not is_label and (len(path) < 2 or path[0] in ("metadata", "status", EACH)):
        raise ValueError("must be a label, an annotation, or inside spec or a field that is kept")
    return path


def _check_keepable(field: str) -> str:
    if field in (*ALWAYS_COPIED, "status") or not field.isalnum():
        raise ValueError("must be a top-level field besides metadata, spec and status")
    return field


def _check_kind(name: str) -> str:
    if len(name) > 400 or not _KIND.fullmatch(name):
        raise ValueError("must be Kind.version.group, such as RenderJob.v1.render.example")
    return name


_Path = Annotated[
    FieldPath, BeforeValidator(_split, json_schema_input_type=str), PlainSerializer(_join)
]
_InStatus = Annotated[_Path, _under("status")]
_OneInSpec = Annotated[_Path, _under("spec"), AfterValidator(_check_single)]


class StatusTest(Section):
    condition: Name | None = None
    """The type of a condition that must be True."""
    field: _InStatus | None = None
    """The path of a field in status. * stands for each item of a list or value of a mapping."""
    values: tuple[JsonValue, ...] = ()
    """The values that count. With none, any but absent, empty, zero and false does."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if bool(self.condition) == bool(self.field):
            raise ValueError("needs either condition or field")
        if self.condition and self.values:
            raise ValueError("values go with field; a condition counts when it is True")
        return self

    def is_shown_by(self, value: object) -> bool:
        return value in self.values if self.values else bool(value)


class CustomAdapter(Section):
    name: Annotated[str, AfterValidator(_check_kind)]
    """Kind.version.group, such as RenderJob.v1.render.example. The plural is looked up."""
    managed_by: _OneInSpec = ("spec", "managedBy")
    """The path of the field that makes the kind's operator leave a job alone. The copy lacks it."""
    native_manager: Name | None = None
    """The operator's own value for that field, which the webhook may replace."""
    suspend: _OneInSpec | None = None
    """The path of a field that is set to true in the copy."""
    drop: tuple[Annotated[_Path, AfterValidator(_check_droppable)], ...] = ()
    """Paths to leave out of the copy, such as a time to live."""
    keep: tuple[Annotated[str, AfterValidator(_check_keepable)], ...] = ()
    """Top-level fields to copy besides metadata and spec."""
    pod_templates: tuple[_Path, ...] | None = None
    """Paths of the pod templates whose dependencies are sent. Unset, all that are in spec."""
    copy_status: tuple[Annotated[_InStatus, AfterValidator(_check_single)], ...] | None = None
    """Paths of the status fields to copy back. Unset, all of them; [] copies none."""
    never_lowered: tuple[Annotated[_InStatus, AfterValidator(_check_single)], ...] = ()
    """Paths of the status counters by which Kueue reclaims quota. They never fall before the
    end."""
    forward: tuple[_OneInSpec, ...] = ()
    """Paths in spec whose edits reach a running copy. Other edits are only reported."""
    time_limit: _OneInSpec | None = None
    """The path of the number of seconds after which the operator stops the whole job for good."""
    active_when: StatusTest | None = None
    """What shows that Pods may be running; it is removed once the copy is gone. Unset: a phase or
    state of Running, a condition Running or Ready, and counters named active."""
    status_without_copy: dict[_InStatus, JsonValue] = Field(default_factory=dict)
    """Paths and values to set when what activeWhen finds is removed. null removes a field."""
    succeeded_when: StatusTest | None = None
    """What shows that the job has succeeded. Unset, the Workload on the worker tells."""
    failed_when: StatusTest | None = None
    """What shows that the job has failed. Unset, the Workload on the worker tells."""

    @model_validator(mode="after")
    def _check_forwarded(self) -> Self:
        workers_own = {"managedBy": self.managed_by, "suspend": self.suspend}
        for key, path in workers_own.items():
            if path and any(path[: len(each)] == each for each in self.forward):
                raise ValueError(f"forward includes the field of {key}, which the worker controls")
        return self

    @model_validator(mode="after")
    def _check_status_without_copy(self) -> Self:
        tests = {
            "activeWhen": self.active_when,
            "succeededWhen": self.succeeded_when,
            "failedWhen": self.failed_when,
        }
        for key, test in tests.items():
            if test and test.field and test.is_shown_by(self.status_without_copy.get(test.field)):
                raise ValueError(f"statusWithoutCopy sets a value that {key} looks for")
        return self
