"""What the manager shows to the user."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from dispatcher.app import permissions
from dispatcher.app.doctor.facts import (
    KUEUE_ON_MANAGER,
    Fact,
    ManagerFacts,
    Patient,
    Permission,
    Queues,
    Routing,
    Unread,
    known,
)
from dispatcher.app.doctor.kueue_settings import read_kueue_settings
from dispatcher.app.doctor.questions import Questioner, all_of, permissions_in
from dispatcher.controllers.manager import Manager
from dispatcher.controllers.routes import Route, Routes
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.managed_by import ManagedByAdapter
from dispatcher.kube.client import EVERYTHING, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import (
    DEPLOYMENTS,
    LEASES,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    Json,
    Key,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.kueue.checks import check_rules_of
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration, LeaderElection

_RELATED = {
    NAMESPACES: EVERYTHING,
    api.LOCAL_QUEUES: EVERYTHING,
    api.CLUSTER_QUEUES: EVERYTHING,
    DEPLOYMENTS: Scope(labels=api.QUEUE_NAME),
}


async def examine_manager(ask: Questioner, patient: Patient) -> ManagerFacts:
    configuration = patient.configuration
    served = await ask.served([*KUEUE_ON_MANAGER, *(each.resource for each in patient.adapters)])
    adapters = [each for each in patient.adapters if each.resource in served]
    plurals = await permissions.find_plurals(ask.client, adapters)
    own_lease = Key(configuration.lease_namespace, configuration.lease_name)
    usual_lease = configuration.model_copy(update={"leader_election": LeaderElection()}).lease_name
    denied, (routing, queues), kueue, webhooks = await asyncio.gather(
        _denied(ask, patient, adapters, plurals),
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
    ask: Questioner, patient: Patient, adapters: Sequence[JobAdapter], plurals: permissions.Plurals
) -> Fact[list[Permission]]:
    if not patient.service_account:
        return Unread(
            "the dispatcher's service account is not known", "Name it with --service-account"
        )
    configuration = patient.configuration
    needed = permissions_in(permissions.manager_cluster_rules(adapters, configuration, plurals))
    for namespace, rules in permissions.manager_namespace_rules(configuration).items():
        needed += permissions_in(rules, namespace)
    return await ask.denied(needed, patient.service_account)


def _queued(adapters: Iterable[JobAdapter]) -> dict[Resource, Scope]:
    return {each.resource: Scope(labels=each.selector or api.QUEUE_NAME) for each in adapters}


async def _joined(ask: Questioner, scopes: Mapping[Resource, Scope]) -> Fact[list[Json]]:
    listings = await all_of(ask.listing(kind, scope) for kind, scope in scopes.items())
    try:
        return [obj for listing in listings for obj in known(listing)]
    except Unread as unread:
        return unread


async def _routing_and_queues(
    ask: Questioner, configuration: Configuration
) -> tuple[Fact[Routing], Fact[Queues]]:
    """The dispatcher's own `Routes` decides, over caches that are filled once."""
    caches = Manager(ask.client, configuration, ())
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
    return routing, Queues(known(cluster_queues), dispatched.keys(), by_worker)


async def _fill(ask: Questioner, informer: Informer) -> Fact[list[Json]]:
    listing = await ask.listing(informer.resource)
    for obj in () if isinstance(listing, Unread) else listing:
        # A cache drops `managedFields`, which the rules need.
        informer.cache.record({**obj, "metadata": dict(obj["metadata"])})
    return listing


def _routes_by_queue(
    local_queues: Sequence[Json], cluster_queues: Sequence[Json], routes: Mapping[str, Route]
) -> dict[Key, Route]:
    by_cluster_queue = {
        name: routes[rule["name"]]
        for name, queue in _by_name(cluster_queues).items()
        for rule in reversed(check_rules_of(queue))
        if rule["name"] in routes
    }
    return {
        Key.of(queue): route
        for queue in local_queues
        if (route := by_cluster_queue.get(LocalQueue.from_json(queue).cluster_queue))
    }


def _queues_by_worker(dispatched: Mapping[Key, Route], routes: Routes) -> dict[str, set[Key]]:
    by_worker = defaultdict(set)
    for queue, route in dispatched.items():
        if not routes.namespace_refusal(queue.namespace):
            for cluster in set(route.clusters) - routes.closed_to(queue.namespace, route).keys():
                by_worker[cluster].add(queue)
    return dict(by_worker)


def _by_name(objects: Sequence[Json]) -> dict[str, Json]:
    return {Key.of(each).name: each for each in objects}
