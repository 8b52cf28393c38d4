"""Which jobs have been overtaken for so long that they may reserve room against their equals.

A job's clock starts when it begins to wait, and again whenever an older job that is at least as
large starts. While that goes on it is not starving, and a reservation would only leave quota idle.
A job whose turn is far behind does not count, or one namespace's backlog would stop other clocks.

Starts are only logged. A bucket reads the log when its clock matters, since there may be thousands.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.lines import Bucket, Line, Lines, WorkerQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations
from dispatcher.placement.queue.turns import NEARBY_TURNS

_AT_THE_LATEST = 10  # times `reserveAfter`, however often the clock has started again
_STARTS_KEPT = 10_000  # a job that so many others have passed is starving, however soon


class _Start(NamedTuple):
    at: float
    queue: WorkerQueue
    age: tuple[float, int]
    turn: int
    requests: Mapping[str, int]


class Starvation:
    def __init__(self, lines: Lines, reservations: Reservations) -> None:
        self._lines = lines
        self._reservations = reservations
        self._due: PriorityQueue[Bucket, float] = PriorityQueue()
        self._starving: dict[Line, PriorityQueue[Bucket, tuple[int, int, float]]] = {}
        self._starts: deque[_Start] = deque(maxlen=_STARTS_KEPT)
        """The latest first."""
        self._start_count = 0
        self._now = 0.0

    @property
    def next_due(self) -> float | None:
        return self._due.first_order

    def review(self, bucket: Bucket) -> None:
        """Call it when the bucket's jobs, or their reservations, have changed."""
        if starving := self._starving.get(bucket.line):
            starving.discard(bucket)
            if not starving:
                del self._starving[bucket.line]
        self._due.discard(bucket)
        if bucket.starts_seen is None:
            bucket.starts_seen = self._start_count
        if oldest := self.oldest_in(bucket):
            self._due.put(bucket, _starves_at(oldest, bucket))

    def note_started(self, started: QueuedJob, queue: WorkerQueue, now: float) -> None:
        if self._lines.waiting_for(queue):
            self._starts.appendleft(
                _Start(now, queue, started.age, started.turn, started.job.requests)
            )
            self._start_count += 1

    def catch_up(self, now: float) -> bool:
        """Whether more jobs are starving than before."""
        self._now, has_grown = now, False
        for bucket in list(self._due.take_until(now)):
            if oldest := self._starving_in(bucket):
                starving = self._starving.setdefault(bucket.line, PriorityQueue())
                starving.put(bucket, _precedence_of(oldest))
                has_grown = True
            else:
                self.review(bucket)
        return has_grown

    def starving(self, per_line: int) -> list[QueuedJob]:
        """One of each bucket, the first to be served first: by age, among jobs of nearby turns."""
        lines = map(self._still_starving, list(self._starving.values()))
        jobs = sorted((q for line in lines for q in islice(line, per_line)), key=_precedence_of)
        first_turns = {each.job.priority: each.turn for each in reversed(jobs)}

        def rank(queued: QueuedJob) -> tuple[int, int, float]:
            turns_behind = queued.turn - first_turns[queued.job.priority]
            return -queued.job.priority, max(turns_behind, NEARBY_TURNS), queued.since

        return sorted(jobs, key=rank)

    def _still_starving(
        self, buckets: PriorityQueue[Bucket, tuple[int, int, float]]
    ) -> Iterator[QueuedJob]:
        position = 0
        while position < len(buckets):
            if oldest := self._starving_in(buckets[position]):
                position += 1
                yield oldest
            else:
                self.review(buckets[position])  # which takes it out

    def _starving_in(self, bucket: Bucket) -> QueuedJob | None:
        if not (oldest := self.oldest_in(bucket)):
            return None
        first, since = bucket.by_age.first()[0], self._now - oldest.reserve_after
        age, last_turn, queues = first.age, first.turn + NEARBY_TURNS, bucket.line.queues
        for start in islice(self._starts, self._start_count - (bucket.starts_seen or 0)):
            if start.at <= since:
                break
            is_here = queues.get(start.queue[0]) == start.queue[1]
            is_ahead = is_here and start.age < age and start.turn <= last_turn
            if is_ahead and _is_as_large(start.requests, first):
                bucket.moved_at = start.at
                break
        bucket.starts_seen = self._start_count
        return oldest if _starves_at(oldest, bucket) <= self._now else None

    def oldest_in(self, bucket: Bucket) -> QueuedJob | None:
        """Of those that have no such reservation yet."""
        for queued in bucket.by_age:
            room = self._reservations.of(queued)
            if not (room and (room.against_equals or room.is_preempting)):
                return queued
        return None


def _precedence_of(queued: QueuedJob) -> tuple[int, int, float]:
    """By turn and not by age, or one namespace's old backlog would get every reservation."""
    return -queued.job.priority, queued.turn, queued.since


def _starves_at(oldest: QueuedJob, bucket: Bucket) -> float:
    latest = oldest.since + _AT_THE_LATEST * oldest.reserve_after
    return min(max(oldest.since, bucket.moved_at) + oldest.reserve_after, latest)


def _is_as_large(has: Mapping[str, int], waiting: QueuedJob) -> bool:
    wants = waiting.job.requests
    return all(has.get(name, 0) >= wants.get(name, 0) for name in waiting.lacking or wants)
