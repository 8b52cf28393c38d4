"""An entry of `adapters.custom`: a declarative adapter."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from dispatcher.cel.expression import EvaluationError, Expression
from dispatcher.cel.protocol import ResultType
from dispatcher.kube.meta import merged
from dispatcher.settings.errors import KeyPath, error_at
from dispatcher.settings.field_paths import (
    AnyPath,
    InCopy,
    InStatus,
    OneInCopy,
    OneInSpec,
    OneInStatus,
    is_label,
    spell_path,
)
from dispatcher.settings.section import Section
from dispatcher.settings.shipped_adapters import read_shipped
from dispatcher.settings.values import Name

ALWAYS_COPIED = ("apiVersion", "kind", "metadata", "spec")

_KIND = re.compile(r"[A-Z][A-Za-z0-9]*\.v[0-9][a-z0-9]*\.([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?")
_MAX_VARIABLES = 100


def _check_keepable(field: str) -> str:
    if field in (*ALWAYS_COPIED, "status") or not field.isalnum():
        raise ValueError("must be a top-level field besides metadata, spec and status")
    return field


def _matching(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"must be {wanted}")
        return text

    return AfterValidator(check)


def _check_scalar(value: object) -> object:
    if not isinstance(value, bool | int | str):
        raise ValueError("must be text, a whole number, true or false")
    return value


def _check_kind(name: str) -> str:
    if len(name) > 400 or not _KIND.fullmatch(name):
        raise ValueError("must be Kind.version.group, such as RenderJob.v1.render.example")
    return name


_Plural = Annotated[str, _matching(r"[a-z][-a-z0-9]{0,62}", "in lower case, such as renderjobs")]
_PluralAndGroup = Annotated[
    str, _matching(r"[a-z][-.a-z0-9]{0,316}", "plural.group, such as taskruns.tekton.dev")
]
_Identifier = Annotated[str, _matching(r"[A-Za-z_]\w{0,62}", "letters and digits, such as cores")]


def _short_or(short: Any, section: type[Section]) -> BeforeValidator:
    """For a key that also takes a mapping. An error then speaks only of the form that was given."""
    short_form = TypeAdapter(short)

    def check(value: object, info: ValidationInfo) -> object:
        if isinstance(value, dict | section):
            return section.model_validate(value, context=info.context)
        short_form.validate_python(value)
        return value

    return BeforeValidator(check)


class FieldSetting(Section):
    field: OneInCopy
    """The path of a field, a label or an annotation."""
    value: Annotated[bool | int | str, BeforeValidator(_check_scalar)]
    """The value with which the operator starts no Pod."""

    @model_validator(mode="after")
    def _check_label(self) -> Self:
        if is_label(self.field) and not isinstance(self.value, str):
            raise error_at(("value",), "must be text; put it in quotes")
        return self


class Computed(Section):
    cel: Name
    """An expression over job."""


class StatusTest(Section):
    condition: Name | None = None
    """The type of a condition."""
    status: Annotated[Literal["True", "False", "Unknown"], BeforeValidator(str)] = "True"
    """The status that the condition must have."""
    field: InStatus | None = None
    """The path of a field in status. * stands for each item of a list or value of a mapping."""
    values: tuple[JsonValue, ...] = ()
    """The values that count. With none, any but absent, empty, zero and false does."""
    cel: Name | None = None
    """An expression over job that gives true or false. It is false if it reads an absent field."""
    message: InStatus | None = None
    """The path of the text that explains the job's end. Unset, the condition's message."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if sum(map(bool, (self.condition, self.field, self.cel))) != 1:
            raise ValueError("needs one of condition, field and cel")
        if self.values and not self.field:
            raise ValueError("values go with field")
        if self.status != "True" and not self.condition:
            raise ValueError("status goes with condition")
        return self

    def is_shown_by(self, value: object) -> bool:
        return value in self.values if self.values else bool(value)


class PodFields(Section):
    pod_set: Name | None = None
    """The pod set whose Pods these fields reach. Unset, all of them."""
    node_selector: tuple[InCopy, ...] = ()
    """Paths of node selectors. One with * adds only to those that the job has."""
    tolerations: tuple[InCopy, ...] = ()
    """Paths of lists of tolerations."""
    labels: tuple[AnyPath, ...] = ()
    """Paths of the labels that the operator gives to Pods."""
    annotations: tuple[AnyPath, ...] = ()
    """Paths of the annotations that the operator gives to Pods."""


