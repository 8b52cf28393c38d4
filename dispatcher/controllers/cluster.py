"""Reports each worker's health on its MultiKueueCluster."""

from dispatcher.fleet.access import Unusable
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import BAD_CLIENT_CONFIGS, CONNECTION_FAILED, CONNECTION_FAILURES
from dispatcher.kube.meta import annotations_of, is_terminating, new_condition
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, messages, names
from dispatcher.kueue.keys import why_unreadable
from dispatcher.kueue.status import clip

_DELETION_WAITS = (
    "It is being deleted. It gets no new jobs, and is removed when its jobs have ended"
)
_DELETION_IS_STUCK = (
    "Its deletion is blocked, since jobs may still run there. "
    f'If none does, annotate it {names.DEAD}: "true"'
)


def reports_on(cluster: Json, controller_name: str) -> bool:
    """Whether this controller writes its status: an annotation says, or else MultiKueue does."""
    return annotations_of(cluster).get(names.CONTROLLER_NAME, api.MULTIKUEUE) == controller_name


class ClusterController:
    def __init__(self, manager: ManagerCluster, fleet: Fleet, controller_name: str) -> None:
        self.reported: Signal[[Json, Json]] = Signal()
        """A cluster before and after we wrote its status."""
        self._manager = manager
        self._fleet = fleet
        self._controller_name = controller_name
        self._queue = WorkQueue("cluster", self._reconcile)

    async def run(self) -> None:
        with (
            self._manager.clusters.cache.changed.connected(self._on_cluster),
            self._fleet.worker_changed.connected(self._queue.add),
        ):
            for key in self._manager.clusters.cache:
                self._queue.add(key.name)
            await self._queue.run()

    def _on_cluster(self, _old: Json | None, new: Json | None) -> None:
        if new:
            self._queue.add(ObjectKey.of(new).name)

    async def _reconcile(self, name: str) -> None:
        clusters = self._manager.clusters
        cluster, worker = clusters.cache.get(ObjectKey("", name)), self._fleet.workers.get(name)
        if not (cluster and worker and reports_on(cluster, self._controller_name)):
            return
        if problem := worker.problem:
            remark = f". {_DELETION_IS_STUCK}" if is_terminating(cluster) else ""
            reason, message = as_multikueue(problem)
            outage = problem.reason, f"{problem}{remark}"
            await self._report(cluster, reason, f"{message}{remark}", outage)
        elif worker.is_connected and is_terminating(cluster):
            await self._report(cluster, "Terminating", _DELETION_WAITS)
        elif worker.is_connected:
            await self._report(cluster, "Active", messages.CLUSTER_IS_ACTIVE)

    async def _report(
        self, cluster: Json, reason: str, message: str, outage: tuple[str, str] | None = None
    ) -> None:
        """`outage` has our own reason and message, if the worker is inactive."""
        misspelt = why_unreadable(annotations_of(cluster), names.DEAD)
        remark = f". {misspelt}" if misspelt else ""
        cause = None
        if outage:
            cause = new_condition(cluster, names.OUTAGE, True, outage[0], clip(outage[1] + remark))
        manager = self._manager
        if written := await manager.set_active(
            manager.clusters, cluster, not outage, reason, message + remark, outage=cause
        ):
            self.reported.emit(cluster, written)


def as_multikueue(problem: Unusable) -> tuple[str, str]:
    """The reason and the message of the condition Active."""
    if problem.reason in BAD_CLIENT_CONFIGS:
        return problem.reason, messages.bad_client_config(problem.summary)
    reason = CONNECTION_FAILED if problem.reason in CONNECTION_FAILURES else problem.reason
    return reason, problem.summary
