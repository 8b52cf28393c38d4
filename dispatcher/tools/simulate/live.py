"""A fleet that is read through its manager, with the dispatcher's own caches and credentials."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import anyio

from dispatcher.app.controllers import fleet_behind
from dispatcher.controllers.workload.decision.state import Policy
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.placer import request_for
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.feed import FleetFeed
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Route, Routes
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import PRIORITY_CLASSES, Json, ObjectKey, Resource
from dispatcher.kueue import api, names
from dispatcher.kueue.checks import check_names_of
from dispatcher.kueue.queues import LocalQueue, QuotaSpec
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Job, Request, Scheduler
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.simulate.trial import NOW

WAIT_FOR_WORKERS_SECONDS = 5

_REMEDIES: dict[type[KubeError], str] = {
    Forbidden: "Use an identity that may read what the dispatcher reads",
    NotFound: "Check that the kubeconfig leads to the manager, with Kueue v0.19 or later",
}


class LiveFleet:
    """It only lists and watches. Once it has been `read`, nothing in it changes."""

    def __init__(
        self, configuration: Configuration, adapters: AdapterRegistry, client: Client
    ) -> None:
        self.referable: list[Json] = []
        """The manager's priority classes and claim templates."""
        self._configuration = configuration
        self._queues: dict[Resource, dict[ObjectKey, Json]] = {}
        self._unreachable: dict[str, str] = {}
        self._manager = manager = ManagerCluster(client, configuration, adapters)
        self._fleet = fleet_behind(manager, configuration)
        self._routes = Routes(manager, configuration)
        policy = Policy(configuration.effective_origin, (), configuration.worker_lost_timeout)
        self._observer = Observer(manager, self._fleet, self._routes, adapters, policy)

    @classmethod
    async def read(
        cls,
        rest_config: RestConfig,
        configuration: Configuration,
        adapters: AdapterRegistry,
        schedulers: Sequence[Scheduler],
    ) -> "LiveFleet":
        """Tells all the schedulers of one and the same moment."""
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

    def request_for(self, job: Job, note: Callable[[str], None]) -> Request | str:
        """A string says why the job would never reach placement."""
        local_queue = self._queues[api.LOCAL_QUEUES].get(job.queue_key)
        if not local_queue:
            return f"the manager has no LocalQueue {job.queue_key}; check label {api.QUEUE_NAME}"
        name = LocalQueue.from_json(local_queue).cluster_queue
        cluster_queue = self._queues[api.CLUSTER_QUEUES].get(ObjectKey("", name))
        if not cluster_queue:
            return f"the manager has no ClusterQueue {name}"
        route = self._route_from(cluster_queue)
        if not route:
            controller = self._configuration.controller_name
            return f"ClusterQueue {name} has no AdmissionCheck with controllerName {controller}"
        if refusal := route.problem or self._routes.namespace_refusal(job.namespace):
            return refusal
        metered = frozenset(resource for _, resource in QuotaSpec.from_json(cluster_queue).limits)
        for resource in () if job.problem else sorted(job.requests.keys() - metered):
            note(
                f"the manager's ClusterQueue {name} has no quota for {resource}; a job that asks "
                "for it is dispatched only if Kueue is set to ignore or transform it"
            )
        return Request(
            job=replace(job, metered=metered),
            clusters=route.clusters,
            profile=route.profile,
            excluded=self._unreachable | self._routes.closed_to(job.namespace, route),
        )

    def request_of(self, workload: ObjectKey) -> Request | None:
        """For a Workload that the manager has, unless it is gone."""
        situation = self._observer.observe(workload, RetryState(), lambda _: None)
        return request_for(self._observer, situation) if situation.workload else None

    def _route_from(self, cluster_queue: Json) -> Route | None:
        return next(filter(None, map(self._routes.of, check_names_of(cluster_queue))), None)

    async def _read_manager(self) -> None:
        manager = self._manager
        for kind in (api.LOCAL_QUEUES, api.CLUSTER_QUEUES):
            self._queues[kind] = {ObjectKey.of(each): each for each in await self._list(kind)}
        for kind in (PRIORITY_CLASSES, api.WORKLOAD_PRIORITY_CLASSES):
            self.referable += await self._list(kind, required=False)
        optional = [*manager.jobs.values(), manager.namespaces, manager.flavors]
        for informer in dict.fromkeys([*manager.required, *optional]):
            informer.cache.begin_listing()
            with self._explaining(informer.resource, required=informer in manager.required):
                listing = await manager.client.list(informer.resource, informer.scope)
                informer.cache.finish_listing(*listing)
        self.referable += manager.claim_templates.cache.values()

    async def _list(self, kind: Resource, *, required: bool = True) -> list[Json]:
        with self._explaining(kind, required=required):
            return (await self._manager.client.list(kind)).items
        return []

    @contextmanager
    def _explaining(self, kind: Resource, *, required: bool) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            if required or not isinstance(error, Forbidden | NotFound):
                remedy = _REMEDIES.get(type(error), "Check the kubeconfig, or use --fleet")
                server = self._manager.client.server
                raise ConfigurationError(
                    f"cannot list {kind} on the manager, {server}: {error}. {remedy}"
                ) from None

    def _feed(self, schedulers: Sequence[Scheduler]) -> None:
        for name, worker in self._fleet.workers.items():
            if not (worker.is_connected and worker.is_settled):
                cause = worker.problem or f"no answer within {WAIT_FOR_WORKERS_SECONDS}s"
                self._unreachable[name] = f"unreachable: {cause}"
        for scheduler in schedulers:
            with FleetFeed(self._observer, scheduler, on_fed=lambda: None).connected():
                self._tie_groups(scheduler)

    def _tie_groups(self, scheduler: Scheduler) -> None:
        """A group stays where one of its jobs already runs."""
        manager = self._manager
        jobs = (job for informer in manager.jobs.values() for job in informer.cache.values())
        for job in (job for job in jobs if names.GROUP in annotations_of(job)):
            for key in self._observer.workloads_of(job):
                workload = Workload(manager.workloads.cache[key])
                if workload.cluster_name and not workload.finish:
                    scheduler.bound(key, workload.cluster_name, annotations_of(job), NOW)