class DependencyPaths(Section):
    config_maps: tuple[AnyPath, ...] = ()
    """Paths of names of ConfigMaps."""
    secrets: tuple[AnyPath, ...] = ()
    """Paths of names of Secrets."""
    volumes: tuple[AnyPath, ...] = ()
    """Paths of what has the shape of a Pod's volume, such as spec.workspaces.*."""
    containers: tuple[AnyPath, ...] = ()
    """Paths of what has env or envFrom, as a container has."""


_HoldName = Literal["ManagedBy", "AbsentOperator"]


class CustomAdapter(Section):
    use: Name | None = None
    """A shipped adapter, such as spark. It gives every key that this entry does not."""
    name: Annotated[str, AfterValidator(_check_kind)]
    """Kind.version.group, such as RenderJob.v1.render.example."""
    plural: _Plural | None = None
    """The kind's name in paths and roles, such as renderjobs. Unset, it is looked up."""
    variables: dict[_Identifier, Name] = Field(default_factory=dict, max_length=_MAX_VARIABLES)
    """Expressions in CEL that the others read as variables.NAME."""
    pod_sets: Name | None = None
    """For a kind that nothing queues: an expression over job that gives a list of name, count and
    template. The dispatcher then makes the Workload. With [], an annotation gives the size."""
    held_by: Annotated[_HoldName | FieldSetting, _short_or(_HoldName, FieldSetting)] = "ManagedBy"
    """What keeps a job from running on the manager. All but ManagedBy need podSets."""
    managed_by: OneInSpec = ("spec", "managedBy")
    """The path of the field that makes the kind's operator leave a job alone. The copy lacks it."""
    native_manager: Name | None = None
    """The operator's own value for that field, which the webhook may replace."""
    suspend: Annotated[OneInSpec | FieldSetting, _short_or(OneInSpec, FieldSetting)] | None = None
    """The path of a field that is true in the copy until it may start, or a field and a value."""
    drop: tuple[InCopy, ...] = ()
    """Paths to leave out of the copy, such as a time to live."""
    set: dict[OneInCopy, Name] = Field(default_factory=dict)
    """Paths in the copy, each with an expression over job for its value. null leaves it out."""
    keep: tuple[Annotated[str, AfterValidator(_check_keepable)], ...] = ()
    """Top-level fields to copy besides metadata and spec."""
    pod_templates: tuple[AnyPath, ...] | None = None
    """Paths of the pod templates whose dependencies are sent. Unset, all that are in spec."""
    dependencies: DependencyPaths = DependencyPaths()
    """Where a job names ConfigMaps and Secrets outside its pod templates."""
    needs: Name | None = None
    """An expression over job that gives a list of pod specs, whole or in part. A worker must have
    what they require. Unset, it is what the pod templates require."""
    pod_fields: tuple[PodFields, ...] = ()
    """With podSets: where the copy takes what its Pods need on a worker. Unset, its templates."""
    pod_owners: tuple[_PluralAndGroup, ...] = ()
    """With podSets: the kinds between a job and its Pods, such as taskruns.tekton.dev."""
    copy_status: tuple[OneInStatus, ...] | None = None
    """Paths of the status fields to copy back. Unset, all of them; [] copies none."""
    never_lowered: tuple[OneInStatus, ...] = ()
    """Paths of the status counters by which Kueue reclaims quota. They never fall before the
    end."""
    forward: tuple[OneInSpec, ...] = ()
    """Paths in spec whose edits reach a running copy. Other edits are only reported."""
    time_limit: Annotated[OneInSpec | Computed, _short_or(OneInSpec, Computed)] | None = None
    """The path of the number of seconds after which the operator stops the whole job for good, or
    an expression that gives it."""
    ready_when: StatusTest | None = None
    """With podSets: what shows that the job has got its Pods. Unset, it has once it starts."""
    active_when: StatusTest | None = None
    """What shows that Pods may be running; it is removed once the copy is gone. Unset: a phase or
    state of Running, a condition Running or Ready, and counters named active."""
    status_without_copy: dict[InStatus, JsonValue] = Field(default_factory=dict)
    """Paths and values to set when what activeWhen finds is removed. null removes a field."""
    succeeded_when: StatusTest | None = None
    """What shows that the job has succeeded. Unset, the Workload on the worker tells."""
    failed_when: StatusTest | None = None
    """What shows that the job has failed. Unset, the Workload on the worker tells."""

    @property
    def suspension(self) -> FieldSetting | None:
        if isinstance(self.suspend, tuple):
            return FieldSetting.model_construct(field=self.suspend, value=True)
        return self.suspend

    @property
    def status_tests(self) -> dict[str, StatusTest]:
        """Those that are set, by key."""
        tests = {
            "activeWhen": self.active_when,
            "readyWhen": self.ready_when,
            "succeededWhen": self.succeeded_when,
            "failedWhen": self.failed_when,
        }
        return {key: test for key, test in tests.items() if test}

    def expression(self, source: str, result_type: ResultType) -> Expression:
        return Expression(source, result_type, self.variables)

    @classmethod
    def _respelled(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("use") is None:
            return data
        try:
            shipped: dict[str, Any] = read_shipped(data["use"]).value
        except ValueError as error:
            raise error_at(("use",), str(error)) from None
        aliases = {name: field.alias for name, field in cls.model_fields.items()}
        replaced = {aliases.get(key, key) for key in data}
        entry = {key: value for key, value in shipped.items() if key not in replaced} | data
        if isinstance(variables := data.get("variables"), dict):
            entry["variables"] = shipped.get("variables", {}) | variables
        return entry

    @model_validator(mode="after")
    def _check_expressions(self) -> Self:
        for path, source, result_type in self.sources():
            try:
                self.expression(source, result_type)
            except ValueError as error:
                raise error_at(path, str(error)) from None
        return self

    def sources(self) -> Iterator[tuple[KeyPath, str, ResultType]]:
        """Every expression, with its key and what it must give."""
        for name, source in self.variables.items():
            yield ("variables", name), source, "dyn"
        if self.pod_sets:
            yield ("podSets",), self.pod_sets, "list"
        if self.needs:
            yield ("needs",), self.needs, "list"
        for path, source in self.set.items():
            yield ("set", spell_path(path)), source, "dyn"
        if isinstance(self.time_limit, Computed):
            yield ("timeLimit", "cel"), self.time_limit.cel, "int"
        for key, test in self.status_tests.items():
            if test.cel:
                yield (key, "cel"), test.cel, "bool"

    @model_validator(mode="after")
    def _check_pod_sets(self) -> Self:
        if self.pod_sets and not (self.succeeded_when or self.failed_when):
            cause = "needs succeededWhen or failedWhen, or no job would ever free its quota"
            raise error_at(("podSets",), cause)
        is_set = {
            "heldBy": self.held_by != "ManagedBy",
            "readyWhen": self.ready_when,
            "podFields": self.pod_fields,
            "podOwners": self.pod_owners,
        }
        if not self.pod_sets and (key := next(filter(is_set.get, is_set), None)):
            raise error_at((key,), "needs podSets, with which the dispatcher queues the kind")
        return self

    @model_validator(mode="after")
    def _check_forwarded(self) -> Self:
        # With podSets, no Kueue suspends the copy, so the field is its owner's once it has started.
        suspension = None if self.pod_sets else self.suspension
        workers_own = {
            "managedBy": self.held_by == "ManagedBy" and self.managed_by,
            "suspend": suspension and suspension.field,
        }
        for key, path in workers_own.items():
            if path and any(path[: len(each)] == each for each in self.forward):
                raise ValueError(f"forward includes the field of {key}, which the worker controls")
        return self

    @model_validator(mode="after")
    def _check_status_without_copy(self) -> Self:
        if self.active_when and self.active_when.cel and not self.status_without_copy:
            cause = "needs statusWithoutCopy, to say what makes it false after an eviction"
            raise error_at(("activeWhen", "cel"), cause)
        for key, test in self.status_tests.items():
            if test.field and test.is_shown_by(self.status_without_copy.get(test.field)):
                raise ValueError(f"statusWithoutCopy sets a value that {key} looks for")
            if test.cel and key != "readyWhen" and self._holds_without_copy(test.cel):
                cause = "is true for a status that has nothing but what statusWithoutCopy sets"
                raise error_at((key, "cel"), cause)
        return self

    def _holds_without_copy(self, source: str) -> bool:
        job: dict[str, Any] = {"status": {}}
        for path, value in self.status_without_copy.items():
            patch: Any = value
            for step in reversed(path):
                patch = {step: patch}
            job = merged(job, patch)
        with suppress(EvaluationError):
            return bool(self.expression(source, "bool").evaluate(job))
        return False
