"""Finds what a job's owner has edited since its copy was made.

Comparing the job with its copy cannot tell: the worker's Kueue, webhooks and defaults change the
copy too. So a copy carries a digest of each field as the job had it, and an edit is a field of the
job that no longer matches its digest.
"""

import operator
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any, TypeAlias

import orjson

from dispatcher.jobs.fields import put
from dispatcher.kube.meta import LAST_APPLIED, annotations_of, cloned, merge_patch
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names
from dispatcher.kueue.podsets import templates_in
from dispatcher.settings.field_paths import EACH, FieldPath

_Digests: TypeAlias = "str | dict[str, _Digests]"

_MAX_DEPTH = 7  # as far as a container's fields
_MAX_BYTES = 8192
_ABSENT = object()
# Lists in which a path names an item, and the field that holds the name.
_NAMED_ITEMS = {
    "containers": "name",
    "initContainers": "name",
    "replicatedJobs": "name",
    "schedulingGates": "name",
    "workerGroupSpecs": "groupName",
}
_SET_AT_START: tuple[FieldPath, ...] = (
    ("metadata",),
    ("spec", "nodeSelector"),
    ("spec", "schedulingGates"),
    ("spec", "tolerations"),
)
_NOT_THE_OWNERS = (f"{api.GROUP}/", f"{names.PREFIX}/", LAST_APPLIED)


class Edits:
    """`wanted` is the copy that would be made of the job now."""

    def __init__(
        self, wanted: Json, forwarded: Iterable[FieldPath], ignored: Iterable[FieldPath]
    ) -> None:
        self._forwarded, self._ignored = tuple(forwarded), tuple(ignored)
        self._wanted = self._owners_part(wanted)

    def digests(self) -> str:
        """For a new copy's annotation. A large job gets fewer, each for more of it."""
        texts = (orjson.dumps(_digests(self._wanted, "", n)) for n in range(_MAX_DEPTH, -1, -1))
        return next(text for text in texts if len(text) <= _MAX_BYTES).decode()

    def patch_for(self, copy: Json) -> Json | None:
        """It changes only what was edited, so the worker's own changes stay."""
        digests = digests_on(copy)
        paths = [path for path in self._since(digests) if self._is_forwarded(path)]
        if not (digests and paths):
            return None
        edited = cloned(copy)
        for path in paths:
            value = _at(self._wanted, path)
            _put(edited, path, value)
            depth = _MAX_DEPTH - len(path)
            _put(digests, path, value if value is _ABSENT else _digests(value, path[-1], depth))
        edited["metadata"]["annotations"][names.FIELD_DIGESTS] = orjson.dumps(digests).decode()
        return merge_patch(copy, edited)

    def not_forwarded_to(self, copy: Json) -> list[str]:
        paths = [path for path in self._since(digests_on(copy)) if not self._is_forwarded(path)]
        if not paths:
            return []
        # Kueue rewrites the lists that it patches, as in 0.5 to "500m". It does so to both.
        found = self._owners_part(copy)
        return [".".join(path) for path in paths if _at(self._wanted, path) != _at(found, path)]

    def values_that_differ_from(self, copy: Json) -> list[str]:
        """All that can be told of a copy without digests: forwarded values that are not its own."""
        pairs = ((path, _at(self._wanted, path), _at(copy, path)) for path in self._forwarded)
        return [
            ".".join(path)
            for path, wanted, found in pairs
            if isinstance(wanted, int | str) and wanted != found
        ]

    def images_that_differ_from(self, copy: Json, *, exactly: bool = True) -> list[str]:
        """Of a copy without digests. A worker's webhook may change a registry, or pin a digest."""
        paths = (
            (*at, "spec", field, name, "image")
            for at, template in templates_in(self._wanted)
            for field in ("initContainers", "containers")
            for name in _children(template["spec"].get(field), field) or ()
        )
        is_same = operator.eq if exactly else _may_be_same_image
        return [
            ".".join(path)
            for path in filter(self._is_forwarded, paths)
            if not is_same(_at(self._wanted, path), _at(copy, path))
        ]

    def _since(self, digests: Json | None) -> list[FieldPath]:
        return list(_changes(digests, self._wanted, ())) if digests else []

    def _is_forwarded(self, path: FieldPath) -> bool:
        if path[0] == "metadata" and len(path) < 3:  # all labels at once would include Kueue's
            return False
        return any(_is_under(path, each) for each in self._forwarded)

    def _owners_part(self, job: Json) -> Json:
        part = cloned({"spec": job.get("spec") or {}})
        for at, template in templates_in(part):
            for path in _SET_AT_START:
                if not any(_is_under((*at, *path), each) for each in self._forwarded):
                    _put(template, path, _ABSENT)
        for path in self._ignored:
            put(part, path, None)
        part["metadata"] = {
            field: {
                key: value
                for key, value in (job["metadata"].get(field) or {}).items()
                if not key.startswith(_NOT_THE_OWNERS)
            }
            for field in ("labels", "annotations")
            if ("metadata", field) in self._forwarded
        }
        return part


