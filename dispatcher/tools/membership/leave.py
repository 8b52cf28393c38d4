"""Removes what `join` made, and what the dispatcher still keeps on the worker."""

import shlex
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.meta import annotations_of, controller_of, labels_of
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    SECRETS,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp, workload_of_copy
from dispatcher.kueue.workload import Workload
from dispatcher.placement.cluster import taints_and_problem
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.account import ClusterPair, WorkerAccount
from dispatcher.tools.membership.attributes import flags_restoring
from dispatcher.tools.membership.changes import Change, Progress, Side, require_kueue
from dispatcher.tools.membership.cordon import declare_dead, set_cordon
from dispatcher.tools.membership.kubeconfig import rest_config_in, secret_name
from dispatcher.tools.membership.multikueue_config import MultiKueueConfigs
from dispatcher.tools.membership.workloads import WorkerWorkloads, summary_of

RELEASE_SECONDS = 30
_POLL_SECONDS = 0.5
_SENT_KINDS = CONFIG_MAPS, SECRETS, SERVICE_ACCOUNTS, api.LOCAL_QUEUES  # a Namespace always stays


@dataclass(frozen=True, slots=True)
class Leave:
    name: str
    configuration: Configuration
    force: bool

    async def run(self, manager: Side, worker: RestConfig | None, progress: Progress) -> None:
        """Without a `worker`, only the manager is changed. An interrupted run can be repeated."""
        async with Client(worker) if worker else nullcontext() as client:
            await self._run(manager, Side("worker", client) if client else None, progress)

    async def _run(self, manager: Side, worker: Side | None, progress: Progress) -> None:
        await require_kueue(manager)
        cluster = await manager.find_own(api.MULTIKUEUE_CLUSTERS, ObjectKey("", self.name))
        secret_key = ObjectKey(self.configuration.namespace, secret_name(self.name))
        secret = await manager.find_own(SECRETS, secret_key)
        pair = await self._identify(manager, worker, cluster) if worker else None
        account = await WorkerAccount.find(worker, pair.account) if worker and pair else None
        account_removal = await account.removal() if account else []
        if not (cluster or secret or account_removal):
            raise ConfigurationError(f"no worker has joined as {self.name}")
        if cluster:
            await self._close(manager, cluster, progress)
            flags = [*flags_restoring(cluster), *self._access_flags(secret, account)]
            await self._say_how_to_restore(manager, flags, progress)
        else:
            await self._require_none_stranded(manager)

        if worker and pair:
            await self._clean_worker(manager, worker, pair, progress)
        else:
            progress.note("if the worker still exists, leave again without --manager-only")
        if cluster and self.force:
            await self._release_claims(manager, progress)

        queues = (await manager.client.list(api.CLUSTER_QUEUES)).items
        configs = await MultiKueueConfigs.read(manager, self.configuration)
        await progress.make(*configs.removing(self.name, queues, progress.note))
        # We remove our own finalizer: its work is done, and the dispatcher may not be running.
        for kind, obj in (api.MULTIKUEUE_CLUSTERS, cluster), (SECRETS, secret):
            if obj:
                await progress.make(manager.delete(kind, obj, releasing=(names.IN_USE,)))
        if not secret:
            progress.note(f"there is no Secret {secret_key}; is the setting `namespace` right?")
        await progress.make(*account_removal)

    async def _identify(self, manager: Side, worker: Side, cluster: Json | None) -> ClusterPair:
        try:
            return await ClusterPair.of(self.name, manager, worker, cluster)
        except Unreachable as error:
            raise Unreachable(f"{error}. If the worker is gone, use --manager-only") from None

    async def _close(self, manager: Side, cluster: Json, progress: Progress) -> None:
        """Keeps new jobs away. Raises if the worker has any, unless `force` is set."""
        await self._require_empty(manager)
        _, problem = taints_and_problem(labels_of(cluster), annotations_of(cluster))
        if not problem:  # or it gets no jobs anyway
            await set_cordon(manager, self.name, True, progress)
        await self._require_empty(manager)  # a job may have come just before the cordon

    async def _say_how_to_restore(
        self, manager: Side, flags: list[str], progress: Progress
    ) -> None:
        configs = await MultiKueueConfigs.read(manager, self.configuration)
        for check in configs.checks_listing(self.name) or [""]:
            words = [self.name, *flags, *(("--check", check) if check else ())]
            progress.say(f"to restore it: dispatcher join {' '.join(map(quoted, words))}")

    def _access_flags(self, secret: Json | None, account: WorkerAccount | None) -> list[str]:
        flags, stored = [], rest_config_in(secret)
        if stored and not (account and stored.server == account.worker.client.server):
            flags += ["--server", stored.server]
        if account and account.key.namespace != self.configuration.namespace:
            flags += ["--worker-namespace", account.key.namespace]
        return flags

    async def _require_empty(self, manager: Side) -> None:
        workloads = WorkerWorkloads(self.name, self.configuration)
        if not self.force and (left := await workloads.unfinished(manager.client)):
            raise ConfigurationError(
                f"{self.name} still has {summary_of(left)}. Run `dispatcher drain {self.name}` "
                "first, or use --force, which throws their work away"
            )

    async def _require_none_stranded(self, manager: Side) -> None:
        """Without the MultiKueueCluster, no job can be drained and no claim released."""
        workloads = WorkerWorkloads(self.name, self.configuration)
        find = workloads.claimed if self.force else workloads.unfinished
        if stranded := await find(manager.client):
            raise ConfigurationError(
                f"{self.name} still has {summary_of(stranded)}, but its MultiKueueCluster is gone. "
                f"Run `dispatcher join {self.name}`, and leave again. If the worker is gone too, "
                f'create the MultiKueueCluster with the annotation {names.DEAD}: "true", and '
                "delete it once the jobs have moved"
            )

    async def _clean_worker(
        self, manager: Side, worker: Side, pair: ClusterPair, progress: Progress
    ) -> None:
        workloads = list(map(Workload, (await manager.client.list(api.WORKLOADS)).items))
        kinds = [each.resource for each in build_registry(Options(self.configuration))]
        changes = await RemoteObjects.of(pair, workloads).removal(worker, kinds)
        for change in () if progress.dry_run else changes:
            await change.make()
        for kind, count in Counter(each.resource.kind for each in changes).items():
            progress.tell(f"worker: {kind} deleted ({count})")

    async def _release_claims(self, manager: Side, progress: Progress) -> None:
        """Once the MultiKueueCluster is gone, the worker can no longer be declared dead."""
        workloads = WorkerWorkloads(self.name, self.configuration)
        if not (claimed := await workloads.claimed(manager.client)):
            return
        await declare_dead(manager, self.name, progress, force=True)
        if progress.dry_run:
            return
        with anyio.move_on_after(RELEASE_SECONDS):
            while claimed := await workloads.claimed(manager.client):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            return
        raise ConfigurationError(
            f"after {RELEASE_SECONDS}s, the dispatcher has not moved {summary_of(claimed)} off "
            f"{self.name}. Check that it is running, and leave again"
        )


