"""The kubeconfig with which the manager reaches a worker, and the Secret that holds it."""

from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dispatcher import yamltree
from dispatcher.fleet.access import safe_rest_config
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import BadCredentials, Conflict
from dispatcher.kube.resources import SECRETS, Json, ObjectKey
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.account import Token
from dispatcher.tools.membership.changes import Progress, Side

_KEY = "kubeconfig"


def secret_name(worker: str) -> str:
    return f"{worker}-kubeconfig"


@dataclass(frozen=True, slots=True)
class KubeconfigSecret:
    """The manager's Secret for one worker."""

    manager: Side
    key: ObjectKey
    found: Json | None = field(repr=False)
    """As it was when the command began."""

    @classmethod
    async def read(cls, manager: Side, namespace: str, worker: str) -> "KubeconfigSecret":
        key = ObjectKey(namespace, secret_name(worker))
        return cls(manager, key, await manager.find_own(SECRETS, key))

    def has_token_of(self, token_secret: Json) -> bool:
        stored, token = rest_config_in(self.found), Token.in_secret(token_secret)
        return bool(stored and token and stored.credentials == Credentials(token.value))

    async def store(self, content: Json, progress: Progress) -> None:
        """Never over another run's token, since that run may be about to revoke ours."""
        while True:
            change = await self.manager.ensure(SECRETS, self.key, content)
            await self.require_kubeconfig_of(self.found)  # the change fails if it is any older
            with suppress(Conflict):  # the dispatcher has written its finalizer
                return await progress.make(change)

    async def require_kubeconfig_of(self, expected: Json | None) -> None:
        current = await self.manager.client.find(SECRETS, self.key)
        if rest_config_in(current) != rest_config_in(expected):
            raise ConfigurationError(f"someone else has changed Secret {self.key}. Run this again")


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
