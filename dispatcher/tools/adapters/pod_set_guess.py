"""Guesses `podSets`, from where a kind has pod templates and what counts them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dispatcher.kube.crd import StructuralSchema
from dispatcher.kube.resources import Json

_COUNTS = ("replicas", "parallelism", "instances", "count", "workers", "size", "numOfHosts")
_NOT_A_COUNT = re.compile(r"seconds|limit|port|priority|retr|timeout|^min|^max", re.IGNORECASE)
_NAMES = ("name", "groupName")
_PLAIN = re.compile(r"(?!(in|null|true|false)$)[A-Za-z]\w*", re.ASCII)
_MAX_DEPTH = 10


@dataclass(frozen=True, slots=True)
class PodSetGuess:
    expression: str
    """A list of pod sets, in CEL."""
    is_in_sample: bool
    has_count: bool


@dataclass(frozen=True, slots=True)
class _Place:
    """A field of a job: its schema, its values in the samples, and how CEL reaches it."""

    schema: StructuralSchema
    values: Sequence[Any]
    plain: str
    optional: str = ""
    """The same as an optional, unless the field is sure to be there."""
    name: str = ""
    """Of its pod set, if it is inside a list or a map."""
    fields: tuple[str, ...] = ()
    """Those that lead to it from the nearest list or map."""
    counts: tuple[str, ...] = ()
    loops: tuple[str, ...] = ()
    """Each is the start of a call to `map`, outermost first."""

    def children(self) -> Iterator[tuple[str, "_Place"]]:
        mappings = [each for each in self.values if isinstance(each, dict)]
        names = dict.fromkeys([*self.schema.properties, *(n for each in mappings for n in each)])
        for name in filter(_PLAIN.fullmatch, names):
            if schema := self.schema.child(name):
                is_sure = not self.optional and name in self.schema.required
                optional = "" if is_sure else f"{self.optional or self.plain}.?{name}"
                values = [each[name] for each in mappings if name in each]
                child = replace(self, schema=schema, values=values, optional=optional)
                yield (
                    name,
                    replace(child, plain=f"{self.plain}.{name}", fields=(*self.fields, name)),
                )

    def read(self, default: str) -> str:
        return f"{self.optional}.orValue({default})" if self.optional else self.plain

    def holds(self, kind: type, name: str) -> bool:
        return self.schema.type == name or any(type(each) is kind for each in self.values)


def guess_pod_sets(schema: StructuralSchema, jobs: Sequence[Json]) -> list[PodSetGuess]:
    """None unless a sample has a template. A CRD may have some that only override others."""
    if not (spec := schema.child("spec")):
        return []
    guesses = list(_search(_Place(spec, [each.get("spec") for each in jobs], "job.spec"), None))
    return guesses if any(each.is_in_sample for each in guesses) else []


def _search(place: _Place, parent: _Place | None) -> Iterator[PodSetGuess]:
    if len(place.fields) + len(place.loops) > _MAX_DEPTH:
        return
    children = dict(place.children())
    containers = dict(children["spec"].children()).get("containers") if "spec" in children else None
    if containers and containers.holds(list, "array"):
        yield _guess_for(place, parent)
    elif place.holds(list, "array"):
        yield from _search(_in_list(place), None)
    elif isinstance(place.schema.additional_properties, StructuralSchema):
        yield from _search(_in_map(place, place.schema.additional_properties), None)
    else:
        numbers = {name: each for name, each in children.items() if each.holds(int, "integer")}
        counts = place.counts + tuple(numbers[n].read("1") for n in _COUNTS if n in numbers)
        for name, child in children.items():
            if name != "metadata":
                yield from _search(replace(child, counts=counts), place)


def _in_list(place: _Place) -> _Place:
    schema = place.schema.items or place.schema
    values = [each for found in place.values if isinstance(found, list) for each in found]
    variable = "each" + str(len(place.loops) + 1) * bool(place.loops)
    item = replace(place, schema=schema, values=values, plain=variable, optional="")
    fields = {
        n for n, each in item.children() if not each.optional or 0 < len(values) == len(each.values)
    }
    if key := next((name for name in _NAMES if name in fields), None):
        return _looped(item, f"{place.read('[]')}.map({variable}, ", f"{variable}.{key}")
    index = "i" + variable.removeprefix("each")
    loop = f"lists.range(size({place.read('[]')})).map({index}, "
    name = f"'{_label(place) or 'pods'}-' + string({index})"
    return _looped(replace(item, plain=f"{place.plain}[{index}]"), loop, name)


def _in_map(place: _Place, schema: StructuralSchema) -> _Place:
    values = [v for found in place.values if isinstance(found, dict) for v in found.values()]
    key = "key" + str(len(place.loops) + 1) * bool(place.loops)
    item = replace(place, schema=schema, values=values, plain=f"{place.plain}[{key}]", optional="")
    return _looped(item, f"{place.read('{}')}.map({key}, {key}).sort().map({key}, ", key)


def _looped(item: _Place, loop: str, name: str) -> _Place:
    joined = f"{item.name} + '-' + {name}" if item.name else name
    return replace(item, loops=(*item.loops, loop), name=joined, fields=())


def _guess_for(template: _Place, parent: _Place | None) -> PodSetGuess:
    counts = template.counts or _only_number_in(parent)
    label = _label(template)
    name = f"{template.name} + '-{label}'" if label else template.name
    name = name if template.name else f"'{label or 'main'}'"
    count = " * ".join(counts) or "1"
    text = f"{{'name': {name}, 'count': {count}, 'template': {template.plain}}}"
    loops = list(template.loops)
    if template.optional and not (loops and template.values):
        text = f"({template.optional}.hasValue() ? [{text}] : [])"
    else:
        text = f"{loops.pop()}{text})" if loops else f"[{text}]"
    for loop in reversed(loops):
        text = f"{loop}{text}).flatten()"
    return PodSetGuess(text, is_in_sample=bool(template.values), has_count=bool(counts))


def _only_number_in(parent: _Place | None) -> tuple[str, ...]:
    fields = parent.children() if parent else ()
    numbers = [f for name, f in fields if f.holds(int, "integer") and not _NOT_A_COUNT.search(name)]
    return (numbers[0].read("1"),) if len(numbers) == 1 else ()


def _label(place: _Place) -> str:
    """Such as `head` for spec.headGroupSpec.template."""
    words = (
        re.sub(r"(pods?|group(?!s$)|templates?|specs?|_)", "", each.lower())
        for each in place.fields
    )
    return next(filter(None, reversed(list(words))), "")[:40]
