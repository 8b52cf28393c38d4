"""Copies of objects, and JSON merge patches (RFC 7386), made and applied without a server."""

import orjson

from dispatcher.kube.resources import Json


def cloned(obj: Json) -> Json:
    """As `deepcopy`, in a twentieth of the time."""
    clone: Json = orjson.loads(orjson.dumps(obj))
    return clone


def merged(obj: Json, patch: Json) -> Json:
    """What `obj` becomes. Neither argument is changed, and the result shares parts with both."""
    result = dict(obj)
    for field, value in patch.items():
        if value is None:
            result.pop(field, None)
        elif isinstance(value, dict):
            before = result.get(field)
            result[field] = merged(before if isinstance(before, dict) else {}, value)
        else:
            result[field] = value
    return result


def merge_patch(old: Json, new: Json) -> Json:
    """The patch that turns one into the other. It is empty if they are equal."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for field, value in new.items():
        if value != (before := old.get(field)):
            are_mappings = isinstance(before, dict) and isinstance(value, dict)
            patch[field] = merge_patch(old[field], value) if are_mappings else value
    return patch
