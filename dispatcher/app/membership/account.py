"""The dispatcher's account on a worker: its role, and a token that does not expire."""

from base64 import b64decode
from dataclasses import dataclass, field

import anyio

from dispatcher.app.membership.changes import Change, Side
from dispatcher.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    SECRETS,
    SERVICE_ACCOUNTS,
    Json,
    Key,
)
from dispatcher.settings.errors import ConfigurationError

TOKEN_SECONDS = 30
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    ca: bytes = field(repr=False)
    """The authority that the cluster's own Pods trust."""


@dataclass(frozen=True, slots=True)
class Account:
    """Its four objects have one name. The binding is the record of its namespace."""

    worker: Side
    key: Key

    @classmethod
    async def find(cls, worker: Side, name: str) -> "Account | None":
        binding = await worker.find_own(CLUSTER_ROLE_BINDINGS, Key("", name))
        subjects = (binding or {}).get("subjects") or ()
        namespace = next((s.get("namespace") for s in subjects if s["name"] == name), None)
        return cls(worker, Key(namespace, name)) if namespace else None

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
            await worker.ensure(CLUSTER_ROLES, Key("", name), {"rules": rules}),
            await worker.ensure(CLUSTER_ROLE_BINDINGS, Key("", name), binding),
            await worker.ensure(
                SERVICE_ACCOUNTS, self.key, {"automountServiceAccountToken": False}
            ),
            await worker.ensure(SECRETS, self.key, token),
        ]

    async def removal(self) -> list[Change]:
        """The binding outlasts what it leads to, so that a removal that is cut short can go on."""
        global_key = Key("", self.key.name)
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
