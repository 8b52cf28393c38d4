"""Finds the fields of a copy that its worker did not keep, as an older CRD prunes them."""

from collections.abc import Iterator

from dispatcher.kube.resources import Json


def dropped_fields(sent: Json, stored: Json) -> list[str]:
    """Their paths in the spec. Empty values do not count, since a webhook may leave those out."""
    return list(_dropped(sent.get("spec"), stored.get("spec"), "spec"))


def _dropped(sent: object, stored: object, path: str) -> Iterator[str]:
    if sent == stored:
        return
    if isinstance(sent, dict) and isinstance(stored, dict):
        for field, value in sent.items():
            if field in stored:
                yield from _dropped(value, stored[field], f"{path}.{field}")
            elif value:
                yield f"{path}.{field}"
    elif isinstance(sent, list) and isinstance(stored, list) and len(sent) == len(stored):
        for index, (before, after) in enumerate(zip(sent, stored, strict=True)):
            yield from _dropped(before, after, f"{path}[{index}]")
