"""The bytes of requests and responses. Numbers are part of the ABI: add, but never change."""

import struct
from collections.abc import Collection, Sequence
from enum import IntEnum

from dispatcher.placement import Status
from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.plugin import status_from

VERSION = 1
MAX_SECTIONS = 8192

_PAIR = struct.Struct("<II")


class Hook(IntEnum):
    START = 0
    PRE_FILTER = 1
    FILTER = 2
    POST_FILTER = 3
    PRE_SCORE = 4
    SCORE = 5
    NORMALIZE_SCORE = 6
    RESERVE = 7
    UNRESERVE = 8
    PERMIT = 9
    PRE_BIND = 10
    POST_BIND = 11
    QUEUE_SORT = 12


class Tag(IntEnum):
    CONFIG = 1
    LOG_SEVERITY = 2
    JOB = 3
    CLUSTER = 4
    CANDIDATES = 5
    SCORES = 6
    REFUSAL = 7
    VERDICTS = 8
    HOOKS = 9
    STATUS = 10
    CHOSEN = 11
    ALLOW = 12
    REJECT = 13
    WAITED = 14
    SORT_KEY = 15


def section(tag: Tag, payload: bytes) -> bytes:
    return _PAIR.pack(tag, len(payload)) + payload


def request(hook: Hook, sections: Sequence[bytes]) -> bytes:
    body = b"".join(sections)
    return _PAIR.pack(hook, len(body)) + body


def u32s(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def i64s(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def verdict_sections(refusals: Collection[Status]) -> list[bytes]:
    numbers = {status: n for n, status in enumerate(dict.fromkeys(refusals), start=1)}
    return [
        *(section(Tag.REFUSAL, u32s(each.code, 0) + each.reason.encode()) for each in numbers),
        section(Tag.VERDICTS, u32s(*(numbers[each] for each in refusals))),
    ]


class GuestResponse:
    """A guest's response about `count` candidates. Nothing in it is trusted."""

    def __init__(self, body: bytes, count: int) -> None:
        self._count = count
        self._sections = _split(body)

    @property
    def status(self) -> Status | None:
        payload = self._last(Tag.STATUS)
        return None if payload is None else _status(payload)

    @property
    def hooks(self) -> frozenset[int]:
        return frozenset(self._numbers(Tag.HOOKS, "I"))

    @property
    def sort_key(self) -> int:
        keys = self._numbers(Tag.SORT_KEY, "q")
        if len(keys) != 1:
            raise GuestFault(f"answered with {len(keys)} sort keys for one job")
        return keys[0]

    @property
    def scores(self) -> Sequence[int]:
        return self._one_each(Tag.SCORES, "q")

    @property
    def verdicts(self) -> list[Status | None]:
        table = [None, *map(_status, self._sections.get(Tag.REFUSAL, ()))]
        try:
            return [table[number] for number in self._one_each(Tag.VERDICTS, "I")]
        except IndexError:
            raise GuestFault("answered with a verdict that has no refusal") from None

    @property
    def chosen(self) -> Sequence[int] | None:
        """Positions among the candidates."""
        if Tag.CHOSEN not in self._sections:
            return None
        positions = self._numbers(Tag.CHOSEN, "I")
        if positions and max(positions) >= self._count:
            raise GuestFault("chose a cluster that is not a candidate")
        return positions

    @property
    def allowed(self) -> list[str]:
        """UIDs of waiting jobs."""
        return [each.decode(errors="replace") for each in self._sections.get(Tag.ALLOW, ())]

    @property
    def rejected(self) -> dict[str, str]:
        """Reasons, by the UIDs of waiting jobs."""
        texts = (each.decode(errors="replace") for each in self._sections.get(Tag.REJECT, ()))
        return {uid: reason for uid, _, reason in (text.partition("\0") for text in texts)}

    def _last(self, tag: Tag) -> bytes | None:
        found = self._sections.get(tag)
        return found[-1] if found else None

    def _numbers(self, tag: Tag, kind: str) -> tuple[int, ...]:
        payload = self._last(tag) or b""
        count, rest = divmod(len(payload), struct.calcsize(kind))
        if rest:
            raise GuestFault(f"answered with a malformed {tag.name} section")
        return struct.unpack(f"<{count}{kind}", payload)

    def _one_each(self, tag: Tag, kind: str) -> tuple[int, ...]:
        numbers = self._numbers(tag, kind)
        if len(numbers) != self._count:
            what = tag.name.lower()
            raise GuestFault(f"answered with {len(numbers)} {what} for {self._count} clusters")
        return numbers


def _split(body: bytes) -> dict[int, list[bytes]]:
    sections: dict[int, list[bytes]] = {}
    end = 0
    for _ in range(MAX_SECTIONS + 1):
        if end == len(body):
            return sections
        start = end + _PAIR.size
        if start > len(body):  # also where the section before claimed too much
            raise GuestFault("answered with a section that is cut short")
        tag, length = _PAIR.unpack_from(body, end)
        end = start + length
        sections.setdefault(tag, []).append(body[start:end])
    raise GuestFault(f"answered with more than {MAX_SECTIONS} sections")


def _status(payload: bytes) -> Status | None:
    if len(payload) < _PAIR.size:
        raise GuestFault("answered with a status that is cut short")
    code, milliseconds = _PAIR.unpack_from(payload)
    return status_from(code, payload[_PAIR.size :].decode(errors="replace"), milliseconds)
