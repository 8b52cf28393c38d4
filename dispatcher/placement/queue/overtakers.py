"""The waiting jobs that a reservation does not keep out, and that could take its room first."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.queue.in_flight import InFlight
from dispatcher.placement.queue.lines import Lines, WorkerQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations, ReservedRoom
from dispatcher.placement.quota import Room

_FIRST_FEW = 8  # of each line


@dataclass(frozen=True, slots=True)
class Overtakers:
    snapshot: Snapshot
    lines: Lines
    reservations: Reservations
    in_flight: InFlight

    def would_take(self, room: ReservedRoom, queue: WorkerQueue) -> bool:
        """Whether the room that another queue shows now is theirs, were it to move there."""
        others = (each for each in self.reservations.on(queue[0]) if each.queue == queue)
        if any(each.rank >= room.rank or each.is_preempting for each in others):
            return True
        jobs = (each.job for each in self._waiting_for(queue, room))
        return any(self.snapshot.cluster(j, queue[0]).fit(j).room is Room.FREE for j in jobs)

    def could_delay(self, room: ReservedRoom) -> bool:
        """Also true if the worker has refused room that it showed."""
        first = next(r for r in self.reservations.on(room.cluster) if r.queue == room.queue)
        bucket = self.lines.bucket_of(room.holder)
        if first is not room or (bucket and room.queue in bucket.line.uncertain):
            return True
        return any(any(self._waiting_for(each, room)) for each in self._queues_sharing(room))

    def _waiting_for(self, queue: WorkerQueue, room: ReservedRoom) -> Iterator[QueuedJob]:
        waiting = (islice(line.jobs, _FIRST_FEW) for line in self.lines.waiting_for(queue))
        for each in chain(*waiting, self.in_flight.may_return_to(queue)):
            if each is not room.holder and not room.keeps_out(each.job.priority):
                yield each

    def _queues_sharing(self, room: ReservedRoom) -> Iterator[WorkerQueue]:
        """Its own, and those of its cohort for which jobs wait, since they could borrow."""
        yield room.queue
        for line in self.lines if self.reservations.cohort_of(room) else ():
            view = self.snapshot.cluster(line.jobs.first()[0].job, room.cluster)
            if room.cluster in line.queues and self.reservations.shares_cohort(room, view):
                yield room.cluster, line.queues[room.cluster]
