"""The dispatcher's account on a worker: its role and its tokens."""

import secrets
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from dispatcher.fleet.identity import Identity
from dispatcher.kube.client import Scope
from dispatcher.kube.meta import annotations_of, is_terminating, uid_of
from dispatcher.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    KUBE_SYSTEM,
    NAMESPACES,
    SECRETS,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
)
from dispatcher.kueue import api, names
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.changes import MADE_BY_JOIN, Change, Side

TOKEN_SECONDS = 30
_POLL_SECONDS = 0.1
_ACCOUNT_NAME = "kubernetes.io/service-account.name"


@dataclass(frozen=True, slots=True)
class ClusterPair:
    """A manager and its worker. Each is known by its `kube-system`'s UID, as addresses change."""

    name: str
    manager_uid: str
    worker_uid: str

    @classmethod
    async def of(
        cls, name: str, manager: Side, worker: Side, cluster: Json | None
    ) -> "ClusterPair":
        """`cluster` is the MultiKueueCluster, if the worker has joined before."""
        pair = cls(name, await _uid_of(manager), await _uid_of(worker))
        server = worker.client.server
        if pair.worker_uid == pair.manager_uid:
            raise ConfigurationError(
                f"{server} is both the manager and the worker. "
                "Name the manager with --context, and the worker with --worker-context"
            )
        if cluster and _recorded_uid(cluster) != pair.worker_uid:
            raise ConfigurationError(
                f"{server} is not the cluster that joined as {name}. "
                "Check --worker-context, or use another name for another cluster"
            )
        return pair

    async def other_names(self, manager: Side) -> list[str]:
        """Of the MultiKueueClusters that are known to lead to the same worker."""
        clusters = (await manager.client.list(api.MULTIKUEUE_CLUSTERS)).items
        same = (ObjectKey.of(each) for each in clusters if _recorded_uid(each) == self.worker_uid)
        return [key.name for key in same if key.name != self.name]

    @property
    def account(self) -> str:
        """The account's name. Managers that share a worker each have their own account."""
        return f"dispatcher-{self.name}-{self.manager_uid[:8]}"


def _recorded_uid(cluster: Json) -> str | None:
    """The dispatcher's annotation wins, since an operator edits it to accept a rebuilt cluster."""
    annotations = annotations_of(cluster)
    with suppress(ValueError):
        if uid := Identity.parse(annotations.get(names.WORKER_IDENTITY, "")).cluster:
            return uid
    return annotations.get(names.WORKER_UID)


async def _uid_of(side: Side) -> str:
    return uid_of(await side.client.get(NAMESPACES, KUBE_SYSTEM))


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    ca: bytes = field(repr=False)
    """The authority that the cluster's own Pods trust."""

    @classmethod
    def in_secret(cls, secret: Json) -> "Token | None":
        data = secret.get("data") or {}
        if not data.get("token"):
            return None
        return cls(b64decode(data["token"]).decode(), b64decode(data.get("ca.crt", "")))


@dataclass(frozen=True, slots=True)
class WorkerAccount:
    """A role, a binding and a ServiceAccount of one name, with tokens that do not expire."""

    worker: Side
    key: ObjectKey

    @classmethod
    async def find(cls, worker: Side, name: str) -> "WorkerAccount | None":
        """The binding tells which namespace the account is in."""
        binding = await worker.find_own(CLUSTER_ROLE_BINDINGS, ObjectKey("", name))
        subjects = (binding or {}).get("subjects") or ()
        namespace = next((s.get("namespace") for s in subjects if s["name"] == name), None)
        return cls(worker, ObjectKey(namespace, name)) if namespace else None

    async def rules(self) -> list[Json]:
        role = await self.worker.find_own(CLUSTER_ROLES, ObjectKey("", self.key.name))
        return (role or {}).get("rules") or []

    async def role_update(self, rules: list[Json]) -> Change:
        key = ObjectKey("", self.key.name)
        return await self.worker.ensure(CLUSTER_ROLES, key, {"rules": rules})

    async def creation(self) -> list[Change]:
        """Of the binding and the ServiceAccount."""
        name, worker = self.key.name, self.worker
        binding = {
            "roleRef": {"apiGroup": CLUSTER_ROLES.group, "kind": CLUSTER_ROLES.kind, "name": name},
            "subjects": [{"kind": SERVICE_ACCOUNTS.kind, **self.key._asdict()}],
        }
        return [
            await worker.ensure(CLUSTER_ROLE_BINDINGS, ObjectKey("", name), binding),
            await worker.ensure(
                SERVICE_ACCOUNTS, self.key, {"automountServiceAccountToken": False}
            ),
        ]

    async def removal(self) -> list[Change]:
        """The binding goes last, so that `find` still works after an interrupted removal."""
        global_key = ObjectKey("", self.key.name)
        parts = {
            SERVICE_ACCOUNTS: self.key,
            CLUSTER_ROLES: global_key,
            CLUSTER_ROLE_BINDINGS: global_key,
        }
        found = [(SECRETS, each) for each in await self.token_secrets()]
        for kind, key in parts.items():
            if obj := await self.worker.find_own(kind, key):
                found.append((kind, obj))
        return [self.worker.delete(kind, obj) for kind, obj in found]

    async def token_secrets(self) -> list[Json]:
        """Oldest first. There are several only until a rotation has ended."""
        [(label, value)] = MADE_BY_JOIN.items()
        scope = Scope(self.key.namespace, labels=f"{label}={value}")
        found = [
            each
            for each in (await self.worker.client.list(SECRETS, scope)).items
            if annotations_of(each).get(_ACCOUNT_NAME) == self.key.name and not is_terminating(each)
        ]
        return sorted(found, key=lambda each: each["metadata"]["creationTimestamp"])

    async def token_creation(self) -> Change:
        """No name is used twice for one ServiceAccount.

        A token is a signature over the account's UID and the Secret's name, and nothing else. So
        with an RSA key, a Secret of an earlier name would make a revoked token valid again.
        """
        key = self.key
        if await self.worker.client.find(SERVICE_ACCOUNTS, key):
            key = key._replace(name=f"{key.name}-{secrets.token_hex(4)}")
        content = {
            "type": "kubernetes.io/service-account-token",
            "metadata": {"annotations": {_ACCOUNT_NAME: self.key.name}},
        }
        return await self.worker.ensure(SECRETS, key, content)

    async def wait_for_token(self, key: ObjectKey) -> Token:
        client = self.worker.client
        with anyio.move_on_after(TOKEN_SECONDS):
            while not (token := Token.in_secret(await client.get(SECRETS, key))):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            return token
        raise ConfigurationError(
            f"the worker put no token into Secret {key} within {TOKEN_SECONDS} s. Check that "
            "its kube-controller-manager runs the serviceaccount-token controller, and join again"
        )
