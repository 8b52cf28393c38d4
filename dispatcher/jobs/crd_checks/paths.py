"""Does a CRD have the fields that an adapter names, and allow the values that it expects?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.crd_checks import expressions
from dispatcher.jobs.crd_checks.expressions import read_by
from dispatcher.jobs.declarative import DeclarativeAdapter
from dispatcher.kube.crd import StructuralSchema
from dispatcher.settings.custom_adapter import Computed, CustomAdapter, StatusTest
from dispatcher.settings.errors import nearest_word
from dispatcher.settings.field_paths import EACH, FieldPath, spell_path
from dispatcher.telemetry.findings import Finding, fault, warning


@dataclass(frozen=True, slots=True)
class _Use:
    key: str
    """The adapter's key or attribute that names the field."""
    path: FieldPath
    harm: str = ""
    """What goes wrong without the field, if that is a fault."""
    values: tuple[object, ...] = ()
    """The CRD must allow them."""
    is_in_copy: bool = False
    """Whether it is written or read on a worker too."""


def check(adapter: JobAdapter, schema: StructuralSchema, *, on_worker: bool) -> Iterator[Finding]:
    entry = adapter.entry if isinstance(adapter, DeclarativeAdapter) else None
    for use in _uses_in(entry) if entry else _uses_by(adapter):
        if use.is_in_copy or not on_worker:
            yield from _check_use(use, schema)
    if entry and not on_worker:
        yield from expressions.check(entry, schema)
    for path in entry.drop if entry else ():
        if (parent := schema.at(path[:-1])) and path[-1] in parent.required:
            yield fault(
                f"drop names {spell_path(path)}, without which the server would refuse the copy",
                "Take it out of drop",
            )
    suspend = adapter.suspend if isinstance(adapter, PodSetsAdapter) else None
    if suspend and (field := schema.at(suspend.path)) and field.default == suspend.value:
        yield warning(
            f"{spell_path(suspend.path)} suspends a job by default, so only a job that gives "
            "another value will start",
            "Remove that default from the CRD",
        )


def _check_use(use: _Use, schema: StructuralSchema) -> Iterator[Finding]:
    name, harm = spell_path(use.path), f", so {use.harm}" if use.harm else ""
    if not (field := schema.at(use.path)):
        nearest = _nearest_to(use.path, schema)
        remedy = f"Did you mean {spell_path(nearest)}?" if nearest else f"Correct {use.key}"
        message = f"{use.key} names {name}, which the CRD lacks{harm}"
        yield (fault if use.harm else warning)(message, remedy)
        return
    causes = [each.cause for value in use.values if (each := next(field.invalid(value), None))]
    for cause in causes:
        message = f"{use.key} has a value that {name} cannot have: {cause}"
        is_useless = use.harm and len(causes) == len(use.values)
        yield (fault if is_useless else warning)(message, f"Correct {use.key}")


def _nearest_to(path: FieldPath, schema: StructuralSchema) -> FieldPath | None:
    """A path that the CRD has, and that differs in the spelling of one step or in one `*`."""
    for index, step in enumerate(path):
        if (parent := schema.at(path[:index])) and not parent.at((step,)):
            word = nearest_word(step, parent.properties)
            steps = (EACH, step) if parent.items else (word or step,)
            nearest = (*path[:index], *steps, *path[index + 1 :])
            return nearest if schema.at(nearest) else None
    return None


def _uses_by(adapter: JobAdapter) -> Iterator[_Use]:
    if isinstance(adapter, PodSetsAdapter) and (suspend := adapter.suspend):
        yield _suspension(suspend.path, suspend.value)
    yield from _each("forwarded_fields", adapter.forwarded_fields, is_in_copy=True)
    yield from _each("size_fields", adapter.size_fields)


def _uses_in(entry: CustomAdapter) -> Iterator[_Use]:
    if suspend := entry.suspension:
        yield _suspension(suspend.field, suspend.value)
    for key, test in entry.status_tests.items():
        yield from _uses_in_test(key, test)
    off_flavor = "Pods would not keep to the nodes of their flavor"
    for each in entry.pod_fields:
        placing = *each.node_selector, *each.tolerations
        yield from _each("podFields", placing, off_flavor, is_in_copy=True)
        yield from _each("podFields", (*each.labels, *each.annotations), is_in_copy=True)
    yield from _each("set", entry.set, is_in_copy=True)
    yield from _each("forward", entry.forward, is_in_copy=True)
    yield from _each("drop", entry.drop)
    yield from _each("keep", ((field,) for field in entry.keep))
    yield from _each("podTemplates", entry.pod_templates or ())
    yield from _each("dependencies", (path for _, paths in entry.dependencies for path in paths))
    yield from _each("copyStatus", entry.copy_status or ())
    yield from _each("neverLowered", entry.never_lowered)
    yield from _each("statusWithoutCopy", entry.status_without_copy)
    yield from _each("podSets", read_by(entry.pod_sets or ""))
    for name, source in entry.variables.items():
        yield from _each(f"variables.{name}", read_by(source))
    for source in entry.set.values():
        yield from _each("set", read_by(source))
    if isinstance(limit := entry.time_limit, Computed):
        yield from _each("timeLimit", read_by(limit.cel))
    elif limit:
        yield _Use("timeLimit", limit)


def _suspension(path: FieldPath, value: object) -> _Use:
    return _Use("suspend", path, "a copy would run as soon as it is made", (value,), True)


def _uses_in_test(key: str, test: StatusTest) -> Iterator[_Use]:
    harm = "it is never true"
    if test.condition:
        path = "status", "conditions", EACH, "type"
        yield _Use(key, path, harm, (test.condition,), is_in_copy=True)
    elif test.field:
        yield _Use(key, test.field, harm, test.values, is_in_copy=True)
    else:  # one of several fields may be there for another version of the CRD
        paths = read_by(test.cel or "")
        leaves = {path for path in paths if not any(_is_below(each, path) for each in paths)}
        yield from _each(key, sorted(leaves), harm if len(leaves) == 1 else "", is_in_copy=True)
    if test.message:
        yield _Use(key, test.message)


def _is_below(path: FieldPath, parent: FieldPath) -> bool:
    return len(path) > len(parent) and path[: len(parent)] == parent


def _each(
    key: str, paths: Iterable[FieldPath], harm: str = "", *, is_in_copy: bool = False
) -> Iterator[_Use]:
    return (_Use(key, path, harm, is_in_copy=is_in_copy) for path in paths)
