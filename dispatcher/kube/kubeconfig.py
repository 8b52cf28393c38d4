"""Finds the kubeconfig and context that kubectl would use, and loads them as a `RestConfig`.

kubernetes-asyncio loads the cluster and the user, or a pod's service account. It would leave each
embedded certificate and key in a temporary file until the process ends, so it never sees those.
"""

import base64
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from pydantic import BaseModel, ConfigDict, Field

from dispatcher.kube import kubeconfig_file
from dispatcher.kube.credentials import Credentials, CredentialSource, RestConfig, read_file
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.exec_plugin import ExecConfig, ExecPlugin
from dispatcher.kube.kubeconfig_file import KINDS, Entry, Kind, given, malformed_as
from dispatcher.kube.oidc import OidcToken
from dispatcher.kube.resources import Json

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
FILE_REREAD_SECONDS = 60
EXEC_EXTENSION = "client.authentication.k8s.io/exec"

_INSECURE = "insecure-skip-tls-verify"
_USER_FILES = ("tokenFile", "client-certificate", "client-key")
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f]")


class NoKubeconfig(BadCredentials):
    """There is no file where one was looked for."""


class NoContext(BadCredentials):
    """No context is chosen, or one that does not exist."""

    def __init__(self, message: str, choices: list[str]) -> None:
        super().__init__(message)
        self.choices = choices


