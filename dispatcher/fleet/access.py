"""From a MultiKueueCluster to the endpoint of its worker."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dispatcher.fleet.safety import Unsafe, check_encrypted, check_host, safe_endpoint
from dispatcher.kube.cache import Cache
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig_file import MAX_BYTES, Entry, given
from dispatcher.kube.loader import load_endpoint
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import CLUSTER_PROFILES, SECRETS, Json, Key
from dispatcher.kueue import messages
from dispatcher.settings.configuration import Configuration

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
class Access:
    configuration: Configuration
    secrets: Cache
    profiles: Cache

    def endpoint(self, source: Source) -> Endpoint:
        key = Key(self.configuration.namespace, source.location)
        if source.kind == "ClusterProfile":
            return self._from_profile(key)
        text = self._read_path(source.location) if source.kind == "Path" else self._read_secret(key)
        with _unusable_as("InsecureKubeConfig"):
            return safe_endpoint(text)

    def _read_secret(self, key: Key) -> bytes:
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

    def _from_profile(self, key: Key) -> Endpoint:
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
        # The profile says where the cluster is. What runs is for our configuration alone to say.
        fields = {k: v for k, v in offered[provider.name].items() if k in _PROFILE_FIELDS}
        user = Entry(provider.name, {"exec": provider.exec_config.model_dump(by_alias=True)})
        with _unusable_as("BadRestConfig"):
            endpoint = load_endpoint(Entry(key.name, given(fields)), user)
            check_host(endpoint.server)
            check_encrypted(endpoint.server)
        return endpoint


@contextmanager
def _unusable_as(reason: str) -> Iterator[None]:
    try:
        yield
    except Unsafe as error:
        raise Unusable(reason, str(error), error.summary) from None
    except BadCredentials as error:
        raise Unusable(reason, str(error)) from None
