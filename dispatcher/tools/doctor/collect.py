"""Collects the facts: the manager's first, and then those of the workers and their estimators."""

import asyncio
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from dispatcher.app.permissions import Permission, worker_permissions
from dispatcher.estimator.client import EstimatorClient
from dispatcher.estimator.discovery import is_external, service_key
from dispatcher.estimator.errors import NoEstimate, NotReached
from dispatcher.fleet.access import Unusable
from dispatcher.fleet.reader import CredentialsUnavailable, FleetReader
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.resources import NAMESPACES, SERVICES, Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.kueue.namespaces import QueueSource
from dispatcher.placement.job import PodSet
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.doctor.collect_manager import collect_manager
from dispatcher.tools.doctor.collect_remote_pods import collect_remote_pods
from dispatcher.tools.doctor.facts import (
    KUEUE_ON_WORKERS,
    CrdFindings,
    Fact,
    Facts,
    Installation,
    Unread,
    WorkerFacts,
    known,
)
from dispatcher.tools.doctor.reader import FactReader

_ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices")
# Too many Pods for any cluster, so that the estimator has nothing to pack and answers at once.
_PROBE = PodSet("main", 1_000_000, {})
_EXEC, _ANYTHING = Permission("create", "", "pods/exec"), Permission("*", "*", "*")


async def collect(client: Client, installation: Installation, *, timeout: float) -> Facts:
    """Raises a `KubeError` only if the manager does not answer, or refuses the user outright."""
    now, reader = datetime.now(UTC), FactReader(client, timeout)
    manager = await collect_manager(reader, installation)
    remote_pods = await collect_remote_pods(reader, installation.configuration)
    facts = Facts(now, installation, manager, {}, remote_pods=remote_pods)
    if isinstance(routing := facts.manager.routing, Unread):
        return facts
    routed = {name for route in routing.routes.values() for name in route.clusters}
    clusters = {name: each for name, each in routing.clusters.items() if name in routed}
    workers = collect_workers(reader, facts, clusters.values())
    if not installation.configuration.estimator.enabled:
        return replace(facts, workers=await workers)
    by_name, estimators = await asyncio.gather(
        workers, collect_estimators(reader, installation, clusters)
    )
    return replace(facts, workers=by_name, estimators=estimators)


async def collect_workers(
    manager: FactReader, facts: Facts, clusters: Collection[Json]
) -> dict[str, WorkerFacts]:
    """What each worker shows to the dispatcher's own credentials."""
    installation, timeout = facts.installation, manager.timeout
    fleet = FleetReader(
        manager.client, installation.configuration, is_trusted=installation.is_trusted
    )
    read = partial(_collect_worker, facts, timeout)
    results = await fleet.read_each(clusters, read, timeout=timeout + 1)
    workers = {name: _as_facts(result) for name, result in results.items()}
    adapters = [each for each in installation.adapters_to_check if each in facts.adapters]
    if not adapters:
        return workers

    # Schemas are large, so they get a deadline of their own, and a slow link costs only them.
    async def read_crds(_: str, client: Client) -> CrdFindings:
        reader = FactReader(client, timeout, "its kubeconfig")
        return await reader.crd_findings(adapters, on_worker=True)

    connected = [each for each in clusters if not workers[ObjectKey.of(each).name].failure]
    for name, found in (await fleet.read_each(connected, read_crds, timeout=timeout + 1)).items():
        fact = Unread(f"cannot read its CRDs: {found}") if isinstance(found, Exception) else found
        workers[name] = replace(workers[name], crd_findings=fact)
    return workers


def _as_facts(result: WorkerFacts | KubeError | Unusable) -> WorkerFacts:
    if isinstance(result, CredentialsUnavailable):
        return WorkerFacts.without_connection(Unread(str(result), result.remedy))
    return result if isinstance(result, WorkerFacts) else WorkerFacts.without_connection(result)


