"""Reports each worker's health on its MultiKueueCluster."""

from dispatcher.controllers.manager import Manager
from dispatcher.fleet.fleet import Fleet
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, names


class ClusterController:
    """One object has one writer: whom its annotation names, or else MultiKueue's own name."""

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
        if not (cluster and worker):
            return
        if (
            annotations_of(cluster).get(names.CONTROLLER_NAME, api.MULTIKUEUE)
            != self._controller_name
        ):
            return
        if problem := worker.problem:
            await self._report(cluster, False, problem.reason, str(problem))
        elif worker.is_connected:
            await self._report(cluster, True, "Active", "Connected")

    async def _report(self, cluster: Json, active: bool, reason: str, message: str) -> None:
        manager = self._manager
        if written := await manager.set_active(manager.clusters, cluster, active, reason, message):
            self.reported.emit(cluster, written)
