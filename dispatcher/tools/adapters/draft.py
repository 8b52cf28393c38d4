"""`dispatcher adapters new`: drafts a declarative adapter from a CRD and sample jobs.

A schema shows which fields there are, and not what the operator does with them. So a comment marks
each key as a guess, or as something left to do.
"""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from dispatcher import yamltree
from dispatcher.app.adapters import FoundAdapter
from dispatcher.jobs.crd_checks.hold import declared_field
from dispatcher.jobs.declarative import DeclarativeAdapter
from dispatcher.jobs.fields import value_at
from dispatcher.kube.crd import CrdVersion, StructuralSchema
from dispatcher.kube.resources import Json
from dispatcher.kueue import names
from dispatcher.settings.configuration import API_VERSION, KIND
from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher.settings.errors import ConfigurationError, first_problem, spell
from dispatcher.settings.field_paths import FieldPath, spell_path
from dispatcher.telemetry.text import escaped
from dispatcher.tools.adapters.pod_set_guess import guess_pod_sets

_SUCCEEDED = ("Succeeded", "Completed", "Complete", "Successful", "Success", "Finished", "Done")
_FAILED = ("Failed", "Error", "Aborted", "Terminated", "Cancelled", "Canceled")
_IDLE = ("Suspended", "Pending", "Queued", "Waiting", "New", "Created")
_PHASE = re.compile(r"phase|state|status|job\w*Status")
_TIME_TO_LIVE = re.compile(r"ttl[A-Z]\w*|ttl|timeToLive\w*")
_WIDTH = 96


@dataclass(frozen=True, slots=True)
class _Part:
    comment: str
    keys: Json = field(default_factory=dict)


def draft(crd: CrdVersion, jobs: Sequence[Json], known: Iterable[FoundAdapter]) -> str:
    """A configuration file. `known` are the adapters that are installed or shipped."""
    kind, schema = crd.resource, crd.schema
    parts = [
        _Part("", {"name": f"{kind.kind}.{kind.version}.{kind.group}", "plural": kind.plural}),
        *_holding(schema, jobs),
        *_pods(schema, jobs),
        *_dropped(schema, jobs),
        *_signs(schema),
    ]
    try:
        CustomAdapter.model_validate({k: v for part in parts for k, v in part.keys.items()})
    except ValidationError as error:
        path, cause = first_problem(error)
        raise ConfigurationError(
            f"cannot draft an adapter for {kind}: {spell(path)}: {cause}"
        ) from None
    advice = "A draft. Settle each GUESS and TODO, and then run `dispatcher adapters check`."
    head = _Part(advice, {"apiVersion": API_VERSION, "kind": KIND})
    entry = textwrap.indent("".join(map(_as_yaml, parts)), "    ")
    others = textwrap.indent("".join(map(_as_yaml, _instead_of(list(known), crd))), "  ")
    return f"{_as_yaml(head)}adapters:\n{others}  custom:\n  - {entry.lstrip()}"


def _as_yaml(part: _Part) -> str:
    lines = textwrap.wrap(
        escaped(part.comment), _WIDTH - 4, break_long_words=False, break_on_hyphens=False
    )
    text = "".join(f"# {line}\n" for line in lines)
    for key, value in part.keys.items():
        if (
            key == "podSets" and value != "[]"
        ):  # it has only names that CEL takes, so it needs no escapes
            text += f"{key}: |\n{textwrap.indent(value, '  ')}\n"
        else:
            style = None if isinstance(value, dict | list) else False
            text += yamltree.dump({key: value}, default_flow_style=style, width=math.inf)
    return text


