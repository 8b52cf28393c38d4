"""The objects of one resource as a watch reports them, plus our own writes ahead of it.

Versions of one resource on one server are compared as integers. Kubernetes promises that order
from 1.35 on, and kube-apiserver has always behaved so.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import structlog

from dispatcher.kube.codec import LARGE_BYTES, CachedObject
from dispatcher.kube.meta import status_managers, uid_of, version_of, without_content
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

V = TypeVar("V", bound=Hashable)


class Cache(Mapping[ObjectKey, Json]):
    """`changed` gets the old and the new object; one of the two may be None.

    Of `managedFields` it keeps only the entries of the manager `fields_managed_by`, or else, if
    it `keeps_status_managers`, who has written the status.

    Large objects are packed at once. Of the rest, the latest to change stay unpacked, up to
    `unpacked_bytes` of JSON. To read a packed object makes a new copy, in some 30 µs or in 10 ms
    for a megabyte. So a query over all objects belongs in an `Index`.

    Objects that were `trimmed` are small and need not be JSON, so they are kept as they are.
    """

    def __init__(
        self,
        *,
        fields_managed_by: str = "",
        keeps_status_managers: bool = False,
        metadata_only: bool = False,
        unpacked_bytes: float = math.inf,
        trimmed: bool = False,
    ) -> None:
        self.changed: Signal[[Json | None, Json | None]] = Signal()
        self.unreadable: dict[ObjectKey, str] = {}
        """The objects that hold a value which could not be read, each with the path to it."""
        self.became_unreadable: Signal[[ObjectKey]] = Signal()
        self.indexes: list[Index[Any]] = []
        self._fields_managed_by = fields_managed_by
        self._keeps_status_managers = keeps_status_managers
        self._metadata_only = metadata_only
        self._trimmed = trimmed
        self._max_unpacked_bytes = unpacked_bytes
        self._objects: dict[ObjectKey, CachedObject] = {}
        self._unpacked: OrderedDict[ObjectKey, CachedObject] = OrderedDict()
        self._unpacked_bytes = 0
        self._watched_up_to = 0
        self._recorded_up_to = 0
        self._known_before_listing = 0
        self._deleted_ahead: dict[
            ObjectKey, CachedObject
        ] = {}  # those whose end the watch has yet to report
        self._listed: dict[ObjectKey, CachedObject] = {}
        self._listed_bytes = 0
        self._touched_while_listing: set[str] | None = None

    def __getitem__(self, key: ObjectKey) -> Json:
        return self._objects[key].json

    def __contains__(self, key: object) -> bool:
        return key in self._objects

    def __iter__(self) -> Iterator[ObjectKey]:
        return iter(self._objects)

    def __len__(self) -> int:
        return len(self._objects)

    @property
    def is_ahead_of_watch(self) -> bool:
        """Whether it shows a write of ours that the watch has yet to report."""
        return self._recorded_up_to > self._watched_up_to or bool(self._deleted_ahead)

    def mean_size(self) -> int:
        """Of an object, in bytes of JSON."""
        return sum(cached.size for cached in self._objects.values()) // max(len(self._objects), 1)

    def size_of(self, key: ObjectKey) -> int:
        """The bytes of its JSON, or 0 if it is absent. This unpacks nothing."""
        cached = self._objects.get(key)
        return cached.size if cached else 0

    def record(self, obj: Json) -> None:
        """Takes in what a request returned, unless something newer is known."""
        if (version := int(version_of(obj))) > self._watched_up_to:
            self._recorded_up_to = max(self._recorded_up_to, version)
            self._touch(obj)
            self._put_if_newer(obj)

    def record_deletion(self, obj: Json) -> None:
        key = ObjectKey.of(obj)
        cached = self._objects.get(key)
        if cached and cached.uid == uid_of(obj):
            self._touch(obj)
            self._deleted_ahead[key] = cached
            self._set(key, None)
            cached.pack()

    def observe(self, obj: Json, *, deleted: bool) -> None:
        """Takes in a watch's event."""
        self._watched_up_to = version = int(version_of(obj))
        if not deleted:
            self._put_if_newer(obj)
            return
        key = ObjectKey.of(obj)
        gone = self._deleted_ahead.get(key)
        if gone and gone.uid == uid_of(obj):
            del self._deleted_ahead[key]
        cached = self._objects.get(key)
        if cached and cached.version <= version:
            self._set(key, None)

    def begin_listing(self) -> None:
        self._listed, self._listed_bytes, self._touched_while_listing = {}, 0, set()
        self._known_before_listing = max(self._watched_up_to, self._recorded_up_to)

    def take_listed(self, items: Iterable[Json]) -> None:
        """Keeps a page until the list is finished."""
        for obj in items:
            self._listed[ObjectKey.of(obj)] = cached = self._wrap(obj)
            self._listed_bytes += cached.size
            if cached.size > LARGE_BYTES or self._listed_bytes > self._max_unpacked_bytes:
                cached.pack()

    def finish_listing(self, items: Iterable[Json], version: str) -> None:
        """The list is the truth, even if versions went back, except for writes made meanwhile."""
        self.take_listed(items)
        listed, self._listed = self._listed, {}
        touched, self._touched_while_listing = self._touched_while_listing or set(), None
        self._watched_up_to = self._recorded_up_to = int(version)
        self._deleted_ahead = {
            key: gone
            for key, gone in self._deleted_ahead.items()
            if gone.uid in touched and self._outlived_listing(gone, listed.get(key))
        }
        listed = {key: each for key, each in listed.items() if not self._is_deleted(key, each)}
        for key in [*listed, *(self._objects.keys() - listed.keys())]:
            cached, new = self._objects.get(key), listed.get(key)
            if cached and cached.uid in touched and self._is_newer_than_listing(cached):
                self._recorded_up_to = max(self._recorded_up_to, cached.version)
                continue
            if not (cached and new and (cached.uid, cached.version) == (new.uid, new.version)):
                self._set(key, new)

    def clear(self) -> None:
        self.begin_listing()
        self.finish_listing((), "0")

    def _outlived_listing(self, gone: CachedObject, listed: CachedObject | None) -> bool:
        was_listed = listed is not None and listed.uid == gone.uid
        return was_listed or self._is_newer_than_listing(gone)

    def _is_newer_than_listing(self, cached: CachedObject) -> bool:
        """A version that we knew before is higher than the list's only if versions went back."""
        return cached.version > max(self._watched_up_to, self._known_before_listing)

    def _is_deleted(self, key: ObjectKey, found: CachedObject) -> bool:
        """Whether we deleted it, or a later object of the same name."""
        gone = self._deleted_ahead.get(key)
        return gone is not None and (found.uid == gone.uid or found.version < gone.version)

    def _touch(self, obj: Json) -> None:
        if self._touched_while_listing is not None:
            self._touched_while_listing.add(uid_of(obj))

    def _wrap(self, obj: Json) -> CachedObject:
        if self._metadata_only:
            obj = without_content(obj)
        writers = status_managers(obj) if self._keeps_status_managers else ()
        managed = obj["metadata"].pop("managedFields", None)  # often half of an object's size
        if managed and (manager := self._fields_managed_by):
            obj["metadata"]["managedFields"] = [e for e in managed if e.get("manager") == manager]
        elif writers:
            obj["metadata"]["managedFields"] = writers
        return CachedObject(obj, is_json=not self._trimmed)

    def _put_if_newer(self, obj: Json) -> None:
        key, new = ObjectKey.of(obj), self._wrap(obj)
        cached = self._objects.get(key)
        if not self._is_deleted(key, new) and (not cached or cached.version < new.version):
            self._set(key, new)

    def _set(self, key: ObjectKey, new: CachedObject | None) -> None:
        old, obj = self._objects.get(key), new.json if new else None
        if self._unpacked.pop(key, None) and old:
            self._unpacked_bytes -= old.size
        if new is None:
            del self._objects[key]
        else:
            self._objects[key] = new
            self._pack_to_fit(key, new)
        self._note_unreadable(key, new.unreadable_field if new else "")
        for index in self.indexes:
            index.update(key, obj)
        self.changed.emit(old.json if old else None, obj)

    def _pack_to_fit(self, key: ObjectKey, new: CachedObject) -> None:
        if new.size > LARGE_BYTES:
            new.pack()
            return
        self._unpacked[key] = new
        self._unpacked_bytes += new.size
        while self._unpacked_bytes > self._max_unpacked_bytes:
            _, oldest = self._unpacked.popitem(last=False)
            self._unpacked_bytes -= oldest.size
            oldest.pack()

    def _note_unreadable(self, key: ObjectKey, field: str) -> None:
        was_unreadable = self.unreadable.pop(key, "")
        if field:
            self.unreadable[key] = field
            if not was_unreadable:
                self.became_unreadable.emit(key)


