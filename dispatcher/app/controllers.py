"""Wires up the caches, which every replica keeps, and the controllers, which the leader runs."""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import anyio
from anyio.abc import TaskGroup, TaskStatus

from dispatcher.app.remote_pods import RemotePods
from dispatcher.controllers.accounting import Accounting
from dispatcher.controllers.admission_check import AdmissionCheckController
from dispatcher.controllers.cluster import ClusterController
from dispatcher.controllers.dependencies import DependencyController
from dispatcher.controllers.dependencies.index import DependencyIndex
from dispatcher.controllers.descheduler import (
    DeschedulerController,
    MoveHistory,
    RefusedPodsController,
)
from dispatcher.controllers.drain import DrainController
from dispatcher.controllers.garbage import AdoptionController, collect_garbage
from dispatcher.controllers.heartbeat import HeartbeatController
from dispatcher.controllers.monitoring.events import Reason
from dispatcher.controllers.monitoring.monitor import Monitor, Reporter
from dispatcher.controllers.pods.record import PodsRecordController
from dispatcher.controllers.protection import ProtectionController
from dispatcher.controllers.queueing import QueueingController
from dispatcher.controllers.quota_automation import QuotaController
from dispatcher.controllers.readiness import ReadinessController
from dispatcher.controllers.stranded import StrandedJobs
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.nomination import decide_nominations
from dispatcher.controllers.workload.decision.state import Policy
from dispatcher.controllers.workload.missing_workload import MissingWorkloadController
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.placer import Profiles
from dispatcher.estimator.client import EstimatorClient
from dispatcher.fleet.fleet import HealthLog, build_fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.client import REQUEST_TIMEOUT_SECONDS, Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.informer import Informer
from dispatcher.kube.lease import Election
from dispatcher.kube.resources import SERVICES, ObjectKey
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.metrics import Metrics

# Long enough that the first jobs get the best worker rather than the first to answer. Short enough
# that a worker which never answers hardly delays the start.
WAIT_FOR_WORKERS_SECONDS = 2


class Caches:
    """A standby fills them too, so that it can take over at once."""

    def __init__(
        self,
        configuration: Configuration,
        client: Client,
        adapters: AdapterRegistry,
        metrics: Metrics,
    ) -> None:
        manager = ManagerCluster(client, configuration, adapters, watches_dependencies=True)
        self.manager, rules = manager, manager.dependency_rules
        sent = dict.fromkeys(rules.kinds, Scope(labels=rules.selector, metadata_only=True))
        self.fleet = fleet = build_fleet(
            manager, configuration, dependencies=sent, watches_pods=True
        )
        fleet.worker_changed.connect(HealthLog(fleet).note)
        self.routes = Routes(manager, configuration)
        self.monitor = Monitor(metrics, manager, fleet, self.routes)
        self.dependency_index = DependencyIndex(manager, fleet, adapters)
        self.accounting = Accounting(manager, fleet, self.routes)
        metrics.registry.register(self.accounting)
        self.observer = Observer(
            manager, fleet, self.routes, adapters, _policy(configuration), self.dependency_index
        )
        self.remote_pods = RemotePods(configuration, self.observer)
        self.estimators: EstimatorClient | None = None
        if configuration.estimator.enabled:
            services = Informer(SERVICES, Scope(configuration.estimator.service_namespace))
            manager.required.append(services)
            self.estimators = EstimatorClient(configuration.estimator, services.cache)
            fleet.worker_changed.connect(self._forget_removed_worker)

    @asynccontextmanager
    async def warm(self) -> AsyncIterator[None]:
        """Enters once the caches are filled, and keeps them in sync until it is cancelled."""
        async with self.estimators or nullcontext(), anyio.create_task_group() as tasks:
            tasks.start_soon(self.manager.run)
            await self.manager.wait_until_synced()
            self.accounting.start()
            tasks.start_soon(self.accounting.run)
            tasks.start_soon(self.fleet.run)
            tasks.start_soon(self.remote_pods.keep_warm)
            with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
                await self.fleet.wait_until_settled()
            yield

    def _forget_removed_worker(self, cluster: str) -> None:
        if self.estimators and cluster not in self.fleet.workers:
            self.estimators.forget(cluster)


def _policy(configuration: Configuration) -> Policy:
    mirrors = configuration.mode == "Mirror"
    return Policy(
        origin=configuration.effective_origin,
        controller_names={configuration.controller_name, api.MULTIKUEUE},
        worker_lost_timeout=configuration.worker_lost_timeout,
        retain_finished=configuration.retain_finished,
        collects_orphans=bool(configuration.gc_interval),
        orchestrates_preemption=mirrors and configuration.orchestrated_preemption,
    )


