"""Connects the metrics and the events to the fleet and to the controllers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from dispatcher.controllers.cluster import ClusterController
from dispatcher.controllers.manager import Manager
from dispatcher.controllers.monitoring.gauges import Gauges
from dispatcher.controllers.monitoring.narrator import Narrator
from dispatcher.controllers.monitoring.recorder import Recorder
from dispatcher.controllers.routes import Routes
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.fleet.fleet import Fleet
from dispatcher.telemetry.metrics import Metrics


class Monitor:
    def __init__(self, metrics: Metrics, manager: Manager, fleet: Fleet, routes: Routes) -> None:
        self._metrics = metrics
        self._manager = manager
        self._fleet = fleet
        self._gauges = Gauges(manager, fleet, routes, metrics.role)
        metrics.registry.register(self._gauges)
        fleet.worker_changed.connect(self._on_worker)
        fleet.requested.connect(metrics.count_worker_request)

    @asynccontextmanager
    async def term(
        self, workloads: WorkloadController, clusters: ClusterController
    ) -> AsyncIterator[Narrator]:
        """Follows the controllers of one term as leader."""
        recorder = Recorder(self._manager.client, self._metrics)
        narrator = Narrator(self._metrics, recorder)
        workloads.performed.connect(narrator.on_action)
        workloads.faulted.connect(narrator.on_fault)
        clusters.reported.connect(narrator.on_cluster_status)
        self._gauges.controller = workloads
        try:
            with self._manager.workloads.cache.changed.connected(narrator.on_workload):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(recorder.run)
                    yield narrator
                    tasks.cancel_scope.cancel()
        finally:
            self._gauges.controller = None

    def _on_worker(self, cluster: str) -> None:
        if cluster in self._fleet.workers:
            self._metrics.add_worker(cluster)
        else:
            self._metrics.remove_worker(cluster)
