"""What the manager shows to the user, Kueue's own settings included."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dispatcher import yamltree
from dispatcher.app.permissions import Permission, Permissions, find_plurals, manager_permissions
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Route, Routes
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.crd_checks.hold import hold_of
from dispatcher.jobs.fields import values_at
from dispatcher.jobs.holds import AbsentOperator
from dispatcher.kube.client import EVERYTHING, Scope
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    LEASES,
    MUTATING_WEBHOOKS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration, LeaderElectionSettings
from dispatcher.tools.doctor.facts import (
    KUEUE_ON_MANAGER,
    Fact,
    Installation,
    KueueSettings,
    ManagerFacts,
    QueueFacts,
    Routing,
    Unread,
    known,
)
from dispatcher.tools.doctor.reader import FactReader

KUEUE_FILE = "controller_manager_config.yaml"
_GATE_IN_FLAG = re.compile(r"(MultiKueue\w*)\s*=\s*(\w+)")
_IMAGE_BEFORE_0_20 = re.compile(r":v0\.1?[0-9]\.")
_FRAMEWORKS = ("integrations", "frameworks", "*")
_FALSE = ("false", "f", "0")
_RELATED = {
    api.LOCAL_QUEUES: EVERYTHING,
    api.CLUSTER_QUEUES: EVERYTHING,
    DEPLOYMENTS: Scope(labels=api.QUEUE_NAME),
}


async def collect_manager(reader: FactReader, installation: Installation) -> ManagerFacts:
    configuration = installation.configuration
    served = await reader.served(
        [*KUEUE_ON_MANAGER, *(each.resource for each in installation.adapters)]
    )
    adapters = [each for each in installation.adapters if each.resource in served]
    plurals = await find_plurals(reader.client, adapters)
    needed = manager_permissions(adapters, configuration, plurals)
    own_lease = ObjectKey(configuration.lease_namespace, configuration.lease_name)
    default = configuration.model_copy(update={"leader_election": LeaderElectionSettings()})
    denied, (routing, queues), kueue, webhooks = await asyncio.gather(
        _denied(reader, installation.service_account, needed),
        _routing_and_queues(reader, configuration),
        read_kueue_settings(reader, configuration),
        reader.listing(MUTATING_WEBHOOKS),
    )
    ungated = [each for each in adapters if each.controls_workload]
    lease, leases, workloads, gated, managed, related = await asyncio.gather(
        reader.read(f"get Lease {own_lease}", reader.client.find(LEASES, own_lease)),
        reader.listing(LEASES, Scope(fields=f"metadata.name={default.lease_name}")),
        reader.listing(api.WORKLOADS),
        _list_all(reader, _queued(each for each in adapters if each not in ungated)),
        _list_all(reader, _queued(ungated)),
        _list_all(reader, _RELATED),
    )
    return ManagerFacts(
        served=served,
        plurals=plurals,
        denied=denied,
        routing=routing,
        queues=queues,
        webhooks=webhooks,
        kueue=kueue,
        lease=lease,
        similar_leases=leases,
        workloads=workloads if isinstance(workloads, Unread) else list(map(Workload, workloads)),
        gated=gated,
        managed=managed,
        related=related,
        crd_findings=await reader.crd_findings(installation.adapters_to_check, on_worker=False),
    )


async def _denied(
    reader: FactReader, account: ObjectKey | None, needed: Permissions
) -> Fact[list[Permission]]:
    unknown = "the dispatcher's service account is not known", "Name it with --service-account"
    return await reader.denied(needed, account) if account else Unread(*unknown)


def _queued(adapters: Iterable[JobAdapter]) -> dict[Resource, Scope]:
    """And every job of a kind that no operator may run here, since any could show that one does."""
    return {
        each.resource: Scope(
            labels=each.selector or ("" if hold_of(each) == AbsentOperator() else api.QUEUE_NAME)
        )
        for each in adapters
    }


async def _list_all(reader: FactReader, scopes: Mapping[Resource, Scope]) -> Fact[list[Json]]:
    listings = await all_of(reader.listing(kind, scope) for kind, scope in scopes.items())
    try:
        return [obj for listing in listings for obj in known(listing)]
    except Unread as unread:
        return unread


async def _routing_and_queues(
    reader: FactReader, configuration: Configuration
) -> tuple[Fact[Routing], Fact[QueueFacts]]:
    """Fills the dispatcher's own caches once, so that its own `Routes` can decide."""
    caches = ManagerCluster(reader.client, configuration, ())
    for_routes = caches.checks, caches.configs, caches.clusters, caches.namespaces
    checks, configs, clusters, namespaces, local_queues, cluster_queues = await all_of(
        _fill(reader, each) for each in (*for_routes, caches.local_queues, caches.cluster_queues)
    )
    routes = Routes(caches, configuration)
    try:
        known(configs)
        by_name = _by_name(known(checks))
        ours = {name: route for name in by_name if (route := routes.of(name))}
        routing = Routing(by_name, ours, _by_name(known(clusters)))
    except Unread as unread:
        return unread, unread
    try:
        dispatched = _routes_by_queue(known(local_queues), known(cluster_queues), routes)
    except Unread as unread:
        return routing, unread
    by_worker: dict[str, set[ObjectKey]] = {}
    for queue, route in dispatched.items():
        if not routes.namespace_refusal(queue.namespace):
            for cluster in set(route.clusters) - routes.closed_to(queue.namespace, route).keys():
                by_worker.setdefault(cluster, set()).add(queue)
    queues = QueueFacts(
        known(cluster_queues),
        dispatched.keys(),
        by_worker,
        dispatched,
        caches.fences,
        caches.queue_sources,
    )
    if isinstance(namespaces, Unread):
        return routing, replace(queues, by_worker=namespaces, fences=namespaces)
    return routing, queues


