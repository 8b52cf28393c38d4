"""Helps the Workload controller to find mirrors and copies whose Workload is gone."""

from collections.abc import Callable
from contextlib import suppress

import anyio

from dispatcher.controllers.workload.observer import Observer
from dispatcher.fleet.fleet import Fleet
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.meta import version_of
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.api import WORKLOADS


async def collect_garbage(
    observer: Observer, interval: float, reconcile: Callable[[ObjectKey], None]
) -> None:
    """A periodic safety net for missed events. The Workload controller decides what is deleted."""
    while True:
        await anyio.sleep(interval)
        for key in observer.fleet.index.workloads():
            if key not in observer.manager.workloads.cache:
                reconcile(key)


class AdoptionController:
    """Marks the mirrors that MultiKueue or an earlier release made for this manager.

    Otherwise a mirror whose job is deleted while no dispatcher runs could not be told from another
    manager's, and would stay.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._queue = WorkQueue("mirror", self._mark)

    async def run(self) -> None:
        fleet = self._fleet
        with (
            fleet.worker_changed.connected(self._on_worker),
            fleet.index.changed.connected(self._on_remote_change),
        ):
            for cluster in fleet.workers:
                self._on_worker(cluster)
            await self._queue.run()

    def _on_worker(self, cluster: str) -> None:
        worker = self._fleet.workers.get(cluster)
        for key in worker.unmarked_mirrors if worker and worker.is_connected else ():
            self._queue.add_low_priority((cluster, key))

    def _on_remote_change(self, key: ObjectKey, _is_live: bool) -> None:
        for cluster in self._fleet.index.holders(key):
            if (worker := self._fleet.workers.get(cluster)) and key in worker.unmarked_mirrors:
                self._queue.add_low_priority((cluster, key))

    async def _mark(self, place: tuple[str, ObjectKey]) -> None:
        (cluster, key), fleet = place, self._fleet
        worker = fleet.workers.get(cluster)
        if not (worker and worker.is_connected and key in worker.unmarked_mirrors):
            return
        mirror = worker.mirrors.cache[key]
        patch = fleet.ownership.marked({"metadata": {"resourceVersion": version_of(mirror)}})
        if fleet.ownership.has_our_mark(patch) and fleet.is_ours(mirror, cluster):
            with suppress(NotFound, Forbidden):
                async with worker.requesting() as client:
                    worker.mirrors.cache.record(await client.patch(WORKLOADS, key, patch))