class Controllers:
    def __init__(
        self,
        configuration: Configuration,
        rest_config: RestConfig,
        client: Client,
        adapters: AdapterRegistry,
        profiles: Profiles,
        metrics: Metrics,
    ) -> None:
        self._configuration = configuration
        self._rest_config = rest_config
        self._adapters = adapters
        self._profiles = profiles
        self._metrics = metrics
        self._mirrors = configuration.mode == "Mirror"
        self._caches = Caches(configuration, client, adapters, metrics)
        self.manager = self._caches.manager
        self.fleet = self._caches.fleet
        self.pod_lookup = self._caches.remote_pods.lookup

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        async with self._caches.warm():
            task_status.started()
            await self._lead()

    async def _lead(self) -> None:
        configuration, settings = self._configuration, self._configuration.leader_election
        accounting = self._caches.accounting
        if not settings.leader_elect:
            try:
                await self._control()
            finally:
                if accounting.was_scraped:  # or the next process would count the last scrape again
                    await self._heartbeat().renew_at_exit()
            return
        counted = self._metrics.count_manager_request
        client = Client(self._rest_config, timeout=REQUEST_TIMEOUT_SECONDS, on_request=counted)
        async with client:  # the Lease's own, so that renewals never queue behind other requests
            election = Election(
                client,
                ObjectKey(configuration.lease_namespace, configuration.lease_name),
                f"{socket.gethostname()}_{secrets.token_hex(4)}",
                lease_duration=settings.lease_duration,
                renew_deadline=settings.renew_deadline,
                retry_period=settings.retry_period,
                annotations=accounting.lease_annotations,
            )
            election.annotated.connect(accounting.follow_lease)
            await election.lead(self._control)

    def _heartbeat(self) -> HeartbeatController:
        caches = self._caches
        return HeartbeatController(
            caches.manager, caches.routes, self._configuration, caches.accounting.checkpoint
        )

    async def _control(self) -> None:
        """One term as leader. The controllers start afresh, because all state is in the caches."""
        caches, configuration = self._caches, self._configuration
        manager, fleet = caches.manager, caches.fleet
        dependencies = DependencyController(caches.dependency_index, caches.routes)
        moves = MoveHistory(manager)
        workloads = WorkloadController(
            caches.observer,
            self._profiles,
            decide if self._mirrors else decide_nominations,
            dependencies=dependencies,
            grow_only=not self._mirrors,
            estimators=caches.estimators,
            moved_from=moves.moved_from,
        )
        clusters = ClusterController(manager, fleet, caches.routes)
        async with (
            caches.monitor.term(workloads, clusters) as reporter,
            anyio.create_task_group() as tasks,
        ):
            dependencies.withheld.connect(lambda job, why: reporter.warn(job, Reason.NOT_SENT, why))
            tasks.start_soon(
                caches.accounting.lead,
                lambda cluster, why: reporter.warn(cluster, Reason.INVALID_ANNOTATION, why),
            )
            tasks.start_soon(workloads.run)
            tasks.start_soon(caches.remote_pods.lead, reporter)
            drains = DrainController(configuration, caches.observer, workloads, reporter.deliver)
            tasks.start_soon(drains.run)
            tasks.start_soon(self._heartbeat().run)
            if manager.automates_quota:
                tasks.start_soon(QuotaController(manager, fleet, caches.routes, configuration).run)
            if self._mirrors:
                tasks.start_soon(dependencies.run)
                tasks.start_soon(clusters.run)
                self._start_moving_jobs(tasks, workloads, moves, reporter)
                self._start_mirroring_controllers(tasks, workloads, reporter)

    def _start_moving_jobs(
        self,
        tasks: TaskGroup,
        workloads: WorkloadController,
        moves: MoveHistory,
        reporter: Reporter,
    ) -> None:
        observer, settings = self._caches.observer, self._configuration.descheduler
        tasks.start_soon(moves.run)
        refused = RefusedPodsController(observer, moves, workloads)
        refused.reported.connect(reporter.on_refused_job)
        tasks.start_soon(refused.run)
        if settings.enabled:
            descheduler = DeschedulerController(settings, observer, moves, workloads.room_elsewhere)
            descheduler.reported.connect(reporter.on_stuck_job)
            tasks.start_soon(descheduler.run)

    def _start_mirroring_controllers(
        self, tasks: TaskGroup, workloads: WorkloadController, reporter: Reporter
    ) -> None:
        """In Nominate mode, MultiKueue does their work."""
        caches, configuration = self._caches, self._configuration
        manager, fleet, observer = caches.manager, caches.fleet, caches.observer
        tasks.start_soon(AdmissionCheckController(manager, fleet, caches.routes).run)
        tasks.start_soon(ProtectionController(manager, fleet, configuration).run)
        tasks.start_soon(AdoptionController(fleet).run)
        pods = PodsRecordController(manager, fleet, caches.routes, self._adapters)
        pods.troubled.connect(reporter.on_pod_trouble)
        pods.recovered.connect(reporter.on_pods_recovered)
        tasks.start_soon(pods.run)
        tasks.start_soon(ReadinessController(manager, fleet, self._adapters).run)
        tasks.start_soon(MissingWorkloadController(observer, workloads.execute).run)
        tasks.start_soon(StrandedJobs(observer, configuration.controller_name, reporter.warn).run)
        for adapter in self._adapters:
            if isinstance(adapter, PodSetsAdapter):
                queueing = QueueingController(adapter, observer)
                queueing.refused.connect(
                    lambda job, why: reporter.warn(job, Reason.NOT_QUEUED, why)
                )
                tasks.start_soon(queueing.run)
        if interval := configuration.gc_interval:
            tasks.start_soon(collect_garbage, observer, interval, workloads.enqueue)
