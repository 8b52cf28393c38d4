"""Where a job that is stuck on its worker could start instead. Asking changes no placement."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dispatcher.kube.resources import Key
from dispatcher.placement.builtin.nodes import PodsFit, is_known_to_fit
from dispatcher.placement.fit import Room
from dispatcher.placement.handle import Handle
from dispatcher.placement.job import Job
from dispatcher.placement.plugin import CycleState
from dispatcher.placement.scheduling.request import Request
from dispatcher.placement.snapshot import Snapshot

HELD_FOR = 30.0  # ample for an eviction, after which the job reserves its own room


class _Relocation(NamedTuple):
    job: Job
    cluster: str
    until: float


class Relocations:
    """Room that was found for one job is not offered to the next."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._found: dict[Key, _Relocation] = {}

    def find(self, request: Request, handle: Handle, now: float) -> str | None:
        job, state = request.job, CycleState(self._snapshot)
        self._found = {k: r for k, r in self._found.items() if r.until > now and k != job.key}
        needs_estimate = self._snapshot.estimates is not None and handle.runs(PodsFit.name)
        with self._assuming_the_others():
            for each in handle.rank(state, job, request.clusters, request.excluded).candidates:
                view = self._snapshot.cluster(job, each.name)
                if each.fit.room is Room.FREE and (
                    not needs_estimate or is_known_to_fit(state, job, view)
                ):
                    break
            else:
                return None
        self._found[job.key] = _Relocation(job, each.name, now + HELD_FOR)
        return each.name

    def is_possible(self, request: Request, handle: Handle, leaving: Collection[str]) -> bool:
        """A group is tied to a cluster only by jobs that would have to leave it as well."""
        snapshot, job = self._snapshot, request.job
        others = [name for name in request.clusters if name not in leaving]
        snapshot.fork()
        try:
            if job.group and snapshot.home_of(job.group) in leaving:
                snapshot.set_home(job.group, None)
            return bool(handle.rank(CycleState(snapshot), job, others, request.excluded).candidates)
        finally:
            snapshot.revert()

    def discard(self, key: Key) -> None:
        self._found.pop(key, None)

    @contextmanager
    def _assuming_the_others(self) -> Iterator[None]:
        self._snapshot.fork()
        try:
            for job, cluster, _ in self._found.values():
                self._snapshot.assume(job, cluster)
                self._snapshot.expect_pods(job, cluster)
            yield
        finally:
            self._snapshot.revert()
