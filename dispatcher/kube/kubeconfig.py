"""Reads kubeconfigs, without running or writing anything."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AliasGenerator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel

from dispatcher.kube.credentials import (
    CredentialCommand,
    CredentialFiles,
    Credentials,
    CredentialSource,
    Endpoint,
    read_file,
)
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json
from dispatcher.settings import documents
from dispatcher.settings.errors import BadYaml

MAX_BYTES = 1 << 20
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class NoKubeconfig(BadCredentials):
    """There is no file where one was looked for."""


class NoContext(BadCredentials):
    """No context is chosen, or one that does not exist."""

    def __init__(self, message: str, choices: list[str]) -> None:
        super().__init__(message)
        self.choices = choices


def _beside_the_file(path: object, info: ValidationInfo) -> object:
    return Path(info.context or "", path) if isinstance(path, str) else path


def _command_beside_the_file(command: object, info: ValidationInfo) -> object:
    is_path = isinstance(command, str) and os.sep in command
    return str(_beside_the_file(command, info)) if is_path else command


_File = Annotated[Path | None, BeforeValidator(_beside_the_file)]


class _Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=AliasGenerator(lambda name: name.replace("_", "-")),
        coerce_numbers_to_str=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    def __repr_args__(self) -> list[tuple[str, object]]:
        return []  # most of a kubeconfig is secret

    @model_validator(mode="before")
    @classmethod
    def _treat_empty_as_absent(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value not in (None, "")}


class _Variable(_Section):
    name: str
    value: str = ""


class Exec(_Section):
    model_config = ConfigDict(alias_generator=to_camel)

    api_version: str = ""
    command: Annotated[str, BeforeValidator(_command_beside_the_file)] = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    provide_cluster_info: bool = False

    def source_for(self, cluster: "Cluster") -> CredentialCommand:
        if not (self.api_version and self.command):
            raise BadCredentials("the user's exec needs both apiVersion and command")
        return CredentialCommand(
            self.api_version,
            self.command,
            self.args,
            tuple((variable.name, variable.value) for variable in self.env),
            cluster.describe() if self.provide_cluster_info else None,
        )


class _Extension(_Section):
    name: str
    extension: Any = None


class Cluster(_Section):
    server: str = ""
    certificate_authority: _File = None
    certificate_authority_data: Base64Bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[_Extension, ...] = ()

    def endpoint(self, credentials: CredentialSource) -> Endpoint:
        _check_server(self.server)
        ca = self.certificate_authority_data
        if not ca and self.certificate_authority:
            ca = read_file(self.certificate_authority)
        return Endpoint(
            self.server.rstrip("/"),
            credentials,
            ca,
            self.tls_server_name,
            self.proxy_url,
            verify_tls=not self.insecure_skip_tls_verify,
        )

    def describe(self) -> Json:
        """The cluster as a credential plugin is told of it."""
        shared = {"server", "certificate_authority_data", "tls_server_name", "proxy_url"}
        info = self.model_dump(mode="json", by_alias=True, include=shared, exclude_defaults=True)
        config = next((e.extension for e in self.extensions if e.name == EXEC_EXTENSION), None)
        return info if config is None else {**info, "config": config}


class User(_Section):
    token: str = ""
    token_file: _File = Field(default=None, alias="tokenFile")
    client_certificate: _File = None
    client_certificate_data: Base64Bytes = b""
    client_key: _File = None
    client_key_data: Base64Bytes = b""
    exec: Exec | None = None
    username: str = ""
    password: str = ""
    auth_provider: Any = None
    impersonate: str = Field(default="", alias="as")

    def source_for(self, cluster: Cluster) -> CredentialSource:
        if self.username or self.password or self.auth_provider or self.impersonate:
            raise BadCredentials(
                "username, password, auth-provider and impersonation are not supported; "
                "use a token, a client certificate or exec"
            )
        if self.exec:
            return self.exec.source_for(cluster)
        inline = Credentials(self.token.strip(), self.client_certificate_data, self.client_key_data)
        files = (self.token_file, self.client_certificate, self.client_key)
        return CredentialFiles(*files, inline) if any(files) else inline


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedCluster(_Section):
    name: str
    cluster: Cluster = Cluster()


class _NamedUser(_Section):
    name: str
    user: User = User()


class _NamedContext(_Section):
    name: str
    context: _Context = _Context()


class Kubeconfig(_Section):
    """As with kubectl, an entry may be incomplete so long as it is not the one in use."""

    clusters: tuple[_NamedCluster, ...] = ()
    users: tuple[_NamedUser, ...] = ()
    contexts: tuple[_NamedContext, ...] = ()
    current_context: str = ""

    @classmethod
    def parse(cls, text: bytes, folder: Path | None = None) -> "Kubeconfig":
        """Errors give a place, never content: any part of the text may be a secret."""
        if len(text) > MAX_BYTES:
            raise BadCredentials(f"the kubeconfig is larger than {MAX_BYTES >> 20} MiB")
        try:
            roots = documents.parse(text)
            return cls.model_validate(roots[0].value if roots else {}, context=folder)
        except BadYaml as error:
            raise BadCredentials(f"the kubeconfig is not valid YAML at line {error.line}") from None
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"])) or "top level"
            raise BadCredentials(f"the kubeconfig's {where} is missing or malformed") from None

    @classmethod
    def read(cls, paths: Iterable[Path]) -> "Kubeconfig":
        """Merges files as kubectl does: the first to set something wins."""
        parts = []
        for path in paths:
            text = read_file(path)
            try:
                parts.append(cls.parse(text, path.absolute().parent))
            except BadCredentials as error:
                raise BadCredentials(f"{path}: {error}") from None
        return cls.model_construct(
            clusters=tuple(each for part in parts for each in part.clusters),
            users=tuple(each for part in parts for each in part.users),
            contexts=tuple(each for part in parts for each in part.contexts),
            current_context=next((p.current_context for p in parts if p.current_context), ""),
        )

    def select(self, context: str | None = None) -> tuple[Cluster, User]:
        name = context or self.current_context
        chosen = self._context(name)
        if not chosen.cluster:
            raise BadCredentials(f"the kubeconfig's context {name!r} names no cluster")
        cluster = next((c.cluster for c in self.clusters if c.name == chosen.cluster), None)
        if not cluster:
            raise BadCredentials(f"the kubeconfig has no cluster {chosen.cluster!r}")
        user = next((each.user for each in self.users if each.name == chosen.user), None)
        if chosen.user and not user:
            raise BadCredentials(f"the kubeconfig has no user {chosen.user!r}")
        return cluster, user or User()

    def endpoint(self, context: str | None = None) -> Endpoint:
        cluster, user = self.select(context)
        return cluster.endpoint(user.source_for(cluster))

    def namespace(self, context: str | None = None) -> str:
        return self._context(context or self.current_context).namespace or "default"

    def _context(self, name: str) -> _Context:
        chosen = next((each.context for each in self.contexts if each.name == name), None)
        if not chosen:
            lacking = f"context {name!r}" if name else "current-context"
            raise NoContext(f"the kubeconfig has no {lacking}", [c.name for c in self.contexts])
        return chosen


def find_endpoint(path: Path | None = None, context: str | None = None) -> Endpoint:
    """Looks where kubectl does: `path`, `KUBECONFIG` or ~/.kube/config, and then the pod."""
    if kubeconfig := _find(path):
        return kubeconfig.endpoint(context)
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return _in_cluster(os.environ["KUBERNETES_SERVICE_HOST"], port)


def find_namespace(path: Path | None = None, context: str | None = None) -> str:
    """The namespace that kubectl would use without `-n`."""
    if kubeconfig := _find(path):
        return kubeconfig.namespace(context)
    return read_file(SERVICE_ACCOUNT / "namespace").decode(errors="replace").strip()


def find_contexts(path: Path | None = None) -> list[str]:
    kubeconfig = _find(path)
    return sorted({each.name for each in kubeconfig.contexts}) if kubeconfig else []


def _find(path: Path | None) -> Kubeconfig | None:
    """None in a pod that has no kubeconfig."""
    if path:
        return Kubeconfig.read([path])
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    # Unlike pathlib, these two bear a home that is unknown or closed to us, as a pod's often is.
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
    if present := [each for each in candidates if os.access(each, os.F_OK)]:
        return Kubeconfig.read(present)
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return None
    places = " or ".join(map(str, candidates))
    raise NoKubeconfig(f"there is no kubeconfig at {places}, and this is not a pod")


def _in_cluster(host: str, port: str) -> Endpoint:
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    token = CredentialFiles(token=SERVICE_ACCOUNT / "token")
    return Endpoint(f"https://{authority}", token, read_file(SERVICE_ACCOUNT / "ca.crt"))


def _check_server(server: str) -> None:
    try:
        url = urlsplit(server)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    # A user or a query could hold a secret, and the address appears in messages.
    if not usable or "@" in url.netloc or url.query:
        raise BadCredentials("the server is not an address such as https://host:6443")
