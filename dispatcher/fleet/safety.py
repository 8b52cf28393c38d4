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


def safe_endpoint(text: bytes) -> Endpoint:
    kubeconfig = Kubeconfig.parse(text)
    if forbidden := sorted(set(_forbidden_fields(kubeconfig))):
        raise BadCredentials(
            f"a worker's kubeconfig may not use {', '.join(forbidden)}; "
            "embed a token or a client certificate, and the certificate authority"
        )
    if not all(entry.cluster.server for entry in kubeconfig.clusters):
        raise BadCredentials("a cluster in the kubeconfig has no server")
    endpoint = kubeconfig.endpoint()
    check_host(endpoint.server)
    if kubeconfig.select()[1].token:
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
            raise BadCredentials(
                "the server's host is neither an IP address nor a DNS name"
            ) from None


def _forbidden_fields(kubeconfig: Kubeconfig) -> Iterator[str]:
    _, user = kubeconfig.select()
    clusters = [entry.cluster for entry in kubeconfig.clusters]
    uses = {
        "tokenFile": any(entry.user.token_file for entry in kubeconfig.users),
        "insecure-skip-tls-verify": any(each.insecure_skip_tls_verify for each in clusters),
        "certificate-authority": any(each.certificate_authority for each in clusters),
        "client-certificate": user.client_certificate,
        "client-key": user.client_key,
        "exec": user.exec,
        "auth-provider": user.auth_provider,
        "username": user.username,
        "password": user.password,
    }
    return (field for field, used in uses.items() if used)
