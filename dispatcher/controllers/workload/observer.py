"""Builds a Workload's `ObservedState` from the caches, and maps changes to Workloads."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator

import anyio

from dispatcher.controllers.dependencies.index import DependencyIndex
from dispatcher.controllers.workload.decision.job_status import show_inactive
from dispatcher.controllers.workload.decision.precedence import (
    is_controlled_by,
    siblings_among,
    why_not_its_workload,
)
from dispatcher.controllers.workload.decision.slices import has_quota_of
from dispatcher.controllers.workload.decision.state import (
    Copy,
    ForeignJob,
    KindPause,
    ManagerJob,
    ObservedState,
    Policy,
    Remote,
)
from dispatcher.controllers.workload.late_creates import LateCreates
from dispatcher.controllers.workload.operators import OperatorWatch
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Route, Routes
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.adapter import AdapterRegistry, Autoscaler, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.cache import Index
from dispatcher.kube.meta import annotations_of, labels_of, owners_of, uid_of
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.flavors import charged_node_labels
from dispatcher.kueue.mirroring import Stamp, workload_of_copy
from dispatcher.kueue.podsets import added_by_kueue
from dispatcher.kueue.records import BadClaim, Claim, pods_of
from dispatcher.kueue.workload import Check, Owner, Shape, Workload
from dispatcher.placement import Proposal

ProposalSource = Callable[[Workload], Proposal | None]

_NOWHERE_YET = ""


class Observer:
    """It lives as long as the caches do, so that a standby's indexes are warm too."""

    def __init__(
        self,
        manager: ManagerCluster,
        fleet: Fleet,
        routes: Routes,
        adapters: AdapterRegistry,
        policy: Policy,
        dependencies: DependencyIndex | None = None,
        clock: Callable[[], float] = anyio.current_time,
    ) -> None:
        self.manager = manager
        self.fleet = fleet
        self.routes = routes
        self.adapters = adapters
        self.late_creates = LateCreates()
        self.policy = policy
        self._operators = OperatorWatch.for_each(adapters, manager)
        self._dependencies = dependencies
        self._clock = clock
        self._by_owner = Index(manager.workloads.cache, _owner_uids)
        self._by_cluster = Index(manager.workloads.cache, _clusters_that_matter)
        self._jobs_by_uid = {
            adapter: Index(manager.jobs[adapter.resource].cache, lambda job: [uid_of(job)])
            for adapter in adapters
        }
        self._grouped_jobs = [Index(jobs.cache, _uid_if_grouped) for jobs in manager.jobs.values()]

    def unplaced_workloads(self) -> Collection[ObjectKey]:
        """Those that hold quota, and have no worker."""
        return self._by_cluster.keys_with(_NOWHERE_YET)

    def workloads_with_workers(self) -> set[ObjectKey]:
        """Those that name one, and have not finished."""
        index = self._by_cluster
        return {key for name in index if name != _NOWHERE_YET for key in index.keys_with(name)}

    def grouped_workloads(self) -> list[ObjectKey]:
        uids = (uid for index in self._grouped_jobs for uid in index)
        return [key for uid in uids for key in self._by_owner.keys_with(uid)]

    def workloads_of(self, job: Json) -> list[ObjectKey]:
        return sorted(self._by_owner.keys_with(uid_of(job)))

    def jobs_without_workload(self) -> list[str]:
        """Their UIDs."""
        uids = (uid for index in self._jobs_by_uid.values() for uid in index)
        return [uid for uid in uids if uid not in self._by_owner]

    def active_job_without_workload(self, uid: str) -> ManagerJob | None:
        """If that is a queued job which only a dispatcher can have given its status."""
        for adapter, jobs in () if uid in self._by_owner else self._jobs_by_uid.items():
            for found in jobs[uid] if adapter.controls_workload else ():
                job = ManagerJob(adapter, (found,))
                is_held = not job.why_not_held(self.policy.controller_names)
                if api.QUEUE_NAME in labels_of(found) and is_held and show_inactive(job):
                    return job
        return None

    def concerned_by(self, changed: Json) -> list[ObjectKey]:
        """The Workload, and the job's other Workloads that depend on it."""
        workload = Workload(changed)
        owner = workload.owner if workload.leads_siblings else None
        return [workload.key, *sorted(self._by_owner.keys_with(owner.uid) if owner else ())]

    def workloads_on(self, cluster: str) -> list[ObjectKey]:
        worker = self.fleet.workers.get(cluster)
        return [*self._by_cluster.keys_with(cluster), *(worker.workloads() if worker else ())]

    def first_worker_of(self, key: ObjectKey) -> str:
        """Of those that the Workload names, if any. This does not unpack it."""
        return next(iter(self._by_cluster.values_for(key)), _NOWHERE_YET)

    def size_of(self, key: ObjectKey) -> int:
        """The bytes of JSON in the Workload and its job. This unpacks neither."""
        return self.manager.workloads.cache.size_of(key) + sum(
            self.manager.jobs[adapter.resource].cache.size_of(job)
            for uid in self._by_owner.values_for(key)
            for adapter, index in self._jobs_by_uid.items()
            for job in index.keys_with(uid)
        )

    def observe(
        self, key: ObjectKey, retries: RetryState, proposal_for: ProposalSource
    ) -> ObservedState:
        now = self._clock()
        found = self.manager.workloads.cache.get(key)
        workload = Workload(found) if found else None
        owners = workload.owners if workload else []
        adapter = self.adapters.find(owners[0].api_version, owners[0].kind) if owners else None
        job = self._job_of(workload, owners, adapter) if workload else self._job_behind(key)
        if job and isinstance(job.adapter, PodSetsAdapter):
            job.has_lost_hold = job.why_not_held(self.policy.controller_names) is not None
        others = self._other_workloads(key, job) if job else []
        foreign_job = None
        if workload and job and (reason := why_not_its_workload(workload, job, others)):
            foreign_job, job = ForeignJob(reason, is_controlled_by(job, workload)), None
        has_siblings = not workload or workload.follows_siblings
        siblings = siblings_among(others, job) if job and has_siblings else []
        check, route = self._check_and_route(workload)
        flavors = self.manager.flavors.cache
        is_pod = job is not None and job.adapter.resource.kind == PODS.kind
        remotes, fences = self._remotes(key, workload, siblings, job), self.manager.fences
        closed = self.routes.closed_to(key.namespace, route) | fences.closed(key.namespace, remotes)
        return ObservedState(
            key=key,
            now=now,
            unix_time=time.time(),
            policy=self.policy,
            workload=workload,
            saw_deletion=retries.saw_deletion,
            siblings=siblings,
            check=check,
            has_adapter=adapter is not None,
            job=job,
            foreign_job=foreign_job,
            unlisted_kinds=self.manager.unlisted,
            remotes=remotes,
            fleet_is_settled=self.fleet.is_settled,
            given_up=retries.given_up,
            candidates=route.clusters,
            excluded=retries.backing_off(now) | closed,
            outside_fence=fences.outside(key.namespace, remotes),
            fence_problem=fences.problem(key.namespace, route.clusters),
            fence_unknown=fences.why_unknown(key.namespace),
            namespace_refusal=self.routes.namespace_refusal(key.namespace),
            job_refusal=self._job_refusal(job) if job else None,
            kind_pause=self._kind_pause(job, workload) if job and workload else None,
            node_labels=charged_node_labels(workload, flavors) if workload else {},
            kueues_tolerations=added_by_kueue(workload, flavors) if workload and is_pod else None,
            proposal=proposal_for(workload) if workload else None,
            quiet_until=retries.quiet_until,
        )

    def observe_without_workload(self, job: ManagerJob, route: Route) -> ObservedState:
        """It has a remote for each worker that the job could have gone to."""
        kind, remotes = job.adapter.resource, {}
        for cluster in route.clusters:
            if worker := self.fleet.workers.get(cluster):
                copy = worker.copies[kind].cache.get(job.key)
                is_ours = copy and self.fleet.is_ours(copy, cluster)
                copies = (Copy(kind, copy),) if copy and is_ours else ()
                remotes[cluster] = Remote(cluster, None, copies, self.fleet.outage(cluster, kind))
        return ObservedState(
            key=job.key,
            now=self._clock(),
            policy=self.policy,
            workload=None,
            job=job,
            remotes=remotes,
            fleet_is_settled=self.fleet.is_settled,
            has_alternative=any(remote.is_reachable for remote in remotes.values()),
        )

    def _kind_pause(self, job: ManagerJob, workload: Workload) -> KindPause | None:
        watch = None if workload.cluster_name else self._operators.get(job.adapter)
        return watch.pause_of(job.key, self._clock()) if watch else None

    def _job_refusal(self, job: ManagerJob) -> str | None:
        unreadable = self.manager.jobs[job.adapter.resource].cache.unreadable
        for member in job.members:
            if field := unreadable.get(ObjectKey.of(member)):
                return f"The job cannot be copied, since {field} is nested too deeply to be read"
            if self._dependencies and (refusal := self._dependencies.refusal(job.adapter, member)):
                return refusal
        autoscaler = job.adapter.autoscaler
        is_unwatched = autoscaler and autoscaler.target not in self.manager.jobs
        if autoscaler and is_unwatched and autoscaler.is_enabled(job.json):
            kind = autoscaler.target.kind
            return f"Its autoscaler resizes a {kind}, so enable the adapter for that kind too"
        return None

    def _check_and_route(self, workload: Workload | None) -> tuple[Check | None, Route]:
        for check in workload.checks if workload else ():
            if route := self.routes.of(check.name):
                return check, route
        return None, Route()

    def _job_of(
        self, workload: Workload, owners: list[Owner], adapter: JobAdapter | None
    ) -> ManagerJob | None:
        if not adapter:
            return None
        jobs, namespace = self.manager.jobs[adapter.resource].cache, workload.key.namespace
        members = tuple(
            job
            for owner in owners
            if (job := jobs.get(ObjectKey(namespace, owner.name))) and uid_of(job) == owner.uid
        )
        return ManagerJob(adapter, members, workload.shape) if members else None

    def _job_behind(self, key: ObjectKey) -> ManagerJob | None:
        """Once its Workload is gone, only the stamps on what the workers hold lead to a job."""
        remotes = (self._remote(key, cluster) for cluster in self.fleet.index.holders(key))
        stamps = (Stamp.on(obj) for remote in remotes for obj in remote.objects)
        uids = sorted({stamp.job_uid for stamp in stamps if stamp})
        for adapter in self.adapters if uids else ():
            found = (job for uid in uids for job in self._jobs_by_uid[adapter][uid])
            if members := tuple(j for j in found if ObjectKey.of(j).namespace == key.namespace):
                shape = Shape.POD_GROUP if len(members) > 1 else Shape.SINGLE
                return ManagerJob(adapter, members, shape)
        return None

    def _other_workloads(self, key: ObjectKey, job: ManagerJob) -> list[Workload]:
        keys = {k for member in job.members for k in self._by_owner.keys_with(uid_of(member))}
        cache = self.manager.workloads.cache
        return [
            Workload(cache[k]) for k in sorted(keys) if k != key and k.namespace == key.namespace
        ]

    def _remotes(
        self,
        key: ObjectKey,
        workload: Workload | None,
        siblings: list[Workload],
        job: ManagerJob | None,
    ) -> dict[str, Remote]:
        slices = [each for each in (workload, *siblings) if each and each.shape is Shape.ELASTIC]
        clusters = {*(_named_clusters(workload) if workload else ())}
        for each in {key, *(each.key for each in slices)}:
            clusters.update(self.fleet.index.holders(each))
        now = self._clock()
        clusters.update(self.late_creates.ours(key, now))
        remotes = {c: self._remote(key, c, job, slices) for c in sorted(clusters)}
        if job and isinstance(job.adapter, PodSetsAdapter):
            for remote in remotes.values():
                self._add_queueing_facts(key, remote)
                if job.starts_at_once and not (job.outcome or remote.copies):
                    remote.late_create_until = self.late_creates.until(key, workload, remote, now)
        if workload and workload.finish:
            for remote in remotes.values():
                remote.has_unrecorded_failure = self._has_unrecorded_failure(workload, remote)
        return remotes

    def _add_queueing_facts(self, key: ObjectKey, remote: Remote) -> None:
        if worker := self.fleet.workers.get(remote.cluster):
            remote.flavors = worker.capacity[api.RESOURCE_FLAVORS].cache
            queues = worker.capacity[api.LOCAL_QUEUES].cache
            remote.has_default_queue = key._replace(name=api.DEFAULT_QUEUE) in queues

    def _has_unrecorded_failure(self, workload: Workload, remote: Remote) -> bool:
        record, pods = pods_of(workload), self.fleet.pods
        if not workload.may_have_failed_pods or (record and record.is_final):
            return False
        states = (pod.state for pod in pods.of_workload(remote.cluster, workload.key))
        return pods.is_loading(remote.cluster) or any(state.trouble for state in states)

    def _remote(
        self,
        key: ObjectKey,
        cluster: str,
        job: ManagerJob | None = None,
        slices: Collection[Workload] = (),
    ) -> Remote:
        kind = job.adapter.resource if job else None
        outage = self.fleet.outage(cluster, kind)
        worker = self.fleet.workers.get(cluster)
        if not worker:
            return Remote(cluster, outage=outage)
        found = worker.copies_for(key)
        if job and kind in worker.copies and slices:  # whichever slice its copy names
            copy = worker.copies[job.adapter.resource].cache.get(job.key)
            found = [(job.adapter.resource, copy)] if copy else []
        copies = tuple(Copy(*each) for each in found if self.fleet.is_ours(each[1], cluster))
        is_leaving = self.fleet.is_leaving(cluster)
        remote = Remote(cluster, self._mirror(worker, key), copies, outage, is_leaving=is_leaving)
        if job and copies and slices:
            copy = copies[0].json
            remote.former_mirror = self._former_mirror(worker, key, copy, slices)
            if (autoscaler := job.adapter.autoscaler) and autoscaler.is_enabled(copy):
                remote.scale_target = _scale_target(worker, autoscaler, copy)
                remote.scale_target_outage = self.fleet.outage(cluster, autoscaler.target)
        return remote

    def _former_mirror(
        self, worker: Worker, key: ObjectKey, copy: Json, slices: Iterable[Workload]
    ) -> Workload | None:
        in_use = workload_of_copy(copy)
        if not (in_use and in_use != key and (named := self._mirror(worker, in_use))):
            return None
        others = (self._mirror(worker, each.key) for each in slices if each.key != key)
        return next((each for each in others if each and has_quota_of(named, each)), named)

    def _mirror(self, worker: Worker, key: ObjectKey) -> Workload | None:
        found = worker.mirrors.cache.get(key)
        return Workload(found) if found and self.fleet.is_ours(found, worker.name) else None


def _scale_target(worker: Worker, autoscaler: Autoscaler, copy: Json) -> Json | None:
    targets, name = worker.copies.get(autoscaler.target), autoscaler.target_name(copy)
    namespace = ObjectKey.of(copy).namespace
    target = targets.cache.get(ObjectKey(namespace, name)) if targets and name else None
    return target if target and uid_of(copy) in (uid_of(target), *_owner_uids(target)) else None


def _named_clusters(workload: Workload) -> Iterator[str]:
    yield from workload.nominations
    if workload.cluster_name:
        yield workload.cluster_name
    try:
        if claim := Claim.on(workload):
            yield claim.cluster
    except BadClaim:
        return  # the decision reports it


def _clusters_that_matter(found: Json) -> Iterable[str]:
    workload = Workload(found)
    if workload.finish:
        return ()
    is_unplaced = workload.has_quota and not workload.cluster_name
    return (*_named_clusters(workload), _NOWHERE_YET) if is_unplaced else _named_clusters(workload)


def _uid_if_grouped(job: Json) -> list[str]:
    return [uid_of(job)] if names.GROUP in annotations_of(job) else []


def _owner_uids(obj: Json) -> list[str]:
    return [owner["uid"] for owner in owners_of(obj)]
