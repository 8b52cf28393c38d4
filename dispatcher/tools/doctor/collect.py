"""Gathers the facts: the manager's, and then those of all its workers at once."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

import anyio

from dispatcher.app.permissions import worker_rules
from dispatcher.estimator.client import EstimatorClient
from dispatcher.estimator.discovery import is_external, service_key
from dispatcher.estimator.errors import NoEstimate, NotReached
from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.resources import (
    CLUSTER_PROFILES,
    NAMESPACES,
    SECRETS,
    SERVICES,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.placement.job import PodSet
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.doctor.collect_manager import collect_manager
from dispatcher.tools.doctor.facts import (
    KUEUE_ON_WORKERS,
    Fact,
    Facts,
    Installation,
    Unread,
    WorkerFacts,
    known,
)
from dispatcher.tools.doctor.reader import FactReader, all_of, permissions_in

# Or with hundreds of workers, our own CPU would use up their deadlines.
_WORKERS_AT_ONCE = 32


async def collect(client: Client, installation: Installation, *, timeout: float) -> Facts:
    """Raises a `KubeError` only if the manager does not answer, or refuses the user outright."""
    now, questioner = datetime.now(UTC), FactReader(client, timeout)
    manager = await collect_manager(questioner, installation)
    workers: dict[str, WorkerFacts] = {}
    estimators: dict[str, Fact[str]] = {}
    facts = Facts(now, installation, manager, workers, estimators)
    routing, turns = manager.routing, anyio.Semaphore(_WORKERS_AT_ONCE)
    if isinstance(routing, Unread):
        return facts
    in_use = {name for route in routing.routes.values() for name in route.clusters}

    async def visit(name: str) -> None:
        async with turns:
            workers[name] = await WorkerCollector(questioner, facts, routing.clusters[name]).run()

    async with anyio.create_task_group() as tasks:
        for name in (present := in_use & routing.clusters.keys()):
            tasks.start_soon(visit, name)
        if installation.configuration.estimator.enabled:
            estimators |= await collect_estimators(questioner, installation, present)
    return facts


# MERGED: What a worker shows to the dispatcher's own credentials.


class WorkerCollector:
    def __init__(self, manager: FactReader, facts: Facts, cluster: Json) -> None:
        self._manager = manager
        self._facts = facts
        self._name = ObjectKey.of(cluster).name
        self._source = Source.of(cluster)

    async def run(self) -> WorkerFacts:
        timeout = self._manager.timeout
        try:
            async with Client(await self._rest_config(), timeout=timeout + 1) as client:
                return await self._ask(FactReader(client, timeout, "its kubeconfig"))
        except (KubeError, Unusable, Unread) as failure:
            return WorkerFacts.after(failure)

    async def _rest_config(self) -> RestConfig:
        source, installation, cache = self._source, self._facts.installation, Cache()
        # Settings that came from a cluster must not run a command here, nor choose a file to read.
        if source.kind != "Secret" and not installation.is_trusted:
            raise Unread(
                f"its credentials are from a {source.kind}, which is used only with --config",
                "Run this with --config, where the dispatcher's files and commands are",
            )
        access = WorkerAccess(installation.configuration, cache, cache)
        if source.kind == "Path":
            try:
                return access.rest_config(source)
            except Unusable as error:
                if error.reason != "BadKubeConfig":
                    raise
                raise Unread(f"on this machine, {error}", "Run this where that file is") from None
        kind = SECRETS if source.kind == "Secret" else CLUSTER_PROFILES
        key = ObjectKey(installation.configuration.namespace, source.location)
        finding = self._manager.client.find(kind, key)
        if found := known(await self._manager.attempt(f"get {kind.kind} {key}", finding)):
            cache.record(found)
        return access.rest_config(source)

    async def _ask(self, ask: FactReader) -> WorkerFacts:
        facts = self._facts
        served = await ask.served([*KUEUE_ON_WORKERS, *(each.resource for each in facts.adapters)])
        adapters = [each for each in facts.adapters if each.resource in served]
        rules = worker_rules(adapters, facts.installation.configuration, facts.manager.plurals)
        denied, listing = await asyncio.gather(
            ask.denied(permissions_in(rules)), ask.listing(api.LOCAL_QUEUES)
        )
        if isinstance(listing, Unread):
            return WorkerFacts(served, denied, listing)
        queues = {ObjectKey.of(each): each for each in listing}
        doubtful = sorted(self._namespaces_needed() - {key.namespace for key in queues})
        answers = await all_of(
            ask.attempt("look for a namespace", _lacks(ask.client, each)) for each in doubtful
        )
        absent = [each for each, answer in zip(doubtful, answers, strict=True) if answer is True]
        return WorkerFacts(served, denied, queues, absent)

    def _namespaces_needed(self) -> set[str]:
        with suppress(Unread):
            by_worker = known(known(self._facts.manager.queues).by_worker)
            return {queue.namespace for queue in by_worker.get(self._name, ())}
        return set()


async def _lacks(worker: Client, namespace: str) -> bool:
    """The dispatcher's role cannot read namespaces, but a dry run tells whether one is there."""
    with suppress(Forbidden):
        return await worker.find(NAMESPACES, ObjectKey("", namespace)) is None
    kind, metadata = api.WORKLOADS, {"namespace": namespace, "name": "dispatcher-doctor"}
    blank = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}
    try:
        await worker.create(kind, blank, dry_run=True)
    except NotFound:
        return True
    return False


