"""Wires up the caches, which every replica keeps warm, and the controllers, which only one runs."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import nullcontext

import anyio
from anyio.abc import TaskStatus

from dispatcher.app.preflight import Need
from dispatcher.controllers.admission_check import AdmissionCheckController
from dispatcher.controllers.cluster import ClusterController
from dispatcher.controllers.dependencies import Dependencies
from dispatcher.controllers.dependencies.rules import Rules
from dispatcher.controllers.dependencies.usage import Usage
from dispatcher.controllers.descheduler import Descheduler, Memory
from dispatcher.controllers.garbage import collect_garbage
from dispatcher.controllers.manager import Manager
from dispatcher.controllers.monitoring.monitor import Monitor
from dispatcher.controllers.profiles import Profiles
from dispatcher.controllers.quota.controller import QuotaController
from dispatcher.controllers.routes import Routes
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.nomination import decide_nominations
from dispatcher.controllers.workload.decision.situation import Policy
from dispatcher.controllers.workload.observer import Observer
from dispatcher.estimator.client import Estimators
from dispatcher.fleet.access import Access
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.health_log import HealthLog
from dispatcher.jobs.registry import Registry
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.informer import Informer
from dispatcher.kube.lease import Election
from dispatcher.kube.resources import LEASES, SERVICES, Key
from dispatcher.kueue import api
from dispatcher.placement import DEVICE_CLASSES
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.metrics import Metrics

# Long enough that the first jobs get the best worker and not the first to answer, and short
# enough that one which never answers hardly matters.
WAIT_FOR_WORKERS_SECONDS = 2


class Dispatching:
    def __init__(
        self,
        configuration: Configuration,
        endpoint: Endpoint,
        client: Client,
        adapters: Registry,
        profiles: Profiles,
        metrics: Metrics,
    ) -> None:
        self._configuration = configuration
        self._endpoint = endpoint
        self._adapters = adapters
        self._profiles = profiles
        self._metrics = metrics
        self._mirrors = configuration.mode == "Mirror"
        job_kinds = [adapter.resource for adapter in adapters]
        facts = [api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS, api.COHORTS]
        rules = Rules(configuration)
        self._manager = manager = Manager(client, configuration, adapters, rules.kinds)
        self._fleet = Fleet(
            manager.clusters.cache,
            Access(configuration, manager.secrets.cache, manager.profiles.cache),
            job_kinds=job_kinds if self._mirrors else (),
            manager_jobs=manager.jobs,
            facts=[*facts, DEVICE_CLASSES] if configuration.placement.dra else facts,
            dependencies=dict.fromkeys(
                rules.kinds, Scope(labels=rules.selector, metadata_only=True)
            ),
        )
        self._fleet.worker_changed.connect(HealthLog(self._fleet).note)
        self._routes = Routes(manager, configuration)
        self._monitor = Monitor(metrics, manager, self._fleet, self._routes)
        policy = Policy(
            origin=configuration.effective_origin,
            controller_names={configuration.controller_name, api.MULTIKUEUE},
            worker_lost_timeout=configuration.worker_lost_timeout,
            retain_finished=configuration.retain_finished,
            collects_orphans=bool(configuration.gc_interval),
            orchestrates_preemption=self._mirrors and configuration.orchestrated_preemption,
        )
        self._observer = Observer(manager, self._fleet, self._routes, adapters, policy)
        self._usage = Usage(manager, self._fleet, adapters, rules)
        self._estimators: Estimators | None = None
        if configuration.estimator.enabled:
            services = Informer(SERVICES, Scope(configuration.estimator.service_namespace))
            manager.required.append(services)
            self._estimators = Estimators(configuration.estimator, services.cache)
            self._fleet.worker_changed.connect(self._forget_removed_worker)

    def needs(self) -> Iterator[Need]:
        manager, configuration = self._manager, self._configuration
        yield from map(Need.to_watch, manager.required)
        for kind in self._usage.rules.required_kinds:
            yield Need.to_watch(manager.dependencies[kind])
        written = [api.WORKLOADS]
        if self._mirrors:
            written += [api.ADMISSION_CHECKS, api.MULTIKUEUE_CLUSTERS]
        if manager.automates_quota:
            written.append(api.CLUSTER_QUEUES)
            yield Need(api.CLUSTER_QUEUES, ("patch",))
        yield from (Need(kind, ("patch",), "status") for kind in written)
        for adapter in self._adapters:
            yield Need.to_watch(manager.jobs[adapter.resource], adapter=adapter.name)
            if self._mirrors and adapter.reports_status:
                yield Need(adapter.resource, ("patch",), "status", adapter=adapter.name)
        if configuration.leader_election.leader_elect:
            verbs = ("get", "list", "watch", "create", "update")
            yield Need(LEASES, verbs, namespace=configuration.lease_namespace)

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        async with self._estimators or nullcontext(), anyio.create_task_group() as tasks:
            tasks.start_soon(self._manager.run)
            await self._manager.wait_until_synced()
            tasks.start_soon(self._fleet.run)
            with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
                await self._fleet.wait_until_settled()
            task_status.started()
            await self._lead()

    def _forget_removed_worker(self, cluster: str) -> None:
        if self._estimators and cluster not in self._fleet.workers:
            self._estimators.forget(cluster)

    async def _lead(self) -> None:
        configuration, settings = self._configuration, self._configuration.leader_election
        if not settings.leader_elect:
            await self._control()
            return
        on_request = self._metrics.count_manager_request
        async with Client(self._endpoint, on_request=on_request) as own_client:
            election = Election(
                own_client,
                Key(configuration.lease_namespace, configuration.lease_name),
                f"{socket.gethostname()}_{secrets.token_hex(4)}",
                lease_duration=settings.lease_duration,
                renew_deadline=settings.renew_deadline,
                retry_period=settings.retry_period,
            )
            await election.lead(self._control)

    async def _control(self) -> None:
        """One term as leader. Controllers start afresh, as all that matters is in the caches."""
        manager, fleet, configuration = self._manager, self._fleet, self._configuration
        dependencies, memory = Dependencies(self._usage), Memory(manager)
        workloads = WorkloadController(
            self._observer,
            self._profiles,
            decide if self._mirrors else decide_nominations,
            dependencies=dependencies,
            grow_only=not self._mirrors,
            estimators=self._estimators,
            moved_from=memory.moved_from,
        )
        clusters = ClusterController(manager, fleet, configuration.controller_name)
        async with (
            self._monitor.term(workloads, clusters) as narrator,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(workloads.run)
            if manager.automates_quota:
                tasks.start_soon(QuotaController(manager, fleet, self._routes, configuration).run)
            if configuration.descheduler.enabled:
                descheduler = Descheduler(
                    configuration.descheduler, self._observer, memory, workloads.room_elsewhere
                )
                descheduler.reported.connect(narrator.on_stuck_job)
                tasks.start_soon(descheduler.run)
            if self._mirrors:
                tasks.start_soon(dependencies.run)
                tasks.start_soon(AdmissionCheckController(manager, fleet, self._routes).run)
                tasks.start_soon(clusters.run)
                if interval := configuration.gc_interval:
                    tasks.start_soon(collect_garbage, self._observer, interval, workloads.enqueue)
