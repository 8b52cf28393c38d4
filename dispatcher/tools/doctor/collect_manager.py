"""What the manager shows to the user."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dispatcher import yamltree
from dispatcher.app import permissions
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Route, Routes
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import ManagedByAdapter
from dispatcher.kube.client import EVERYTHING, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    LEASES,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.kueue.checks import check_rules_of
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration, LeaderElectionSettings
from dispatcher.tools.doctor.facts import (
    KUEUE_ON_MANAGER,
    Fact,
    Installation,
    KueueSettings,
    ManagerFacts,
    Permission,
    QueueFacts,
    Routing,
    Unread,
    known,
)
from dispatcher.tools.doctor.reader import FactReader, all_of, permissions_in

_RELATED = {
    NAMESPACES: EVERYTHING,
    api.LOCAL_QUEUES: EVERYTHING,
    api.CLUSTER_QUEUES: EVERYTHING,
    DEPLOYMENTS: Scope(labels=api.QUEUE_NAME),
}


async def collect_manager(ask: FactReader, installation: Installation) -> ManagerFacts:
    configuration = installation.configuration
    served = await ask.served(
        [*KUEUE_ON_MANAGER, *(each.resource for each in installation.adapters)]
    )
    adapters = [each for each in installation.adapters if each.resource in served]
    plurals = await permissions.find_plurals(ask.client, adapters)
    own_lease = ObjectKey(configuration.lease_namespace, configuration.lease_name)
    usual_lease = configuration.model_copy(
        update={"leader_election": LeaderElectionSettings()}
    ).lease_name
    denied, (routing, queues), kueue, webhooks = await asyncio.gather(
        _denied(ask, installation, adapters, plurals),
        _routing_and_queues(ask, configuration),
        read_kueue_settings(ask, configuration),
        ask.listing(MUTATING_WEBHOOKS),
    )
    has_managed_by = [each for each in adapters if isinstance(each, ManagedByAdapter)]
    lease, leases, workloads, gated, managed, related = await asyncio.gather(
        ask.attempt(f"get Lease {own_lease}", ask.client.find(LEASES, own_lease)),
        ask.listing(LEASES, Scope(fields=f"metadata.name={usual_lease}")),
        ask.listing(api.WORKLOADS),
        _joined(ask, _queued(each for each in adapters if each not in has_managed_by)),
        _joined(ask, _queued(has_managed_by)),
        _joined(ask, _RELATED),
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
        namesake_leases=leases,
        workloads=workloads if isinstance(workloads, Unread) else list(map(Workload, workloads)),
        gated=gated,
        managed=managed,
        related=related,
    )


async def _denied(
    ask: FactReader,
    installation: Installation,
    adapters: Sequence[JobAdapter],
    plurals: permissions.Plurals,
) -> Fact[list[Permission]]:
    if not installation.service_account:
        return Unread(
            "the dispatcher's service account is not known", "Name it with --service-account"
        )
    configuration = installation.configuration
    needed = permissions_in(permissions.manager_cluster_rules(adapters, configuration, plurals))
    for namespace, rules in permissions.manager_namespace_rules(configuration).items():
        needed += permissions_in(rules, namespace)
    return await ask.denied(needed, installation.service_account)


def _queued(adapters: Iterable[JobAdapter]) -> dict[Resource, Scope]:
    return {each.resource: Scope(labels=each.selector or api.QUEUE_NAME) for each in adapters}


async def _joined(ask: FactReader, scopes: Mapping[Resource, Scope]) -> Fact[list[Json]]:
    listings = await all_of(ask.listing(kind, scope) for kind, scope in scopes.items())
    try:
        return [obj for listing in listings for obj in known(listing)]
    except Unread as unread:
        return unread


async def _routing_and_queues(
    ask: FactReader, configuration: Configuration
) -> tuple[Fact[Routing], Fact[QueueFacts]]:
    """The dispatcher's own `Routes` decides, over caches that are filled once."""
    caches = ManagerCluster(ask.client, configuration, ())
    checks, configs, clusters, namespaces, local_queues, cluster_queues = await all_of(
        [
            *(
                _fill(ask, each)
                for each in (caches.checks, caches.configs, caches.clusters, caches.namespaces)
            ),
            ask.listing(api.LOCAL_QUEUES),
            ask.listing(api.CLUSTER_QUEUES),
        ]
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
        dispatched = _routes_by_queue(known(local_queues), known(cluster_queues), ours)
    except Unread as unread:
        return routing, unread
    has_selectors = configuration.namespace_selector.as_json() or any(
        route.namespace_selectors for route in ours.values()
    )
    by_worker = (
        namespaces
        if has_selectors and isinstance(namespaces, Unread)
        else _queues_by_worker(dispatched, routes)
    )
    return routing, QueueFacts(known(cluster_queues), dispatched.keys(), by_worker)


async def _fill(ask: FactReader, informer: Informer) -> Fact[list[Json]]:
    listing = await ask.listing(informer.resource)
    for obj in () if isinstance(listing, Unread) else listing:
        # A cache drops `managedFields`, which the rules need.
        informer.cache.record({**obj, "metadata": dict(obj["metadata"])})
    return listing


def _routes_by_queue(
    local_queues: Sequence[Json], cluster_queues: Sequence[Json], routes: Mapping[str, Route]
) -> dict[ObjectKey, Route]:
    by_cluster_queue = {
        name: routes[rule["name"]]
        for name, queue in _by_name(cluster_queues).items()
        for rule in reversed(check_rules_of(queue))
        if rule["name"] in routes
    }
    return {
        ObjectKey.of(queue): route
        for queue in local_queues
        if (route := by_cluster_queue.get(LocalQueue.from_json(queue).cluster_queue))
    }


def _queues_by_worker(
    dispatched: Mapping[ObjectKey, Route], routes: Routes
) -> dict[str, set[ObjectKey]]:
    by_worker = defaultdict(set)
    for queue, route in dispatched.items():
        if not routes.namespace_refusal(queue.namespace):
            for cluster in set(route.clusters) - routes.closed_to(queue.namespace, route).keys():
                by_worker[cluster].add(queue)
    return dict(by_worker)


def _by_name(objects: Sequence[Json]) -> dict[str, Json]:
    return {ObjectKey.of(each).name: each for each in objects}


# MERGED: Whether Kueue on the manager runs its own MultiKueue, as its ConfigMap and its flags say.


FILE = "controller_manager_config.yaml"
_GATE_IN_FLAG = re.compile(r"(MultiKueue\w*)\s*=\s*(\w+)")
_IMAGE_BEFORE_0_20 = re.compile(r":v0\.1?[0-9]\.")
_FALSE = ("false", "f", "0")


async def read_kueue_settings(ask: FactReader, configuration: Configuration) -> Fact[KueueSettings]:
    namespaces = dict.fromkeys([configuration.namespace, Configuration().namespace])
    try:
        for scope in map(Scope, namespaces):
            for config_map in known(await ask.listing(CONFIG_MAPS, scope)):
                if FILE in (config_map.get("data") or {}) and (content := _kueues(config_map)):
                    deployments = await ask.listing(DEPLOYMENTS, scope)
                    return settings_from(ObjectKey.of(config_map), content, deployments)
    except Unread as unread:
        return unread
    return Unread(
        f"no ConfigMap in {' or '.join(namespaces)} has Kueue's {FILE}",
        "See for yourself that Kueue's gate MultiKueue is as docs/deploying.md asks",
    )


def settings_from(
    key: ObjectKey, content: Json, deployments: Fact[Sequence[Json]]
) -> KueueSettings:
    """Kueue takes gates from its file or from its flags, and refuses to start with both."""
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
    )


def _kueues(config_map: Json) -> Json | None:
    """Other operators, such as JobSet's, give their files the same name."""
    try:
        roots = yamltree.parse(config_map["data"][FILE].encode())
    except yamltree.BadYaml as error:
        raise Unread(
            f"ConfigMap {ObjectKey.of(config_map)} is not valid YAML: {error.cause}"
        ) from None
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
