"""An object at rest is kept as compressed JSON.

That takes 1 KB for a Workload in place of 20, and gives the garbage collector nothing to visit.
Unpacked, an object of many small fields takes up to 25 times the size of its JSON.
"""

import zlib

import orjson

from dispatcher.kube.codec import unreadable_field
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import Json

LARGE_BYTES = 64 << 10  # ten times the usual job


class Packable:
    """JSON that is kept as it is, until it is packed. From then on, each read makes a new copy."""

    __slots__ = ("_content", "size")

    def __init__(self, content: Json, size: int | None = None) -> None:
        self.size = len(orjson.dumps(content)) if size is None else size
        self._content: Json | bytes = content

    @property
    def json(self) -> Json:
        content = self._content
        return orjson.loads(zlib.decompress(content)) if isinstance(content, bytes) else content

    def pack(self) -> None:
        if not isinstance(self._content, bytes):
            self._content = zlib.compress(orjson.dumps(self._content), zlib.Z_BEST_SPEED)


class Held(Packable):
    """One version of an object. Its identity and size can be read without unpacking it."""

    __slots__ = ("uid", "unreadable_field", "version")

    def __init__(self, obj: Json, *, is_json: bool) -> None:
        encoded = orjson.dumps(obj) if is_json else b""
        super().__init__(obj, len(encoded))
        self.uid = uid_of(obj)
        self.version = int(version_of(obj))
        self.unreadable_field = unreadable_field(obj, encoded)


class PackedIfLarge:
    """A field of JSON in a dataclass that lasts. What is often read from it should be cached."""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._slot = f"_{name}"

    def __get__(self, instance: object, _owner: type) -> Json:
        if instance is None:
            raise AttributeError(self._slot)  # which tells `dataclass` that there is no default
        stored: Packable = getattr(instance, self._slot)
        return stored.json

    def __set__(self, instance: object, content: Json) -> None:
        vars(instance)[self._slot] = stored = Packable(content)
        if stored.size > LARGE_BYTES:
            stored.pack()
