"""What a worker's kubeconfig may not do: run a command, read a file, or skip verification.

Whoever can write a Secret must not thereby gain the dispatcher's own token or a shell in its pod.
These are stock MultiKueue's rules, and beyond them none on disk of a client's certificate or key,
and no token in the clear.
"""

import ipaddress
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import Kubeconfig

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_MAX_HOST_LENGTH = 253
_USER_RULES = {
    "username": "basic auth is not allowed",
    "password": "basic auth is not allowed",
    "exec": "exec plugins are not allowed",
    "auth-provider": "auth providers are not allowed",
    "client-certificate": "",
    "client-key": "",
}


class Unsafe(BadCredentials):
    def __init__(self, message: str, summary: str) -> None:
        super().__init__(message)
        self.summary = summary
        """What MultiKueue says of it. Empty if it has no such rule."""


def safe_endpoint(text: bytes) -> Endpoint:
    kubeconfig = Kubeconfig.parse(text)
    if forbidden := list(_forbidden_fields(kubeconfig)):
        fields = sorted({field for field, _ in forbidden})
        raise Unsafe(
            f"a worker's kubeconfig may not use {', '.join(fields)}; "
            "embed a token or a client certificate, and the certificate authority",
            summary=forbidden[0][1],
        )
    for entry in kubeconfig.entries["cluster"].values():
        if "server" not in entry.settings:
            summary = f"server URL is required for cluster {entry.name}"
            raise Unsafe("a cluster in the kubeconfig has no server", summary)
    endpoint = kubeconfig.endpoint()
    check_host(endpoint.server)
    if "token" in kubeconfig.select()[1].settings:
        check_encrypted(endpoint.server)
    return endpoint


def check_encrypted(server: str) -> None:
    if urlsplit(server).scheme != "https":
        raise BadCredentials("the token would travel in the clear; use an https server")


def check_host(server: str) -> None:
    host = urlsplit(server).hostname or ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if len(host) > _MAX_HOST_LENGTH or not _DNS_SUBDOMAIN.fullmatch(host):
            message = "the server's host is neither an IP address nor a DNS name"
            raise Unsafe(message, "untrusted server endpoint") from None


def _forbidden_fields(kubeconfig: Kubeconfig) -> Iterator[tuple[str, str]]:
    """Each with MultiKueue's words for it, in the order in which that looks."""
    if any("tokenFile" in entry.settings for entry in kubeconfig.entries["user"].values()):
        yield "tokenFile", "tokenFile is not allowed"
    for entry in kubeconfig.entries["cluster"].values():
        where = f"for cluster {entry.name}"
        if entry.settings.get("insecure-skip-tls-verify"):
            yield "insecure-skip-tls-verify", f"insecure TLS verification is not allowed {where}"
        if "certificate-authority" in entry.settings:
            rule = "certificate-authority file paths are not allowed"
            yield "certificate-authority", f"{rule}, use certificate-authority-data {where}"
    _, user = kubeconfig.select()
    yield from ((field, _USER_RULES[field]) for field in _USER_RULES if field in user.settings)
