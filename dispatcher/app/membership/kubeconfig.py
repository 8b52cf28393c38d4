"""The kubeconfig by which the manager reaches a worker."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field, replace

from dispatcher.app.membership.account import Token
from dispatcher.fleet.safety import safe_endpoint
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json
from dispatcher.settings import yamltree
from dispatcher.settings.errors import ConfigurationError

_KEY = "kubeconfig"


@dataclass(frozen=True, slots=True)
class Directions:
    """What the user has said of the way from the manager to the worker."""

    own: Endpoint
    """The user's own way there."""
    server: str | None = None
    ca: bytes | None = field(default=None, repr=False)

    def secret_for(self, name: str, token: Token, stored: Json | None) -> Json:
        """The content of the manager's Secret. `stored` is that Secret, if there is one."""
        way = self._way(token, way_in(stored))
        text = _kubeconfig(name, replace(way, ca=self.ca) if self.ca else way, token.value)
        try:
            safe_endpoint(text)
        except BadCredentials as error:
            raise ConfigurationError(
                f"the dispatcher would refuse this worker: {error}. Give its address with --server"
            ) from None
        return {"data": {_KEY: b64encode(text).decode()}}

    def _way(self, token: Token, before: Endpoint | None) -> Endpoint:
        own, server = self.own, self.server and self.server.rstrip("/")
        if before and not server:  # a join that only updates the role must not lose the address
            return before
        if server and server != own.server:
            # That address may have the certificate that the user sees, or the one that Pods see.
            authorities = dict.fromkeys(ca.strip() + b"\n" for ca in (own.ca, token.ca) if ca)
            return Endpoint(server, ca=b"".join(authorities))
        return own if own.verify_tls else replace(own, ca=token.ca)


def way_in(secret: Json | None) -> Endpoint | None:
    try:
        return safe_endpoint(b64decode((secret or {}).get("data", {}).get(_KEY, "")))
    except BadCredentials:
        return None


def _kubeconfig(name: str, way: Endpoint, token: str) -> bytes:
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
