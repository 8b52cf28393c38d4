"""What wakes the controller. Its writes are tested on real servers."""

from types import SimpleNamespace

import anyio

from dispatcher.controllers.manager import Manager
from dispatcher.controllers.quota import controller
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from tests.unit.placement.objects import with_effective_quota


def queue(generation=1, pending=0):
    metadata = {"name": "q", "uid": "q", "generation": generation}
    metadata["resourceVersion"] = str(1000 * generation + pending)
    return {"metadata": metadata, "spec": {}, "status": {"pendingWorkloads": pending}}


async def test_counters_wake_nothing_and_a_burst_of_edits_wakes_it_once(monkeypatch):
    monkeypatch.setattr(controller, "BATCH_SECONDS", 0)
    configuration, reconciled = Configuration(), []
    manager = Manager(None, configuration, adapters=())
    manager.cluster_queues.cache.record(queue())
    fleet = SimpleNamespace(fact_changed=Signal(), worker_changed=Signal())
    routes = SimpleNamespace(changed=Signal(), of_queue=reconciled.append)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(controller.QuotaController(manager, fleet, routes, configuration).run)
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 1

        for pending in range(1, 100):
            manager.cluster_queues.cache.record(queue(pending=pending))
            fleet.fact_changed.emit("a", api.CLUSTER_QUEUES, queue(), queue(pending=pending))
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 1

        for generation in range(2, 100):
            fleet.fact_changed.emit("a", api.CLUSTER_QUEUES, queue(), queue(generation))
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 2

        orchestrated = with_effective_quota(queue(), cpu=1)
        fleet.fact_changed.emit("a", api.CLUSTER_QUEUES, queue(), orchestrated)
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 3
        tasks.cancel_scope.cancel()
