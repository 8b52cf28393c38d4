"""The fleet's queue, as far as the user can see it: places, and the room that is reserved.

No Workload stores its place, so it is counted from the records of all that wait. Each dispatcher
has one queue, for all its workers. Where some of a queue cannot be seen, the jobs that are seen
ahead of one give only a lower bound, which is never called its place.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from dispatcher.kube.errors import Forbidden, KubeError
from dispatcher.kube.owners import display_kind
from dispatcher.kube.quantity import readable
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.placement_record import QueueEntry, Reservation
from dispatcher.kueue.records import Wait
from dispatcher.kueue.workload import Workload
from dispatcher.telemetry.text import sentence
from dispatcher.tools.status.job_status import is_in_placement
from dispatcher.tools.status.jobs import (
    JobDetails,
    PlaceView,
    QueuedView,
    ReservationView,
    identity_of,
)
from dispatcher.tools.status.start_time import StartTimes

_SHOWN_RESERVATIONS = 5
_KEPT_METADATA = ("namespace", "name", "uid", "resourceVersion")


@dataclass(frozen=True, slots=True)
class QueuedWorkload:
    key: ObjectKey
    """Its Workload's."""
    kind: str
    name: str
    check: str
    priority: int
    entry: QueueEntry

    @classmethod
    def of(cls, workload: Workload) -> "QueuedWorkload | None":
        """None unless it is in the queue."""
        wait = Wait.on(workload)
        if not (wait and wait.placement and wait.placement.queued and is_in_placement(workload)):
            return None
        api_version, kind, name = identity_of(workload)
        kind = display_kind(api_version, kind)
        priority = workload.spec.get("priority") or 0
        return cls(workload.key, kind, name, wait.check, priority, wait.placement.queued)

    def may_use(self, cluster: str) -> bool:
        """Also True if that cannot be told, since a record names only the first few clusters."""
        return cluster in self.entry.clusters or not self._names_all

    def waits_apart_from(self, other: "QueuedWorkload") -> bool:
        """Whether it is known that no worker could hold both."""
        return self._names_all and not any(map(other.may_use, self.entry.clusters))

    def keeps_out(self, other: "QueuedWorkload") -> bool:
        """Whether its reservation holds against that job."""
        reservation = self.entry.reservation
        if not reservation or other is self or not other.may_use(reservation.cluster):
            return False
        is_equal = other.priority == self.priority
        return other.priority < self.priority or (is_equal and reservation.against_equals)

    @property
    def _names_all(self) -> bool:
        return len(self.entry.clusters) >= self.entry.total


def trimmed(workload: Json) -> Json:
    """What is kept of a Workload that is only counted. `waiting` is None if it is not queued."""
    metadata = {name: workload["metadata"][name] for name in _KEPT_METADATA}
    return {"metadata": metadata, "waiting": QueuedWorkload.of(Workload(workload))}


def why_not_counted(error: KubeError) -> str:
    """A note, for when the Workloads of all namespaces could not be listed."""
    forbidden = f"You may not list {api.WORKLOADS} in all namespaces"
    cause = forbidden if isinstance(error, Forbidden) else str(error)
    return (
        "Not counted: the waiting jobs of other namespaces, which may be ahead or have room "
        f"reserved. {sentence(cause)}"
    )


class Seen(Enum):
    """Whose Workloads could be read."""

    ALL = auto()
    NAMESPACE = auto()
    JOB = auto()


