"""How many of the ranked clusters a job is nominated to, and when.

A strategy serves one attempt. In each cycle it is asked for moves until it has none.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from dispatcher.placement.framework.ranking import Candidate
from dispatcher.placement.queue.queued_job import QueuedJob, backoff
from dispatcher.placement.quota import Room
from dispatcher.placement.request import MAX_NOMINATIONS
from dispatcher.settings.placement import ResolvedProfile

INCREMENTAL_ROUND = 5 * 60.0  # as in stock MultiKueue


class StrategyInput(NamedTuple):
    queued: QueuedJob
    candidates: Sequence[Candidate]
    """Best first. These are the nominees, and the clusters that may be added to them."""
    now: float
    reserved_on: str | None = None
    """Its mirror there must stay, since that may be all that shows us the room."""

    @property
    def others(self) -> list[Candidate]:
        return [each for each in self.candidates if each.name not in self.queued.nominees]


class Move(NamedTuple):
    candidate: Candidate
    promise: bool = False
    """Count its room as the job's. It may be a nominee already."""
    replaces: str | None = None


class Strategy(ABC):
    uses_queue = False
    """Whether its jobs wait on the manager for room, rather than on the workers."""

    def take_room(self, inputs: StrategyInput) -> Move | None:
        """A move to room that we can see. These come before any `next_move`."""
        return None

    @abstractmethod
    def next_move(self, inputs: StrategyInput) -> Move | None: ...

    def next_time(self, inputs: StrategyInput) -> float:
        """When it will have a move even if nothing happens."""
        return math.inf

    def has_tried_all(self, inputs: StrategyInput) -> bool:
        """Whether it has asked each worker whose answer we cannot foresee."""
        return True


class AllAtOnce(Strategy):
    def next_move(self, inputs: StrategyInput) -> Move | None:
        others = inputs.others
        if not others or len(inputs.queued.nominees) >= MAX_NOMINATIONS:
            return None
        return Move(others[0])


class Incremental(Strategy):
    def __init__(self, step_size: int) -> None:
        self._step_size = step_size
        self._width = 0
        self._next_round = math.inf

    def next_move(self, inputs: StrategyInput) -> Move | None:
        others, nominees = inputs.others, inputs.queued.nominees
        if not self._width and inputs.candidates:
            self._width = max(self._step_size, len(nominees))
            self._next_round = inputs.now + INCREMENTAL_ROUND
        while self._next_round <= inputs.now:
            self._width += self._step_size
            self._next_round += INCREMENTAL_ROUND
        is_wide_enough = len(inputs.queued.counted) >= self._width
        if not others or is_wide_enough or len(nominees) >= MAX_NOMINATIONS:
            return None
        return Move(min(others, key=lambda each: each.position))

    def next_time(self, inputs: StrategyInput) -> float:
        can_grow = inputs.others and self._width < MAX_NOMINATIONS
        return self._next_round if can_grow else math.inf


class BestFit(Strategy):
    uses_queue = True

    def __init__(self, max_nominations: int) -> None:
        self._max_nominations = min(max_nominations, MAX_NOMINATIONS)
        self._last_tried: dict[str, int] = {}  # the rotation at which each was last a nominee
        self._rotations = 0
        self._rotated_at = -math.inf

    def take_room(self, inputs: StrategyInput) -> Move | None:
        if inputs.queued.has_room or not (free := self._with_room(inputs)):
            return None
        is_new = free.name not in inputs.queued.nominees
        return Move(free, promise=True, replaces=self._to_replace(inputs) if is_new else None)

    def next_move(self, inputs: StrategyInput) -> Move | None:
        queued = inputs.queued
        if queued.has_room or queued.awaits_answer:
            return None
        if self._may_add(queued):
            following = self._rotate(inputs) or next(iter(inputs.others), None)
            return following and Move(following)
        if self.next_time(inputs) <= inputs.now and (following := self._rotate(inputs)):
            return Move(following, replaces=self._to_replace(inputs))
        return None

    def next_time(self, inputs: StrategyInput) -> float:
        """When it next rotates among the workers whose room only a mirror can show."""
        queued = inputs.queued
        if queued.has_room or queued.awaits_answer or not self._in_rotation(inputs):
            return math.inf
        if self._rotated_at == -math.inf:  # its nominees were taken over
            self._rotated_at = inputs.now
        unknown = sum(each.fit.room is Room.UNKNOWN for each in inputs.candidates)
        laps = self._rotations // unknown if unknown else 0
        return self._rotated_at + backoff(0.5, 30, 2 * laps + 1)

    def has_tried_all(self, inputs: StrategyInput) -> bool:
        return all(each.name in self._last_tried for each in self._in_rotation(inputs))

    def _with_room(self, inputs: StrategyInput) -> Candidate | None:
        """Prefers one that has failed to admit the job less often, then a nominee, then by rank."""
        queued, now = inputs.queued, inputs.now
        free = [each for each in inputs.candidates if each.fit.room is Room.FREE]
        if queued.admission_backoffs or queued.nominees:
            stalled = {name for name, each in queued.nominees.items() if each.is_stalled}
            free = [
                c for c in free if not queued.is_backing_off(c.name, now) and c.name not in stalled
            ]
            free.sort(
                key=lambda c: (
                    queued.admission_backoff(c.name).times,
                    c.name not in queued.nominees,
                )
            )
        return free[0] if free else None

    def _may_add(self, queued: QueuedJob) -> bool:
        has_place = len(queued.nominees) < MAX_NOMINATIONS
        return has_place and len(queued.counted) < self._max_nominations

    def _in_rotation(self, inputs: StrategyInput) -> list[Candidate]:
        """Those of unknown quota, and once each the full ones, until one says it could preempt."""
        seeks_preemptor = not inputs.queued.is_blocked
        return [
            each
            for each in inputs.others
            if each.fit.room is Room.UNKNOWN
            or (seeks_preemptor and each.may_preempt and each.name not in self._last_tried)
        ]

    def _rotate(self, inputs: StrategyInput) -> Candidate | None:
        waiting = self._in_rotation(inputs)
        if not waiting:
            return None
        self._rotations += 1
        self._rotated_at = inputs.now
        self._last_tried |= dict.fromkeys(inputs.queued.nominees, self._rotations)
        return min(waiting, key=lambda each: self._last_tried.get(each.name, 0))

    def _to_replace(self, inputs: StrategyInput) -> str | None:
        """The nominee that should make way for a new one, if any should."""
        queued = inputs.queued
        if queued.request.grow_only:
            return None
        for name, nominee in queued.nominees.items():
            if nominee.mirror is None:
                return name
        if self._may_add(queued):
            return None
        # On a full worker we will see room appear. On one of unknown quota only a mirror can.
        # One that could preempt is worth more than either.
        rooms = {each.name: each.fit.room for each in inputs.candidates}
        nominees = queued.counted or queued.nominees
        names = [name for name in nominees if name != inputs.reserved_on]
        if not names and len(queued.nominees) < MAX_NOMINATIONS:
            return None
        return min(
            names or nominees, key=lambda n: (nominees[n].is_blocked, rooms.get(n, Room.NEVER))
        )


def strategy_of(profile: ResolvedProfile) -> Strategy:
    match profile.strategy:
        case "BestFit":
            return BestFit(profile.max_nominations)
        case "AllAtOnce":
            return AllAtOnce()
        case "Incremental":
            return Incremental(profile.step_size)
