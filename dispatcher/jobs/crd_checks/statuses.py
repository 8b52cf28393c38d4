"""Would the server take the statuses that the dispatcher writes?

The adapter is given statuses that are made up from the schema, and any that the operator is known
to write. Only what is wrong with its answer, and was not wrong before, counts against it.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.conformance.subject import with_status
from dispatcher.jobs.declarative import DeclarativeAdapter
from dispatcher.kube.crd import InvalidField, StructuralSchema
from dispatcher.kube.resources import Json
from dispatcher.settings.field_paths import EACH, FieldPath, spell_path
from dispatcher.telemetry.findings import Finding, fault, warning

_MOST_MADE_UP = 100
_MAX_DEPTH = 2
_USUAL_ACTIVITY: dict[str, tuple[object, ...]] = {
    "phase": ("Running", "RUNNING"),
    "state": ("Running", "RUNNING"),
    "active": (1,),
    "running": (1,),
    "conditions": ([{"type": "Running", "status": "True"}, {"type": "Ready", "status": "True"}],),
}
_BLANK_JOB = {"metadata": {"name": "job", "namespace": "default"}, "spec": {}}


def check(adapter: JobAdapter, schema: StructuralSchema) -> Iterator[Finding]:
    if not adapter.reports_status:
        return
    if not (status := schema.child("status")):
        yield fault("the CRD has no status, so none can come back", "Add status to its schema")
        return
    if isinstance(adapter, DeclarativeAdapter):
        for path, value in adapter.entry.status_without_copy.items():
            field = None if value is None else schema.at(path)
            for each in field.invalid(value) if field else ():
                yield _refused_after_eviction(adapter, each._replace(path=path[1:] + each.path))
    signs = (*_declared_signs(adapter), *_usual_signs(status))
    made_up = (_having(status, path, value) for path, value in islice(signs, _MOST_MADE_UP))
    kind = {"apiVersion": adapter.resource.api_version, "kind": adapter.resource.kind}
    yield from check_with(adapter, status, kind | _BLANK_JOB, made_up)


def check_with(
    adapter: JobAdapter, schema: StructuralSchema, job: Json, statuses: Iterable[Json]
) -> Iterator[Finding]:
    """`schema` is that of the status."""
    for given in statuses:
        try:
            reported = adapter.status_from(job, with_status(job, given))
            idle = adapter.status_without_copy(with_status(job, reported))
        except Exception:  # a made-up status may be one that no operator writes
            continue
        invalid, pruned = set(schema.invalid(given)), set(schema.pruned(given))
        for each in schema.invalid(reported) if reported else ():
            if each not in invalid:
                invalid.add(each)
                key = "copyStatus" if adapter.is_declarative else "status_from"
                message = f"the server would refuse the status that comes back: {_spelled(each)}"
                yield fault(message, f"Correct that in {key}")
        for each in schema.invalid(idle) if idle != reported else ():
            if each not in invalid:
                yield _refused_after_eviction(adapter, each)
        for path in () if adapter.is_declarative else sorted(set(schema.pruned(idle)) - pruned):
            yield warning(
                f"status_without_copy sets {spell_path(('status', *path))}, which the CRD lacks",
                "Leave that out",
            )


def _refused_after_eviction(adapter: JobAdapter, invalid: InvalidField) -> Finding:
    key = "statusWithoutCopy" if adapter.is_declarative else "status_without_copy"
    return fault(
        "the server would refuse the status of an evicted job, which would then keep its quota: "
        + _spelled(invalid),
        f"Give a value that the CRD allows in {key}",
    )


def _spelled(invalid: InvalidField) -> str:
    return f"{spell_path(('status', *invalid.path))}: {invalid.cause}"


def _declared_signs(adapter: JobAdapter) -> Iterator[tuple[FieldPath, object]]:
    test = adapter.entry.active_when if isinstance(adapter, DeclarativeAdapter) else None
    if test and test.condition:
        yield ("conditions",), [{"type": test.condition, "status": test.status}]
    elif test and test.field:
        yield from ((test.field[1:], value) for value in test.values or (1,))


def _usual_signs(
    schema: StructuralSchema, path: FieldPath = ()
) -> Iterator[tuple[FieldPath, object]]:
    for name, field in schema.properties.items():
        for value in field.enum or _USUAL_ACTIVITY.get(name, ()):
            if field.type != "object":
                yield (*path, name), value
        if len(path) < _MAX_DEPTH:
            yield from _usual_signs(field, (*path, name))


def _having(schema: StructuralSchema | None, path: FieldPath, value: object) -> Any:
    """The smallest value of the schema that has that value at the path."""
    if not path:
        items = schema.items if schema else None
        if items and items.type == "object" and isinstance(value, list):
            return [items.smallest() | each for each in value if isinstance(each, dict)]
        return value
    inner = _having(schema.at(path[:1]) if schema else None, path[1:], value)
    if path[0] == EACH and not (schema and schema.type == "object"):
        return [inner]
    others = schema.smallest() if schema and schema.type == "object" else {}
    return others | {path[0]: inner}
