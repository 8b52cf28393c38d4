"""Sets a worker up, or brings what an earlier run made up to date."""

from dataclasses import dataclass

from dispatcher.app.installation import ToolSettings
from dispatcher.kube.client import Client
from dispatcher.kube.meta import labels_of, without_nulls
from dispatcher.kube.resources import NAMESPACES, SECRETS, Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.findings import listed
from dispatcher.tools.membership.account import ClusterPair, Token, WorkerAccount
from dispatcher.tools.membership.attributes import Attributes
from dispatcher.tools.membership.changes import Change, Progress, Side, require_kueue
from dispatcher.tools.membership.kubeconfig import KubeconfigSecret, WorkerAddress, secret_name
from dispatcher.tools.membership.multikueue_config import MultiKueueConfigs
from dispatcher.tools.membership.role import WorkerRole

_NOT_YET_ISSUED = Token("not-yet-issued", b"")


@dataclass(frozen=True, slots=True)
class Join:
    name: str
    settings: ToolSettings
    address: WorkerAddress
    attributes: Attributes
    check: str | None
    worker_namespace: str | None
    context: str | None = None
    """The user's context for the worker. It is recorded for later updates."""

    async def run(self, manager: Side, progress: Progress) -> None:
        async with Client(self.address.own) as worker:
            await self._run(manager, Side("worker", worker), progress)

    async def _run(self, manager: Side, worker: Side, progress: Progress) -> None:
        """The worker is written to first, so that the manager never names one that is not ready."""
        await require_kueue(manager)
        await require_kueue(worker)
        key = ObjectKey("", self.name)
        cluster = await manager.find_own(api.MULTIKUEUE_CLUSTERS, key)
        pair = await ClusterPair.of(self.name, manager, worker, cluster)
        account = await self._account(worker, pair)
        await _require_namespace(worker, account.key.namespace, "--worker-namespace")
        configuration = self.settings.configuration
        await _require_namespace(manager, configuration.namespace, "`namespace` in the settings")

        role = await WorkerRole.of(manager.client, self.settings)
        stored = await KubeconfigSecret.read(manager, configuration.namespace, self.name)
        issuing = await self._token_secret(account, stored, progress)
        on_worker = [await role.update(account, progress.note), *await account.creation(), issuing]
        token = Token.in_secret(await worker.client.find(SECRETS, issuing.key) or {})
        secret = self._secret(token or _NOT_YET_ISSUED, stored)
        configs = await MultiKueueConfigs.read(manager, configuration)
        check = self.check or configs.default_check(self.name)
        labels = {**(labels_of(cluster) if cluster else {}), **self.attributes.labels}
        entry = await manager.ensure(api.MULTIKUEUE_CLUSTERS, key, self._cluster(pair, cluster))
        listing = configs.adding(self.name, labels, check)

        # New restrictions come ahead of anything that could bring an inactive worker back.
        early, late = ([entry], listing) if cluster else ([], [entry, *listing])
        await progress.make(*early, *on_worker)
        if not progress.dry_run:
            secret = self._secret(await account.wait_for_token(issuing.key), stored)
        await stored.store(secret, progress)
        await progress.make(*late)
        if others := await pair.other_names(manager):
            progress.note(
                f"{self.name} is the same cluster as {listed(others)}. Remove one of the names: "
                "until then its quota shows twice, and it is outside a fence if either name is"
            )
        if check not in configs.checks:
            progress.note(
                f"to dispatch a ClusterQueue's jobs, add {check} to its "
                "spec.admissionChecksStrategy.admissionChecks"
            )

    async def _account(self, worker: Side, pair: ClusterPair) -> WorkerAccount:
        found = await WorkerAccount.find(worker, pair.account)
        if found and self.worker_namespace not in (None, found.key.namespace):
            raise ConfigurationError(
                f"the account of {self.name} is in namespace {found.key.namespace}. "
                "To move it, leave and join again"
            )
        namespace = self.worker_namespace or self.settings.configuration.namespace
        return found or WorkerAccount(worker, ObjectKey(namespace, pair.account))

    async def _token_secret(
        self, account: WorkerAccount, stored: KubeconfigSecret, progress: Progress
    ) -> Change:
        """The one in use, or that an interrupted first run made. A revoked one gets a successor."""
        found = await account.token_secrets()
        kept = [each for each in found if stored.has_token_of(each)] if stored.found else found[-1:]
        if len(found) > len(kept):
            progress.note(f"{self.name} has other valid tokens; `join --rotate` revokes them")
        return (
            account.worker.patch(SECRETS, kept[0], {}) if kept else await account.token_creation()
        )

    def _secret(self, token: Token, stored: KubeconfigSecret) -> Json:
        content = self.address.secret_for(self.name, token, stored.found)
        if self.context:
            content["metadata"] = {"annotations": {names.WORKER_CONTEXT: self.context}}
        return content

    def _cluster(self, pair: ClusterPair, found: Json | None) -> Json:
        source = {"kubeConfig": {"locationType": "Secret", "location": secret_name(self.name)}}
        metadata = self.attributes.patch_of(found)
        metadata["annotations"][names.WORKER_UID] = pair.worker_uid
        if problem := problem_of(AnnotatedKind.CLUSTER, without_nulls(metadata)):
            raise ConfigurationError(f"{self.name} would get no jobs: {problem}")
        return {"metadata": metadata, "spec": {"clusterSource": source}}


async def _require_namespace(side: Side, namespace: str, setting: str) -> None:
    if not await side.client.find(NAMESPACES, ObjectKey("", namespace)):
        raise ConfigurationError(
            f"the {side.role} has no namespace {namespace}. Create it, or set {setting}"
        )