def _instead_of(known: Sequence[FoundAdapter], crd: CrdVersion) -> Iterator[_Part]:
    installed = [each.adapter.name for each in known if not each.adapter.is_declarative]
    for adapter, _ in known:
        if (adapter.resource.api_version, adapter.resource.kind) != (
            crd.resource.api_version,
            crd.resource.kind,
        ):
            continue
        if isinstance(adapter, DeclarativeAdapter):
            yield _Part(
                f"TODO: prefer the shipped adapter, `custom: [{{use: {adapter.entry.use}}}]`, "
                "which guesses nothing."
            )
        else:
            yield _Part(
                f"TODO: prefer the installed adapter {adapter.name}, which this turns off. If "
                "Kueue queues the kind, it must not have podSets too.",
                {"enabled": [name for name in installed if name != adapter.name]},
            )


def _holding(schema: StructuralSchema, jobs: Sequence[Json]) -> Iterator[_Part]:
    flags = (_find(schema, jobs, name, "boolean") for name in ("suspend", "suspended", "paused"))
    suspend = next(filter(None, flags), None)
    if managed_by := _find(schema, jobs, "managedBy", "string"):
        default = (schema.at(managed_by) or StructuralSchema()).default
        yield _Part(
            "GUESS: the operator leaves a job alone if this field names another controller.",
            {"heldBy": "ManagedBy", "managedBy": spell_path(managed_by)}
            | ({"nativeManager": default} if default else {}),
        )
    else:
        comment = "GUESS: the manager has the CRD, and no operator."
        if suspend:
            hold = f"{{field: {spell_path(suspend)}, value: true}}"
            comment += f" If it has one that leaves suspended jobs alone, write {hold}."
        yield _Part(comment, {"heldBy": "AbsentOperator"})
    if suspend:
        comment = "GUESS: the operator starts no Pod while this is true."
        yield _Part(comment, {"suspend": spell_path(suspend)})
    else:
        yield _Part("TODO: if some field keeps the operator from starting a job, give suspend.")


def _find(schema: StructuralSchema, jobs: Sequence[Json], name: str, kind: str) -> FieldPath | None:
    """Where the CRD keeps any field, only a sample can tell."""
    is_in_sample = any(value_at(job, ("spec", name)) is not None for job in jobs)
    return declared_field(schema, name, kind) or (("spec", name) if is_in_sample else None)


def _pods(schema: StructuralSchema, jobs: Sequence[Json]) -> Iterator[_Part]:
    if guesses := guess_pod_sets(schema, jobs):
        comment = "GUESS: these are the most Pods that a job runs at once."
        if not all(each.has_count for each in guesses):
            comment += " Nothing seems to count those with a count of 1."
        yield _Part(comment, {"podSets": "\n+ ".join(each.expression for each in guesses)})
        return
    yield _Part(
        "TODO: the sample has no pod template. Work out each pod set's name, count and template "
        f"from the job. With [], each job needs the annotation {names.SIZE}.",
        {"podSets": "[]"},
    )
    objects = _objects_in(schema.properties.get("spec"), ("spec",), depth=2)
    places = [(p, s) for p, s in objects if {"nodeSelector", "tolerations"} <= s.properties.keys()]
    paths = {
        key: [spell_path((*path, key)) for path, each in places if key in each.properties]
        for key in ("nodeSelector", "tolerations", "labels")
    }
    if places:
        comment = "GUESS: the operator gives these fields to its Pods."
        yield _Part(comment, {"podFields": [{k: v for k, v in paths.items() if v}]})
    else:
        yield _Part("TODO: if a job can give its Pods a node selector, give podFields.")


def _dropped(schema: StructuralSchema, jobs: Sequence[Json]) -> Iterator[_Part]:
    objects = _objects_in(schema.properties.get("spec"), ("spec",), depth=1)
    fields = [(*path, name) for path, each in objects for name in each.properties]
    specs = (job["spec"] for job in jobs if isinstance(job.get("spec"), dict))
    fields += [("spec", name) for spec in specs for name in spec]
    if paths := [spell_path(p) for p in dict.fromkeys(fields) if _TIME_TO_LIVE.fullmatch(p[-1])]:
        comment = "GUESS: with this, a finished copy could be deleted before its result is seen."
        yield _Part(comment, {"drop": paths})


