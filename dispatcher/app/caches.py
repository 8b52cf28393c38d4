"""Wires up what every replica keeps warm, so that a standby can take over at once."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext

import anyio

from dispatcher.controllers.dependencies.rules import Rules
from dispatcher.controllers.dependencies.usage import Usage
from dispatcher.controllers.manager import Manager
from dispatcher.controllers.monitoring.monitor import Monitor
from dispatcher.controllers.routes import Routes
from dispatcher.controllers.workload.decision.situation import Policy
from dispatcher.controllers.workload.observer import Observer
from dispatcher.estimator.client import Estimators
from dispatcher.fleet.access import Access
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.health_log import HealthLog
from dispatcher.jobs.registry import Registry
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import SERVICES, Resource
from dispatcher.kueue import api
from dispatcher.placement import DEVICE_CLASSES
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.metrics import Metrics

# Long enough that the first jobs get the best worker and not the first to answer, and short
# enough that one which never answers hardly matters.
WAIT_FOR_WORKERS_SECONDS = 2


class Caches:
    def __init__(
        self, configuration: Configuration, client: Client, adapters: Registry, metrics: Metrics
    ) -> None:
        rules = Rules(configuration)
        sent = dict.fromkeys(rules.kinds, Scope(labels=rules.selector, metadata_only=True))
        self.manager = manager = Manager(client, configuration, adapters, rules.kinds)
        self.fleet = fleet = fleet_behind(manager, configuration, dependencies=sent)
        fleet.worker_changed.connect(HealthLog(fleet).note)
        self.routes = Routes(manager, configuration)
        self.monitor = Monitor(metrics, manager, fleet, self.routes)
        self.usage = Usage(manager, fleet, adapters, rules)
        self.observer = Observer(
            manager, fleet, self.routes, adapters, _policy(configuration), self.usage
        )
        self.estimators: Estimators | None = None
        if configuration.estimator.enabled:
            services = Informer(SERVICES, Scope(configuration.estimator.service_namespace))
            manager.required.append(services)
            self.estimators = Estimators(configuration.estimator, services.cache)
            fleet.worker_changed.connect(self._forget_removed_worker)

    @asynccontextmanager
    async def warm(self) -> AsyncIterator[None]:
        """Enters once they are filled, and keeps them in step until it is cancelled."""
        async with self.estimators or nullcontext(), anyio.create_task_group() as tasks:
            tasks.start_soon(self.manager.run)
            await self.manager.wait_until_synced()
            tasks.start_soon(self.fleet.run)
            with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
                await self.fleet.wait_until_settled()
            yield

    def _forget_removed_worker(self, cluster: str) -> None:
        if self.estimators and cluster not in self.fleet.workers:
            self.estimators.forget(cluster)


def fleet_behind(
    manager: Manager,
    configuration: Configuration,
    *,
    dependencies: Mapping[Resource, Scope] | None = None,
) -> Fleet:
    """The workers that the manager names, reached with the credentials that it holds."""
    facts = [api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS, api.COHORTS]
    return Fleet(
        manager,
        Access(configuration, manager.secrets.cache, manager.profiles.cache),
        job_kinds=manager.jobs.keys() if configuration.mode == "Mirror" else (),
        facts=[*facts, DEVICE_CLASSES] if configuration.placement.dra else facts,
        dependencies=dependencies,
    )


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
