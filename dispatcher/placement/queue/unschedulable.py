"""Jobs that wait for room, arranged so that freed quota wakes only those that can use it.

Jobs of one shape and queue that wait for the same clusters stand in one line. When a cluster frees
quota, one job's fit is checked for each line, and the heads are then woken in order of rank for as
long as the room lasts.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.quota import Room
from dispatcher.placement.request import Rank


class Interest(NamedTuple):
    """Clusters that had no room for a job when it was last ranked."""

    eligible: frozenset[str]
    refused: frozenset[str]
    """By a filter that may relent once there is room."""


@dataclass(slots=True, eq=False)
class _Line:
    interest: Interest
    sort: tuple[ObjectKey, str]
    attempts: PriorityQueue[QueuedJob, Rank] = field(default_factory=PriorityQueue)


class Offer(NamedTuple):
    line: _Line
    cluster: str


class UnschedulablePool:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._lines: dict[Interest, dict[tuple[ObjectKey, str], _Line]] = {}
        self._line_of: dict[QueuedJob, _Line] = {}
        self._freed: dict[str, None] = {}
        self._offers: PriorityQueue[Offer, Rank] = PriorityQueue()

    @property
    def has_news(self) -> bool:
        return bool(self._freed or self._offers)

    def add(self, attempt: QueuedJob, interest: Interest) -> None:
        self.discard(attempt)
        lines = self._lines.setdefault(interest, {})
        sort = attempt.job.queue_key, attempt.job.shape
        if sort not in lines:
            shared = next(iter(lines.values())).interest if lines else interest
            lines[sort] = _Line(shared, sort)
        lines[sort].attempts.put(attempt, attempt.rank)
        self._line_of[attempt] = lines[sort]

    def discard(self, attempt: QueuedJob) -> None:
        if line := self._line_of.pop(attempt, None):
            line.attempts.discard(attempt)
            if not line.attempts:
                del self._lines[line.interest][line.sort]
                if not self._lines[line.interest]:
                    del self._lines[line.interest]

    def note_freed(self, cluster: str) -> None:
        if self._lines:
            self._freed[cluster] = None

    def first(self) -> tuple[QueuedJob, Offer] | None:
        """The highest-ranking job for which there is room now."""
        self._make_offers()
        while self._offers:
            offer, rank = self._offers.first()
            if not self._fits(offer):
                self._offers.discard(offer)
                continue
            head, head_rank = offer.line.attempts.first()
            if head_rank == rank:
                return head, offer
            self._offers.put(offer, head_rank)
        return None

    def decline(self, offer: Offer) -> None:
        """If room did not sway the filter for this job, spare the others that it has refused."""
        if offer.cluster in offer.line.interest.refused:
            self._offers.discard(offer)

    def _make_offers(self) -> None:
        for cluster in self._freed:
            for interest, lines in self._lines.items():
                if cluster in interest.eligible or cluster in interest.refused:
                    for offer in (Offer(line, cluster) for line in lines.values()):
                        if self._fits(offer):
                            self._offers.put(offer, offer.line.attempts.first()[1])
        self._freed.clear()

    def _fits(self, offer: Offer) -> bool:
        if not offer.line.attempts:
            return False
        job = offer.line.attempts.first()[0].job
        return self._snapshot.cluster(job, offer.cluster).fit(job).room is Room.FREE
