"""Puts what the caches hold in the scheduler's terms, for the controller and the tools alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import symptom_of
from dispatcher.fleet.routes import Route
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kueue.flavors import charged_node_labels
from dispatcher.kueue.keys import problem_of_members
from dispatcher.kueue.time_limits import time_limit_of
from dispatcher.kueue.workload import Shape, Workload
from dispatcher.placement import ClusterFacts, Job, Request, Scheduler


def request_for(
    manager: ManagerCluster,
    workload: Workload,
    route: Route,
    adapter: JobAdapter | None,
    members: Sequence[Json],
    *,
    excluded: Mapping[str, str],
    grow_only: bool = False,
    failed_on: Iterable[str] = (),
) -> Request:
    """What the manager's objects say of a Workload. It has no nominations.

    `members` are the job, or a pod group's Pods; none if unknown.
    """
    # A pod group keeps its quota for a member that failed, so its Pods' deadlines bound nothing.
    is_whole = members and workload.shape is not Shape.POD_GROUP
    own_limit = adapter.time_limit(members[0]) if adapter and is_whole else None
    job = Job.from_workload(
        workload.json,
        kind=adapter.name if adapter and not grow_only else "",
        metadata=members[0]["metadata"] if members else None,
        failed_on=failed_on,
        claim_templates=manager.claim_templates_in(workload.key.namespace),
        node_labels=charged_node_labels(workload, manager.flavors.cache),
        has_foreign_mirrors=grow_only,
        key_problem=(problem_of_members(members) or "") if members else None,
        time_limit=time_limit_of(workload, own_limit),
        needs=manager.need_rules.needs_of(adapter, members) if adapter else (),
    )
    return Request(
        job=job,
        clusters=route.clusters,
        attempt=attempt_of(workload),
        profile=route.profile,
        excluded=excluded,
        grow_only=grow_only,
    )


def attempt_of(workload: Workload) -> tuple[str, int]:
    return workload.uid, workload.attempt


class SchedulerFeed:
    """Keeps a scheduler's snapshot up to date with the workers, while it is `connected`."""

    def __init__(
        self,
        manager: ManagerCluster,
        fleet: Fleet,
        adapters: Iterable[JobAdapter],
        scheduler: Scheduler,
        on_fed: Callable[[], None] = lambda: None,
    ) -> None:
        self._clusters = manager.clusters.cache
        self._sources = manager.queue_sources
        self._fleet = fleet
        self._adapters = tuple(adapters)
        self._scheduler = scheduler
        self._on_fed = on_fed

    @contextmanager
    def connected(self) -> Iterator[None]:
        with (
            self._clusters.changed.connected(self._on_cluster),
            self._fleet.worker_changed.connected(self._on_worker),
            self._fleet.capacity_changed.connected(self._on_capacity),
            self._sources.changed.connected(self._on_source),
        ):
            for key in self._sources:
                self._on_source(key)
            for name in self._fleet.workers:
                self._on_worker(name)
            yield

    def _on_cluster(self, _old: Json | None, new: Json | None) -> None:
        if new and (worker := self._fleet.workers.get(ObjectKey.of(new).name)):
            self._set_facts(worker, new)

    def _on_worker(self, name: str) -> None:
        worker, cluster = self._fleet.workers.get(name), self._clusters.get(ObjectKey("", name))
        if not (worker and cluster):
            self._scheduler.remove_cluster(name)
            self._on_fed()
            return
        self._set_facts(worker, cluster)
        for kind, informer in worker.capacity.items():
            is_known = informer.healthy or informer.is_absent
            self._scheduler.set_objects(name, kind, informer.cache.values() if is_known else None)

    def _on_capacity(self, name: str, kind: Resource, old: Json | None, new: Json | None) -> None:
        self._scheduler.set_object(name, kind, ObjectKey.of(new or old or {}), new)
        self._on_fed()

    def _on_source(self, key: ObjectKey) -> None:
        self._scheduler.set_queue_source(key, self._sources.get(key))
        self._on_fed()

    def _set_facts(self, worker: Worker, cluster: Json) -> None:
        copies = {
            a.name: worker.copies[a.resource] for a in self._adapters if a.resource in worker.copies
        }
        facts = ClusterFacts(
            labels=labels_of(cluster),
            annotations=annotations_of(cluster),
            reachable=worker.is_connected and worker.is_settled,
            outage=symptom_of(problem.reason) if (problem := worker.problem) else "",
            kinds=frozenset(name for name in copies if copies[name].healthy) if copies else None,
        )
        self._scheduler.set_cluster(worker.name, facts)
        self._on_fed()