async def _collect_worker(facts: Facts, timeout: float, name: str, client: Client) -> WorkerFacts:
    reader = FactReader(client, timeout, "its kubeconfig")
    served = await reader.served([*KUEUE_ON_WORKERS, *(each.resource for each in facts.adapters)])
    adapters = [each for each in facts.adapters if each.resource in served]
    needed = worker_permissions(adapters, facts.installation.configuration, facts.manager.plurals)
    denied, listing = await asyncio.gather(reader.denied(needed), reader.listing(api.LOCAL_QUEUES))
    if isinstance(listing, Unread):
        return WorkerFacts(served, denied, listing)
    queues = {ObjectKey.of(each): each for each in listing}
    missing: set[ObjectKey] = set()
    to_send = {}
    with suppress(Unread):
        on_manager = known(facts.manager.queues)
        missing = set(known(on_manager.by_worker).get(name, ())) - queues.keys()
        sources = [on_manager.sources[key] for key in missing if key in on_manager.sources]
        to_send = await _why_not_sent(reader, sources) if sources else {}
    namespaces = {key.namespace for key in missing - to_send.keys()}
    unseen = sorted(namespaces - {key.namespace for key in queues})
    answers = await all_of(
        reader.read("look for a namespace", _lacks(client, each)) for each in unseen
    )
    absent = [each for each, answer in zip(unseen, answers, strict=True) if answer is True]
    is_off = not facts.installation.configuration.remote_pods.enabled
    has_needless_exec = is_off and await reader.denied([_EXEC, _ANYTHING]) == [_ANYTHING]
    return WorkerFacts(
        served, denied, queues, absent, has_needless_exec=has_needless_exec, queues_to_send=to_send
    )


async def _why_not_sent(
    reader: FactReader, sources: Collection[QueueSource]
) -> dict[ObjectKey, str | None]:
    namespaces, cluster_queues = (
        None if isinstance(listing, Unread) else {ObjectKey.of(each): each for each in listing}
        for listing in await all_of(map(reader.listing, (NAMESPACES, api.CLUSTER_QUEUES)))
    )
    return {each.key: each.why_not_sent_to(namespaces, cluster_queues) for each in sources}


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


async def collect_estimators(
    reader: FactReader, installation: Installation, clusters: Collection[str]
) -> dict[str, Fact[str]]:
    """By cluster, what is wrong with its estimator. That is empty if it answers."""
    settings, services = installation.configuration.estimator, Cache()
    listing = await reader.listing(SERVICES, Scope(settings.service_namespace))
    if isinstance(listing, Unread):
        return dict.fromkeys(clusters, listing)
    for service in listing:
        services.record(service)
    estimators = _client(installation, services)

    async def probe(cluster: str) -> Fact[str]:
        key = service_key(settings, cluster)
        if key not in services:
            return f"the manager has no Service {key}"
        is_inside = not is_external(services[key])
        if is_inside and await _has_no_ready_pod(reader, key):
            return f"Service {key} has no ready endpoint"
        if isinstance(estimators, Unread):
            return estimators
        try:
            await estimators.sets(cluster, "default", [_PROBE])
        except NoEstimate as error:
            cause = f"{error.cause}: {error.detail}" if error.detail else error.cause
            if is_inside and isinstance(error, NotReached):
                return Unread(f"from this machine, {cause}", "Run this in the manager's network")
            return cause
        return ""

    async with nullcontext() if isinstance(estimators, Unread) else estimators:
        return dict(zip(clusters, await all_of(map(probe, clusters)), strict=True))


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


async def _has_no_ready_pod(reader: FactReader, service: ObjectKey) -> bool:
    scope = Scope(service.namespace, labels=f"kubernetes.io/service-name={service.name}")
    slices = await reader.listing(_ENDPOINT_SLICES, scope)
    return not isinstance(slices, Unread) and not any(
        backend.get("conditions", {}).get("ready", True)
        for each in slices
        for backend in each.get("endpoints") or ()
    )
