"""The dispatcher's account on a worker, and the kubeconfig with which the manager uses it."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from dispatcher import yamltree
from dispatcher.fleet.access import safe_rest_config
from dispatcher.fleet.identity import Identity
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.meta import annotations_of, uid_of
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
from dispatcher.kueue import names
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.changes import Change, Side

TOKEN_SECONDS = 30
_POLL_SECONDS = 0.1
_KEY = "kubeconfig"


def secret_name(worker: str) -> str:
    return f"{worker}-kubeconfig"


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


@dataclass(frozen=True, slots=True)
class WorkerAccount:
    """A role, a binding, a ServiceAccount and a token that does not expire, all of one name."""

    worker: Side
    key: ObjectKey

    @classmethod
    async def find(cls, worker: Side, name: str) -> "WorkerAccount | None":
        """The binding tells which namespace the account is in."""
        binding = await worker.find_own(CLUSTER_ROLE_BINDINGS, ObjectKey("", name))
        subjects = (binding or {}).get("subjects") or ()
        namespace = next((s.get("namespace") for s in subjects if s["name"] == name), None)
        return cls(worker, ObjectKey(namespace, name)) if namespace else None

    async def creation(self, rules: list[Json]) -> list[Change]:
        name, worker = self.key.name, self.worker
        binding = {
            "roleRef": {"apiGroup": CLUSTER_ROLES.group, "kind": CLUSTER_ROLES.kind, "name": name},
            "subjects": [{"kind": SERVICE_ACCOUNTS.kind, **self.key._asdict()}],
        }
        token = {
            "type": "kubernetes.io/service-account-token",
            "metadata": {"annotations": {"kubernetes.io/service-account.name": name}},
        }
        return [
            await worker.ensure(CLUSTER_ROLES, ObjectKey("", name), {"rules": rules}),
            await worker.ensure(CLUSTER_ROLE_BINDINGS, ObjectKey("", name), binding),
            await worker.ensure(
                SERVICE_ACCOUNTS, self.key, {"automountServiceAccountToken": False}
            ),
            await worker.ensure(SECRETS, self.key, token),
        ]

    async def removal(self) -> list[Change]:
        """The binding goes last, so that `find` still works after an interrupted removal."""
        global_key = ObjectKey("", self.key.name)
        parts = {
            SECRETS: self.key,
            SERVICE_ACCOUNTS: self.key,
            CLUSTER_ROLES: global_key,
            CLUSTER_ROLE_BINDINGS: global_key,
        }
        found = {kind: await self.worker.find_own(kind, key) for kind, key in parts.items()}
        return [self.worker.delete(kind, obj) for kind, obj in found.items() if obj]

    async def token(self) -> Token | None:
        secret = await self.worker.client.find(SECRETS, self.key)
        data = (secret or {}).get("data") or {}
        if not data.get("token"):
            return None
        return Token(b64decode(data["token"]).decode(), b64decode(data.get("ca.crt", "")))

    async def wait_for_token(self) -> Token:
        with anyio.move_on_after(TOKEN_SECONDS):
            while not (token := await self.token()):  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)
            return token
        raise ConfigurationError(
            f"the worker put no token into Secret {self.key} within {TOKEN_SECONDS} s. Check that "
            "its kube-controller-manager runs the serviceaccount-token controller, and join again"
        )


@dataclass(frozen=True, slots=True)
class WorkerAddress:
    """How the manager reaches the worker, according to the user's flags."""

    own: RestConfig
    """The user's own connection to the worker."""
    server: str | None = None
    ca: bytes | None = field(default=None, repr=False)

    def secret_for(self, name: str, token: Token, stored: Json | None) -> Json:
        """The content of the manager's Secret. `stored` is that Secret, if there is one."""
        config = self._rest_config(token, rest_config_in(stored))
        text = _kubeconfig(name, replace(config, ca=self.ca) if self.ca else config, token.value)
        try:
            safe_rest_config(text)
        except BadCredentials as error:
            raise ConfigurationError(
                f"the dispatcher would refuse this worker: {error}. Give its address with --server"
            ) from None
        return {"data": {_KEY: b64encode(text).decode()}}

    def _rest_config(self, token: Token, before: RestConfig | None) -> RestConfig:
        own, server = self.own, self.server and self.server.rstrip("/")
        if before and not server:  # a join that only updates the role must not lose the address
            return before
        if server and server != own.server:
            # That address may have the certificate that the user sees, or the one that Pods see.
            authorities = dict.fromkeys(ca.strip() + b"\n" for ca in (own.ca, token.ca) if ca)
            return RestConfig(server, ca=b"".join(authorities))
        return own if own.verify_tls else replace(own, ca=token.ca)


def rest_config_in(secret: Json | None) -> RestConfig | None:
    try:
        return safe_rest_config(b64decode((secret or {}).get("data", {}).get(_KEY, "")))
    except BadCredentials:
        return None


def _kubeconfig(name: str, config: RestConfig, token: str) -> bytes:
    cluster = {
        "server": config.server,
        "certificate-authority-data": b64encode(config.ca).decode(),
        "tls-server-name": config.tls_server_name,
        "proxy-url": config.proxy,
    }
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {k: v for k, v in cluster.items() if v}}],
        "users": [{"name": name, "user": {"token": token}}],
    }
    return yamltree.dump(document).encode()
