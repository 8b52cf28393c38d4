"""How a tool reads the workers: with the credentials that the manager holds for the dispatcher.

That works only for a user who may read those credentials on the manager. Nothing here writes.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.fleet.outage import WRONG_CLUSTER, reported_state
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Forbidden, KubeError
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import version_of
from dispatcher.kube.resources import CLUSTER_PROFILES, SECRETS, Json, ObjectKey, Resource
from dispatcher.settings.configuration import Configuration

T = TypeVar("T")

WAIT_FOR_WORKERS_SECONDS = 3
_WORKERS_AT_ONCE = 32  # with hundreds at once, our own CPU would use up their deadlines


class CredentialsUnavailable(Unusable):
    """This user or this machine cannot get a worker's credentials, though the dispatcher may."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__("", message)
        self.remedy = remedy


@dataclass(slots=True)
class WatchedWorker:
    informers: Mapping[Resource, Informer]
    problem: str = ""
    """Why there is no connection to run the informers on."""
    version: object = None
    """Of what the connection was made from."""
    lifetime: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class FleetReader:
    def __init__(
        self, manager: Client, configuration: Configuration, *, is_trusted: bool = True
    ) -> None:
        """Settings that came from a cluster are not trusted to run a command or to name a file."""
        self._manager = manager
        self._is_trusted = is_trusted
        self._namespace = configuration.namespace
        secrets = Informer(SECRETS, Scope(self._namespace))
        profiles = Informer(CLUSTER_PROFILES, Scope(self._namespace))
        self._access = WorkerAccess(configuration, secrets.cache, profiles.cache)
        self._informers = {"Secret": secrets}
        if configuration.cluster_profile.access_providers:
            self._informers["ClusterProfile"] = profiles

    async def read_each(
        self,
        clusters: Iterable[Json],
        read: Callable[[str, Client], Awaitable[T]],
        *,
        timeout: float | None = None,
    ) -> dict[str, T | KubeError | Unusable]:
        """By name, what `read` returns for each MultiKueueCluster's worker, or why it failed."""
        results: dict[str, T | KubeError | Unusable] = {}
        limit = anyio.Semaphore(_WORKERS_AT_ONCE)

        async def read_one(name: str, source: Source) -> None:
            try:
                async with limit:
                    await self._fetch_credentials(source, timeout)
                    async with Client(self._rest_config(source), timeout=timeout) as client:
                        results[name] = await read(name, client)
            except (KubeError, Unusable) as failure:
                results[name] = failure

        async with anyio.create_task_group() as tasks:
            for cluster in clusters:
                tasks.start_soon(read_one, ObjectKey.of(cluster).name, Source.of(cluster))
        return dict(sorted(results.items()))

    @asynccontextmanager
    async def watching(
        self, clusters: Informer, kinds: Collection[Resource]
    ) -> AsyncIterator[Mapping[str, WatchedWorker]]:
        """Watches those kinds on each worker, and reconnects when its credentials change.

        The caller runs `clusters`, the manager's MultiKueueClusters, and has let it settle.
        """
        workers: dict[str, WatchedWorker] = {}
        async with anyio.create_task_group() as tasks:
            for informer in self._informers.values():
                tasks.start_soon(informer.run, self._manager)
            for informer in self._informers.values():
                await informer.wait_until_settled()

            def reconnect(*_: object) -> None:
                self._reconnect(workers, clusters, kinds, tasks)

            with ExitStack() as stack:
                for informer in (clusters, *self._informers.values()):
                    stack.enter_context(informer.cache.changed.connected(reconnect))
                reconnect()
                with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
                    for worker in [each for each in workers.values() if not each.problem]:
                        for informer in worker.informers.values():
                            await informer.wait_until_settled()
                yield workers
            tasks.cancel_scope.cancel()

    def _reconnect(
        self,
        workers: dict[str, WatchedWorker],
        clusters: Informer,
        kinds: Collection[Resource],
        tasks: TaskGroup,
    ) -> None:
        current = {key.name: cluster for key, cluster in clusters.cache.items()}
        for name, worker in list(workers.items()):
            if name not in current or worker.version != self._version(current[name]):
                workers.pop(name).lifetime.cancel()
        for name in current.keys() - workers.keys():
            informers = {kind: Informer(kind) for kind in kinds}
            workers[name] = worker = WatchedWorker(informers, version=self._version(current[name]))
            try:
                if _is_wrong_cluster(current[name]):
                    raise Unusable(WRONG_CLUSTER, "its kubeconfig leads to another cluster")
                tasks.start_soon(_watch, worker, self._rest_config(Source.of(current[name])))
            except Unusable as problem:
                worker.problem = str(problem)

    def _version(self, cluster: Json) -> object:
        source = Source.of(cluster)
        informer = self._informers.get(source.kind)
        key = ObjectKey(self._namespace, source.location)
        holder = informer.cache.get(key) if informer else None
        return source, version_of(holder) if holder else None, _is_wrong_cluster(cluster)

    async def _fetch_credentials(self, source: Source, timeout: float | None) -> None:
        """Gets the one object, which takes fewer rights than a list."""
        informer = self._informers.get(source.kind)
        if not (informer and self._may_use(source)):
            return
        key = ObjectKey(self._namespace, source.location)
        action = f"get {informer.resource.kind} {key}"
        try:
            with anyio.fail_after(timeout):
                if found := await self._manager.find(informer.resource, key):
                    informer.cache.record(found)
        except TimeoutError:
            raise CredentialsUnavailable(f"cannot {action}: no answer in time") from None
        except Forbidden:
            raise CredentialsUnavailable(f"you may not {action}") from None
        except KubeError as error:
            raise CredentialsUnavailable(f"cannot {action}: {error}") from None

    def _may_use(self, source: Source) -> bool:
        return self._is_trusted or source.kind == "Secret"

    def _rest_config(self, source: Source) -> RestConfig:
        if not self._may_use(source):
            raise CredentialsUnavailable(
                f"its credentials are from a {source.kind}, which is used only with --config",
                "Run this with --config, where the dispatcher's files and commands are",
            )
        try:
            return self._access.rest_config(source)
        except Unusable as error:
            if source.kind == "Path" and error.reason == "BadKubeConfig":
                message, remedy = f"on this machine, {error}", "Run this where that file is"
                raise CredentialsUnavailable(message, remedy) from None
            informer = self._informers.get(source.kind)
            if not (informer and informer.error):
                raise
            forbidden = f"you may not list {informer.resource} in {self._namespace}"
            message = forbidden if informer.is_forbidden else str(informer.error)
            raise CredentialsUnavailable(message) from None


async def _watch(worker: WatchedWorker, config: RestConfig) -> None:
    with worker.lifetime:
        async with Client(config) as client, anyio.create_task_group() as tasks:
            for informer in worker.informers.values():
                tasks.start_soon(informer.run, client)


def _is_wrong_cluster(cluster: Json) -> bool:
    return reported_state(cluster).get("reason") == WRONG_CLUSTER
