"""Reads and changes JSON by path."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

from dispatcher.kube.resources import Json
from dispatcher.settings.field_paths import EACH, FieldPath


def values_at(value: Any, path: FieldPath) -> Iterator[Any]:
    if not path:
        yield value
        return
    for child in _children(value, path[0]):
        yield from values_at(child, path[1:])


def value_at(value: Any, path: FieldPath) -> Any:
    return next(values_at(value, path), None)


def remove_where(parent: Any, path: FieldPath, is_unwanted: Callable[[Any], bool]) -> None:
    """In place."""
    step = path[-1]
    for holder in values_at(parent, path[:-1]):
        if isinstance(holder, dict):
            for field in [f for f in holder if step in (f, EACH) and is_unwanted(holder[f])]:
                del holder[field]
        elif isinstance(holder, list) and step == EACH:
            holder[:] = [each for each in holder if not is_unwanted(each)]


def put(parent: Any, path: FieldPath, value: object) -> None:
    """In place. None removes the field. Mappings on the way are made, unless `EACH` follows."""
    step, rest = path[0], path[1:]
    if rest:
        if isinstance(parent, dict) and value is not None and EACH not in path:
            parent.setdefault(step, {})
        for child in _children(parent, step):
            put(child, rest, value)
    elif isinstance(parent, dict):
        for field in list(parent) if step == EACH else [step]:
            if value is None:
                parent.pop(field, None)
            else:
                parent[field] = deepcopy(value)
    elif isinstance(parent, list) and step == EACH:
        parent[:] = [] if value is None else [deepcopy(value) for _ in parent]


def with_fields_of(source: Json, target: Json, paths: Iterable[FieldPath]) -> Json:
    result = deepcopy(target)
    for path in paths:
        put(result, path, value_at(source, path))
    return result


def _children(value: Any, step: str) -> list[Any]:
    if isinstance(value, list):
        return value if step == EACH else []
    if not isinstance(value, dict):
        return []
    return list(value.values()) if step == EACH else [value[step]] if step in value else []
