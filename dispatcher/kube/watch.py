"""Where a watch resumes and when it ends, so that lost history and dead connections are noticed."""

import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio

from dispatcher.kube.errors import Expired
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import Json

WATCH_SECONDS = (110, 150)
MAX_GAP_SECONDS = 30

_ALIKE_CUTS = 3
_ALIKE_RATIO = 1.03
_SHORTEST_PROXY_TIMEOUT_SECONDS = 1


class _Event(NamedTuple):
    uid: str
    version: str
    previous_version: str


class Position:
    """`version` is where the next watch starts. It is empty if a list must come first.

    A server whose etcd was restored from a backup accepts a watch at a version that it has lost,
    and never reports what differs. But a restore interrupts every watch. So an interrupted watch
    resumes from just before its last event, and the server must repeat that event. This costs no
    request. If there is no event to repeat, only a list can tell.
    """

    def __init__(self, version: str = "") -> None:
        self.version = version
        self.awaits_replay = False
        self._last: _Event | None = None

    def note_event(self, obj: Json) -> None:
        """Raises `Expired` if the server's history is not the one that we saw."""
        event = _Event(uid_of(obj), version_of(obj), self.version)
        if self.awaits_replay and event != self._last:
            raise _history_differs()
        self.version, self.awaits_replay, self._last = event.version, False, event

    def note_bookmark(self, version: str) -> None:
        if self.awaits_replay:
            raise _history_differs()
        self.version = version

    def rewind(self) -> None:
        """Steps back before the last event, or else gives the position up."""
        self.version = self._last.previous_version if self._last else ""
        self.awaits_replay = self._last is not None


class ProxyTimeout:
    """Recognises a proxy that cuts each watch after a fixed time, open or idle.

    Such a cut says nothing about the server, and must not cost a list every time.
    """

    def __init__(self) -> None:
        self._cuts: deque[tuple[float, float]] = deque(maxlen=_ALIKE_CUTS)

    def explains(self, *, open_for: float, idle_for: float) -> bool:
        """Notes an interruption, and returns whether the last few came after the same time."""
        self._cuts.append((open_for, idle_for))
        return len(self._cuts) == _ALIKE_CUTS and any(
            min(times) >= max(_SHORTEST_PROXY_TIMEOUT_SECONDS, max(times) / _ALIKE_RATIO)
            for times in zip(*self._cuts, strict=True)
        )


def _history_differs() -> Expired:
    return Expired(410, "the server's history has changed, as after a restore from a backup")


class WatchSchedule:
    """Staggers the ends of one server's watches, so that one is due every `MAX_GAP_SECONDS`.

    A proxy can stop forwarding and still acknowledge every packet. HTTP/1.1 has no ping, and
    bookmarks come once a minute at best, so a dead watch looks quiet until it fails to end on time.
    With five watches or more, staggering takes no more requests than random ends would.
    """

    def __init__(self) -> None:
        self._ends: list[float] = []

    @contextmanager
    def reserve(self, *, staggered: bool = True) -> Iterator[int]:
        """The `timeoutSeconds` for a watch that starts now, and is open until the block ends."""
        now, seconds = anyio.current_time(), random.randint(*WATCH_SECONDS)
        if staggered:
            seconds = min(seconds, int(self._start_of_first_gap(now) - now) + MAX_GAP_SECONDS)
        self._ends.append(now + seconds)
        try:
            yield seconds
        finally:
            self._ends.remove(now + seconds)

    def _start_of_first_gap(self, now: float) -> float:
        reached = now
        for end in sorted(self._ends):
            if end > reached + MAX_GAP_SECONDS:
                break
            reached = max(reached, end)
        return reached
