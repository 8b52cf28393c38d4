"""An object at rest is kept as compressed JSON.

That takes 1 KB for a Workload in place of 20, and gives the garbage collector nothing to visit.
Unpacked, an object of many small fields takes up to 25 times the size of its JSON.
"""

import zlib

import orjson

from dispatcher.kube.codec import unreadable_field
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import Json


class Held:
    """One version of an object. Its identity and size can be read without unpacking it."""

    __slots__ = ("_content", "size", "uid", "unreadable_field", "version")

    def __init__(self, obj: Json) -> None:
        encoded = orjson.dumps(obj)
        self.uid = uid_of(obj)
        self.version = int(version_of(obj))
        self.size = len(encoded)
        self.unreadable_field = unreadable_field(obj, encoded)
        self._content: Json | bytes = obj

    @property
    def json(self) -> Json:
        content = self._content
        return orjson.loads(zlib.decompress(content)) if isinstance(content, bytes) else content

    def pack(self) -> None:
        if not isinstance(self._content, bytes):
            self._content = zlib.compress(orjson.dumps(self._content), zlib.Z_BEST_SPEED)
