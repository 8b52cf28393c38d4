"""Orchestrated preemption: of the workers that could make room for a job, one at a time may.

Placement says who should be next. That worker's turn is first recorded on the Workload, and only
a recorded turn opens a gate, so two actions that see different caches cannot open two.
"""

import math
from collections.abc import Sequence

from dispatcher.controllers.workload.decision.plan import (
    ConfirmManager,
    ConfirmWorker,
    GrantTurn,
    Patch,
    Plan,
    Steps,
)
from dispatcher.controllers.workload.decision.state import (
    SETTLING_POLL_SECONDS,
    ObservedState,
    Remote,
)
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.preemption import is_blocked, opened_at, opening, without_gate
from dispatcher.kueue.records import PreemptionTurn
from dispatcher.kueue.waiting import is_preempting
from dispatcher.kueue.workload import Workload

TURN_SECONDS = 5 * 60  # as in MultiKueue
REACTION_SECONDS = 15
"""How long a worker is given to act on its turn, before placement looks elsewhere again."""
_OPENING_SECONDS = TURN_SECONDS - 60  # so that no opening is in flight when the next turn begins


class PreemptionTurns:
    def __init__(self, observed: ObservedState, workload: Workload) -> None:
        self._observed = observed
        self._workload = workload
        self._is_on = observed.policy.orchestrates_preemption
        self._turn = PreemptionTurn.on(workload) if self._is_on else None
        self._mirrors = {
            cluster: remote.mirror
            for cluster, remote in (observed.remotes.items() if self._is_on else ())
            if remote.mirror and observed.is_current(remote.mirror.json)
        }

    def is_waiting(self, cluster: str) -> bool:
        """Whether the mirror there needs its gate opened."""
        return cluster in self._mirrors and is_blocked(self._mirrors[cluster])

    def has_just_begun(self, cluster: str) -> bool:
        return self._observed.unix_time < self._reaction_due(cluster)

    def is_unknown_to_placement(self) -> bool:
        """The proposal drops a worker that was given its turn while placement was at work."""
        turn, proposal = self._turn, self._observed.proposal
        if not (turn and proposal) or turn.cluster in proposal.nominations:
            return False
        is_ready = self.is_waiting(turn.cluster) and self._is_reachable(turn.cluster)
        return is_ready and self.has_just_begun(turn.cluster)

    def open_gate(self, cluster: str) -> Steps:
        observed, turn, proposal = self._observed, self._turn, self._observed.proposal
        if not (turn and turn.cluster == cluster and proposal and cluster in proposal.nominations):
            return ()
        is_in_time = observed.unix_time < turn.since + _OPENING_SECONDS
        if not (is_in_time and self.is_waiting(cluster) and self._is_reachable(cluster)):
            return ()
        if self._room_is_found():
            return ()
        mirror = self._mirrors[cluster]
        patch, fallback = opening(mirror, observed.unix_time), without_gate(mirror)
        opened = Patch(cluster, WORKLOADS, mirror.json, patch, "status", if_forbidden=fallback)
        return ConfirmManager(), opened

    def grant_next(self, nominees: Sequence[Remote]) -> Plan:
        """Gives a worker its turn, or says when to look again."""
        if not (self._turn or any(map(_needed_its_gate, self._mirrors.values()))):
            return Plan()
        observed = self._observed
        wait = Plan(wake_at=self._next_change())
        cluster = self._next_in_line([each.cluster for each in nominees if each.is_reachable])
        if not cluster or observed.unix_time < self._last_turn_ends() or self._room_is_found():
            return wait
        if not observed.fleet_is_settled:  # a worker that we have yet to see may be preempting
            return wait.waking_by(observed.now + SETTLING_POLL_SECONDS)
        # The last worker's gate may have opened late in its turn, without our cache showing it.
        last = self._turn.cluster if self._turn else ""
        confirmation = (ConfirmWorker(last),) if self._is_reachable(last) else ()
        turn = PreemptionTurn(cluster, math.ceil(observed.unix_time))
        return Plan.of(*confirmation, GrantTurn(turn))

    def _next_in_line(self, nominees: Sequence[str]) -> str | None:
        proposal, turn = self._observed.proposal, self._turn
        ranked = proposal.preemptors if proposal else ()
        line = [each for each in ranked if each in nominees and self.is_waiting(each)]
        if not line:
            return None
        if turn:  # one whose gate we failed to open goes last
            return min(line, key=lambda each: each == turn.cluster)
        # A worker that ignores gates has in effect taken the first turn, so record that.
        return next(filter(self._ignores_its_gate, nominees), line[0])

    def _ignores_its_gate(self, cluster: str) -> bool:
        mirror = self._mirrors.get(cluster)
        return mirror is not None and is_preempting(mirror) and opened_at(mirror) is None

    def _room_is_found(self) -> bool:
        """A mirror that waits for the worker's checks is given as long as a turn."""
        now = self._observed.unix_time
        return any(
            (mirror.is_admitted or now < _checks_due(mirror))
            and cluster in self._workload.nominations
            for cluster, mirror in self._mirrors.items()
            if self._is_reachable(cluster)
        )

    def _is_reachable(self, cluster: str) -> bool:
        remote = self._observed.remotes.get(cluster)
        return remote is not None and remote.is_reachable

    def _began_at(self, cluster: str) -> float:
        """A gate counts without a turn too, since MultiKueue may have opened it."""
        mirror, turn = self._mirrors.get(cluster), self._turn
        granted = turn.since if turn and turn.cluster == cluster else -math.inf
        return max(granted, (opened_at(mirror) if mirror else None) or -math.inf)

    def _reaction_due(self, cluster: str) -> float:
        return self._began_at(cluster) + REACTION_SECONDS

    def _last_turn_ends(self) -> float:
        granted = self._turn.since if self._turn else -math.inf
        return max([granted, *map(self._began_at, self._mirrors)]) + TURN_SECONDS

    def _next_change(self) -> float:
        """On the clock of `now`."""
        observed = self._observed
        moments = (
            self._last_turn_ends(),
            *map(self._reaction_due, self._mirrors),
            *map(_checks_due, self._mirrors.values()),
        )
        soonest = min((each for each in moments if each > observed.unix_time), default=math.inf)
        return observed.now + soonest - observed.unix_time


def _needed_its_gate(mirror: Workload) -> bool:
    return is_blocked(mirror) or opened_at(mirror) is not None


def _checks_due(mirror: Workload) -> float:
    return mirror.reserved_at + TURN_SECONDS if mirror.has_quota else -math.inf
