"""From a MultiKueueCluster to its worker's address and credentials.

A worker's kubeconfig may not run a command, read a file or skip verification, so that whoever can
write a Secret does not gain the dispatcher's own token or a shell in its Pod. The rules are stock
MultiKueue's, with two more: no client certificate or key on disk, and no token without TLS.
"""

import base64
import ipaddress
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dispatcher.kube.cache import Cache
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import Kubeconfig, load_rest_config
from dispatcher.kube.kubeconfig_file import MAX_BYTES, Entry, given
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import CLUSTER_PROFILES, SECRETS, Json, ObjectKey
from dispatcher.kueue import messages
from dispatcher.settings.configuration import Configuration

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

_PROFILE_FIELDS = {
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "proxy-url",
    "extensions",
}


class Unusable(Exception):
    """Why there is no connection to a worker, as the reason and message of a condition."""

    def __init__(self, reason: str, message: str, summary: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.summary = summary or message
        """What MultiKueue would say, where that is known."""


@dataclass(frozen=True, slots=True)
class Source:
    """Where a MultiKueueCluster says that its credentials are."""

    kind: str  # Secret, Path or ClusterProfile
    location: str

    @classmethod
    def of(cls, cluster: Json) -> "Source":
        source = cluster.get("spec", {}).get("clusterSource", {})
        if profile := source.get("clusterProfileRef"):
            return cls("ClusterProfile", profile.get("name", ""))
        kubeconfig = source.get("kubeConfig", {})
        return cls(kubeconfig.get("locationType", "Secret"), kubeconfig.get("location", ""))


@dataclass(frozen=True, slots=True)
class WorkerAccess:
    configuration: Configuration
    secrets: Cache
    profiles: Cache

    def rest_config(self, source: Source) -> RestConfig:
        key = ObjectKey(self.configuration.namespace, source.location)
        if source.kind == "ClusterProfile":
            return self._from_profile(key)
        text = self._read_path(source.location) if source.kind == "Path" else self._read_secret(key)
        with _unusable_as("InsecureKubeConfig"):
            return safe_rest_config(text)

    def _read_secret(self, key: ObjectKey) -> bytes:
        secret = self.secrets.get(key)
        if not secret:
            summary = messages.not_found(SECRETS, key.name)
            raise Unusable("BadKubeConfig", f"Secret {key} does not exist", summary)
        if not (encoded := secret.get("data", {}).get("kubeconfig")):
            summary = f'key "kubeconfig" not found in secret "{key.name}"'
            raise Unusable("BadKubeConfig", f"Secret {key} has no key 'kubeconfig'", summary)
        return base64.b64decode(encoded)

    def _read_path(self, location: str) -> bytes:
        folder = self.configuration.kubeconfig_dir
        try:
            path = Path(location).resolve()
            if not (Path(location).is_absolute() and path.is_relative_to(folder.resolve())):
                message = f"{location} is not inside kubeconfigDir, {folder}"
                raise Unusable(
                    "BadKubeConfig", message, messages.path_not_allowed(location, folder)
                )
            if not path.exists():
                summary = f"open {location}: no such file or directory"
                raise Unusable("BadKubeConfig", f"{location} does not exist", summary)
            if not path.is_file():
                raise Unusable("BadKubeConfig", f"{location} is not a file")
            with path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise Unusable("BadKubeConfig", f"cannot read {location}: {error}") from None

    def _from_profile(self, key: ObjectKey) -> RestConfig:
        providers = self.configuration.cluster_profile.access_providers
        if not providers:
            message = "clusterProfile.accessProviders is not configured"
            raise Unusable("BadClusterProfile", message, messages.NO_ACCESS_PROVIDER)
        profile = self.profiles.get(key)
        if not profile:
            summary = messages.not_found(CLUSTER_PROFILES, key.name)
            raise Unusable("BadClusterProfile", f"ClusterProfile {key} does not exist", summary)
        status = status_of(profile)
        entries = [*status.get("credentialProviders", ()), *status.get("accessProviders", ())]
        offered = {entry["name"]: entry.get("cluster", {}) for entry in entries}
        provider = next((each for each in providers if each.name in offered), None)
        if not provider:
            wanted = ", ".join(each.name for each in providers)
            raise Unusable("BadClusterProfile", f"ClusterProfile {key} offers none of: {wanted}")
        # The profile says where the cluster is. Only our own settings say what command runs.
        fields = {k: v for k, v in offered[provider.name].items() if k in _PROFILE_FIELDS}
        user = Entry(provider.name, {"exec": provider.exec_config.model_dump(by_alias=True)})
        with _unusable_as("BadRestConfig"):
            rest_config = load_rest_config(Entry(key.name, given(fields)), user)
            _check_host(rest_config.server)
            _check_encrypted(rest_config.server)
        return rest_config


class _Unsafe(BadCredentials):
    def __init__(self, message: str, summary: str) -> None:
        super().__init__(message)
        self.summary = summary
        """What MultiKueue says of it. Empty if it has no such rule."""


def safe_rest_config(text: bytes) -> RestConfig:
    kubeconfig = Kubeconfig.parse(text)
    if forbidden := list(_forbidden_fields(kubeconfig)):
        fields = sorted({field for field, _ in forbidden})
        raise _Unsafe(
            f"a worker's kubeconfig may not use {', '.join(fields)}; "
            "embed a token or a client certificate, and the certificate authority",
            summary=forbidden[0][1],
        )
    for entry in kubeconfig.entries["cluster"].values():
        if "server" not in entry.settings:
            summary = f"server URL is required for cluster {entry.name}"
            raise _Unsafe("a cluster in the kubeconfig has no server", summary)
    rest_config = kubeconfig.rest_config()
    _check_host(rest_config.server)
    if "token" in kubeconfig.select()[1].settings:
        _check_encrypted(rest_config.server)
    return rest_config


def _check_encrypted(server: str) -> None:
    if urlsplit(server).scheme != "https":
        raise BadCredentials("the token would travel in the clear; use an https server")


def _check_host(server: str) -> None:
    host = urlsplit(server).hostname or ""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if len(host) > _MAX_HOST_LENGTH or not _DNS_SUBDOMAIN.fullmatch(host):
            message = "the server's host is neither an IP address nor a DNS name"
            raise _Unsafe(message, "untrusted server endpoint") from None


def _forbidden_fields(kubeconfig: Kubeconfig) -> Iterator[tuple[str, str]]:
    """Each with MultiKueue's message for it, in the order in which MultiKueue checks them."""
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


@contextmanager
def _unusable_as(reason: str) -> Iterator[None]:
    try:
        yield
    except _Unsafe as error:
        raise Unusable(reason, str(error), error.summary) from None
    except BadCredentials as error:
        raise Unusable(reason, str(error)) from None
