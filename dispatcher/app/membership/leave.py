"""Removes what `join` made, and what the dispatcher still keeps on the worker."""

import shlex
from collections import Counter
from dataclasses import dataclass

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint
from dispatcher.app.membership.account import Account
from dispatcher.app.membership.attributes import flags_restoring
from dispatcher.app.membership.changes import Progress, Side
from dispatcher.app.membership.cordon import set_cordon
from dispatcher.app.membership.dead import declare_dead
from dispatcher.app.membership.identity import Identity, require_kueue, secret_name
from dispatcher.app.membership.kubeconfig import way_in
from dispatcher.app.membership.leftovers import Leftovers
from dispatcher.app.membership.roster import Roster
from dispatcher.app.membership.tenants import Tenancy, summary_of
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import SECRETS, Json, Key
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.placement.taints import taints_and_closure
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

RELEASE_SECONDS = 30
_POLL_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Leave:
    name: str
    configuration: Configuration
    force: bool

    async def run(self, manager: Side, worker: Side | None, progress: Progress) -> None:
        """Without a `worker`, all that is there stays. A run that was cut short can be repeated."""
        await require_kueue(manager)
        cluster = await manager.find_own(api.MULTIKUEUE_CLUSTERS, Key("", self.name))
        secret_key = Key(self.configuration.namespace, secret_name(self.name))
        secret = await manager.find_own(SECRETS, secret_key)
        identity = await self._identify(manager, worker, cluster) if worker else None
        account = await Account.find(worker, identity.account) if worker and identity else None
        account_removal = await account.removal() if account else []
        if not (cluster or secret or account_removal):
            raise ConfigurationError(f"no worker has joined as {self.name}")
        if cluster:
            await self._require_empty(manager)
            _, closure = taints_and_closure(labels_of(cluster), annotations_of(cluster))
            if not closure:
                await set_cordon(manager, self.name, True, progress)
            await self._require_empty(manager)  # a job may have come just before the cordon
            roster = await Roster.read(manager, self.configuration)
            flags = [*flags_restoring(cluster), *self._access_flags(secret, account)]
            for check in roster.checks_listing(self.name) or [""]:
                words = [self.name, *flags, *(("--check", check) if check else ())]
                progress.say(f"to restore it: dispatcher join {' '.join(map(quoted, words))}")
        else:
            await self._require_none_stranded(manager)

        if worker and identity:
            await self._empty(manager, worker, identity, progress)
        else:
            progress.note("if the worker still exists, leave again without --manager-only")
        if cluster and self.force:
            await self._release_claims(manager, progress)

        queues = (await manager.client.list(api.CLUSTER_QUEUES)).items
        roster = await Roster.read(manager, self.configuration)
        await progress.make(*roster.removing(self.name, queues, progress.note))
        # Our finalizers wait for what has just been done, and no dispatcher may be running.
        for kind, obj in (api.MULTIKUEUE_CLUSTERS, cluster), (SECRETS, secret):
            if obj:
                await progress.make(manager.delete(kind, obj, releasing=(names.IN_USE,)))
        if not secret:
            progress.note(f"there is no Secret {secret_key}; is `namespace` in --config right?")
        await progress.make(*account_removal)

    async def _identify(self, manager: Side, worker: Side, cluster: Json | None) -> Identity:
        try:
            return await Identity.of(self.name, manager, worker, cluster)
        except Unreachable as error:
            raise Unreachable(f"{error}. If the worker is gone, use --manager-only") from None

    def _access_flags(self, secret: Json | None, account: Account | None) -> list[str]:
        flags, way = [], way_in(secret)
        if way and not (account and way.server == account.worker.client.server):
            flags += ["--server", way.server]
        if account and account.key.namespace != self.configuration.namespace:
            flags += ["--worker-namespace", account.key.namespace]
        return flags

    async def _require_empty(self, manager: Side) -> None:
        if self.force:
            return
        if tenants := await Tenancy(self.name, self.configuration).tenants(manager.client):
            raise ConfigurationError(
                f"{self.name} still has {summary_of(tenants)}. Run `dispatcher drain {self.name}` "
                "first, or use --force, which throws their work away"
            )

    async def _require_none_stranded(self, manager: Side) -> None:
        """Without the MultiKueueCluster, no job can be drained and no claim released."""
        tenancy = Tenancy(self.name, self.configuration)
        find = tenancy.claimed if self.force else tenancy.tenants
        if stranded := await find(manager.client):
            raise ConfigurationError(
                f"{self.name} still has {summary_of(stranded)}, but its MultiKueueCluster is gone. "
                f"Run `dispatcher join {self.name}`, and leave again. If the worker is gone too, "
                f'create the MultiKueueCluster with the annotation {names.DEAD}: "true", and '
                "delete it once the jobs have moved"
            )

    async def _empty(
        self, manager: Side, worker: Side, identity: Identity, progress: Progress
    ) -> None:
        workloads = list(map(Workload, (await manager.client.list(api.WORKLOADS)).items))
        kinds = [each.resource for each in build_registry(Blueprint(self.configuration))]
        changes = await Leftovers.of(identity, workloads).removal(worker, kinds)
        for change in () if progress.dry_run else changes:
            await change.make()
        for kind, count in Counter(each.resource.kind for each in changes).items():
            progress.tell(f"worker: {kind} deleted ({count})")

    async def _release_claims(self, manager: Side, progress: Progress) -> None:
        """Once the MultiKueueCluster is gone, nothing could tell the dispatcher to let them go."""
        tenancy = Tenancy(self.name, self.configuration)
        if not (claimed := await tenancy.claimed(manager.client)):
            return
        await declare_dead(manager, self.name, progress, force=True)
        if progress.dry_run:
            return
        with anyio.move_on_after(RELEASE_SECONDS):
            while claimed := await tenancy.claimed(manager.client):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            return
        raise ConfigurationError(
            f"after {RELEASE_SECONDS}s, the dispatcher has not moved {summary_of(claimed)} off "
            f"{self.name}. Check that it is running, and leave again"
        )


def quoted(word: str) -> str:
    """For a shell. A control character is spelled out, as our output never holds one."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = repr(word.encode() + b'"')[2:-2]  # with a `"` in it, repr escapes every `'`
    return f"$'{escaped}'"