def quoted(word: str) -> str:
    """Quotes for a shell. Control characters are escaped, since we never print one."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = repr(word.encode() + b'"')[2:-2]  # with a `"` in it, repr escapes every `'`
    return f"$'{escaped}'"


@dataclass(frozen=True, slots=True)
class RemoteObjects:
    """The mirrors, copies and sent dependencies that this manager's dispatchers put on a worker.

    Another manager may use the same origin and the same name for the worker, so labels alone do
    not tell.
    """

    pair: ClusterPair
    workload_uids: frozenset[str]
    placed_here: frozenset[ObjectKey]

    @classmethod
    def of(cls, pair: ClusterPair, workloads: list[Workload]) -> "RemoteObjects":
        """`workloads` are the manager's."""
        ours = [each for each in workloads if each.condition(names.CLAIMED)]
        placed_here = (each.key for each in ours if each.cluster_name == pair.name)
        return cls(pair, frozenset(each.uid for each in workloads), frozenset(placed_here))

    async def removal(self, worker: Side, job_kinds: Iterable[Resource]) -> list[Change]:
        """Mirrors go first, which stops their copies."""
        labels = dict.fromkeys((api.WORKLOADS, *job_kinds), api.ORIGIN)
        labels |= dict.fromkeys(_SENT_KINDS, names.SENT_BY)
        changes = []
        for kind, label in labels.items():
            if await worker.client.serves(kind):
                listing = await worker.client.list(kind, Scope(labels=label, metadata_only=True))
                changes += [
                    worker.delete(kind, obj, releasing=tuple(api.FINALIZERS))
                    for obj in listing.items
                    if self.includes(kind, obj) and not await self._serves_others(worker, kind, obj)
                ]
        return changes

    async def _serves_others(self, worker: Side, kind: Resource, obj: Json) -> bool:
        """Not every Workload shows its Pods' account, so any in the namespace keeps one."""
        if kind not in (api.LOCAL_QUEUES, SERVICE_ACCOUNTS):
            return False
        namespace, name = ObjectKey.of(obj)
        return any(
            (kind == SERVICE_ACCOUNTS or each["spec"].get("queueName") == name)
            and not (Workload(each).finish or self.includes(api.WORKLOADS, each))
            for each in (await worker.client.list(api.WORKLOADS, Scope(namespace))).items
        )

    def includes(self, kind: Resource, obj: Json) -> bool:
        annotations, pair = annotations_of(obj), self.pair
        is_child = kind != api.WORKLOADS and controller_of(obj)  # it goes with its owner
        if is_child or annotations.get(names.CLUSTER, pair.name) != pair.name:
            return False
        if manager_uid := annotations.get(names.MANAGER_UID):
            return manager_uid == pair.manager_uid
        if stamp := Stamp.on(obj):
            return stamp.workload_uid in self.workload_uids
        # Stock MultiKueue made it, and we may have taken it over.
        workload = ObjectKey.of(obj) if kind == api.WORKLOADS else workload_of_copy(obj)
        return workload in self.placed_here
