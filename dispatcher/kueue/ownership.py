"""Reads from `managedFields` what a server-side-apply manager last said."""

from typing import Any

import orjson

from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json


def owned_status(obj: Json, manager: str) -> Json:
    """The part of the status that `manager` owns: applying it again changes nothing."""
    for entry in obj["metadata"].get("managedFields") or ():
        identity = entry.get("manager"), entry.get("operation"), entry.get("subresource")
        if identity == (manager, "Apply", "status"):
            return _owned_fields(status_of(obj), entry.get("fieldsV1", {}).get("f:status", {}))
    return {}


def _owned(value: Any, fields: Json) -> Any:
    if isinstance(value, list):
        return _owned_items(value, fields)
    return _owned_fields(value, fields) if isinstance(value, dict) else value


def _owned_fields(value: Json, fields: Json) -> Json:
    return {
        name: _owned(child, parts) if parts else child  # which is a scalar, or is owned whole
        for name, child in value.items()
        if (parts := fields.get(f"f:{name}")) is not None
    }


def _owned_items(items: list[Any], fields: Json) -> list[Any]:
    """Items of a set are named `v:<value>`, and items of a keyed list `k:<key fields>`."""
    values = [orjson.loads(name[2:]) for name in fields if name.startswith("v:")]
    keyed = [(orjson.loads(name[2:]), fields[name]) for name in fields if name.startswith("k:")]
    owned = [item for item in items if item in values]
    for item in items:
        for key, item_fields in keyed:
            if key.items() <= item.items():
                owned.append(key | _owned_fields(item, item_fields))
    return owned
