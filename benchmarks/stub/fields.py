"""Edits that leave their mark in `managedFields`, which is half of a real object's size.

Ownership is followed as far as the dispatcher depends on it: an apply removes the status fields and
list entries that its manager no longer names. Nobody is ever forced off a field.
"""

from benchmarks.stub.usual_path import now
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import Json

_BY_NAME = (
    "admissionChecks",
    "containers",
    "flavorsReservation",
    "flavorsUsage",
    "podSetAssignments",
    "podSets",
    "resourceRequests",
    "resources",
)
_LIST_KEYS = dict.fromkeys(_BY_NAME, "name") | {"conditions": "type", "ownerReferences": "uid"}
_OWNED_METADATA = ("annotations", "finalizers", "labels", "ownerReferences")
_WHOLE: Json = {}


def own_all(obj: Json, manager: str) -> None:
    """Marks a new object as its creator's."""
    _record(obj, manager, "Update", "", _fields_in(obj, marks_maps=True))


def update(obj: Json, manager: str, patch: Json) -> None:
    """A merge patch of anything but the status."""
    if "spec" in patch:
        obj["metadata"]["generation"] += 1
    obj |= merged(obj, patch)
    before = _entry(obj, manager, "Update", "").get("fieldsV1", {})
    _record(obj, manager, "Update", "", merged(before, _fields_in(patch, marks_maps=False)))


def replace_status(obj: Json, manager: str, status: Json) -> None:
    obj["status"] = status
    _record(obj, manager, "Update", "status", _fields_in({"status": status}, marks_maps=True))


def apply_status(obj: Json, manager: str, applied: Json) -> None:
    before = _entry(obj, manager, "Apply", "status").get("fieldsV1", {}).get("f:status", {})
    status, wanted = obj.setdefault("status", {}), applied["status"]
    for name in dict.fromkeys((*status, *wanted)):
        if name in _LIST_KEYS:
            entries = {_entry_name(name, each): each for each in status.get(name, ())}
            given = {_entry_name(name, each): each for each in wanted.get(name, ())}
            dropped = before.get(f"f:{name}", {}).keys() - given.keys()
            status[name] = [each for key, each in (entries | given).items() if key not in dropped]
            if not status[name]:
                del status[name]
        elif name in wanted:
            status[name] = wanted[name]
        elif f"f:{name}" in before:
            del status[name]
    _record(obj, manager, "Apply", "status", _fields_in(applied, marks_maps=False))


def _fields_in(obj: Json, *, marks_maps: bool) -> Json:
    metadata = obj.get("metadata", {})
    parts = {
        "metadata": {name: metadata[name] for name in _OWNED_METADATA if metadata.get(name)},
        "spec": obj.get("spec"),
        "status": obj.get("status"),
    }
    return {f"f:{name}": _fields(part, marks_maps) for name, part in parts.items() if part}


def _fields(value: Json, marks_maps: bool) -> Json:
    fields = {".": _WHOLE} if marks_maps else {}
    for name, child in value.items():
        if child and type(child) is dict:
            fields["f:" + name] = _fields(child, marks_maps)
        elif child and name in _LIST_KEYS:
            fields["f:" + name] = {
                _entry_name(name, each): {".": _WHOLE, **_fields(each, marks_maps)}
                for each in child
            }
        else:
            fields["f:" + name] = _WHOLE
    return fields


def _entry_name(list_name: str, entry: Json) -> str:
    key = _LIST_KEYS[list_name]
    return f'k:{{"{key}":"{entry[key]}"}}'


def _entry(obj: Json, manager: str, operation: str, subresource: str) -> Json:
    entries: list[Json] = obj["metadata"].get("managedFields", [])
    for entry in entries:
        is_theirs = entry["manager"] == manager and entry["operation"] == operation
        if is_theirs and entry.get("subresource", "") == subresource:
            return entry
    return {}


def _record(obj: Json, manager: str, operation: str, subresource: str, fields: Json) -> None:
    if not (entry := _entry(obj, manager, operation, subresource)):
        entry = {"manager": manager, "operation": operation, "apiVersion": obj["apiVersion"]}
        if subresource:
            entry["subresource"] = subresource
        obj["metadata"].setdefault("managedFields", []).append(entry)
    entry |= {"time": now(), "fieldsType": "FieldsV1", "fieldsV1": fields}
