"""Asks the manager and its workers which kinds they serve. It only reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import KubeError
from dispatcher.kube.resources import CLUSTER_PROFILES, SECRETS, Resource
from dispatcher.kueue.api import MULTIKUEUE_CLUSTERS
from dispatcher.settings.configuration import Configuration


@dataclass(slots=True)
class ClusterKinds:
    served: set[Resource] | None = None
    """None if the cluster did not tell."""
    problem: str = ""

    def serves(self, kind: Resource) -> bool | None:
        return None if self.served is None else kind in self.served


@dataclass(slots=True)
class ServedKinds:
    manager: ClusterKinds = field(default_factory=ClusterKinds)
    workers: dict[str, ClusterKinds] = field(default_factory=dict)


async def find_served_kinds(
    rest_config: RestConfig, configuration: Configuration, kinds: Sequence[Resource]
) -> ServedKinds:
    survey, sources = ServedKinds(), {}
    with _noting_failure(survey.manager):
        async with Client(rest_config) as client:
            survey.manager.served = await _served_by(client, kinds)
            clusters = await _listed(client, MULTIKUEUE_CLUSTERS)
            access = await _access_through(client, configuration)
            sources = {key.name: Source.of(clusters[key]) for key in sorted(clusters)}
    async with anyio.create_task_group() as tasks:
        for name, source in sources.items():
            survey.workers[name] = ClusterKinds()
            tasks.start_soon(_ask_worker, survey.workers[name], access, source, kinds)
    return survey


async def _ask_worker(
    site: ClusterKinds, access: WorkerAccess, source: Source, kinds: Sequence[Resource]
) -> None:
    with _noting_failure(site):
        async with Client(access.rest_config(source)) as client:
            site.served = await _served_by(client, kinds)


async def _served_by(client: Client, kinds: Sequence[Resource]) -> set[Resource]:
    return {kind for kind in kinds if await client.serves(kind)}


async def _access_through(client: Client, configuration: Configuration) -> WorkerAccess:
    scope = Scope(configuration.namespace)
    secrets, profiles = await _listed(client, SECRETS, scope), Cache()
    if configuration.cluster_profile.access_providers:
        profiles = await _listed(client, CLUSTER_PROFILES, scope)
    return WorkerAccess(configuration, secrets, profiles)


async def _listed(client: Client, kind: Resource, scope: Scope = EVERYTHING) -> Cache:
    cache = Cache()
    cache.begin_listing()
    try:
        cache.finish_listing(*await client.list(kind, scope))
    except KubeError as error:
        raise Unusable("", f"cannot list {kind}, so no worker was asked: {error}") from None
    return cache


@contextmanager
def _noting_failure(site: ClusterKinds) -> Iterator[None]:
    try:
        yield
    except (KubeError, Unusable) as error:
        site.problem = str(error)
