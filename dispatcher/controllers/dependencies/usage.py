"""Who uses which ConfigMap or Secret on which worker, as the caches show it.

To keep an object, any sign of use is enough. To send one, the manager must vouch for the job:
whoever runs a worker can make up a copy there, and must not get a Secret by naming it.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dispatcher.controllers.dependencies.references import Dependency
from dispatcher.controllers.dependencies.rules import Rules, opts_in
from dispatcher.controllers.manager import Manager
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.registry import Registry
from dispatcher.kube.cache import Index
from dispatcher.kube.meta import owners_of, uid_of
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kueue.claim import BadClaim, Claim
from dispatcher.kueue.workload import Workload


class _ClaimedJob(NamedTuple):
    cluster: str
    key: Key
    uid: str


class Usage:
    """It lives as long as the caches do, so that a standby's indexes are warm too."""

    def __init__(self, manager: Manager, fleet: Fleet, adapters: Registry, rules: Rules) -> None:
        self.manager = manager
        self.fleet = fleet
        self.rules = rules
        self.changed: Signal[[str, Dependency]] = Signal()
        """On that worker, its users have changed, or the replica or its source has."""
        self._adapters = adapters
        self._copies: dict[str, dict[JobAdapter, Index[Dependency]]] = {}
        self._claimed_jobs = Index(manager.workloads.cache, _claimed_jobs)
        self._claimed_jobs.changed.connect(lambda job: self._announce_copy(job.cluster, job.key))
        self._claimed = Index(manager.workloads.cache, self._claimed_dependencies)
        self._claimed.changed.connect(lambda place: self.changed.emit(*place))
        fleet.worker_changed.connect(self._follow)
        for informer in manager.jobs.values():
            informer.cache.changed.connect(self._on_job)
        for kind, informer in manager.dependencies.items():
            informer.cache.changed.connect(partial(self._on_source, kind))

    def all_on(self, worker: Worker) -> set[Dependency]:
        """What has been sent there, and what copies there name."""
        sent = worker.dependencies.items()
        return {
            *(Dependency(kind, key) for kind, informer in sent for key in informer.cache),
            *(each for index in self._copies_on(worker.name).values() for each in index),
        }

    def is_wanted(self, cluster: str, dependency: Dependency) -> bool:
        for adapter, copies in self._copies_on(cluster).items():
            jobs = self.manager.jobs[adapter.resource].cache
            for job in filter(None, (jobs.get(Key.of(copy)) for copy in copies[dependency])):
                is_claimed = _ClaimedJob(cluster, Key.of(job), uid_of(job)) in self._claimed_jobs
                with suppress(Exception):  # a faulty adapter must not hold up other jobs' updates
                    if is_claimed and dependency in self.rules.wanted_by(adapter, job):
                        return True
        return False

    def may_be_in_use(self, worker: Worker, dependency: Dependency) -> bool:
        """A claim stands for the copy that no cache shows: one on its way, or of a hidden kind."""
        has_full_view = self.manager.workloads.healthy and all(
            copies.is_synced or copies.is_forbidden for copies in worker.copies.values()
        )
        return (
            not has_full_view
            or (worker.name, dependency) in self._claimed
            or self._is_named_by_a_copy(worker.name, dependency)
        )

    def _is_named_by_a_copy(self, cluster: str, dependency: Dependency) -> bool:
        return any(dependency in index for index in self._copies_on(cluster).values())

    def _copies_on(self, cluster: str) -> dict[JobAdapter, Index[Dependency]]:
        return self._copies.get(cluster, {})

    def _follow(self, cluster: str) -> None:
        worker = self.fleet.workers.get(cluster)
        if not worker:
            self._copies.pop(cluster, None)
        elif worker.dependencies and cluster not in self._copies:
            self._copies[cluster] = {each: self._index(worker, each) for each in self._adapters}
            for kind, informer in worker.dependencies.items():
                informer.cache.changed.connect(partial(self._on_replica, cluster, kind))

    def _index(self, worker: Worker, adapter: JobAdapter) -> Index[Dependency]:
        index = Index(worker.copies[adapter.resource].cache, partial(self._named_by, adapter))
        index.changed.connect(partial(self.changed.emit, worker.name))
        return index

    def _named_by(self, adapter: JobAdapter, copy: Json) -> list[Dependency]:
        return self.rules.named_by(adapter.pod_specs(copy), Key.of(copy).namespace)

    def _announce_copy(self, cluster: str, key: Key) -> None:
        """The manager may have come to vouch for a copy that is there already."""
        for index in self._copies_on(cluster).values():
            for dependency in index.values_for(key):
                self.changed.emit(cluster, dependency)

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        if old and new and opts_in(new) and not opts_in(old):
            for cluster in self._copies:
                self._announce_copy(cluster, Key.of(new))

    def _on_replica(self, cluster: str, kind: Resource, old: Json | None, new: Json | None) -> None:
        self.changed.emit(cluster, Dependency(kind, Key.of(new or old or {})))

    def _on_source(self, kind: Resource, old: Json | None, new: Json | None) -> None:
        dependency = Dependency(kind, Key.of(new or old or {}))
        for cluster, worker in self.fleet.workers.items():
            is_there = dependency.key in worker.dependencies[kind].cache
            if is_there or self._is_named_by_a_copy(cluster, dependency):
                self.changed.emit(cluster, dependency)

    def _claimed_dependencies(self, found: Json) -> Iterator[tuple[str, Dependency]]:
        workload = Workload(found)
        if cluster := _claimed_cluster(workload):
            specs = (each["template"].get("spec") for each in workload.spec.get("podSets", ()))
            for dependency in self.rules.named_by(specs, workload.key.namespace):
                yield cluster, dependency


def _claimed_jobs(found: Json) -> Iterator[_ClaimedJob]:
    workload = Workload(found)
    if cluster := _claimed_cluster(workload):
        for owner in owners_of(found):
            yield _ClaimedJob(cluster, Key(workload.key.namespace, owner["name"]), owner["uid"])


def _claimed_cluster(workload: Workload) -> str | None:
    """A finished Workload's claim stands for good, but only as a record."""
    try:
        claim = Claim.on(workload)
    except BadClaim:
        return None  # the Workload controller reports it
    return claim.cluster if claim and claim.stands and not workload.finish else None
