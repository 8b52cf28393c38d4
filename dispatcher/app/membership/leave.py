"""Removes what `join` made."""

from dataclasses import dataclass

from dispatcher.app.membership.account import Account
from dispatcher.app.membership.changes import Change, Progress, Side
from dispatcher.app.membership.cordon import set_cordon
from dispatcher.app.membership.identity import Identity, require_kueue, secret_name
from dispatcher.app.membership.roster import Roster
from dispatcher.app.membership.tenants import Tenancy, summary_of
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.resources import SECRETS, Json, Key
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class Leave:
    name: str
    configuration: Configuration
    force: bool

    async def run(self, manager: Side, worker: Side | None, progress: Progress) -> None:
        """Without a `worker`, its account stays. A run that was cut short can be repeated."""
        await require_kueue(manager)
        cluster = await manager.find_own(api.MULTIKUEUE_CLUSTERS, Key("", self.name))
        secret_key = Key(self.configuration.namespace, secret_name(self.name))
        secret = await manager.find_own(SECRETS, secret_key)
        on_worker = await self._on_worker(manager, worker, cluster) if worker else []
        if not (cluster or secret or on_worker):
            raise ConfigurationError(f"no worker has joined as {self.name}")
        if cluster and not self.force:
            await self._require_empty(manager)
            await set_cordon(manager, self.name, True, progress)
            await self._require_empty(manager)  # a job may have come just before the cordon

        queues = (await manager.client.list(api.CLUSTER_QUEUES)).items
        roster = await Roster.read(manager, self.configuration)
        await progress.make(*roster.removing(self.name, queues, progress.note))
        if cluster:
            await progress.make(manager.delete(api.MULTIKUEUE_CLUSTERS, cluster))
        if secret:
            await progress.make(manager.delete(SECRETS, secret))
        else:
            progress.note(f"there is no Secret {secret_key}; is `namespace` in --config right?")
        await progress.make(*on_worker)

    async def _on_worker(self, manager: Side, worker: Side, cluster: Json | None) -> list[Change]:
        try:
            identity = await Identity.of(self.name, manager, worker, cluster)
        except Unreachable as error:
            raise Unreachable(f"{error}. If the worker is gone, use --manager-only") from None
        account = await Account.find(worker, identity.account)
        return await account.removal() if account else []

    async def _require_empty(self, manager: Side) -> None:
        if tenants := await Tenancy(self.name, self.configuration).tenants(manager.client):
            raise ConfigurationError(
                f"{self.name} still has {summary_of(tenants)}. Once it has left, nothing can stop "
                f"a job there, which may then run twice. Run `dispatcher drain {self.name}` "
                "first, or use --force"
            )
