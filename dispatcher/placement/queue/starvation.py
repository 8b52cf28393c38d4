"""Which jobs have been overtaken for so long that they may reserve room against their equals.

A job's clock starts when it begins to wait, and again whenever an older job that is at least as
large starts. While that goes on it is not starving, and a reservation would only leave quota idle.
"""

from collections.abc import Iterator

from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.lines import Bucket, Line, Lines, WorkerQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations


class Starvation:
    def __init__(self, lines: Lines, reservations: Reservations) -> None:
        self._lines = lines
        self._reservations = reservations
        self._due: PriorityQueue[Bucket, float] = PriorityQueue()
        self._starving: dict[Line, PriorityQueue[Bucket, tuple[int, int, float]]] = {}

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
        if oldest := self._oldest_in(bucket):
            self._due.put(bucket, max(oldest.since, bucket.moved_at) + oldest.reserve_after)

    def note_started(self, started: QueuedJob, queue: WorkerQueue, now: float) -> None:
        for line in self._lines.waiting_for(queue):
            for bucket in line.buckets:
                oldest = bucket.by_age.first()[0]
                if started.age < oldest.age and _is_as_large(started, oldest):
                    bucket.moved_at = now
                    self.review(bucket)

    def catch_up(self, now: float) -> bool:
        """Whether more jobs are starving than before."""
        due = list(self._due.take_until(now))
        for bucket in due:
            if oldest := self._oldest_in(bucket):
                starving = self._starving.setdefault(bucket.line, PriorityQueue())
                starving.put(bucket, precedence_of(oldest))
        return bool(due)

    def by_line(self) -> Iterator[Iterator[QueuedJob]]:
        """For each line, its starving jobs: one of each bucket, the first to be served first."""
        for buckets in self._starving.values():
            yield filter(None, map(self._oldest_in, buckets))

    def _oldest_in(self, bucket: Bucket) -> QueuedJob | None:
        """Of those that have no such reservation yet."""
        for queued in bucket.by_age:
            room = self._reservations.of(queued)
            if not (room and (room.against_equals or room.is_preempting)):
                return queued
        return None


def precedence_of(queued: QueuedJob) -> tuple[int, int, float]:
    """By turn and not by age, or one namespace's old backlog would get every reservation."""
    return -queued.job.priority, queued.turn, queued.since


def _is_as_large(started: QueuedJob, waiting: QueuedJob) -> bool:
    has, wants = started.job.requests, waiting.job.requests
    return all(has.get(name, 0) >= wants.get(name, 0) for name in waiting.lacking or wants)