def _signs(schema: StructuralSchema) -> Iterator[_Part]:
    objects = list(_objects_in(schema.properties.get("status"), ("status",), depth=1))
    phases = [
        (*path, name)
        for path, parent in objects
        for name, each in parent.properties.items()
        if each.type == "string" and _PHASE.fullmatch(name)
    ]
    conditions = objects[0][1].properties.get("conditions") if objects else None
    if phases:
        yield from _signs_of_phase(schema, min(phases, key=len))
    elif conditions and conditions.items:
        yield _signs_of_conditions(conditions.items)
    else:
        yield _Part("TODO: the CRD names no phase and no conditions, so the field is a guess too.")
        yield from _signs_of_phase(schema, ("status", "phase"))


def _signs_of_phase(schema: StructuralSchema, path: FieldPath) -> Iterator[_Part]:
    name, allowed = spell_path(path), (schema.at(path) or StructuralSchema()).enum
    succeeded, failed = _among(allowed, _SUCCEEDED), _among(allowed, _FAILED)
    idle = next(iter(_among(allowed, _IDLE)), None)
    active = [each for each in allowed if each not in (*succeeded, *failed, idle, "")]
    comment = "GUESS: what each of the CRD's values means."
    if not (succeeded and active):
        comment = "TODO: these are only the usual words. Put those that the operator writes."
    tests = {
        "activeWhen": active or _in_both_cases(["Running"]),
        "succeededWhen": succeeded or _in_both_cases(_SUCCEEDED[:3]),
        "failedWhen": failed if allowed else _in_both_cases(_FAILED[:2]),
    }
    yield _Part(comment, {k: {"field": name, "values": v} for k, v in tests.items() if v})
    parent = schema.at(path[:-1])
    if idle or (parent and path[-1] in parent.required):
        yield _Part(
            "GUESS: what an evicted job should show while it waits.",
            {"statusWithoutCopy": {name: idle or _IDLE[1]}},
        )


def _signs_of_conditions(condition: StructuralSchema) -> _Part:
    if "severity" in condition.properties:
        states = {"activeWhen": "Unknown", "succeededWhen": "True", "failedWhen": "False"}
        return _Part(
            "GUESS: the conditions are like Knative's, where one tells the whole state.",
            {key: {"condition": "Succeeded", "status": each} for key, each in states.items()},
        )
    allowed = (condition.child("type") or StructuralSchema()).enum
    succeeded, failed = _among(allowed, _SUCCEEDED), _among(allowed, _FAILED)
    if succeeded:
        ends = {"succeededWhen": succeeded, "failedWhen": failed}
        tests = {key: {"condition": types[0]} for key, types in ends.items() if types}
        return _Part("GUESS: what each of the CRD's conditions means.", tests)
    types = json.dumps(_SUCCEEDED[:3])
    usual = f'job.status.conditions.exists(c, c.status == "True" && c.type in {types})'
    return _Part(
        "TODO: these are only the usual conditions. Put those that the operator writes, and give "
        "activeWhen unless it writes Running, Ready or a counter named active.",
        {"succeededWhen": {"cel": usual}, "failedWhen": {"condition": "Failed"}},
    )


def _among(allowed: Sequence[object], words: Sequence[str]) -> list[object]:
    return [each for word in words for each in allowed if str(each).lower() == word.lower()]


def _in_both_cases(words: Sequence[str]) -> list[str]:
    return [*words, *map(str.upper, words)]


def _objects_in(
    schema: StructuralSchema | None, path: FieldPath, *, depth: int
) -> Iterator[tuple[FieldPath, StructuralSchema]]:
    """The schema, and those of its fields to that depth. It stays out of lists and maps."""
    if schema and schema.properties:
        yield path, schema
        for name, each in schema.properties.items() if depth else ():
            yield from _objects_in(each, (*path, name), depth=depth - 1)
