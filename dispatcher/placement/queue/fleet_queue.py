"""The one queue in which BestFit's jobs wait for room, on the manager.

It keeps the lines, offers, reservations and the head of the queue in step with each other.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.placement_record import SHOWN_IN_QUEUE, QueueEntry
from dispatcher.placement.cache.running import RunningJob
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.framework.ranking import Candidate, best_first
from dispatcher.placement.queue.head import NO_GRANT, Grant, Head
from dispatcher.placement.queue.in_flight import InFlight
from dispatcher.placement.queue.lines import Awaited, Lines, WorkerQueue, queue_behind
from dispatcher.placement.queue.offers import Offers
from dispatcher.placement.queue.planner import ReservationPlanner
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations, ReservedRoom
from dispatcher.placement.queue.turns import Turns
from dispatcher.placement.quota import Fit, Room


class FleetQueue:
    def __init__(
        self, snapshot: Snapshot, epoch: float, activate: Callable[[ObjectKey], None]
    ) -> None:
        """`activate` makes a job's cycle due."""
        self.turns = Turns()
        self.lines = Lines()
        self.reservations = Reservations(snapshot)
        self.offers = Offers(snapshot, self.lines, self.reservations)
        self.head = Head(self.lines, self.reservations, self._wake)
        self.in_flight = InFlight(self._wake)
        self._planner = ReservationPlanner(
            snapshot, self.lines, self.reservations, self.in_flight, epoch, self._on_reservation
        )
        self._snapshot = snapshot
        self._activate = activate
        self._now = 0.0
        """The latest time that it was told. Some calls come without one."""

    @property
    def next_due(self) -> float:
        due = self.head.next_due
        return min(self._planner.next_due, math.inf if due is None else due)

    def catch_up(self, now: float, *, has_due_cycles: bool) -> None:
        """Comes before any cycle, so that the cycle sees every reservation."""
        self._now = now
        self._plan(now, may_move=not has_due_cycles)
        self.head.catch_up(now)

    def note_cluster(self, cluster: str, *, freed: bool) -> None:
        self._planner.note_cluster(cluster)
        if any(map(self.reservations.cohort_of, self.reservations.on(cluster))):
            self.head.review_reservations()  # another queue's job may no longer have to borrow
        if freed:
            self.offers.note_freed(cluster)

    def set_running(self, key: ObjectKey, job: RunningJob | None) -> None:
        before = self._planner.running.get(key)
        if before == job:
            return
        self._planner.running.set(key, job)
        if before and not job:
            self._planner.note_ended(before)
        for each in filter(None, (before, job)):
            self._planner.note_cluster(each.cluster)

    def add(self, queued: QueuedJob, now: float) -> None:
        """For the first request of an attempt."""
        stored = queued.request.stored
        if stored and stored.order[:1] != (-queued.job.priority,):
            stored = None  # its priority was changed while no dispatcher ran
        queued.turn = self.turns.add(queued.job, stored.turn if stored else None)
        if stored and stored.reservation:
            self._planner.restore(queued, stored.reservation, now)

    def remove(self, queued: QueuedJob) -> None:
        self.leave(queued)
        self._planner.release(queued)
        self._note_answered(queued)
        self.turns.remove(queued.job)

    def without_reserved_room(
        self, queued: QueuedJob, candidates: Sequence[Candidate], now: float
    ) -> list[Candidate]:
        """Those whose free room is reserved against the job count as full."""
        if not self.reservations:
            return list(candidates)
        return best_first(self._as_reserved(queued, each, now) for each in candidates)

    def join(self, queued: QueuedJob, awaited: Awaited, now: float) -> Grant:
        """Has the job wait for room, or go on waiting."""
        bucket = self.lines.bucket_of(queued)
        if not bucket or bucket.line.awaited != awaited:
            self.leave(queued)
            if not (awaited.full or awaited.unknown or awaited.doubted or awaited.refused):
                return NO_GRANT
            bucket, queued.has_queued = self.lines.add(queued, awaited), True
            self.head.note_joined(queued, bucket)
            self._planner.starvation.review(bucket)
            self._planner.note_joined(queued)
            if room := self.reservations.of(queued):  # an edit may have changed what it needs
                self._planner.note_cluster(room.cluster)
        elif bucket.line.uncertain:  # a worker's answer may have shown that it could ever fit
            self._planner.note_joined(queued)
            self._planner.starvation.review(bucket)
        self.follow(queued, now)
        self._plan(now)  # so that its first record has its reservation
        return self.head.grant_for(queued, bucket, now)

    def leave(self, queued: QueuedJob) -> None:
        """It keeps its turn, and until `follow` its reservation."""
        if bucket := self.lines.bucket_of(queued):
            self.lines.remove(queued)
            self.head.note_left(queued, bucket, self._now)
            self._planner.starvation.review(bucket)
            self._planner.note_rivals()

    def follow(self, queued: QueuedJob, now: float) -> None:
        """Keeps the job's reservation in step with its line and its nominees."""
        self._now = now
        promised = next((name for name, each in queued.nominees.items() if each.promised), None)
        if promised is None or queued.is_under_way:
            self._note_answered(queued)
        else:
            bucket = self.lines.bucket_of(queued)
            self.in_flight.add(queued, promised, bucket.line if bucket else None)
        if queued.has_room:
            self.leave(queued)
        if queued.has_queued and (cluster := queued.has_quota_on):
            # Before its reservation ends, or the next job would still seem to be starving.
            self._planner.starvation.note_started(queued, self._queue_on(cluster, queued), now)
            queued.has_queued = False
        if queued.uses_queue and (cluster := queued.preempting_on):
            self._planner.follow_preemption(queued, self._queue_on(cluster, queued), now)
            self._plan(now)
        elif (room := self.reservations.of(queued)) and not self._still_needs(room):
            if (nominee := queued.nominees.get(room.cluster)) and nominee.is_under_way:
                self._planner.progress.note_fulfilled(room)
            self._planner.release(queued)

    def entry_of(self, queued: QueuedJob) -> QueueEntry | None:
        bucket, room = self.lines.bucket_of(queued), self.reservations.of(queued)
        clusters: Collection[str]
        if bucket and bucket.line.queues:
            clusters = bucket.line.queues
        elif room and room.is_preempting:
            clusters = [room.cluster]
        else:
            return None
        shown = tuple(islice(clusters, SHOWN_IN_QUEUE))
        reservation = room.published if room else None
        order = queued.order[0]
        return QueueEntry(order, queued.turn, shown, len(clusters), queued.lacking, reservation)

    def _note_answered(self, queued: QueuedJob) -> None:
        if self.in_flight.discard(queued):
            self._planner.note_rivals()

    def _still_needs(self, room: ReservedRoom) -> bool:
        holder = room.holder
        if room.is_preempting or holder.is_under_way:
            return False
        if holder.has_room:  # which may prove false
            return not any(each.awaits_permit for each in holder.nominees.values())
        bucket = self.lines.bucket_of(holder)
        if not (bucket and bucket.line.queues.get(room.cluster) == room.queue[1]):
            return False
        return holder.may_reserve_on(self._snapshot.cluster(holder.job, room.cluster))

    def _plan(self, now: float, *, may_move: bool = False) -> None:
        priorities = chain(self.turns.priorities, self._planner.running.priorities)
        self._planner.plan(min(priorities, default=math.inf), now, may_move=may_move)

    def _as_reserved(self, queued: QueuedJob, candidate: Candidate, now: float) -> Candidate:
        if candidate.fit.room is not Room.FREE or not self.reservations.on(candidate.name):
            return candidate
        view = self._snapshot.cluster(queued.job, candidate.name)
        if not (resource := self.reservations.withheld_from(queued, view, now)):
            return candidate
        reason = f"its free {resource} is reserved for another job"
        return candidate._replace(fit=Fit(Room.FULL, reason, lacking=(resource,)))

    def _queue_on(self, cluster: str, queued: QueuedJob) -> WorkerQueue:
        return queue_behind(self._snapshot.cluster(queued.job, cluster), queued.job)

    def _on_reservation(self, room: ReservedRoom) -> None:
        self.offers.note_freed(room.cluster)
        self.head.is_stale = True
        if self.reservations.of(room.holder) is not room:
            self.head.review_reservations()
        self._wake(room.holder)

    def _wake(self, queued: QueuedJob) -> None:
        if self.lines.bucket_of(queued):
            self._activate(queued.key)
