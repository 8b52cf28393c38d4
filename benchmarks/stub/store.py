"""The objects of one cluster. They are kept encoded, which makes lists cheap and memory small."""

import uuid
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import orjson

from benchmarks.stub.connection import Refusal
from benchmarks.stub.usual_path import now
from dispatcher.kube.resources import Json, ObjectKey, Resource

HISTORY = 10_000


class Stored(NamedTuple):
    key: ObjectKey
    labels: dict[str, str]
    encoded: bytes


class Change(NamedTuple):
    version: int
    before: Stored | None
    after: Stored
    is_deletion: bool


class Collection:
    """The objects of one resource, with versions of their own and their recent changes."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.version = 1
        self.objects: dict[ObjectKey, Stored] = {}
        self.watchers: set[Callable[[Change], None]] = set()
        self._history: deque[Change] = deque(maxlen=HISTORY)

    def get(self, key: ObjectKey) -> Json:
        if key not in self.objects:
            raise Refusal(404, "NotFound", f"{self.resource} {key} not found")
        obj: Json = orjson.loads(self.objects[key].encoded)
        return obj

    def create(self, obj: Json) -> bytes:
        if ObjectKey.of(obj) in self.objects:
            raise Refusal(
                409, "AlreadyExists", f"{self.resource} {ObjectKey.of(obj)} already exists"
            )
        metadata = obj["metadata"]
        metadata.setdefault("uid", str(uuid.uuid4()))
        metadata |= {"generation": 1, "creationTimestamp": now()}
        return self.put(obj)

    def put(self, obj: Json, *, is_deletion: bool = False) -> bytes:
        metadata = obj["metadata"]
        metadata["resourceVersion"] = str(self.version + 1)
        # orjson leaves slack in what it returns, which a copy does not keep.
        encoded = bytes(memoryview(orjson.dumps(obj)))
        self.commit(Stored(ObjectKey.of(obj), metadata.get("labels") or {}, encoded), is_deletion)
        return encoded

    def commit(self, stored: Stored, is_deletion: bool = False) -> None:
        """The object must already bear the next version."""
        self.version += 1
        change = Change(self.version, self.objects.get(stored.key), stored, is_deletion)
        if is_deletion:
            del self.objects[stored.key]
        else:
            self.objects[stored.key] = stored
        self._history.append(change)
        for watcher in self.watchers:
            watcher(change)

    def changes_since(self, version: int) -> list[Change]:
        if self.version - version > len(self._history):
            raise Refusal(410, "Expired", f"too old resource version: {version}")
        return [self._history[index] for index in range(version - self.version, 0)]


class Store(dict[Resource, Collection]):
    def __missing__(self, resource: Resource) -> Collection:
        return self.setdefault(resource, Collection(resource))