# MERGED: Whether the workers' estimators answer.


ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices")
_ANY_POD = PodSet("main", 1, {})


async def collect_estimators(
    ask: FactReader, installation: Installation, clusters: Collection[str]
) -> dict[str, Fact[str]]:
    """By cluster, what is wrong with its estimator. That is empty if it answers."""
    settings, services = installation.configuration.estimator, Cache()
    listing = await ask.listing(SERVICES, Scope(settings.service_namespace))
    if isinstance(listing, Unread):
        return dict.fromkeys(clusters, listing)
    for service in listing:
        services.record(service)

    async def examine(cluster: str, estimators: Fact[EstimatorClient]) -> Fact[str]:
        key = service_key(settings, cluster)
        if key not in services:
            return f"the manager has no Service {key}"
        is_inside = not is_external(services[key])
        if is_inside and await _has_no_ready_pod(ask, key):
            return f"Service {key} has no ready endpoint"
        if isinstance(estimators, Unread):
            return estimators
        try:
            await estimators.replicas(cluster, "default", _ANY_POD)
        except NoEstimate as error:
            cause = f"{error.cause}: {error.detail}" if error.detail else error.cause
            if is_inside and isinstance(error, NotReached):
                return Unread(f"from this machine, {cause}", "Run this in the manager's network")
            return cause
        return ""

    if isinstance(client := _client(installation, services), Unread):
        findings = await all_of(examine(each, client) for each in clusters)
    else:
        async with client:
            findings = await all_of(examine(each, client) for each in clusters)
    return dict(zip(clusters, findings, strict=True))


def _client(installation: Installation, services: Cache) -> Fact[EstimatorClient]:
    settings = installation.configuration.estimator
    # Settings that came from a cluster must not choose a file to read here.
    if settings.files and not installation.is_trusted:
        return Unread(
            "the estimators' TLS files are read only with --config",
            "Run this with --config, where those files are",
        )
    try:
        return EstimatorClient(settings, services, logs_faults=False)
    except ConfigurationError as error:
        return Unread(f"on this machine, {error}", "Run this where that file is")


async def _has_no_ready_pod(ask: FactReader, service: ObjectKey) -> bool:
    scope = Scope(service.namespace, labels=f"kubernetes.io/service-name={service.name}")
    slices = await ask.listing(ENDPOINT_SLICES, scope)
    return not isinstance(slices, Unread) and not any(
        backend.get("conditions", {}).get("ready", True)
        for each in slices
        for backend in each.get("endpoints") or ()
    )
