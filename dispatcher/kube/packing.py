"""An object at rest is kept as compressed JSON.

That takes 1 KB for a Workload in place of 20, and gives the garbage collector nothing to visit.
"""

import zlib
from contextlib import suppress

import orjson

from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import Json


class Held:
    """One version of an object. Its identity can be read without unpacking it."""

    __slots__ = ("_content", "uid", "version")

    def __init__(self, obj: Json) -> None:
        self.uid = uid_of(obj)
        self.version = int(version_of(obj))
        self._content: Json | bytes = obj

    @property
    def json(self) -> Json:
        content = self._content
        return orjson.loads(zlib.decompress(content)) if isinstance(content, bytes) else content

    def pack(self) -> None:
        if not isinstance(self._content, bytes):
            with suppress(orjson.JSONEncodeError):  # it reads deeper nesting than it writes
                self._content = zlib.compress(orjson.dumps(self._content), zlib.Z_BEST_SPEED)
