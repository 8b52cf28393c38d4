"""Gathers a Workload's `Situation` from the caches, and knows whom a change concerns."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import anyio

from dispatcher.controllers.manager import Manager
from dispatcher.controllers.routes import Route, Routes
from dispatcher.controllers.workload.decision.situation import (
    Copy,
    Job,
    Policy,
    Proposal,
    Remote,
    Situation,
)
from dispatcher.controllers.workload.notes import Notes
from dispatcher.fleet.fleet import Fleet
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.registry import Registry
from dispatcher.kube.cache import Index
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kueue.claim import BadClaim, Claim
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Check, Workload

ProposalSource = Callable[[Workload], Proposal | None]


class Observer:
    """It lives as long as the caches do, so that a standby's indexes are warm too."""

    def __init__(
        self, manager: Manager, fleet: Fleet, routes: Routes, adapters: Registry, policy: Policy
    ) -> None:
        self.manager = manager
        self.fleet = fleet
        self.routes = routes
        self.adapters = adapters
        self._policy = policy
        self._by_owner = Index(manager.workloads.cache, _owner_uids)
        self._by_cluster = Index(manager.workloads.cache, _clusters_that_matter)
        self._claim_templates = Index(
            manager.claim_templates.cache, lambda t: [Key.of(t).namespace]
        )
        self._jobs_by_uid = {
            adapter: Index(manager.jobs[adapter.resource].cache, lambda job: [uid_of(job)])
            for adapter in adapters
        }

    def workloads_of(self, job: Json) -> list[Key]:
        return [Key.of(workload) for workload in self._by_owner[uid_of(job)]]

    def workloads_on(self, cluster: str) -> list[Key]:
        return [*map(Key.of, self._by_cluster[cluster]), *self.fleet.holdings.workloads(cluster)]

    def claim_templates_in(self, namespace: str) -> list[Json]:
        return self._claim_templates[namespace]

    def observe(self, key: Key, notes: Notes, proposal_for: ProposalSource) -> Situation:
        now = anyio.current_time()
        found = self.manager.workloads.cache.get(key)
        workload = Workload(found) if found else None
        owner = workload.owner if workload else None
        adapter = self.adapters.find(owner.api_version, owner.kind) if owner else None
        clusters = {
            *self.fleet.holdings.holders(key),
            *(_named_clusters(workload) if workload else ()),
        }
        remotes = {cluster: self._remote(key, cluster, adapter) for cluster in sorted(clusters)}
        check, route = self._check_and_route(workload)
        job_uids = [owner.uid] if owner else [] if workload else _stamped_job_uids(remotes.values())
        return Situation(
            key=key,
            now=now,
            policy=self._policy,
            workload=workload,
            check=check,
            has_adapter=adapter is not None,
            job=self._job(key.namespace, job_uids),
            remotes=remotes,
            fleet_is_settled=self.fleet.is_settled,
            candidates=route.clusters,
            excluded=notes.shunned(now) | self.routes.closed_to(key.namespace, route),
            namespace_refusal=self.routes.namespace_refusal(key.namespace),
            proposal=proposal_for(workload) if workload else None,
            quiet_until=notes.quiet_until,
        )

    def _check_and_route(self, workload: Workload | None) -> tuple[Check | None, Route]:
        for check in workload.checks if workload else ():
            if route := self.routes.of(check.name):
                return check, route
        return None, Route()

    def _job(self, namespace: str, uids: Iterable[str]) -> Job | None:
        for uid in uids:
            for adapter, jobs in self._jobs_by_uid.items():
                for job in jobs[uid]:
                    if Key.of(job).namespace == namespace:
                        return Job(job, adapter)
        return None

    def _remote(self, key: Key, cluster: str, adapter: JobAdapter | None) -> Remote:
        kind: Resource | None = adapter.resource if adapter else None
        unreachable_since = self.fleet.unreachable_since(cluster, kind)
        worker = self.fleet.workers.get(cluster)
        if not worker:
            return Remote(cluster, unreachable_since=unreachable_since)
        found = worker.mirrors.cache.get(key)
        mirror = Workload(found) if found and self.fleet.is_ours(found, cluster) else None
        copies = (Copy(*each) for each in worker.copies_for(key))
        copy = next((each for each in copies if self.fleet.is_ours(each.json, cluster)), None)
        return Remote(cluster, mirror, copy, unreachable_since)


def _named_clusters(workload: Workload) -> Iterator[str]:
    yield from workload.nominations
    if workload.cluster_name:
        yield workload.cluster_name
    with suppress(BadClaim):  # the decision reports it
        if claim := Claim.on(workload):
            yield claim.cluster


def _clusters_that_matter(found: Json) -> Iterable[str]:
    workload = Workload(found)
    return () if workload.finish else _named_clusters(workload)


def _owner_uids(workload: Json) -> list[str]:
    return [owner["uid"] for owner in workload["metadata"].get("ownerReferences") or ()]


def _stamped_job_uids(remotes: Iterable[Remote]) -> list[str]:
    stamps = (Stamp.on(obj) for remote in remotes for obj in remote.objects)
    return [stamp.job_uid for stamp in stamps if stamp]