def digests_on(copy: Json) -> Json | None:
    """None for a copy that MultiKueue or an earlier release made."""
    text = annotations_of(copy).get(names.FIELD_DIGESTS, "") if "metadata" in copy else ""
    try:
        digests = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return digests if isinstance(digests, dict) else None


def _may_be_same_image(wanted: object, found: object) -> bool:
    ours, theirs = (str(each).rpartition("/")[2] for each in (wanted, found))
    unpinned, is_pinned, _ = theirs.partition("@")
    lost_its_tag = bool(is_pinned) and unpinned == ours.partition(":")[0]
    return lost_its_tag or ours in (theirs, unpinned) or unpinned == f"{ours}:latest"


def _digests(value: Any, field: str, depth: int) -> _Digests:
    if depth > 0 and (children := _children(value, field)) is not None:
        return {name: _digests(child, name, depth - 1) for name, child in children.items()}
    return blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=4).hexdigest()


def _changes(digests: _Digests, value: Any, path: FieldPath) -> Iterator[FieldPath]:
    children = _children(value, path[-1] if path else "")
    if not (isinstance(digests, dict) and children is not None):
        if digests != _digests(value, "", 0):
            yield path
        return
    for name in {**digests, **children}:
        if name in digests and name in children:
            yield from _changes(digests[name], children[name], (*path, name))
        else:
            yield (*path, name)


def _children(value: Any, field: str) -> Json | None:
    if isinstance(value, dict):
        return {name: child for name, child in value.items() if child is not None}
    key = _NAMED_ITEMS.get(field)
    if key and isinstance(value, list):
        items = {each[key]: each for each in value if isinstance(each, dict) and key in each}
        return items if len(items) == len(value) else None
    return None


def _is_under(path: FieldPath, pattern: FieldPath) -> bool:
    steps = zip(path, pattern, strict=False)
    return len(path) >= len(pattern) and all(wanted in (step, EACH) for step, wanted in steps)


def _at(value: Any, path: FieldPath) -> Any:
    for field, step in zip(("", *path), path, strict=False):
        value = (_children(value, field) or {}).get(step, _ABSENT)
    return value


def _put(parent: Any, path: FieldPath, value: Any, field: str = "") -> None:
    """In place. Mappings on the way are made, but not items of a list."""
    step, rest = path[0], path[1:]
    if rest:
        if isinstance(parent, dict) and value is not _ABSENT:
            parent.setdefault(step, [] if step in _NAMED_ITEMS else {})
        _put((_children(parent, field) or {}).get(step), rest, value, step)
    elif isinstance(parent, list) and (items := _children(parent, field)) is not None:
        _put(items, path, value)
        parent[:] = items.values()
    elif isinstance(parent, dict) and value is _ABSENT:
        parent.pop(step, None)
    elif isinstance(parent, dict):
        parent[step] = value
