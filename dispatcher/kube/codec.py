"""Decodes, encodes and packs objects. An object that was decoded only in part is never written.

An API server keeps 10,000 levels of nesting, and passes `managedFields` on byte for byte. orjson
reads 1,024 levels and writes 255, and `deepcopy` manages about 500. One such object must not fail
the list that holds it, nor be left out, since it would then look deleted. So only the value that
cannot be read is replaced, by a placeholder that `encode` refuses to write. The rest of the object
is as good as any, and nothing downstream meets more than `MAX_DEPTH` levels.
"""

import json
import re
import zlib
from typing import Any

import orjson

from dispatcher.kube.errors import Unreadable
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import Json
from dispatcher.telemetry.text import printable

LARGE_BYTES = 64 << 10  # ten times the usual job
MAX_DEPTH = 128
_ORJSON_WRITES_DEPTH = 255
_MAX_PATH_LENGTH = 120

_PLACEHOLDER = "\0unreadable"
_ENCODED_PLACEHOLDER = orjson.dumps(_PLACEHOLDER)
_UP_TO_A_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+[\[\]{}]')
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(content: bytes, *, envelope: int = 0) -> Any:
    """Raises `ValueError` if it is not JSON.

    `envelope` counts the levels around the objects: one in a watch's event, and two in a list.
    """
    depth = MAX_DEPTH + envelope
    try:
        document = orjson.loads(content)
        _check_depth(document, depth)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return _decode_leniently(_cut_below(depth, content))
    return document


def encode(document: object) -> bytes:
    """Raises `Unreadable` if a part of it is missing, so that no write loses data."""
    encoded = orjson.dumps(document)
    if field := unreadable_field(document, encoded):
        raise Unreadable(
            f"cannot write {field}: it is nested more than {MAX_DEPTH} levels deep, or is a number "
            "out of range"
        )
    return encoded


def unreadable_field(document: object, encoded: bytes) -> str:
    """The path to the first value that `decode` replaced, if any. `encoded` spares the search."""
    path = _path_to_placeholder(document) if _ENCODED_PLACEHOLDER in encoded else None
    return "" if path is None else printable(path.removeprefix("."), _MAX_PATH_LENGTH)


def _check_depth(document: Any, depth: int) -> None:
    """Lets orjson's own limit do it, which is ten times as fast as a walk."""
    for _ in range(_ORJSON_WRITES_DEPTH - 1 - depth):
        document = [document]
    orjson.dumps(document)


def _cut_below(limit: int, content: bytes) -> bytes:
    kept: list[bytes] = []
    depth = position = kept_from = 0
    while found := _UP_TO_A_BRACKET.match(content, position):
        position = found.end()
        if content[position - 1] in b"[{":
            depth += 1
            if depth == limit + 1:
                kept.append(content[kept_from : position - 1])
                kept_from = position - 1
        else:
            depth -= 1
            if depth == limit:
                is_empty = position - kept_from == len(b"{}")
                kept.append(content[kept_from:position] if is_empty else _ENCODED_PLACEHOLDER)
                kept_from = position
    if depth:
        raise ValueError("the brackets do not match")
    return b"".join([*kept, content[kept_from:]])


def _decode_leniently(content: bytes) -> Any:
    """Bad UTF-8 and lone surrogates become U+FFFD, as they do for any client written in Go."""
    document = json.loads(content.decode(errors="replace"), parse_int=_number, parse_float=_number)
    text = json.dumps(_with_field_sets_closed(document), ensure_ascii=False)
    return orjson.loads(_SURROGATE.sub("\ufffd", text))


def _number(text: str) -> object:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return _PLACEHOLDER


def _with_field_sets_closed(value: object, *, in_set: bool = False) -> object:
    """A set in `managedFields` only names fields, so a deep one is cut short, not unreadable."""
    if isinstance(value, dict):
        return {
            name: _with_field_sets_closed(child, in_set=in_set or name == "fieldsV1")
            for name, child in value.items()
        }
    if isinstance(value, list):
        return [_with_field_sets_closed(child, in_set=in_set) for child in value]
    return {} if in_set and value == _PLACEHOLDER else value


def _path_to_placeholder(value: object) -> str | None:
    if isinstance(value, dict):
        for name, child in value.items():
            if (rest := _path_to_placeholder(child)) is not None:
                return f".{name}{rest}"
    elif isinstance(value, list | tuple):
        for index, child in enumerate(value):
            if (rest := _path_to_placeholder(child)) is not None:
                return f"[{index}]{rest}"
    return "" if value == _PLACEHOLDER else None


class Packable:
    """JSON that can be packed, which is to compress it. From then on, each read makes a new copy.

    A packed Workload takes 1 KB rather than 20, and gives the garbage collector nothing to visit.
    """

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


class CachedObject(Packable):
    """One version of an object. Its identity and size can be read without unpacking it."""

    __slots__ = ("uid", "unreadable_field", "version")

    def __init__(self, obj: Json, *, is_json: bool) -> None:
        encoded = orjson.dumps(obj) if is_json else b""
        super().__init__(obj, len(encoded))
        self.uid = uid_of(obj)
        self.version = int(version_of(obj))
        self.unreadable_field = unreadable_field(obj, encoded)


class PackedIfLarge:
    """A descriptor for a JSON field of a long-lived dataclass. Cache what is often read from it."""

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
