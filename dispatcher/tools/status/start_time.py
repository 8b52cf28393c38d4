"""The latest time by which a waiting job should start, or why no time can be given.

The only source is the job's reservation. Nothing is estimated here. That time holds only while the
dispatcher keeps the reservation and the worker can take the job, so both are checked first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.kube.errors import Forbidden
from dispatcher.kube.meta import timestamp
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.placement_record import Reservation
from dispatcher.tools.status.heartbeats import DispatcherState, Heartbeats
from dispatcher.tools.status.workers import WorkerHealth, current_health


class StartTime(NamedTuple):
    by: str | None
    """RFC 3339."""
    note: str
    """Whole sentences: the time's condition, or why there is none."""


@dataclass(frozen=True, slots=True)
class StartTimes:
    heartbeats: Heartbeats
    clusters: Mapping[ObjectKey, Json] | None
    """None if the user may not list them."""
    is_stale: bool = False
    """Whether what we have read from the manager may be out of date."""

    def of(self, reservation: Reservation | None, check: str) -> StartTime:
        if not reservation:
            return _none("no room is reserved for it, so other jobs may still go first")
        worker = reservation.cluster
        if not reservation.resources:
            return _none(f"the dispatcher cannot see the quota of {worker}")
        if reservation.start_by is None:
            unknown = f"time limits do not tell when {worker} will have room"
            return _none(f"{unknown}, or another waiting job may take it first")
        may_not_check = isinstance(self.heartbeats.error, Forbidden)
        dispatcher = self.heartbeats.status([check]).state
        if dispatcher is DispatcherState.DOWN:
            return _none("the dispatcher is down")
        if self.is_stale or (dispatcher is DispatcherState.UNKNOWN and not may_not_check):
            return _none("its reservation may be out of date")
        if self.clusters is not None:
            cluster = self.clusters.get(ObjectKey("", worker))
            if not cluster or current_health(cluster, self.heartbeats) is not WorkerHealth.ACTIVE:
                return _none(f"{worker}, where its room is reserved, is not active")
        if reservation.start_by < self.heartbeats.now():
            return _none(f"the jobs on {worker} should have left room by now")
        unchecked = [
            *(["the dispatcher runs"] if may_not_check else []),
            *([f"{worker} is active"] if self.clusters is None else []),
        ]
        return StartTime(timestamp(reservation.start_by), _condition(reservation, unchecked))


def _condition(reservation: Reservation, unchecked: list[str]) -> str:
    rivals = "higher" if reservation.against_equals else "equal or higher"
    text = (
        f"That follows from the time limits of the jobs on {reservation.cluster}, "
        f"and holds unless a job of {rivals} priority takes the room."
    )
    if unchecked:
        text += f" It also assumes that {' and '.join(unchecked)}, which you may not check."
    return text


def _none(cause: str) -> StartTime:
    return StartTime(None, f"No time can be given: {cause}.")