class VisibleQueue:
    """A snapshot. To make one sorts the jobs, after which a place is looked up."""

    def __init__(
        self, jobs: Iterable[QueuedWorkload], controllers: Mapping[str, str], seen: Seen = Seen.ALL
    ) -> None:
        """`controllers` has each AdmissionCheck's controllerName, as far as that could be read."""
        self._seen = seen
        self._queues: dict[str, list[QueuedWorkload]] = {}
        self.indexes: dict[ObjectKey, tuple[str, int]] = {}
        """By Workload: the name of its queue, and how many jobs are seen ahead of it there."""
        checks = set()
        for job in sorted(jobs, key=lambda each: (each.entry.order, each.key)):
            name = controllers.get(job.check) or f"check {job.check}"
            queue = self._queues.setdefault(name, [])
            self.indexes[job.key] = name, len(queue)
            queue.append(job)
            checks.add(job.check)
        self._knows_dispatchers = len(checks) == 1 or checks <= controllers.keys()

    @property
    def is_complete(self) -> bool:
        return self._knows_dispatchers and self._seen is Seen.ALL

    def place_of(self, key: ObjectKey) -> PlaceView | None:
        if key not in self.indexes:
            return None
        name, ahead = self.indexes[key]
        return PlaceView(ahead + 1 if self.is_complete else None, ahead, len(self._queues[name]))

    def reservations(self) -> list[ReservationView]:
        return _reservations_of(job for queue in self._queues.values() for job in queue)

    def add_to(self, details: JobDetails, key: ObjectKey, start_times: StartTimes) -> JobDetails:
        """This goes through the whole queue, so it is for one job and not for a list."""
        if key not in self.indexes:
            return details
        name, ahead = self.indexes[key]
        queue = self._queues[name]
        job = queue[ahead]
        start = start_times.of(job.entry.reservation, job.check)
        apart = sum(job.waits_apart_from(each) for each in queue[:ahead])
        others = _reservations_of(each for each in queue if each.keeps_out(job))
        queued = QueuedView(
            place_note=self._describe_place(job, ahead, len(queue), apart),
            reservation=next(iter(_reservations_of([job])), None),
            start_by=start.by,
            start_note=start.note,
            reserved_for_others=others[:_SHOWN_RESERVATIONS],
            others_note=self._describe_rest(len(others) - _SHOWN_RESERVATIONS),
        )
        return replace(details, place=self.place_of(key), queued=queued)

    def _describe_place(self, job: QueuedWorkload, ahead: int, waiting: int, apart: int) -> str:
        if self._seen is Seen.JOB:
            return "Not known, since you may not list the other Workloads."
        if self.is_complete:
            text = f"{ahead + 1:,} of {waiting:,}, counting all jobs that wait for any worker."
        else:
            seen = f"of namespace {job.key.namespace}" if self._seen is Seen.NAMESPACE else ""
            if not self._knows_dispatchers:
                seen = f"{seen} with admission check {job.check}".lstrip()
            text = (
                f"{ahead + 1:,} or later. It is {ahead + 1:,} of {waiting:,} among the waiting "
                f"jobs {seen}, and no others could be counted."
            )
        if apart:
            verb = "waits" if apart == 1 else "wait"
            text += f" Of those ahead, {apart:,} {verb} only for workers that it cannot use."
        return text

    def _describe_rest(self, unlisted: int) -> str:
        if not self.is_complete:
            return "Room that looks free may be reserved for a job that could not be counted."
        return f"And {unlisted:,} more." if unlisted > 0 else ""


def _reservations_of(jobs: Iterable[QueuedWorkload]) -> list[ReservationView]:
    return [_view(job, job.entry.reservation) for job in jobs if job.entry.reservation]


def _view(job: QueuedWorkload, reservation: Reservation) -> ReservationView:
    resources = sorted(reservation.resources.items())
    room = ", ".join(f"{name} {readable(milli)}" for name, milli in resources) or "room"
    queue = f" in queue {reservation.cluster_queue}" if reservation.cluster_queue else ""
    rivals = f"{job.priority} or lower" if reservation.against_equals else f"below {job.priority}"
    holder = f"{job.key.namespace}/{job.name}"
    return ReservationView(
        worker=reservation.cluster,
        queue=reservation.cluster_queue,
        resources={name: milli / 1000 for name, milli in resources},
        kind=job.kind,
        job=holder,
        priority=job.priority,
        against_equals=reservation.against_equals,
        message=f"{room}{queue} for {job.kind} {holder}, against jobs of priority {rivals}",
    )