class Kubeconfig:
    """As with kubectl, an entry may be incomplete so long as it is not the one in use."""

    def __init__(self, documents: Sequence[tuple[Json, Path | None]]) -> None:
        """The first file to set something wins. kubernetes-asyncio takes the last context."""
        self.entries: dict[Kind, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self.current_context = ""
        for document, file in documents:
            self.current_context = self.current_context or str(
                document.get("current-context") or ""
            )
            for kind in KINDS:
                for entry in kubeconfig_file.entries(document, kind, file):
                    self.entries[kind].setdefault(entry.name, entry)

    @classmethod
    def parse(cls, text: bytes) -> "Kubeconfig":
        return cls([(kubeconfig_file.parse(text), None)])

    @classmethod
    def read(cls, files: Iterable[Path]) -> "Kubeconfig":
        return cls([(kubeconfig_file.read(file), file.absolute()) for file in files])

    def select(self, context: str | None = None) -> tuple[Entry, Entry]:
        """The context's cluster and user. This reads no file and runs nothing."""
        chosen = self._context(context)
        if "cluster" not in chosen.settings:
            raise BadCredentials(f"the kubeconfig's context {chosen.name!r} names no cluster")
        user = self._named_by(chosen, "user") if "user" in chosen.settings else Entry("", {})
        return self._named_by(chosen, "cluster"), user

    def rest_config(self, context: str | None = None, *, attended: bool = False) -> RestConfig:
        return load_rest_config(*self.select(context), attended=attended)

    def namespace(self, context: str | None = None) -> str:
        return str(self._context(context).settings.get("namespace", "default"))

    def _context(self, context: str | None) -> Entry:
        name, contexts = context or self.current_context, self.entries["context"]
        if not name or name not in contexts:
            lacking = f"context {name!r}" if name else "current-context"
            raise NoContext(f"the kubeconfig has no {lacking}", list(contexts))
        return contexts[name]

    def _named_by(self, context: Entry, kind: Kind) -> Entry:
        name = str(context.settings[kind])
        if name not in self.entries[kind]:
            raise BadCredentials(f"the kubeconfig has no {kind} {name!r}")
        return self.entries[kind][name]


def find_rest_config(
    path: Path | None = None, context: str | None = None, *, attended: bool = True
) -> RestConfig:
    """Looks where kubectl does: `path`, `KUBECONFIG` or ~/.kube/config, and then the pod.

    If it is `attended`, a credential plugin may ask a person to sign in.
    """
    if kubeconfig := _find(path):
        return kubeconfig.rest_config(context, attended=attended)
    return load_in_cluster_config()


def find_namespace(path: Path | None = None, context: str | None = None) -> str:
    """The namespace that kubectl would use without `-n`."""
    if kubeconfig := _find(path):
        return kubeconfig.namespace(context)
    return read_file(SERVICE_ACCOUNT / "namespace").decode(errors="replace").strip()


def find_contexts(path: Path | None = None) -> list[str]:
    kubeconfig = _find(path)
    return sorted(kubeconfig.entries["context"]) if kubeconfig else []


def _find(path: Path | None) -> Kubeconfig | None:
    """None in a pod that has no kubeconfig."""
    if path:
        return Kubeconfig.read([path])
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    # Unlike pathlib, these two do not raise if the home is unknown or unreadable, as in a pod.
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
    if present := [each for each in candidates if os.access(each, os.F_OK)]:
        return Kubeconfig.read(present)
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return None
    places = " or ".join(map(str, candidates))
    raise NoKubeconfig(f"there is no kubeconfig at {places}, and this is not a pod")


def load_rest_config(cluster: Entry, user: Entry, *, attended: bool = False) -> RestConfig:
    """Reads the files that they name. A credential plugin runs only when it is first needed."""
    settings = _Loader(_address(cluster), _secrets(user)).load()
    ca = _pem(cluster, "certificate-authority")
    return RestConfig(
        str(settings.host),
        _source(cluster, user, _static_credentials(user, settings), ca, attended),
        ca,
        settings.tls_server_name or "",
        settings.proxy or "",
        settings.verify_ssl,
        _impersonation(user),
    )


def load_in_cluster_config() -> RestConfig:
    settings = _load_service_account()
    return RestConfig(
        str(settings.host), _ServiceAccount(), read_file(Path(str(settings.ssl_ca_cert)))
    )


class _Loader(KubeConfigLoader):
    """Runs only those steps of the library's loader that neither wait nor write."""

    def __init__(self, cluster: Json, user: Json) -> None:
        document = {
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
        }
        super().__init__(document, active_context="it")

    def load(self) -> Configuration:
        if self._user and not self._load_user_token():
            self._load_user_pass_token()
        if self._cluster:
            self._load_cluster_info()
        self._set_config(settings := Configuration())
        return settings


@dataclass(frozen=True, slots=True)
class _UserFiles:
    """A user with files that someone else rotates."""

    user: Entry

    async def fetch(self) -> tuple[Credentials, float]:
        settings = _Loader({}, _secrets(self.user)).load()
        return _static_credentials(self.user, settings), FILE_REREAD_SECONDS


@dataclass(frozen=True, slots=True)
class _ServiceAccount:
    async def fetch(self) -> tuple[Credentials, float]:
        return _credentials_in(_load_service_account()), FILE_REREAD_SECONDS


def _load_service_account() -> Configuration:
    library = InClusterConfigLoader(
        token_filename=str(SERVICE_ACCOUNT / "token"),
        cert_filename=str(SERVICE_ACCOUNT / "ca.crt"),
        try_refresh_token=False,  # it would not read again after a 401
        environ={"KUBERNETES_SERVICE_PORT": "443", **os.environ},
    )
    try:
        library.load_and_set(settings := Configuration())
    except (ConfigException, OSError, ValueError) as error:
        raise BadCredentials(f"cannot use {SERVICE_ACCOUNT}: {error}") from None
    return settings


def _address(cluster: Entry) -> Json:
    address = _texts(cluster, "server", "tls-server-name", "proxy-url")
    _check_server(address.get("server", ""))
    if _CONTROL_CHARACTER.search("".join(address.values())):
        raise BadCredentials("the server, tls-server-name or proxy-url has a control character")
    if not isinstance(insecure := cluster.settings.get(_INSECURE, False), bool):
        raise BadCredentials(f"the kubeconfig's {_INSECURE} is neither true nor false")
    return address | {_INSECURE: True} if insecure else address


def _source(
    cluster: Entry, user: Entry, static: Credentials, ca: bytes, attended: bool
) -> CredentialSource:
    """In kubectl's order, which runs no command for a user who has other credentials."""
    if "auth-provider" in user.settings and not static.token:
        return OidcToken(user, static)
    if "exec" in user.settings and not (static.token or static.certificate):
        return ExecPlugin(_exec_config(user), _cluster_info(cluster, ca), attended)
    return _UserFiles(user) if user.settings.keys() & _USER_FILES else static


def _secrets(user: Entry) -> Json:
    """As kubectl does, this prefers `tokenFile` but falls back on `token`."""
    secrets = _texts(user, "token", "username", "password")
    if "username" in secrets:
        secrets.setdefault("password", "")
    if file := _texts(user, "tokenFile").get("tokenFile"):
        with suppress(BadCredentials) if "token" in secrets else nullcontext():
            secrets["token"] = _read_token(Path(user.folder, file))
    return secrets


def _read_token(file: Path) -> str:
    try:
        token = read_file(file).decode().strip()
    except UnicodeDecodeError:
        raise BadCredentials("the kubeconfig's tokenFile does not name a text file") from None
    if not token:
        raise BadCredentials(f"the token file {file} is empty")
    return token


def _static_credentials(user: Entry, settings: Configuration) -> Credentials:
    return _credentials_in(settings, _pem(user, "client-certificate"), _pem(user, "client-key"))


def _credentials_in(
    settings: Configuration, certificate: bytes = b"", key: bytes = b""
) -> Credentials:
    scheme, _, token = settings.api_key.get("BearerToken", "Bearer").partition(" ")
    return Credentials(token.strip(), certificate, key, scheme)


def _pem(entry: Entry, setting: str) -> bytes:
    """What is embedded as `SETTING-data`, or else in the file that `setting` names."""
    source = _texts(entry, setting, embedded := f"{setting}-data")
    if embedded not in source:
        return read_file(Path(entry.folder, source[setting])) if source else b""
    try:
        return base64.b64decode(source[embedded])
    except ValueError:
        raise BadCredentials(f"the kubeconfig's {embedded} is not base64") from None


def _exec_config(user: Entry) -> ExecConfig:
    with malformed_as("exec"):
        config = ExecConfig.model_validate(given(user.settings["exec"]))
    if os.sep in config.command:
        config.command = str(Path(user.folder, config.command).absolute())
    return config


def _cluster_info(cluster: Entry, ca: bytes) -> Json:
    """The cluster as a credential plugin is told of it."""
    info = _address(cluster) | {"certificate-authority-data": base64.b64encode(ca).decode()}
    with malformed_as("extensions"):
        for each in cluster.settings.get("extensions", ()):
            if each["name"] == EXEC_EXTENSION:
                info["config"] = each.get("extension")
    return given(info)


class _Impersonation(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    user: str = Field("", alias="as")
    uid: str = Field("", alias="as-uid")
    groups: list[str] = Field([], alias="as-groups")
    extra: dict[str, list[str]] = Field({}, alias="as-user-extra")


def _impersonation(user: Entry) -> tuple[tuple[str, str], ...]:
    """The library does not support impersonation."""
    with malformed_as("user"):
        who = _Impersonation.model_validate(user.settings)
    headers = [("User", who.user), ("Uid", who.uid), *(("Group", each) for each in who.groups)]
    for key, values in who.extra.items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    if not who.user and any(value for _, value in headers):
        raise BadCredentials("the kubeconfig has as-uid, as-groups or as-user-extra without as")
    if any(_CONTROL_CHARACTER.search(value) for _, value in headers):
        raise BadCredentials(
            "the identity to impersonate has characters that cannot go in a header"
        )
    return tuple((f"Impersonate-{name}", value) for name, value in headers if value)


def _texts(entry: Entry, *settings: str) -> Json:
    """The library checks no types."""
    found = {name: entry.settings[name] for name in settings if name in entry.settings}
    for name, value in found.items():
        if isinstance(value, dict | list):
            raise BadCredentials(f"the kubeconfig's {name} is not text")
    return {name: str(value) for name, value in found.items()}


def _check_server(server: str) -> None:
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    # A user or a query could hold a secret, and the address appears in messages.
    if not usable or "@" in url.netloc or url.query:
        raise BadCredentials("the server is not an address such as https://host:6443")
