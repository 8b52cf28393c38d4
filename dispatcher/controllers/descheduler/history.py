"""Which workers a job was moved from, for as long as the job lasts.

The record is on its Workload. Two kinds of job outlive theirs: an elastic one has a succession of
them, and a Deployment's Pod is deleted by its eviction, and replaced by one with a new Workload.
"""

from contextlib import suppress
from dataclasses import dataclass

from dispatcher.controllers.descheduler.rules import replica_set_of
from dispatcher.controllers.descheduler.stuck import StuckJob
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.errors import NotFound
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import records, status
from dispatcher.kueue.status import StatusApply
from dispatcher.kueue.workload import Workload

BEQUEST_SECONDS = 3600  # a replacement may have to wait for quota


@dataclass(frozen=True, slots=True)
class _Bequest:
    """A moved Pod's record, for the next Pod of its ReplicaSet that is placed."""

    replica_set: str
    clusters: tuple[str, ...]
    until: float


class MoveHistory:
    def __init__(self, manager: ManagerCluster) -> None:
        self._manager = manager
        self._bequests: dict[str, _Bequest] = {}  # by Workload UID, as a move may be tried again
        self._heirs: dict[ObjectKey, tuple[str, ...]] = {}  # until their own record is written
        self._unrecorded = WorkQueue("workload", self._record_heir)

    async def run(self) -> None:
        await self._unrecorded.run()

    def moved_from(self, situation: ObservedState) -> tuple[str, ...]:
        """A Pod that is being placed may come into a bequest by this."""
        if not (workload := situation.workload):
            return ()
        slices = (each for each in situation.siblings if each.is_elastic)
        recorded = (name for each in (*slices, workload) for name in records.moved_from(each))
        return tuple(dict.fromkeys(recorded)) or self._inherited(situation, workload)

    async def record_move(self, stuck: StuckJob) -> Workload:
        """Returns the Workload as that leaves it."""
        earlier = self.moved_from(stuck.situation)
        workload = await self.write(status.record_move(stuck.workload, earlier, stuck.cluster))
        if replica_set := replica_set_of(stuck.job):
            until = stuck.situation.now + BEQUEST_SECONDS
            self._bequests[workload.uid] = _Bequest(replica_set, (*earlier, stuck.cluster), until)
        return workload

    async def write(self, apply: StatusApply) -> Workload:
        return Workload(await self._manager.write_workload(apply))

    def _inherited(self, situation: ObservedState, workload: Workload) -> tuple[str, ...]:
        key, job = workload.key, situation.job
        is_unplaced = situation.is_pending and not workload.cluster_name
        if is_unplaced and key not in self._heirs and job and (owner := replica_set_of(job)):
            self._bequests = {u: b for u, b in self._bequests.items() if b.until > situation.now}
            if uid := next((u for u, b in self._bequests.items() if b.replica_set == owner), None):
                self._heirs[key] = self._bequests.pop(uid).clusters
                self._unrecorded.add(key)
        return self._heirs.get(key, ())

    async def _record_heir(self, key: ObjectKey) -> None:
        if found := self._manager.workloads.cache.get(key):
            with suppress(NotFound):
                await self.write(status.record_inherited(Workload(found), self._heirs[key]))
        del self._heirs[key]
