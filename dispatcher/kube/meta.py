"""The parts that all objects share (metadata, conditions, timestamps), and JSON merge patches."""

import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import orjson

from dispatcher.kube.resources import Json

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def labels_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def uid_of(obj: Json) -> str:
    uid: str = obj["metadata"]["uid"]
    return uid


def version_of(obj: Json) -> str:
    version: str = obj["metadata"]["resourceVersion"]
    return version


def created_at(obj: Json) -> float:
    """As a Unix time."""
    return unix_time(obj["metadata"]["creationTimestamp"])


def owners_of(obj: Json) -> list[Json]:
    return obj["metadata"].get("ownerReferences") or []


def controller_of(obj: Json) -> Json | None:
    """The reference to the owner that controls it."""
    for owner in owners_of(obj):
        if owner.get("controller"):
            return owner
    return None


def picked(obj: Json, *fields: str) -> Json:
    """Only those fields, where they have a value."""
    return {field: obj[field] for field in fields if obj.get(field) is not None}


def reference_to(obj: Json) -> Json:
    """For another object's `ownerReferences`."""
    kind = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
    return {**kind, "name": obj["metadata"]["name"], "uid": uid_of(obj)}


def has_version(value: object) -> bool:
    """Whether what a server sent has a version that can be compared."""
    metadata = value.get("metadata") if isinstance(value, dict) else None
    version = metadata.get("resourceVersion") if isinstance(metadata, dict) else None
    return isinstance(version, str) and version.isdecimal()


def is_object(value: Any) -> bool:
    """Whether what a server sent has all that a cache relies on."""
    metadata = value["metadata"] if has_version(value) else {}
    return isinstance(metadata.get("name"), str) and isinstance(metadata.get("uid"), str)


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def without_content(obj: Json) -> Json:
    """The metadata alone, less the annotation in which kubectl repeats the content."""
    annotations = {key: value for key, value in annotations_of(obj).items() if key != LAST_APPLIED}
    return {"metadata": {**obj["metadata"], "annotations": annotations}}


def status_of(obj: Json) -> Json:
    return obj.get("status") or {}


def status_managers(obj: Json) -> list[Json]:
    """The entries of `managedFields` that own a value in the status, cut down to its top fields.

    Empty and zero values do not count: many clients send those with each object that they create.
    """
    entries = obj["metadata"].get("managedFields") or ()
    owned = [(entry.get("fieldsV1") or {}).get("f:status") for entry in entries]
    found = []
    for entry, own in zip(entries, owned, strict=True):
        if fields := _fields_with_values(status_of(obj), own, owned):
            found.append(entry | {"fieldsV1": {"f:status": {field: {} for field in fields}}})
    return found


def _fields_with_values(mapping: Json, own: Json | None, owned: list[Json | None]) -> list[str]:
    """`own` is one manager's set of the mapping's fields, and `owned` has every manager's."""
    if own is None:
        return []
    is_atomic = not any(owned)  # otherwise an empty set is only the mapping itself
    found = []
    for name, value in mapping.items():
        field = f"f:{name}"
        if not (value and (is_atomic or field in own)):
            continue
        inner = [each.get(field) for each in owned if each]
        if not isinstance(value, dict) or _fields_with_values(value, own.get(field, {}), inner):
            found.append(field)
    return found


def condition_of(obj: Json, kind: str) -> Json | None:
    conditions: Iterable[Json] = status_of(obj).get("conditions") or ()
    for condition in conditions:
        if condition.get("type") == kind:
            return condition
    return None


def true_condition(obj: Json, kind: str) -> Json | None:
    condition = condition_of(obj, kind)
    return condition if condition and condition.get("status") == "True" else None


def new_condition(obj: Json, kind: str, holds: bool, reason: str, message: str) -> Json:
    """A condition for `obj`, which keeps its transition time unless its status flips."""
    status = str(holds)
    previous = condition_of(obj, kind) or {}
    since = previous.get("lastTransitionTime") if previous.get("status") == status else None
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": since or timestamp(),
        "observedGeneration": obj["metadata"].get("generation", 0),
    }


def with_entry(entries: Iterable[Json] | None, entry: Json, *, key: str) -> list[Json]:
    """The list with `entry` in place of the one that has the same `key`, or else at its end."""
    replaced = [entry if each.get(key) == entry[key] else each for each in entries or ()]
    return replaced if entry in replaced else [*replaced, entry]


def unix_time(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def timestamp(moment: float | None = None) -> str:
    """Of a Unix time, or of now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def cloned(obj: Json) -> Json:
    """As `deepcopy`, in a twentieth of the time."""
    clone: Json = orjson.loads(orjson.dumps(obj))
    return clone


def merged(obj: Json, patch: Json) -> Json:
    """Applies a merge patch (RFC 7386). The result is new, but shares parts with both arguments."""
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


def without_nulls(value: Any) -> Any:
    """A copy. To an API server, a key without a value is not there."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def merge_patch(old: Json, new: Json) -> Json:
    """The patch that turns one into the other. It is empty if they are equal."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for field, value in new.items():
        if value != (before := old.get(field)):
            are_mappings = isinstance(before, dict) and isinstance(value, dict)
            patch[field] = merge_patch(old[field], value) if are_mappings else value
    return patch
