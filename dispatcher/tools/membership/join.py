"""Sets a worker up, or brings what an earlier run made up to date."""

from dataclasses import dataclass

from dispatcher.app.permissions import find_plurals, worker_rules
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import NAMESPACES, SECRETS, Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.account import (
    ClusterPair,
    Token,
    WorkerAccount,
    WorkerAddress,
    secret_name,
)
from dispatcher.tools.membership.attributes import Attributes
from dispatcher.tools.membership.changes import Progress, Side, require_kueue
from dispatcher.tools.membership.multikueue_config import MultiKueueConfigs

_NOT_YET_ISSUED = Token("not-yet-issued", b"")


@dataclass(frozen=True, slots=True)
class Join:
    name: str
    configuration: Configuration
    adapters: AdapterRegistry
    address: WorkerAddress
    attributes: Attributes
    check: str | None
    worker_namespace: str | None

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
        await _require_namespace(manager, self.configuration.namespace, "`namespace` in --config")

        plurals = await find_plurals(manager.client, self.adapters)
        on_worker = await account.creation(worker_rules(self.adapters, self.configuration, plurals))
        secret_key = ObjectKey(self.configuration.namespace, secret_name(self.name))
        stored = await manager.find_own(SECRETS, secret_key)
        secret = self.address.secret_for(
            self.name, await account.token() or _NOT_YET_ISSUED, stored
        )
        configs = await MultiKueueConfigs.read(manager, self.configuration)
        check = self.check or configs.default_check(self.name)
        labels = {**(labels_of(cluster) if cluster else {}), **self.attributes.labels}
        entry = await manager.ensure(api.MULTIKUEUE_CLUSTERS, key, self._cluster(pair, cluster))
        listing = configs.adding(self.name, labels, check)

        # New restrictions come ahead of anything that could bring an inactive worker back.
        early, late = ([entry], listing) if cluster else ([], [entry, *listing])
        await progress.make(*early, *on_worker)
        if not progress.dry_run:
            secret = self.address.secret_for(self.name, await account.wait_for_token(), stored)
        await progress.make(await manager.ensure(SECRETS, secret_key, secret), *late)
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
        namespace = self.worker_namespace or self.configuration.namespace
        return found or WorkerAccount(worker, ObjectKey(namespace, pair.account))

    def _cluster(self, pair: ClusterPair, found: Json | None) -> Json:
        source = {"kubeConfig": {"locationType": "Secret", "location": secret_name(self.name)}}
        metadata = self.attributes.patch_of(found)
        metadata["annotations"][names.WORKER_UID] = pair.worker_uid
        if problem := problem_of(AnnotatedKind.CLUSTER, metadata):
            raise ConfigurationError(f"{self.name} would get no jobs: {problem}")
        return {"metadata": metadata, "spec": {"clusterSource": source}}


async def _require_namespace(side: Side, namespace: str, setting: str) -> None:
    if not await side.client.find(NAMESPACES, ObjectKey("", namespace)):
        raise ConfigurationError(
            f"the {side.role} has no namespace {namespace}. Create it, or set {setting}"
        )
