"""Replaces a worker's token, and revokes the old one only when nothing uses it any more.

Nobody has a list of who holds the kubeconfig: replicas, estimators whose kubelets are slow to
update a volume, MultiKueue. But the worker's API server labels a token's Secret with the date of
its last use. So we take that label off, and wait until it stays off.

The manager's Secret has a valid token at every step. Each run makes a token of its own and revokes
all earlier ones, so it also finishes a run that was interrupted.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from dispatcher.kube.client import Client
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import KubeError, NotFound
from dispatcher.kube.meta import labels_of, uid_of
from dispatcher.kube.resources import KUBE_SYSTEM, NAMESPACES, SECRETS, Json, ObjectKey
from dispatcher.kube.watch import MAX_GAP_SECONDS
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.findings import listed
from dispatcher.tools.membership.account import ClusterPair, Token, WorkerAccount
from dispatcher.tools.membership.changes import Progress
from dispatcher.tools.membership.kubeconfig import KubeconfigSecret, WorkerAddress, rest_config_in

LAST_USED = "kubernetes.io/legacy-token-last-used"

# An idle dispatcher or estimator starts a watch once in each gap. A server that has checked a
# token does not check it again, or label it, for 10 s. The rest is a margin.
UNUSED_SECONDS = MAX_GAP_SECONDS + 15
LONGEST_WAIT_SECONDS = 300  # a kubelet may take two minutes
PROOF_SECONDS = 10  # a server learns of a new Secret or role a moment later
POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Rotation:
    """One whose new token is stored, while the old ones are still valid."""

    account: WorkerAccount
    secret: KubeconfigSecret
    content: Json = field(repr=False)
    """What was stored there."""
    old: Sequence[Json] = field(repr=False)
    """The Secrets of the earlier tokens."""

    @classmethod
    async def begin(
        cls, pair: ClusterPair, account: WorkerAccount, secret: KubeconfigSecret, progress: Progress
    ) -> "Rotation":
        worker = account.worker
        if not (stored := rest_config_in(secret.found)):
            raise ConfigurationError(
                f"Secret {secret.key} has no usable kubeconfig. Run `dispatcher join {pair.name}`"
            )
        old, issuing = await account.token_secrets(), await account.token_creation()
        await progress.make(*await account.creation(), issuing)
        token, own = Token("not-yet-issued", b""), worker.client.rest_config
        if not progress.dry_run:
            token = await account.wait_for_token(issuing.key)
            await _prove(token, [own, stored], pair.worker_uid)
        content = WorkerAddress(own).secret_for(pair.name, token, secret.found)
        await secret.store(content, progress)
        return cls(account, secret, content, old)

    async def finish(self, progress: Progress) -> None:
        worker = self.account.worker
        if self.old and not progress.dry_run:
            await wait_until_unused(worker.client, [ObjectKey.of(each) for each in self.old])
            await self.secret.require_kubeconfig_of(self.content)
        await progress.make(*(worker.delete(SECRETS, each) for each in self.old))


async def _prove(token: Token, routes: Sequence[RestConfig], worker_uid: str) -> None:
    """Either route will do. The user's may pass a proxy that takes only people's tokens."""
    deadline, credentials = anyio.current_time() + PROOF_SECONDS, Credentials(token.value)
    while True:
        failure = "another cluster answered"
        for route in routes:
            try:
                async with Client(replace(route, credentials=credentials, impersonation=())) as new:
                    if uid_of(await new.get(NAMESPACES, KUBE_SYSTEM)) == worker_uid:
                        return
            except KubeError as error:
                failure = str(error)
        if anyio.current_time() >= deadline:
            raise ConfigurationError(
                f"the new token does not work, so the old one stays: {failure}"
            )
        await anyio.sleep(POLL_SECONDS)


async def wait_until_unused(worker: Client, token_secrets: Sequence[ObjectKey]) -> None:
    began = used_at = anyio.current_time()
    while True:
        asked_at = anyio.current_time()
        if used := [key for key in token_secrets if await _take_label_off(worker, key)]:
            used_at = anyio.current_time()
            if used_at - began > LONGEST_WAIT_SECONDS:
                raise ConfigurationError(
                    f"the new token is stored, but after {LONGEST_WAIT_SECONDS} s something still "
                    f"uses an old one, which stays valid. To revoke it anyway, delete Secret "
                    f"{listed(used)} on the worker"
                )
        elif asked_at - used_at >= UNUSED_SECONDS:
            return
        await anyio.sleep(POLL_SECONDS)


async def _take_label_off(worker: Client, key: ObjectKey) -> bool:
    """Returns whether the token has been used since the last call."""
    with suppress(NotFound):
        if LAST_USED in labels_of(await worker.get(SECRETS, key)):
            await worker.patch(SECRETS, key, {"metadata": {"labels": {LAST_USED: None}}})
            return True
    return False
