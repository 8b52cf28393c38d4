"""Which clusters the two contexts lead to, and the names of what `join` makes there."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from dispatcher import yamltree
from dispatcher.fleet import identity as fleet_identity
from dispatcher.fleet.access import safe_rest_config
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


def secret_name(worker: str) -> str:
    return f"{worker}-kubeconfig"


@dataclass(frozen=True, slots=True)
class ClusterPair:
    """A cluster is known by the UID of its `kube-system`, since addresses change."""

    name: str
    manager_uid: str
    worker_uid: str

    @classmethod
    async def of(
        cls, name: str, manager: Side, worker: Side, cluster: Json | None
    ) -> "ClusterPair":
        """`cluster` is the MultiKueueCluster, if the worker has joined before."""
        identity = cls(name, await _uid_of(manager), await _uid_of(worker))
        server = worker.client.server
        if identity.worker_uid == identity.manager_uid:
            raise ConfigurationError(
                f"{server} is both the manager and the worker. "
                "Name the manager with --context, and the worker with --worker-context"
            )
        if cluster and _recorded_uid(cluster) != identity.worker_uid:
            raise ConfigurationError(
                f"{server} is not the cluster that joined as {name}. "
                "Check --worker-context, or use another name for another cluster"
            )
        return identity

    @property
    def account(self) -> str:
        """Managers that share a worker each have their own."""
        return f"dispatcher-{self.name}-{self.manager_uid[:8]}"


def _recorded_uid(cluster: Json) -> str | None:
    """The dispatcher's record comes first: it is where an operator accepts a rebuilt cluster."""
    annotations = annotations_of(cluster)
    with suppress(ValueError):
        if uid := fleet_identity.Identity.parse(annotations.get(names.WORKER_IDENTITY, "")).cluster:
            return uid
    return annotations.get(names.WORKER_UID)


async def _uid_of(side: Side) -> str:
    return uid_of(await side.client.get(NAMESPACES, KUBE_SYSTEM))


# MERGED: The dispatcher's account on a worker: its role, and a token that does not expire.


TOKEN_SECONDS = 30
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    ca: bytes = field(repr=False)
    """The authority that the cluster's own Pods trust."""


@dataclass(frozen=True, slots=True)
class WorkerAccount:
    """Its four objects have one name. The binding is the record of its namespace."""

    worker: Side
    key: ObjectKey

    @classmethod
    async def find(cls, worker: Side, name: str) -> "WorkerAccount | None":
        binding = await worker.find_own(CLUSTER_ROLE_BINDINGS, ObjectKey("", name))
        subjects = (binding or {}).get("subjects") or ()
        namespace = next((s.get("namespace") for s in subjects if s["name"] == name), None)
        return cls(worker, ObjectKey(namespace, name)) if namespace else None

    async def setting_up(self, rules: list[Json]) -> list[Change]:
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
        """The binding outlasts what it leads to, so that a removal that is cut short can go on."""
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


# MERGED: The kubeconfig by which the manager reaches a worker.


_KEY = "kubeconfig"


@dataclass(frozen=True, slots=True)
class WorkerAddress:
    """What the user has said of the way from the manager to the worker."""

    own: RestConfig
    """The user's own way there."""
    server: str | None = None
    ca: bytes | None = field(default=None, repr=False)

    def secret_for(self, name: str, token: Token, stored: Json | None) -> Json:
        """The content of the manager's Secret. `stored` is that Secret, if there is one."""
        way = self._way(token, endpoint_in(stored))
        text = _kubeconfig(name, replace(way, ca=self.ca) if self.ca else way, token.value)
        try:
            safe_rest_config(text)
        except BadCredentials as error:
            raise ConfigurationError(
                f"the dispatcher would refuse this worker: {error}. Give its address with --server"
            ) from None
        return {"data": {_KEY: b64encode(text).decode()}}

    def _way(self, token: Token, before: RestConfig | None) -> RestConfig:
        own, server = self.own, self.server and self.server.rstrip("/")
        if before and not server:  # a join that only updates the role must not lose the address
            return before
        if server and server != own.server:
            # That address may have the certificate that the user sees, or the one that Pods see.
            authorities = dict.fromkeys(ca.strip() + b"\n" for ca in (own.ca, token.ca) if ca)
            return RestConfig(server, ca=b"".join(authorities))
        return own if own.verify_tls else replace(own, ca=token.ca)


def endpoint_in(secret: Json | None) -> RestConfig | None:
    try:
        return safe_rest_config(b64decode((secret or {}).get("data", {}).get(_KEY, "")))
    except BadCredentials:
        return None


def _kubeconfig(name: str, way: RestConfig, token: str) -> bytes:
    cluster = {
        "server": way.server,
        "certificate-authority-data": b64encode(way.ca).decode(),
        "tls-server-name": way.tls_server_name,
        "proxy-url": way.proxy,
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
