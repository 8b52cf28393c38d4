"""When a reservation that makes no progress is given up, and when that queue is tried again."""

from typing import NamedTuple

from dispatcher.placement.queue.lines import WorkerQueue
from dispatcher.placement.queue.outlook import Demand
from dispatcher.placement.queue.queued_job import backoff
from dispatcher.placement.queue.reservations import ReservedRoom
from dispatcher.placement.quota import Usage

_LEAST_PATIENCE = 2 * 3600  # however short `reserveAfter` is, since jobs run for hours
_PAUSE = 4  # times the patience, in case what is in the way is not one of our jobs
_CLOCK_MARGIN = 60  # or a job that took the released room could seem to have been there before


class _GivenUp(NamedTuple):
    times: int
    at: float
    until: float
    scarcest: tuple[str, str] | None
    available: int

    def applies_to(self, usage: Usage) -> bool:
        """To any job that needs more than was free there, or each would try in its turn."""
        return not self.scarcest or usage.get(self.scarcest, 0) > self.available


class Progress:
    """Patience doubles each time, so that it outlasts any job that does end."""

    def __init__(self) -> None:
        self._given_up: dict[WorkerQueue, _GivenUp] = {}

    def __contains__(self, queue: WorkerQueue) -> bool:
        return queue in self._given_up

    def deadline_of(self, room: ReservedRoom, demand: Demand, now: float) -> float:
        """When to give it up. Time limits that will complete the room count as progress."""
        assured_until = max(now, room.fits_at or now)
        if demand.missing < room.least_missing or assured_until > now:
            room.least_missing, room.progress_at = demand.missing, assured_until
        room.progress_at = min(room.progress_at, assured_until)
        return room.progress_at + self._patience_for(room)

    def give_up(self, room: ReservedRoom, available: int, now: float) -> None:
        """`available` is how much there is of the job's scarcest resource."""
        until = now + _PAUSE * self._patience_for(room)
        times = self._times(room.queue) + 1
        self._given_up[room.queue] = _GivenUp(times, now, until, room.scarcest, available)

    def barred_until(self, queue: WorkerQueue, demand: Demand) -> float:
        given_up = self._given_up.get(queue)
        return given_up.until if given_up and given_up.applies_to(demand.usage) else 0

    def note_ended(self, queue: WorkerQueue, started: float, now: float) -> bool:
        """Whether that job was in the way, so that the queue may be reserved again."""
        given_up = self._given_up.get(queue)
        if not (given_up and started < given_up.at - _CLOCK_MARGIN and now < given_up.until):
            return False
        self._given_up[queue] = given_up._replace(until=now)
        return True

    def note_fulfilled(self, room: ReservedRoom) -> None:
        if (given_up := self._given_up.get(room.queue)) and given_up.applies_to(room.demand):
            del self._given_up[room.queue]

    def _times(self, queue: WorkerQueue) -> int:
        return self._given_up[queue].times if queue in self._given_up else 0

    def _patience_for(self, room: ReservedRoom) -> float:
        first = max(2 * room.holder.reserve_after, _LEAST_PATIENCE)
        return backoff(first, 16 * first, self._times(room.queue) + 1)
