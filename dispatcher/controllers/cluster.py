"""Reports each worker's health on its MultiKueueCluster."""

from dispatcher.controllers.manager import Manager
from dispatcher.fleet.fleet import Fleet
from dispatcher.kube.meta import annotations_of, is_terminating
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, names
from dispatcher.kueue.flags import why_unreadable

_DELETION_WAITS = "It is being deleted. It gets no new jobs, and goes once it has none"
_DELETION_IS_STUCK = (
    f'Its deletion waits for what may be on it. If nothing is, annotate it {names.DEAD}: "true"'
)


def reports_on(cluster: Json, controller_name: str) -> bool:
    """One status has one writer: whom the annotation names, or else MultiKueue's own name."""
    return annotations_of(cluster).get(names.CONTROLLER_NAME, api.MULTIKUEUE) == controller_name


class ClusterController:
    def __init__(self, manager: Manager, fleet: Fleet, controller_name: str) -> None:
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
            self._queue.add(Key.of(new).name)

    async def _reconcile(self, name: str) -> None:
        clusters = self._manager.clusters
        cluster, worker = clusters.cache.get(Key("", name)), self._fleet.workers.get(name)
        if not (cluster and worker and reports_on(cluster, self._controller_name)):
            return
        if problem := worker.problem:
            remark = f". {_DELETION_IS_STUCK}" if is_terminating(cluster) else ""
            await self._report(cluster, False, problem.reason, f"{problem}{remark}")
        elif worker.is_connected and is_terminating(cluster):
            await self._report(cluster, True, "Terminating", _DELETION_WAITS)
        elif worker.is_connected:
            await self._report(cluster, True, "Active", "Connected")

    async def _report(self, cluster: Json, active: bool, reason: str, message: str) -> None:
        manager = self._manager
        if misspelt := why_unreadable(annotations_of(cluster), names.DEAD):
            message = f"{message}. {misspelt}"
        if written := await manager.set_active(manager.clusters, cluster, active, reason, message):
            self.reported.emit(cluster, written)
