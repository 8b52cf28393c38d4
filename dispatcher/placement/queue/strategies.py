"""How many of the ranked clusters a job is nominated to, and when.

A strategy serves one attempt. In each cycle it is asked for moves until it has none.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dispatcher.placement.framework.ranking import Candidate
from dispatcher.placement.queue.queued_job import QueuedJob, backoff
from dispatcher.placement.quota import Room
from dispatcher.placement.request import MAX_NOMINATIONS
from dispatcher.settings.placement import ResolvedProfile

INCREMENTAL_ROUND = 5 * 60.0  # as in stock MultiKueue
ROTATIONS_A_SECOND = 20  # over all waiting jobs, after each one's first lap


class StrategyInput(NamedTuple):
    attempt: QueuedJob
    candidates: Sequence[Candidate]
    """Best first. These are the nominees, and the clusters that may be added to them."""
    now: float
    waiting_jobs: int

    @property
    def others(self) -> list[Candidate]:
        return [each for each in self.candidates if each.name not in self.attempt.nominees]


class Move(NamedTuple):
    candidate: Candidate
    promise: bool = False
    """Reserve its room. It may be a nominee already."""
    replaces: str | None = None


class Strategy(Protocol):
    follows_room: bool
    """Whether refusals, silence and free quota can make it move."""

    def next_move(self, situation: StrategyInput) -> Move | None: ...

    def next_time(self, situation: StrategyInput) -> float:
        """When it will have a move even if nothing happens."""


class AllAtOnce:
    follows_room = False

    def next_move(self, situation: StrategyInput) -> Move | None:
        others = situation.others
        if not others or len(situation.attempt.nominees) >= MAX_NOMINATIONS:
            return None
        return Move(others[0])

    def next_time(self, situation: StrategyInput) -> float:
        return math.inf


class Incremental:
    follows_room = False

    def __init__(self, step_size: int) -> None:
        self._step_size = step_size
        self._width = 0
        self._next_round = math.inf

    def next_move(self, situation: StrategyInput) -> Move | None:
        others, nominees = situation.others, situation.attempt.nominees
        if not self._width and situation.candidates:
            self._width = max(self._step_size, len(nominees))
            self._next_round = situation.now + INCREMENTAL_ROUND
        while self._next_round <= situation.now:
            self._width += self._step_size
            self._next_round += INCREMENTAL_ROUND
        is_wide_enough = len(situation.attempt.counted) >= self._width
        if not others or is_wide_enough or len(nominees) >= MAX_NOMINATIONS:
            return None
        return Move(min(others, key=lambda each: each.position))

    def next_time(self, situation: StrategyInput) -> float:
        can_grow = situation.others and self._width < MAX_NOMINATIONS
        return self._next_round if can_grow else math.inf


class BestFit:
    follows_room = True

    def __init__(self, max_nominations: int) -> None:
        self._max_nominations = min(max_nominations, MAX_NOMINATIONS)
        self._last_tried: dict[str, int] = {}  # the turn at which each was last a nominee
        self._turns = 0
        self._last_turn = -math.inf

    def next_move(self, situation: StrategyInput) -> Move | None:
        attempt = situation.attempt
        if attempt.has_room:
            return None
        if roomy := self._with_room(situation):
            is_new = roomy.name not in attempt.nominees
            return Move(roomy, promise=True, replaces=self._spare(situation) if is_new else None)
        if self._awaits_answer(attempt):
            return None
        if self._may_add(attempt):
            following = self._take_turn(situation) or next(iter(situation.others), None)
            return following and Move(following)
        if self.next_time(situation) <= situation.now and (turn := self._take_turn(situation)):
            return Move(turn, replaces=self._spare(situation))
        return None

    def next_time(self, situation: StrategyInput) -> float:
        """That of the next turn in the rotation over workers that only a mirror can tell about."""
        attempt = situation.attempt
        if attempt.has_room or self._awaits_answer(attempt) or not self._in_rotation(situation):
            return math.inf
        if self._last_turn == -math.inf:  # its nominees were taken over
            self._last_turn = situation.now
        unknown = sum(each.fit.room is Room.UNKNOWN for each in situation.candidates)
        laps = self._turns // unknown if unknown else 0
        delay = backoff(0.5, 30, 2 * laps + 1)
        if laps or not unknown:
            delay = max(delay, situation.waiting_jobs / ROTATIONS_A_SECOND)
        return self._last_turn + delay

    def _with_room(self, situation: StrategyInput) -> Candidate | None:
        """The best one, but before it one that has let the job down less, or has its mirror."""
        attempt, now, free = situation.attempt, situation.now, Room.FREE
        roomy = [each for each in situation.candidates if each.fit.room is free]
        if attempt.doubts or attempt.nominees:
            stalled = {name for name, each in attempt.nominees.items() if each.is_stalled}
            roomy = [
                c for c in roomy if attempt.doubt(c.name).until <= now and c.name not in stalled
            ]
            roomy.sort(key=lambda c: (attempt.doubt(c.name).times, c.name not in attempt.nominees))
        return roomy[0] if roomy else None

    def _may_add(self, attempt: QueuedJob) -> bool:
        has_place = len(attempt.nominees) < MAX_NOMINATIONS
        return has_place and len(attempt.counted) < self._max_nominations

    def _awaits_answer(self, attempt: QueuedJob) -> bool:
        return any(nominee.deadline is not None for nominee in attempt.nominees.values())

    def _in_rotation(self, situation: StrategyInput) -> list[Candidate]:
        """Those of unknown quota, and once each the full ones, until one says it could preempt."""
        seeks_preemptor = not situation.attempt.is_blocked
        return [
            each
            for each in situation.others
            if each.fit.room is Room.UNKNOWN
            or (seeks_preemptor and each.may_preempt and each.name not in self._last_tried)
        ]

    def _take_turn(self, situation: StrategyInput) -> Candidate | None:
        waiting = self._in_rotation(situation)
        if not waiting:
            return None
        self._turns += 1
        self._last_turn = situation.now
        self._last_tried |= dict.fromkeys(situation.attempt.nominees, self._turns)
        return min(waiting, key=lambda each: self._last_tried.get(each.name, 0))

    def _spare(self, situation: StrategyInput) -> str | None:
        """The nominee that should make way for a new one, if any should."""
        attempt = situation.attempt
        if attempt.request.grow_only:
            return None
        for name, nominee in attempt.nominees.items():
            if nominee.mirror is None:
                return name
        if self._may_add(attempt):
            return None
        # On a full worker we will see room appear. On one of unknown quota only a mirror can.
        # One that could preempt is worth more than either.
        rooms = {each.name: each.fit.room for each in situation.candidates}
        nominees = attempt.counted or attempt.nominees
        return min(nominees, key=lambda n: (nominees[n].is_blocked, rooms.get(n, Room.NEVER)))


def strategy_of(profile: ResolvedProfile) -> Strategy:
    match profile.strategy:
        case "BestFit":
            return BestFit(profile.max_nominations)
        case "AllAtOnce":
            return AllAtOnce()
        case "Incremental":
            return Incremental(profile.step_size)
