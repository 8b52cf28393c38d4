"""Updates the roles of workers that have joined, and their tokens if asked, and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager

import anyio

from dispatcher.app.installation import ToolSettings
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import KubeError
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.account import ClusterPair, WorkerAccount
from dispatcher.tools.membership.changes import Progress, Side, is_ours, require_kueue
from dispatcher.tools.membership.kubeconfig import KubeconfigSecret
from dispatcher.tools.membership.multikueue_config import MultiKueueConfigs
from dispatcher.tools.membership.role import WorkerRole
from dispatcher.tools.membership.rotation import UNUSED_SECONDS, Rotation


class Update:
    def __init__(
        self,
        manager: Side,
        settings: ToolSettings,
        find_context: Callable[[str], RestConfig],
        progress: Progress,
        *,
        rotate: bool,
    ) -> None:
        self._manager = manager
        self._settings = settings
        self._find_context = find_context
        self._progress = progress
        self._rotate = rotate
        self._failures: dict[str, KubeError | ConfigurationError] = {}

    async def one(self, name: str, context: str | None = None) -> None:
        await require_kueue(self._manager)
        cluster = await self._manager.find_own(api.MULTIKUEUE_CLUSTERS, ObjectKey("", name))
        if not cluster:
            raise ConfigurationError(f"no worker has joined as {name}")
        await self._update([cluster], context)
        if self._failures:
            raise self._failures[name]

    async def all(self) -> None:
        """Goes on past a worker that fails, and raises at the end."""
        await require_kueue(self._manager)
        clusters = await self._own_clusters()
        await self._update(clusters, None)
        done = len(clusters) - len(self._failures)
        self._progress.tell(f"{done} of {len(clusters)} workers are up to date")
        if self._failures:
            lines = (f"{name}: {error}" for name, error in sorted(self._failures.items()))
            raise ConfigurationError("\n".join(("some workers failed:", *lines)))

    async def _own_clusters(self) -> list[Json]:
        configs = await MultiKueueConfigs.read(self._manager, self._settings.configuration)
        own = []
        for cluster in (await self._manager.client.list(api.MULTIKUEUE_CLUSTERS)).items:
            name = ObjectKey.of(cluster).name
            if not is_ours(cluster):
                self._progress.note(f"{name} is skipped: `dispatcher join` did not set it up")
            elif configs.is_only_anothers(name):
                self._progress.note(f"{name} is skipped: only another controller's checks list it")
            else:
                own.append(cluster)
        return own

    async def _update(self, clusters: Sequence[Json], context: str | None) -> None:
        """One at a time, since each may ask the user to sign in. The waits then overlap."""
        role_of = WorkerRole.for_rotation if self._rotate else WorkerRole.of
        role = await role_of(self._manager.client, self._settings)
        rotations = {}
        async with AsyncExitStack() as clients:
            for cluster in clusters:
                name = ObjectKey.of(cluster).name
                with self._noting_failure(name):
                    if rotation := await self._begin(cluster, context, role, clients):
                        rotations[name] = rotation
            if any(each.old for each in rotations.values()) and not self._progress.dry_run:
                self._progress.note(f"waiting until no old token is used for {UNUSED_SECONDS} s")
            async with anyio.create_task_group() as tasks:
                for name, rotation in rotations.items():
                    tasks.start_soon(self._finish, name, rotation)

    async def _begin(
        self, cluster: Json, context: str | None, role: WorkerRole, clients: AsyncExitStack
    ) -> Rotation | None:
        name, progress = ObjectKey.of(cluster).name, self._progress
        namespace = self._settings.configuration.namespace
        secret = await KubeconfigSecret.read(self._manager, namespace, name)
        if not secret.found:
            raise ConfigurationError(
                f"there is no Secret {secret.key}. Run `dispatcher join {name}`"
            )
        recorded = annotations_of(secret.found).get(names.WORKER_CONTEXT, name)
        contexts = [context] if context else list(dict.fromkeys((recorded, name)))
        worker, pair = await self._connect(cluster, contexts, clients)
        if not (account := await WorkerAccount.find(worker, pair.account)):
            raise ConfigurationError(f"the worker's account is gone. Run `dispatcher join {name}`")
        await progress.make(await role.update(account, progress.note))
        return await Rotation.begin(pair, account, secret, progress) if self._rotate else None

    async def _connect(
        self, cluster: Json, contexts: Sequence[str], clients: AsyncExitStack
    ) -> tuple[Side, ClusterPair]:
        """Through the first context that leads to it. Each administrator has their own names."""
        name, errors = ObjectKey.of(cluster).name, []
        for context in contexts:
            try:
                client = await clients.enter_async_context(Client(self._find_context(context)))
                worker = Side("worker", client)
                return worker, await ClusterPair.of(name, self._manager, worker, cluster)
            except (KubeError, ConfigurationError) as error:
                errors.append(error)
        raise errors[0]

    async def _finish(self, name: str, rotation: Rotation) -> None:
        with self._noting_failure(name):
            await rotation.finish(self._progress)

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (KubeError, ConfigurationError) as error:
            self._failures[name] = error
