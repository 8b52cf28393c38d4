"""Wires up the controllers, which only the leader runs."""

import secrets
import socket
from collections.abc import Iterator

import anyio
from anyio.abc import TaskGroup, TaskStatus

from dispatcher.app.caches import Caches
from dispatcher.app.preflight import Need
from dispatcher.controllers.admission_check import AdmissionCheckController
from dispatcher.controllers.adoption import AdoptionController
from dispatcher.controllers.cluster import ClusterController
from dispatcher.controllers.dependencies import Dependencies
from dispatcher.controllers.descheduler import Descheduler, Memory
from dispatcher.controllers.garbage import collect_garbage
from dispatcher.controllers.monitoring.event import Reason
from dispatcher.controllers.monitoring.narrator import Narrator
from dispatcher.controllers.profiles import Profiles
from dispatcher.controllers.protection import ProtectionController
from dispatcher.controllers.quota.controller import QuotaController
from dispatcher.controllers.readiness import ReadinessController
from dispatcher.controllers.stranded import StrandedJobs
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.nomination import decide_nominations
from dispatcher.controllers.workload.missing import MissingWorkloadController
from dispatcher.jobs.registry import Registry
from dispatcher.kube.client import REQUEST_TIMEOUT_SECONDS, Client
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.lease import Election
from dispatcher.kube.resources import LEASES, Key
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.metrics import Metrics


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
        self._caches = Caches(configuration, client, adapters, metrics)
        self.manager = self._caches.manager

    def needs(self) -> Iterator[Need]:
        manager, configuration = self._caches.manager, self._configuration
        yield from map(Need.to_watch, manager.required)
        for kind in self._caches.usage.rules.required_kinds:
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
        async with self._caches.warm():
            task_status.started()
            await self._lead()

    async def _lead(self) -> None:
        configuration, settings = self._configuration, self._configuration.leader_election
        if not settings.leader_elect:
            await self._control()
            return
        on_request = self._metrics.count_manager_request
        own_client = Client(self._endpoint, timeout=REQUEST_TIMEOUT_SECONDS, on_request=on_request)
        async with own_client:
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
        caches, configuration = self._caches, self._configuration
        manager, fleet = caches.manager, caches.fleet
        dependencies, memory = Dependencies(caches.usage), Memory(manager)
        workloads = WorkloadController(
            caches.observer,
            self._profiles,
            decide if self._mirrors else decide_nominations,
            dependencies=dependencies,
            grow_only=not self._mirrors,
            estimators=caches.estimators,
            moved_from=memory.moved_from,
        )
        clusters = ClusterController(manager, fleet, configuration.controller_name)
        async with (
            caches.monitor.term(workloads, clusters) as narrator,
            anyio.create_task_group() as tasks,
        ):
            dependencies.withheld.connect(lambda job, why: narrator.warn(job, Reason.NOT_SENT, why))
            tasks.start_soon(workloads.run)
            if manager.automates_quota:
                tasks.start_soon(QuotaController(manager, fleet, caches.routes, configuration).run)
            if configuration.descheduler.enabled:
                descheduler = Descheduler(
                    configuration.descheduler, caches.observer, memory, workloads.room_elsewhere
                )
                descheduler.reported.connect(narrator.on_stuck_job)
                tasks.start_soon(descheduler.run)
            if self._mirrors:
                tasks.start_soon(dependencies.run)
                tasks.start_soon(clusters.run)
                self._start_mirroring_controllers(tasks, workloads, narrator)

    def _start_mirroring_controllers(
        self, tasks: TaskGroup, workloads: WorkloadController, narrator: Narrator
    ) -> None:
        """In Nominate mode, MultiKueue does their work."""
        caches, configuration = self._caches, self._configuration
        manager, fleet, observer = caches.manager, caches.fleet, caches.observer
        tasks.start_soon(AdmissionCheckController(manager, fleet, caches.routes).run)
        tasks.start_soon(ProtectionController(manager, fleet, configuration).run)
        tasks.start_soon(AdoptionController(fleet).run)
        tasks.start_soon(ReadinessController(manager, fleet, self._adapters).run)
        tasks.start_soon(MissingWorkloadController(observer, workloads.execute).run)
        tasks.start_soon(StrandedJobs(observer, configuration.controller_name, narrator.warn).run)
        if interval := configuration.gc_interval:
            tasks.start_soon(collect_garbage, observer, interval, workloads.enqueue)
