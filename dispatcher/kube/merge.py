"""JSON merge patches (RFC 7386), applied without a server."""

from dispatcher.kube.resources import Json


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