async def _fill(reader: FactReader, informer: Informer) -> Fact[list[Json]]:
    listing = await reader.listing(informer.resource)
    for obj in () if isinstance(listing, Unread) else listing:
        # A cache drops `managedFields`, which the rules need.
        informer.cache.record({**obj, "metadata": dict(obj["metadata"])})
    return listing


def _routes_by_queue(
    local_queues: Sequence[Json], cluster_queues: Sequence[Json], routes: Routes
) -> dict[ObjectKey, Route]:
    checks = {name: routes.checks_of(queue) for name, queue in _by_name(cluster_queues).items()}
    by_cluster_queue = {name: routes.of(each.ours[0]) for name, each in checks.items() if each.ours}
    return {
        ObjectKey.of(queue): route
        for queue in local_queues
        if (route := by_cluster_queue.get(LocalQueue.from_json(queue).cluster_queue))
    }


def _by_name(objects: Sequence[Json]) -> dict[str, Json]:
    return {ObjectKey.of(each).name: each for each in objects}


async def read_kueue_settings(
    reader: FactReader, configuration: Configuration
) -> Fact[KueueSettings]:
    namespaces = dict.fromkeys([configuration.namespace, Configuration().namespace])
    try:
        for scope in map(Scope, namespaces):
            for config_map in known(await reader.listing(CONFIG_MAPS, scope)):
                if content := _kueue_configuration(config_map):
                    deployments = await reader.listing(DEPLOYMENTS, scope)
                    return settings_from(ObjectKey.of(config_map), content, deployments)
    except Unread as unread:
        return unread
    return Unread(
        f"no ConfigMap in {' or '.join(namespaces)} has Kueue's {KUEUE_FILE}",
        "Check by hand that Kueue's feature gate MultiKueue is set as docs/deploying.md says",
    )


def settings_from(
    key: ObjectKey, content: Json, deployments: Fact[Sequence[Json]]
) -> KueueSettings:
    """Kueue takes feature gates from its file or from its flags, and never from both."""
    gates = _section(content, "featureGates")
    is_optional = gates and isinstance(deployments, Unread)
    containers = [] if is_optional else _containers_reading(key.name, known(deployments))
    arguments = " ".join(argument for each in containers for argument in each.get("args", ()))
    gates = gates or dict(_GATE_IN_FLAG.findall(arguments))
    # The file does not say its version, and from v0.20 this gate is on by default.
    is_older = any(_IMAGE_BEFORE_0_20.search(each.get("image", "")) for each in containers)
    return KueueSettings(
        key,
        _is_on(gates.get("MultiKueue", True)),
        str(_section(content, "multiKueue").get("dispatcherName") or ""),
        _is_on(gates.get("MultiKueueOrchestratedPreemption", not is_older)),
        [each for each in values_at(content, _FRAMEWORKS) if isinstance(each, str)],
    )


def _kueue_configuration(config_map: Json) -> Json | None:
    """None if it has no such file, or another operator's. JobSet's has the same name."""
    key, text = ObjectKey.of(config_map), (config_map.get("data") or {}).get(KUEUE_FILE, "")
    try:
        roots = yamltree.parse(text.encode())
    except yamltree.BadYaml as error:
        raise Unread(f"ConfigMap {key} is not valid YAML: {error.cause}") from None
    content = roots[0].value if roots and isinstance(roots[0].value, dict) else {}
    return content if str(content.get("apiVersion")).startswith("config.kueue.x-k8s.io/") else None


def _containers_reading(config_map: str, deployments: Sequence[Json]) -> list[Json]:
    return [
        container
        for spec in (each["spec"]["template"]["spec"] for each in deployments)
        if any(v.get("configMap", {}).get("name") == config_map for v in spec.get("volumes", ()))
        for container in spec["containers"]
    ]


def _is_on(gate: object) -> bool:
    return str(gate).lower() not in _FALSE


def _section(content: Json, name: str) -> Json:
    section = content.get(name)
    return section if isinstance(section, dict) else {}
