"""Runs a model's informers, on the manager and on the workers whose credentials may be read."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

from dispatcher.fleet.access import Access, Source, Unusable
from dispatcher.fleet.outage import WRONG_CLUSTER
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import condition_of, version_of
from dispatcher.kube.resources import CLUSTER_PROFILES, SECRETS, Json, Key
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.survey.model import FleetModel, WorkerQueues

WAIT_FOR_WORKERS_SECONDS = 3
_PULSE_SECONDS = 5


@asynccontextmanager
async def watching(
    client: Client, configuration: Configuration, namespace: str, *, with_events: bool = False
) -> AsyncIterator[FleetModel]:
    """A model that is filled, and live until the block ends. Raises if it could show nothing."""
    model = FleetModel(namespace)
    links = _WorkerLinks(model, configuration)
    informers = [model.workloads, model.clusters, model.local_queues, *links.informers]
    async with anyio.create_task_group() as tasks:
        for informer in (*informers, model.events) if with_events else informers:
            tasks.start_soon(informer.run, client)
        for informer in informers:
            await informer.wait_until_settled()
        _check_readable(model, client)
        links.follow(tasks)
        tasks.start_soon(_take_pulse, model, client)
        with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
            await links.wait_until_settled()
        yield model
        tasks.cancel_scope.cancel()


def _check_readable(model: FleetModel, client: Client) -> None:
    workloads = model.workloads
    if workloads.is_absent:
        raise ConfigurationError(
            f"{client.server} does not serve {api.WORKLOADS} {api.VERSION}. "
            "Check that the kubeconfig leads to the manager, with Kueue v0.19 or later"
        )
    shows_something = workloads.is_forbidden and (workloads.cache or model.clusters.cache)
    if workloads.error and not shows_something:
        raise workloads.error


async def _take_pulse(model: FleetModel, client: Client) -> None:
    """A watch that has gone silent looks like a quiet fleet, for minutes."""
    while True:
        await anyio.sleep(_PULSE_SECONDS)
        try:
            await client.serves(api.WORKLOADS)
        except KubeError as error:
            model.silence = str(error) if isinstance(error, Unreachable) else ""
        else:
            model.silence = ""


class _WorkerLinks:
    """A connection to each worker, made anew when its credentials change."""

    def __init__(self, model: FleetModel, configuration: Configuration) -> None:
        self._model = model
        self._namespace = configuration.namespace
        secrets = Informer(SECRETS, Scope(self._namespace))
        profiles = Informer(CLUSTER_PROFILES, Scope(self._namespace))
        self._access = Access(configuration, secrets.cache, profiles.cache)
        self._informers = {"Secret": secrets}
        if configuration.cluster_profile.access_providers:
            self._informers["ClusterProfile"] = profiles
        self._links: dict[str, tuple[object, anyio.CancelScope]] = {}

    @property
    def informers(self) -> list[Informer]:
        return list(self._informers.values())

    def follow(self, tasks: TaskGroup) -> None:
        for informer in (self._model.clusters, *self.informers):
            informer.cache.changed.connect(lambda *_: self._relink(tasks))
        self._relink(tasks)

    async def wait_until_settled(self) -> None:
        for queues in list(self._model.worker_queues.values()):
            if not queues.obstacle:
                await queues.local.wait_until_settled()
                await queues.cluster.wait_until_settled()

    def _relink(self, tasks: TaskGroup) -> None:
        clusters = {key.name: each for key, each in self._model.clusters.cache.items()}
        for name, (identity, scope) in list(self._links.items()):
            if name not in clusters or identity != self._identity(clusters[name]):
                scope.cancel()
                del self._links[name], self._model.worker_queues[name]
        for name in clusters.keys() - self._links.keys():
            scope = anyio.CancelScope()
            self._links[name] = self._identity(clusters[name]), scope
            self._model.worker_queues[name] = self._connect(clusters[name], scope, tasks)

    def _identity(self, cluster: Json) -> object:
        source = Source.of(cluster)
        informer = self._informers.get(source.kind)
        holder = informer.cache.get(Key(self._namespace, source.location)) if informer else None
        return source, version_of(holder) if holder else None, _leads_elsewhere(cluster)

    def _connect(self, cluster: Json, scope: anyio.CancelScope, tasks: TaskGroup) -> WorkerQueues:
        if _leads_elsewhere(cluster):
            return WorkerQueues(obstacle="its kubeconfig leads to another cluster")
        source = Source.of(cluster)
        try:
            endpoint = self._access.endpoint(source)
        except Unusable as error:
            informer = self._informers.get(source.kind)
            if informer and informer.is_forbidden:
                refusal = f"you may not list {informer.resource} in {self._namespace}"
                return WorkerQueues(obstacle=refusal)
            return WorkerQueues(obstacle=str((informer and informer.error) or error))
        queues = WorkerQueues()

        async def read() -> None:
            with scope:
                async with Client(endpoint) as client, anyio.create_task_group() as informers:
                    informers.start_soon(queues.local.run, client)
                    informers.start_soon(queues.cluster.run, client)

        tasks.start_soon(read)
        return queues


def _leads_elsewhere(cluster: Json) -> bool:
    return (condition_of(cluster, "Active") or {}).get("reason") == WRONG_CLUSTER
