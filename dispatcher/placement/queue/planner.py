"""Decides which waiting jobs have a reservation, and on which worker.

A job gets one against lower priorities as soon as there are any, and against its equals once it is
starving, or sooner if it is unusually large and time limits make that cheap. It goes to the worker
that is nearest to having room, and moves if another gets nearer.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice

from dispatcher.kueue.placement_record import Reservation
from dispatcher.placement.cache.running import RunningJob, RunningJobs
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.queue.in_flight import InFlight
from dispatcher.placement.queue.lines import Line, Lines, WorkerQueue, queue_behind, worker_queue
from dispatcher.placement.queue.outlook import Demand, Outlook, outlook_on
from dispatcher.placement.queue.overtakers import Overtakers
from dispatcher.placement.queue.progress import Progress
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations, ReservedRoom
from dispatcher.placement.queue.starvation import Starvation

_WORKERS_FOR_EACH = 6  # reservation against equals, since each leaves quota idle
_LONGER_FOR_MORE = 5  # times `reserveAfter`, after which there may be twice as many
_SOONER_IF_LARGE = 0.1  # times `reserveAfter`
_MOST_TRIED = 8  # buckets of one line that find no worker, before we stop looking
_DISPATCH_SECONDS = 10  # from room to start


class ReservationPlanner:
    def __init__(
        self,
        snapshot: Snapshot,
        lines: Lines,
        reservations: Reservations,
        in_flight: InFlight,
        epoch: float,
        on_changed: Callable[[ReservedRoom], None],
    ) -> None:
        """`on_changed` is called when a reservation is made, ended, or its forecast changes."""
        self.running = RunningJobs()
        self.starvation = Starvation(lines, reservations)
        self.progress = Progress()
        self._snapshot = snapshot
        self._lines = lines
        self._reservations = reservations
        self._overtakers = Overtakers(snapshot, lines, reservations, in_flight)
        self._epoch = epoch
        self._on_changed = on_changed
        self._lowest = math.inf
        self._joined: list[QueuedJob] = []
        self._ended: list[RunningJob] = []
        self._changed_clusters: dict[str, None] = {}
        self._perhaps_nearer: dict[str, None] = {}
        self._may_reserve = False
        self._has_other_rivals = False
        self._review_at = math.inf

    @property
    def next_due(self) -> float:
        return 0 if self._perhaps_nearer else self._due

    @property
    def _due(self) -> float:
        has_news = self._joined or self._ended or self._changed_clusters or self._has_other_rivals
        if has_news or self._may_reserve:
            return 0
        due, expiry = self.starvation.next_due, self.running.next_expiry
        return min(
            self._review_at if self._lines else math.inf,
            math.inf if due is None else due,
            math.inf if expiry is None else expiry - self._epoch,
        )

    def note_cluster(self, cluster: str) -> None:
        if self._reservations:
            self._changed_clusters[cluster] = self._perhaps_nearer[cluster] = None

    def note_ended(self, job: RunningJob) -> None:
        if self._reservations.on(job.cluster) or (job.cluster, job.queue) in self.progress:
            self._ended.append(job)

    def note_joined(self, queued: QueuedJob) -> None:
        self._joined.append(queued)
        self.note_rivals()

    def note_rivals(self) -> None:
        self._has_other_rivals = bool(self._reservations)

    def restore(self, queued: QueuedJob, stored: Reservation, now: float) -> None:
        """Before any cycle, or a job ahead of this one would take the room."""
        queue = worker_queue(stored.cluster, stored.cluster_queue, queued.job)
        self._add(
            ReservedRoom(queued, queue, stored.against_equals, progress_at=now, published=stored)
        )

    def follow_preemption(self, queued: QueuedJob, queue: WorkerQueue, now: float) -> None:
        """Victims stop one by one, and jobs of lower priority must not take their room."""
        room = self._reservations.of(queued)
        if not (room and room.is_preempting and room.queue == queue):
            against_equals = bool(room and room.against_equals)
            self.release(queued)
            self._add(ReservedRoom(queued, queue, against_equals, True, progress_at=now))

    def release(self, queued: QueuedJob) -> None:
        if room := self._reservations.of(queued):
            self._reservations.remove(room)
            self._may_reserve = True
            self._note_changed(room)

    def plan(self, lowest: float, now: float, *, may_move: bool) -> None:
        """`lowest` is the lowest priority of any job, waiting or running.

        Reservations must not move while cycles are due, which may take the room that they move to.
        """
        self._may_reserve |= lowest < self._lowest and bool(self._lines)
        self._lowest = lowest
        if now < self._due and not (may_move and self._perhaps_nearer):
            return
        self._take_in_ended(now)
        if now >= self._review_at:
            self._review_at, self._may_reserve = math.inf, True
            self._changed_clusters |= {room.cluster: None for room in self._reservations}
        self._follow_clusters(now)
        if may_move:
            self._move_to_nearer(now)
        joined, self._joined = self._joined, []
        for queued in joined:
            self._reserve_on_joining(queued, now)
            if self.running.with_time_limit:
                self._review_by(now, max(_early_time_of(queued), now + 1))
        if self.starvation.catch_up(now):
            self._reserve_against_equals(now)
        while self._may_reserve:
            self._may_reserve = False
            self.starvation.catch_up(now)
            self._reserve_against_equals(now)
            self._reserve_early(now)
            self._reserve_against_lower(now)
        self._follow_clusters(now)
        self._has_other_rivals = False
        for room in self._reservations:
            if room.published != (published := self._as_published(room)):
                room.published = published
                self._on_changed(room)

    def _take_in_ended(self, now: float) -> None:
        for job in self._ended:
            self.running.note_ended(job, now + self._epoch)
            started = job.started - self._epoch
            self._may_reserve |= self.progress.note_ended((job.cluster, job.queue), started, now)
        self._ended.clear()
        for cluster in self.running.expire(now + self._epoch + 1e-3):
            self.note_cluster(cluster)

    def _follow_clusters(self, now: float) -> None:
        clusters, self._changed_clusters = self._changed_clusters, {}
        for room in [room for cluster in clusters for room in self._reservations.on(cluster)]:
            self._update(room, now)

    def _move_to_nearer(self, now: float) -> None:
        clusters, self._perhaps_nearer = self._perhaps_nearer, {}
        for room in self._reservations if clusters else ():
            bucket = self._lines.bucket_of(room.holder)
            if bucket and not room.is_preempting and self._reservations.of(room.holder) is room:
                others = [c for c in clusters if c != room.cluster and c in bucket.line.queues]
                self._move_if_nearer(room, others, now)

    def _update(self, room: ReservedRoom, now: float) -> None:
        job = room.holder.job
        queue = self._snapshot.cluster(job, room.cluster).queue
        demand = Demand.of(job, queue)
        forecast = outlook_on(room.cluster, queue, demand, self.running, now + self._epoch).forecast
        before = room.demand, room.fits_at, room.spare
        room.demand, room.scarcest = demand.usage, demand.scarcest
        room.fits_at = forecast.fits_at - self._epoch if forecast else None
        room.spare = forecast.spare if forecast else {}
        if before != (room.demand, room.fits_at, room.spare):
            self._on_changed(room)
        deadline = self.progress.deadline_of(room, demand, now)
        if now < deadline or room.is_preempting:
            self._review_by(now, deadline, room.fits_at or now)  # a job may outlive its limit
            return
        available = queue.quota(demand.scarcest).available if queue and demand.scarcest else 0
        self.progress.give_up(room, available, now)
        self.release(room.holder)

    def _move_if_nearer(self, room: ReservedRoom, clusters: list[str], now: float) -> None:
        job = room.holder.job
        outlooks = [
            (queue, outlook)
            for queue, outlook in self._outlooks(room.holder, room.against_equals, clusters, now)
            if not self._overtakers.would_take(room, queue)
        ]
        if not outlooks:
            return
        queue = self._snapshot.cluster(job, room.cluster).queue
        here = outlook_on(
            room.cluster, queue, Demand.of(job, queue), self.running, now + self._epoch
        )
        nearest, outlook = min(outlooks, key=lambda each: each[1].seconds)
        if outlook.seconds < here.seconds:
            self._take(room.holder, nearest, outlook.demand, room.against_equals, now)

    def _reserve_on_joining(self, queued: QueuedJob, now: float) -> None:
        bucket = self._lines.bucket_of(queued)
        if not bucket or queued.job.priority <= self._lowest or self._reservations.of(queued):
            return
        if bucket.jobs.position_of(queued) < len(bucket.line.queues):
            self._reserve(queued, bucket.line, now)

    def _reserve_against_lower(self, now: float) -> None:
        lines = [each for each in self._lines if each.jobs.first()[0].job.priority > self._lowest]
        for line in sorted(lines, key=lambda each: each.order):
            failures = 0
            for bucket in line.buckets:
                if bucket.first.job.priority <= self._lowest or failures == _MOST_TRIED:
                    break
                without = (each for each in bucket.jobs if not self._reservations.of(each))
                failures += not all(self._reserve(each, line, now) for each in without)

    def _reserve_against_equals(self, now: float) -> None:
        for queued in self.starvation.starving(_MOST_TRIED):
            bucket = self._lines.bucket_of(queued)
            assert bucket
            due = self._may_keep_out_equals_at(queued, bucket.line)
            if due > now:
                self._review_by(now, due)
            elif self._reserve(queued, bucket.line, now, against_equals=True):
                self._may_reserve = True  # the next of its bucket may be starving too

    def _reserve_early(self, now: float) -> None:
        """Room for an unusually large job seldom comes free by itself, so waiting gains little."""
        for line in list(self._lines) if self.running.with_time_limit else ():
            for queued in sorted(self._unusually_large(line), key=lambda each: each.age):
                due = max(_early_time_of(queued), self._may_keep_out_equals_at(queued, line))
                if due > now:
                    self._review_by(now, due)
                elif self._reserve(queued, line, now, against_equals=True, needs_forecast=True):
                    self._may_reserve = True

    def _unusually_large(self, line: Line) -> Iterator[QueuedJob]:
        usual_size = cache(partial(self.running.usual_size, line.queues.items()))
        for size_class in line.size_classes.values():
            for bucket in islice(size_class.buckets, _MOST_TRIED):
                if not any(bucket.size.get(r, 0) > usual_size(r) for r in bucket.first.lacking):
                    break
                if oldest := self.starvation.oldest_in(bucket):
                    yield oldest

    def _may_keep_out_equals_at(self, queued: QueuedJob, line: Line) -> float:
        """One worker in six drains at a time, or two for a job that has waited much longer."""
        others = sum(
            room.against_equals
            and room.keeps_out(queued.job.priority)
            and line.queues.get(room.cluster) == room.queue[1]
            for room in self._reservations
        )
        usual = max(round(len(line.queues) / _WORKERS_FOR_EACH), 1)
        if others < usual:
            return 0
        if others < min(2 * usual, len(line.queues) - 1):
            return queued.since + _LONGER_FOR_MORE * queued.reserve_after
        return math.inf

    def _reserve(
        self,
        queued: QueuedJob,
        line: Line,
        now: float,
        *,
        against_equals: bool = False,
        needs_forecast: bool = False,
    ) -> bool:
        found = self._outlooks(queued, against_equals, list(line.queues), now)
        outlooks = (each for each in found if each[1].forecast or not needs_forecast)
        nearest = min(outlooks, key=lambda each: each[1].seconds, default=None)
        if nearest:
            self._take(queued, nearest[0], nearest[1].demand, against_equals, now)
        return nearest is not None

    def _outlooks(
        self, queued: QueuedJob, against_equals: bool, clusters: list[str], now: float
    ) -> Iterator[tuple[WorkerQueue, Outlook]]:
        """Of those of the clusters on which it could have a reservation."""
        job, own = queued.job, self._reservations.of(queued)
        has_time = own is not None and own.fits_at is not None  # which its owner may have been told
        for cluster in clusters:
            view = self._snapshot.cluster(job, cluster)
            if not queued.may_reserve_on(view):
                continue
            queue = queue_behind(view, job)
            demand = Demand.of(job, view.queue)
            if now < (until := self.progress.barred_until(queue, demand)):
                self._review_by(now, until)
            elif all(
                r.rank < (job.priority, against_equals) for r in self._rivals(queued, queue, demand)
            ):
                outlook = outlook_on(cluster, view.queue, demand, self.running, now + self._epoch)
                if outlook.forecast or not has_time:
                    yield queue, outlook

    def _rivals(self, queued: QueuedJob, queue: WorkerQueue, demand: Demand) -> list[ReservedRoom]:
        """A queue has one reservation for each resource that a job needs most."""
        return [
            room
            for room in self._reservations.on(queue[0])
            if (room.queue, room.scarcest) == (queue, demand.scarcest)
            and room.holder is not queued
            and not room.is_preempting
        ]

    def _take(
        self,
        queued: QueuedJob,
        queue: WorkerQueue,
        demand: Demand,
        against_equals: bool,
        now: float,
    ) -> None:
        room, before = ReservedRoom(queued, queue, against_equals), self._reservations.of(queued)
        if before and before.queue == queue:
            room.least_missing, room.progress_at = before.least_missing, before.progress_at
        for holder in (queued, *(each.holder for each in self._rivals(queued, queue, demand))):
            self.release(holder)
        self._add(room)
        self._update(room, now)

    def _add(self, room: ReservedRoom) -> None:
        self._reservations.add(room)
        self._changed_clusters[room.cluster] = None
        self._note_changed(room)

    def _note_changed(self, room: ReservedRoom) -> None:
        if bucket := self._lines.bucket_of(room.holder):
            self.starvation.review(bucket)
        self._on_changed(room)

    def _review_by(self, now: float, *times: float) -> None:
        self._review_at = min([self._review_at, *(each for each in times if each > now)])

    def _as_published(self, room: ReservedRoom) -> Reservation:
        amounts: Counter[str] = Counter()
        for (_, resource), amount in room.demand.items():
            amounts[resource] += amount
        start_by = None
        if room.fits_at is not None and not self._overtakers.could_delay(room):
            steps = math.ceil((room.fits_at + self._epoch) / _DISPATCH_SECONDS)
            start_by = (steps + 1) * _DISPATCH_SECONDS  # rounded, so that it seldom changes
        queue = self._snapshot.cluster(room.holder.job, room.cluster).queue
        name = queue.name if queue else ""
        return Reservation(room.cluster, name, dict(amounts), room.against_equals, start_by)


def _early_time_of(queued: QueuedJob) -> float:
    return queued.since + _SOONER_IF_LARGE * queued.reserve_after
