"""An index of which jobs use which dependency on which worker, built from the caches.

To keep an object, any unfinished copy of ours is enough. To send one, the manager must have claimed
the job: whoever runs a worker can make up a copy there, and must not get a Secret by naming it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import AdapterRegistry, JobAdapter
from dispatcher.jobs.dependencies import Dependency, opts_in, was_made_from
from dispatcher.kube.cache import Index
from dispatcher.kube.meta import annotations_of, owners_of, uid_of
from dispatcher.kube.resources import SERVICE_ACCOUNTS, Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kueue import names
from dispatcher.kueue.mirroring import Stamp, workload_of_copy
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Workload

_ENDS = ("Succeeded", "Failed")


class _ClaimedJob(NamedTuple):
    cluster: str
    key: ObjectKey
    uid: str


class DependencyIndex:
    """It lives as long as the caches do, so that a standby's indexes are warm too."""

    def __init__(self, manager: ManagerCluster, fleet: Fleet, adapters: AdapterRegistry) -> None:
        self.manager = manager
        self.fleet = fleet
        self.rules = rules = manager.dependency_rules
        self.changed: Signal[[str, Dependency]] = Signal()
        """On that worker, its users have changed, or the sent dependency or its source has."""
        self.annotated: Signal[[JobAdapter, Json]] = Signal()
        """A job that has a worker has changed what it asks for."""
        self._adapters = adapters
        self._copies: dict[str, dict[JobAdapter, Index[Dependency]]] = {}
        self._unmarked_copies: dict[str, dict[JobAdapter, Index[Dependency]]] = {}
        self._wanted: dict[JobAdapter, Index[Dependency]] = {}
        self._refusals: dict[JobAdapter, Index[str]] = {}
        self._claimed_jobs = Index(manager.workloads.cache, _claimed_jobs)
        self._claimed_jobs.changed.connect(lambda job: self._announce_copy(job.cluster, job.key))
        self._claimed = Index(manager.workloads.cache, self._claimed_dependencies)
        self._claimed.changed.connect(lambda place: self.changed.emit(*place))
        fleet.worker_changed.connect(self._follow)
        for adapter in adapters:
            jobs = manager.jobs[adapter.resource].cache
            self._wanted[adapter] = Index(jobs, partial(rules.wanted_by, adapter))
            self._refusals[adapter] = Index(jobs, partial(self._refusals_of, adapter))
            jobs.changed.connect(partial(self._on_job, adapter))
        for kind, informer in manager.dependencies.items():
            informer.cache.changed.connect(partial(self._on_source, kind))
        if SERVICE_ACCOUNTS in rules.kinds:
            manager.namespaces.cache.changed.connect(self._on_namespace)

    def all_on(self, worker: Worker) -> set[Dependency]:
        """What has been sent there, and what copies there name."""
        sent = worker.dependencies.items()
        return {
            *(Dependency(kind, key) for kind, informer in sent for key in informer.cache),
            *(each for index in self._copies_on(worker.name).values() for each in index),
        }

    def refusal(self, adapter: JobAdapter, job: Json) -> str | None:
        """`DependencyRules.refusal`, worked out once for each version of the job."""
        return next(iter(self._refusals[adapter].values_for(ObjectKey.of(job))), None)

    def is_ours(self, worker: Worker, dependency: Dependency, obj: Json) -> bool:
        """Whether this manager sent it. One without a manager's mark needs other proof."""
        if not self.rules.has_our_origin(obj):
            return False
        mark = annotations_of(obj).get(names.MANAGER_UID)
        source = self.manager.dependencies[dependency.kind].cache.get(dependency.key)
        if (mark and mark == self.manager.uid) or (source and was_made_from(obj, source)):
            return True
        return not mark and self._has_unmarked_copy_naming(worker.name, dependency)

    def jobs_wanting(self, cluster: str, dependency: Dependency) -> Iterator[Json]:
        """The manager's jobs that run there, and ask for it."""
        for adapter, copies in self._copies_on(cluster).items():
            jobs = self.manager.jobs[adapter.resource].cache
            for key in self._wanted[adapter].keys_with(dependency):
                if key in copies.keys_with(dependency) and self._is_claimed(cluster, jobs[key]):
                    yield jobs[key]

    def is_wanted(self, cluster: str, dependency: Dependency) -> bool:
        return any(self.jobs_wanting(cluster, dependency))

    def may_be_in_use(self, worker: Worker, dependency: Dependency) -> bool:
        """A claim counts too: its copy may be on its way, or of a kind that we may not watch."""
        has_full_view = self.manager.workloads.healthy and all(
            copies.is_synced or copies.is_forbidden for copies in worker.copies.values()
        )
        return (
            not has_full_view
            or (worker.name, dependency) in self._claimed
            or any(
                not self._has_ended(worker.copies[adapter.resource].cache[key])
                for adapter, copies in self._copies_on(worker.name).items()
                for key in copies.keys_with(dependency)
            )
        )

    def _has_ended(self, copy: Json) -> bool:
        """For a kind whose adapter cannot tell, the Workload does."""
        key, stamp = workload_of_copy(copy), Stamp.on(copy)
        found = self.manager.workloads.cache.get(key) if key else None
        if not (found and stamp and stamp.workload_uid == uid_of(found)):
            return False
        finish = Workload(found).finish
        return finish is not None and finish.get("reason") in _ENDS

    def _is_claimed(self, cluster: str, job: Json) -> bool:
        return _ClaimedJob(cluster, ObjectKey.of(job), uid_of(job)) in self._claimed_jobs

    def _has_unmarked_copy_naming(self, cluster: str, dependency: Dependency) -> bool:
        """A copy of one of our jobs, from before managers marked what they send."""
        for adapter, copies in self._unmarked_copies.get(cluster, {}).items():
            for copy in copies[dependency]:
                job = self.manager.jobs[adapter.resource].cache.get(ObjectKey.of(copy))
                if job and (stamp := Stamp.on(copy)) and stamp.job_uid == uid_of(job):
                    return True
        return False

    def _is_named_by_a_copy(self, cluster: str, dependency: Dependency) -> bool:
        return any(dependency in index for index in self._copies_on(cluster).values())

    def _copies_on(self, cluster: str) -> dict[JobAdapter, Index[Dependency]]:
        return self._copies.get(cluster, {})

    def _follow(self, cluster: str) -> None:
        worker = self.fleet.workers.get(cluster)
        if not worker:
            self._copies.pop(cluster, None)
            self._unmarked_copies.pop(cluster, None)
        elif worker.dependencies and cluster not in self._copies:
            self._copies[cluster] = self._index(worker, self._used_by)
            self._unmarked_copies[cluster] = self._index(worker, self._named_by_unmarked)
            for kind, informer in worker.dependencies.items():
                informer.cache.changed.connect(partial(self._on_sent, cluster, kind))

    def _index(
        self, worker: Worker, values_of: Callable[[JobAdapter, Json], list[Dependency]]
    ) -> dict[JobAdapter, Index[Dependency]]:
        indexes = {
            adapter: Index(worker.copies[adapter.resource].cache, partial(values_of, adapter))
            for adapter in self._adapters
        }
        for index in indexes.values():
            index.changed.connect(partial(self.changed.emit, worker.name))
        return indexes

    def _used_by(self, adapter: JobAdapter, copy: Json) -> list[Dependency]:
        """A finished copy starts no more Pods, and another manager sends what its own need."""
        uid = self.manager.uid
        if uid and annotations_of(copy).get(names.MANAGER_UID, uid) != uid:
            return []
        named = self.rules.named_by_job(adapter, copy)
        return [] if named and adapter.outcome(copy) else named

    def _named_by_unmarked(self, adapter: JobAdapter, copy: Json) -> list[Dependency]:
        return (
            []
            if names.MANAGER_UID in annotations_of(copy)
            else self.rules.named_by_job(adapter, copy)
        )

    def _refusals_of(self, adapter: JobAdapter, job: Json) -> list[str]:
        refusal = self.rules.refusal(adapter, job)
        return [refusal] if refusal else []

    def _announce_copy(self, cluster: str, key: ObjectKey) -> None:
        """The manager may just have claimed the job of a copy that is there already."""
        for index in self._copies_on(cluster).values():
            for dependency in index.values_for(key):
                self.changed.emit(cluster, dependency)

    def _on_job(self, adapter: JobAdapter, old: Json | None, new: Json | None) -> None:
        if not (old and new) or _requests_of(old) == _requests_of(new):
            return
        for cluster in self._copies:
            self._announce_copy(cluster, ObjectKey.of(new))
        if any(self._is_claimed(cluster, new) for cluster in self.fleet.workers):
            self.annotated.emit(adapter, new)

    def _on_namespace(self, old: Json | None, new: Json | None) -> None:
        """Its annotation says whether its jobs want their accounts."""
        if bool(old and opts_in(old)) == bool(new and opts_in(new)):
            return
        namespace = ObjectKey.of(new or old or {}).name
        for adapter, wanted in self._wanted.items():
            jobs = self.manager.jobs[adapter.resource].cache
            for key in [key for key in jobs if key.namespace == namespace]:
                wanted.update(key, jobs[key])
                for cluster in self._copies:
                    self._announce_copy(cluster, key)

    def _on_sent(self, cluster: str, kind: Resource, old: Json | None, new: Json | None) -> None:
        self.changed.emit(cluster, Dependency(kind, ObjectKey.of(new or old or {})))

    def _on_source(self, kind: Resource, old: Json | None, new: Json | None) -> None:
        dependency = Dependency(kind, ObjectKey.of(new or old or {}))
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


def _requests_of(job: Json) -> list[str | None]:
    return [annotations_of(job).get(key) for key in (names.PROPAGATE, names.USE_EXISTING)]


def _claimed_jobs(found: Json) -> Iterator[_ClaimedJob]:
    workload = Workload(found)
    if cluster := _claimed_cluster(workload):
        for owner in owners_of(found):
            yield _ClaimedJob(
                cluster, ObjectKey(workload.key.namespace, owner["name"]), owner["uid"]
            )


def _claimed_cluster(workload: Workload) -> str | None:
    """A finished Workload keeps its claim, but no longer uses anything."""
    try:
        claim = Claim.on(workload)
    except BadClaim:
        return None  # the Workload controller reports it
    return claim.cluster if claim and claim.stands and not workload.finish else None
