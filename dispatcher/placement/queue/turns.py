"""Numbers the waiting jobs so that namespaces take turns, as in start-time fair queueing.

A namespace's jobs get one turn after another. The first gets the turn that is next to be served, so
it waits behind no other namespace's backlog. A job's turn is stored, and outlives a restart.
"""

from collections.abc import Collection

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.job import Job
from dispatcher.placement.priority_queue import PriorityQueue

NEARBY_TURNS = 60
"""Jobs that are this close compete by age. Beyond that, age would favour a namespace's backlog."""
_LAST_TURN = 2**53  # other jobs count on from a stored turn, and sort keys have 64 bits


class Turns:
    def __init__(self) -> None:
        self._by_priority: dict[int, PriorityQueue[ObjectKey, int]] = {}
        self._by_namespace: dict[tuple[int, str], PriorityQueue[ObjectKey, tuple[int, float]]] = {}

    @property
    def priorities(self) -> Collection[int]:
        return self._by_priority.keys()

    def add(self, job: Job, stored: int | None = None) -> int:
        everyone = self._by_priority.setdefault(job.priority, PriorityQueue())
        own = self._by_namespace.setdefault((job.priority, job.namespace), PriorityQueue())
        if stored is not None and 0 <= stored < _LAST_TURN:
            turn = stored
        elif not own:
            turn = everyone.first_order or 0
        else:
            first_turn, first_created = own.first()[1]
            # One that was evicted is older than the rest, and returns to the front, as in Kueue.
            turn = first_turn if job.created_at < first_created else own.last_order[0] + 1
        everyone.put(job.key, turn)
        own.put(job.key, (turn, job.created_at))
        return turn

    def remove(self, job: Job) -> None:
        own = job.priority, job.namespace
        self._by_priority[job.priority].discard(job.key)
        self._by_namespace[own].discard(job.key)
        if not self._by_priority[job.priority]:
            del self._by_priority[job.priority]
        if not self._by_namespace[own]:
            del self._by_namespace[own]
