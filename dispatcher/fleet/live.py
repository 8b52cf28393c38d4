"""Reads a running fleet once into schedulers, so that a tool can ask what placement would do.

It uses the dispatcher's own caches and credentials, and only reads.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product

import anyio

from dispatcher.fleet.feed import SchedulerFeed, request_for
from dispatcher.fleet.fleet import build_fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import symptom_of
from dispatcher.fleet.presence import look_up_all
from dispatcher.fleet.routes import Route, Routes
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import annotations_of, uid_of
from dispatcher.kube.needs import Need, Presence
from dispatcher.kube.resources import PRIORITY_CLASSES, Json, ObjectKey, Resource
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Request, Scheduler
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

WAIT_FOR_WORKERS_SECONDS = 5

_REMEDIES: dict[type[KubeError], str] = {
    Forbidden: "Use an identity that may read what the dispatcher reads",
    NotFound: "Check that the kubeconfig leads to the manager, with Kueue v0.19 or later",
}


class LiveFleet:
    """Its caches do not change once it has been `read`."""

    def __init__(
        self, configuration: Configuration, adapters: AdapterRegistry, client: Client
    ) -> None:
        self.manager = ManagerCluster(client, configuration, adapters, watches_dependencies=True)
        self.routes = Routes(self.manager, configuration)
        self.priority_classes: list[Json] = []
        """Kubernetes' and Kueue's, as far as the user may list them."""
        self.unreachable: dict[str, str] = {}
        """The workers that could not be read, and why."""
        self._adapters = adapters
        self._needs_on: dict[str, dict[Need, Presence]] = {}
        self._fleet = build_fleet(self.manager, configuration)

    @classmethod
    async def read(
        cls,
        rest_config: RestConfig,
        configuration: Configuration,
        adapters: AdapterRegistry,
        schedulers: Sequence[Scheduler],
    ) -> "LiveFleet":
        """Every scheduler gets the same view. Their clocks start at 0."""
        async with Client(rest_config) as client:
            fleet = cls(configuration, adapters, client)
            await fleet._read_manager()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(fleet._fleet.run)
                with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
                    await fleet._fleet.wait_until_settled()
                fleet._feed(schedulers)
                tasks.cancel_scope.cancel()
        return fleet

    def request_of(self, workload: Workload, job: Json | None) -> Request:
        """For a Workload that the manager has."""
        routes = (self.routes.of(check.name) for check in workload.checks)
        route = next(filter(None, routes), Route())
        adapter = self._adapters.find(job["apiVersion"], job["kind"]) if job else None
        members = [job] if job and adapter else []
        excluded = self.routes.closed_to(workload.key.namespace, route)
        return request_for(self.manager, workload, route, adapter, members, excluded=excluded)

    async def look_up_needs(
        self, requests: Iterable[Request], schedulers: Sequence[Scheduler]
    ) -> None:
        """Tells the schedulers which of the workers that are open to each job have its needs."""
        wanted: dict[str, list[Need]] = {}
        for request in requests:
            for cluster in request.clusters if request.job.needs else ():
                if cluster not in request.excluded and cluster not in self.unreachable:
                    wanted.setdefault(cluster, []).extend(request.job.needs)
        await all_of(self._look_up_on(*each) for each in wanted.items())
        for cluster, needs in wanted.items():
            for scheduler, need in product(schedulers, needs):
                presence = self._needs_on[cluster].get(need, Presence.UNKNOWN)
                scheduler.snapshot.needs.put(cluster, need, presence)

    async def _look_up_on(self, cluster: str, needs: Sequence[Need]) -> None:
        worker, known = self._fleet.workers.get(cluster), self._needs_on.setdefault(cluster, {})
        if worker and worker.last_rest_config:
            async with Client(worker.last_rest_config) as client:
                await look_up_all(needs, client, known)

    async def _read_manager(self) -> None:
        manager = self.manager
        required = [manager.local_queues, manager.cluster_queues, *manager.required]
        optional = [*manager.jobs.values(), manager.flavors, *manager.dependencies.values()]
        for informer in dict.fromkeys([*required, *optional]):
            informer.cache.begin_listing()
            with self._explaining(informer.resource, required=informer in required):
                listing = await manager.client.list(informer.resource, informer.scope)
                informer.cache.finish_listing(*listing)
                informer.healthy = True
        for kind in (PRIORITY_CLASSES, api.WORKLOAD_PRIORITY_CLASSES):
            with self._explaining(kind, required=False):
                self.priority_classes += (await manager.client.list(kind)).items

    @contextmanager
    def _explaining(self, kind: Resource, *, required: bool) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            if required or not isinstance(error, Forbidden | NotFound):
                remedy = _REMEDIES.get(type(error), "Check the kubeconfig")
                server = self.manager.client.server
                raise ConfigurationError(
                    f"cannot list {kind} on the manager, {server}: {error}. {remedy}"
                ) from None

    def _feed(self, schedulers: Sequence[Scheduler]) -> None:
        for name, worker in self._fleet.workers.items():
            if not (worker.is_connected and worker.is_settled):
                cause = worker.problem or f"no answer within {WAIT_FOR_WORKERS_SECONDS}s"
                symptom = symptom_of(worker.problem.reason) if worker.problem else ""
                self.unreachable[name] = f"{symptom or 'unreachable'}: {cause}"
        grouped = list(self._running_grouped_jobs())
        for scheduler in schedulers:
            with SchedulerFeed(self.manager, self._fleet, self._adapters, scheduler).connected():
                for workload, cluster, annotations in grouped:
                    scheduler.bound(workload, cluster, annotations, 0.0)

    def _running_grouped_jobs(self) -> Iterator[tuple[ObjectKey, str, Mapping[str, str]]]:
        """Each one's Workload, worker and annotations. The rest of its group must follow it."""
        jobs = (job for informer in self.manager.jobs.values() for job in informer.cache.values())
        grouped = {uid_of(job): job for job in jobs if names.GROUP in annotations_of(job)}
        for workload in map(Workload, self.manager.workloads.cache.values() if grouped else ()):
            job = next((grouped[each.uid] for each in workload.owners if each.uid in grouped), None)
            if job and workload.cluster_name and not workload.finish:
                yield workload.key, workload.cluster_name, annotations_of(job)