class Index(Generic[V]):
    """Finds a cache's objects by values computed from them."""

    def __init__(self, cache: Cache, values_of: Callable[[Json], Iterable[V]]) -> None:
        self.changed: Signal[[V]] = Signal()
        """An object has come to have that value, or no longer has it."""
        self._cache = cache
        self._values_of = values_of
        self._keys: dict[V, set[ObjectKey]] = {}
        self._values: dict[ObjectKey, tuple[V, ...]] = {}
        for key, obj in cache.items():
            self.update(key, obj)
        cache.indexes.append(self)

    def __getitem__(self, value: V) -> list[Json]:
        keys = self._keys.get(value)
        return [self._cache[key] for key in sorted(keys)] if keys else []

    def __iter__(self) -> Iterator[V]:
        return iter(self._keys)

    def __contains__(self, value: V) -> bool:
        return value in self._keys

    def keys_with(self, value: V) -> Collection[ObjectKey]:
        return self._keys.get(value, ())

    def values_for(self, key: ObjectKey) -> Collection[V]:
        return self._values.get(key, ())

    def update(self, key: ObjectKey, obj: Json | None) -> None:
        before, after = self._values.get(key, ()), self._evaluate(key, obj) if obj else ()
        if before == after:
            return
        if after:
            self._values[key] = after
        else:
            del self._values[key]
        lost, gained = set(before).difference(after), set(after).difference(before)
        for value in lost:
            self._keys[value].remove(key)
            if not self._keys[value]:
                del self._keys[value]
        for value in gained:
            self._keys.setdefault(value, set()).add(key)
        for value in (*lost, *gained):
            self.changed.emit(value)

    def _evaluate(self, key: ObjectKey, obj: Json) -> tuple[V, ...]:
        try:
            return tuple(self._values_of(obj))
        except Exception:  # a malformed object is left out until it is corrected
            log.error("Cannot index an object", object=str(key), **traceback())
            return ()
