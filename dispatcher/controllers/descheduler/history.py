"""Which workers a job was moved from, for as long as the job lasts.

The history is stored on its Workload. Two kinds of job outlive theirs: an elastic one has a
succession of them, and a Deployment's evicted Pod is replaced by one with a new Workload.
"""

from contextlib import suppress
from dataclasses import dataclass

from dispatcher.controllers.descheduler.rules import replica_set_of
from dispatcher.controllers.descheduler.stuck import PlacedJob
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.errors import NotFound
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import records, status
from dispatcher.kueue.records import MoveCause
from dispatcher.kueue.status import StatusApply
from dispatcher.kueue.workload import CheckState, Shape, Workload

REPLACEMENT_SECONDS = 3600  # a replacement may have to wait for quota


@dataclass(frozen=True, slots=True)
class _MovedPod:
    """Its history is kept for the next Pod of its ReplicaSet that is placed."""

    replica_set: str
    clusters: tuple[str, ...]
    until: float


class MoveHistory:
    def __init__(self, manager: ManagerCluster) -> None:
        self._manager = manager
        self._moved_pods: dict[str, _MovedPod] = {}
        """By Workload UID, as a move may be tried again."""
        self._replacements: dict[ObjectKey, tuple[str, ...]] = {}  # until it is stored
        self._unrecorded = WorkQueue("workload", self._record_inherited)

    async def run(self) -> None:
        await self._unrecorded.run()

    def moved_from(self, observed: ObservedState) -> tuple[str, ...]:
        """A Pod that is being placed inherits the history of one that it replaces."""
        if not (workload := observed.workload):
            return ()
        slices = (each for each in observed.siblings if each.shape is Shape.ELASTIC)
        recorded = (name for each in (*slices, workload) for name in records.moved_from(each))
        return tuple(dict.fromkeys(recorded)) or self._inherited(observed, workload)

    async def move(self, placed: PlacedJob, cause: MoveCause, message: str) -> None:
        """Records the move, and sets our check to Retry. Kueue then evicts the job."""
        earlier, cluster = self.moved_from(placed.observed), placed.cluster
        workload = await self._write(status.record_move(placed.workload, earlier, cluster, cause))
        if owner := replica_set_of(placed.job):
            until = placed.observed.now + REPLACEMENT_SECONDS
            self._moved_pods[workload.uid] = _MovedPod(owner, (*earlier, cluster), until)
        await self._write(status.set_check(workload, placed.check, CheckState.RETRY, message))

    async def _write(self, apply: StatusApply) -> Workload:
        return Workload(await self._manager.write_workload(apply))

    def _inherited(self, observed: ObservedState, workload: Workload) -> tuple[str, ...]:
        key, job = workload.key, observed.job
        is_unplaced = observed.is_pending and not workload.cluster_name
        if is_unplaced and key not in self._replacements and job and (owner := replica_set_of(job)):
            moved = {uid: pod for uid, pod in self._moved_pods.items() if pod.until > observed.now}
            self._moved_pods = moved
            if uid := next((uid for uid, pod in moved.items() if pod.replica_set == owner), None):
                self._replacements[key] = self._moved_pods.pop(uid).clusters
                self._unrecorded.add(key)
        return self._replacements.get(key, ())

    async def _record_inherited(self, key: ObjectKey) -> None:
        if found := self._manager.workloads.cache.get(key):
            with suppress(NotFound):
                await self._write(status.record_inherited(Workload(found), self._replacements[key]))
        del self._replacements[key]
