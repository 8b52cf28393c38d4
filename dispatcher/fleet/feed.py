"""Passes what the fleet knows of each worker on to the scheduler."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dispatcher.controllers.workload.observer import Observer
from dispatcher.fleet.worker import Worker
from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.placement import ClusterFacts, Scheduler


class FleetFeed:
    def __init__(
        self, observer: Observer, scheduler: Scheduler, on_fed: Callable[[], None]
    ) -> None:
        self._clusters = observer.manager.clusters.cache
        self._fleet = observer.fleet
        self._adapters = observer.adapters
        self._scheduler = scheduler
        self._on_fed = on_fed

    @contextmanager
    def connected(self) -> Iterator[None]:
        with (
            self._clusters.changed.connected(self._on_cluster),
            self._fleet.worker_changed.connected(self._on_worker),
            self._fleet.fact_changed.connected(self._on_fact),
        ):
            for name in self._fleet.workers:
                self._on_worker(name)
            yield

    def _on_cluster(self, _old: Json | None, new: Json | None) -> None:
        if new and (worker := self._fleet.workers.get(ObjectKey.of(new).name)):
            self._describe(worker, new)

    def _on_worker(self, name: str) -> None:
        worker, cluster = self._fleet.workers.get(name), self._clusters.get(ObjectKey("", name))
        if not (worker and cluster):
            self._scheduler.remove_cluster(name)
            self._on_fed()
            return
        self._describe(worker, cluster)
        for kind, informer in worker.facts.items():
            is_known = informer.healthy or informer.is_absent
            self._scheduler.set_objects(name, kind, informer.cache.values() if is_known else None)

    def _on_fact(self, name: str, kind: Resource, old: Json | None, new: Json | None) -> None:
        self._scheduler.set_object(name, kind, ObjectKey.of(new or old or {}), new)
        self._on_fed()

    def _describe(self, worker: Worker, cluster: Json) -> None:
        copies = {
            a.name: worker.copies[a.resource] for a in self._adapters if a.resource in worker.copies
        }
        facts = ClusterFacts(
            labels=labels_of(cluster),
            annotations=annotations_of(cluster),
            reachable=worker.is_connected and worker.is_settled,
            kinds=frozenset(name for name in copies if copies[name].healthy) if copies else None,
        )
        self._scheduler.set_cluster(worker.name, facts)
        self._on_fed()
