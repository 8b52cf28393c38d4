"""The objects of one resource as a watch reports them, plus our own writes ahead of it.

Versions of one resource on one server are compared as integers. Kubernetes promises that order
from 1.35 on, and kube-apiserver has always behaved so.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import structlog

from dispatcher.kube.meta import uid_of, version_of, without_content
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.signal import Signal
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

V = TypeVar("V", bound=Hashable)


class Cache(Mapping[Key, Json]):
    """`changed` gets the old and the new object; one of the two may be None."""

    def __init__(self, *, keep_managed_fields: bool = False, metadata_only: bool = False) -> None:
        self.changed: Signal[[Json | None, Json | None]] = Signal()
        self._keep_managed_fields = keep_managed_fields
        self._metadata_only = metadata_only
        self._objects: dict[Key, Json] = {}
        self._watched_up_to = 0
        self._deleted_ahead: dict[Key, Json] = {}  # those whose end the watch has yet to report
        self._touched_while_listing: set[str] | None = None

    def __getitem__(self, key: Key) -> Json:
        return self._objects[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._objects)

    def __len__(self) -> int:
        return len(self._objects)

    def record(self, obj: Json) -> None:
        """Takes in what a request returned, unless something newer is known."""
        if _version(obj) > self._watched_up_to:
            self._touch(obj)
            self._put_if_newer(obj)

    def record_deletion(self, obj: Json) -> None:
        held = self._objects.get(Key.of(obj))
        if held and uid_of(held) == uid_of(obj):
            self._touch(obj)
            self._deleted_ahead[Key.of(obj)] = held
            self._set(Key.of(obj), None)

    def observe(self, obj: Json, *, deleted: bool) -> None:
        """Takes in a watch's event."""
        self._watched_up_to = _version(obj)
        if not deleted:
            self._put_if_newer(obj)
            return
        gone = self._deleted_ahead.get(Key.of(obj))
        if gone and uid_of(gone) == uid_of(obj):
            del self._deleted_ahead[Key.of(obj)]
        held = self._objects.get(Key.of(obj))
        if held and _version(held) <= _version(obj):
            self._set(Key.of(obj), None)

    def begin_listing(self) -> None:
        self._touched_while_listing = set()

    def finish_listing(self, items: Iterable[Json], version: str) -> None:
        """The list is the truth, even if versions went back, except for writes made meanwhile."""
        touched, self._touched_while_listing = self._touched_while_listing or set(), None
        self._watched_up_to = int(version)
        listed = {Key.of(obj): obj for obj in items}
        self._deleted_ahead = {
            key: gone
            for key, gone in self._deleted_ahead.items()
            if uid_of(gone) in touched and self._outlived_listing(gone, listed.get(key))
        }
        listed = {key: obj for key, obj in listed.items() if not self._is_deleted(obj)}
        for key in [*listed, *(self._objects.keys() - listed.keys())]:
            held, new = self._objects.get(key), listed.get(key)
            if held and uid_of(held) in touched and _version(held) > self._watched_up_to:
                continue
            if not (held and new and _identity(held) == _identity(new)):
                self._set(key, new)

    def clear(self) -> None:
        self.begin_listing()
        self.finish_listing((), "0")

    def _outlived_listing(self, gone: Json, listed: Json | None) -> bool:
        was_listed = listed is not None and uid_of(listed) == uid_of(gone)
        return was_listed or _version(gone) > self._watched_up_to

    def _is_deleted(self, obj: Json) -> bool:
        """Whether we deleted it, or a namesake that came after it."""
        gone = self._deleted_ahead.get(Key.of(obj))
        return gone is not None and (uid_of(obj) == uid_of(gone) or _version(obj) < _version(gone))

    def _touch(self, obj: Json) -> None:
        if self._touched_while_listing is not None:
            self._touched_while_listing.add(uid_of(obj))

    def _put_if_newer(self, obj: Json) -> None:
        held = self._objects.get(Key.of(obj))
        if not self._is_deleted(obj) and (not held or _version(held) < _version(obj)):
            self._set(Key.of(obj), obj)

    def _set(self, key: Key, new: Json | None) -> None:
        old = self._objects.get(key)
        if new is None:
            del self._objects[key]
        else:
            if self._metadata_only:
                new = without_content(new)
            if not self._keep_managed_fields:
                new["metadata"].pop("managedFields", None)  # often half of an object's size
            self._objects[key] = new
        self.changed.emit(old, new)


class Index(Generic[V]):
    """Finds a cache's objects by values computed from them. Make it before adding listeners."""

    def __init__(self, cache: Cache, values_of: Callable[[Json], Iterable[V]]) -> None:
        self.changed: Signal[[V]] = Signal()
        """An object has come to have that value, or no longer has it."""
        self._cache = cache
        self._values_of = values_of
        self._keys: dict[V, set[Key]] = {}
        self._values: dict[Key, set[V]] = {}
        for obj in cache.values():
            self._update(None, obj)
        cache.changed.connect(self._update)

    def __getitem__(self, value: V) -> list[Json]:
        return [self._cache[key] for key in sorted(self._keys.get(value, ()))]

    def __iter__(self) -> Iterator[V]:
        return iter(self._keys)

    def __contains__(self, value: V) -> bool:
        return value in self._keys

    def _update(self, old: Json | None, new: Json | None) -> None:
        key = Key.of(new or old or {})
        before = self._values.pop(key, set())
        for value in before:
            self._keys[value].discard(key)
            if not self._keys[value]:
                del self._keys[value]
        if new:
            self._add(key, new)
        for value in before.symmetric_difference(self._values.get(key, ())):
            self.changed.emit(value)

    def _add(self, key: Key, obj: Json) -> None:
        try:
            self._values[key] = set(self._values_of(obj))
        except Exception:  # a malformed object is left out until it is mended
            log.error("Cannot index an object", object=str(key), **traceback())
            return
        for value in self._values[key]:
            self._keys.setdefault(value, set()).add(key)


def _version(obj: Json) -> int:
    return int(version_of(obj))


def _identity(obj: Json) -> tuple[str, str]:
    return uid_of(obj), version_of(obj)
