"""Pulls and pushes a module through oras, which checks no digest, so we do."""

import ipaddress
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import oras.defaults
from oras.auth.token import TokenAuth
from oras.auth.utils import get_basic_auth, parse_auth_header
from oras.container import Container
from oras.provider import Registry
from requests import RequestException, Response

from dispatcher.kube.meta import timestamp
from dispatcher.settings.wasm import OciReference
from dispatcher.telemetry.text import printable
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.limits import check_module_size
from dispatcher.wasm.oci import artifact
from dispatcher.wasm.oci.credentials import DOCKER_HUB, RegistryLogin, config_file, find_login
from dispatcher.wasm.oci.transport import BoundedTransport, NoTls

_REFUSALS = (401, 403)


class RegistryClient(Registry):
    """For one pull or push. It blocks, and raises `TimeoutError` once its `seconds` have passed."""

    def __init__(self, reference: OciReference, seconds: float, *, plain_http: bool) -> None:
        super().__init__(insecure=plain_http)
        self._reference, self._container = reference, _container_for(reference)
        self._actions, self._authorization = "pull", ""
        self._login: RegistryLogin | None = None
        self._transport = BoundedTransport(seconds, allows_http=plain_http)
        for scheme in "http://", "https://":
            self.session.mount(scheme, self._transport)
        self.session.auth = lambda request: request  # or a .netrc would replace our header
        self.session.trust_env = not _is_loopback(reference.registry)  # no proxy leads there

    def pull_manifest(self) -> bytes:
        """Its own bytes, of which the digest is taken. `get_manifest` has only their meaning."""
        url = f"{self.prefix}://{self._container.manifest_url()}"
        accepted = ", ".join(oras.defaults.default_manifest_accepted_media_types)
        answer = self.do_request(url, headers={"Accept": accepted})
        stated = answer.headers.get("Docker-Content-Digest", "")
        if digest := self._reference.digest or (stated if stated.startswith("sha256:") else ""):
            artifact.verify("manifest", answer.content, printable(digest, 80))
        return answer.content

    def pull_layer(self, layer: artifact.Descriptor) -> bytes:
        check_module_size(layer.size)
        code: bytes = self.get_blob(self._container, layer.digest).content
        artifact.verify("module", code, layer.digest)
        return code

    def push_module(self, code: bytes) -> str:
        """Returns the manifest's digest."""
        self._actions = "pull,push"
        config = artifact.config_for(code, timestamp(time.time()))
        manifest = artifact.manifest_for(config, code)
        for content, descriptor in (code, manifest["layers"][0]), (config, manifest["config"]):
            with tempfile.TemporaryDirectory() as folder:  # oras uploads only files
                (file := Path(folder, "blob")).write_bytes(content)
                self.upload_blob(str(file), self._container, descriptor)
        sent = self.upload_manifest(manifest, self._container).request.body
        assert isinstance(sent, bytes)
        return artifact.digest_of(sent)

    @contextmanager
    def connected(self) -> Iterator["RegistryClient"]:
        with self.session:
            try:
                self._choose_scheme()
                yield self
            except (RequestException, ValueError) as error:  # its text may quote a token
                raise BadPlugin(
                    f"the server does not answer as a registry does ({type(error).__name__})"
                ) from None

    def do_request(
        self, url: str, method: str = "GET", headers: dict[str, str] | None = None, **options: Any
    ) -> Response:
        """Replaces oras's, which retries any failure for two minutes, answers only one kind of
        challenge, and sends its token to whatever host an upload is directed to.
        """

        def send() -> Response:
            is_signed = self._authorization and self._is_own(url)
            own = {"Authorization": self._authorization} if is_signed else {}
            return self.session.request(method, url, headers=(headers or {}) | own, **options)

        answer = send()
        challenge = answer.headers.get("WWW-Authenticate")
        if answer.status_code in _REFUSALS and challenge and self._is_own(answer.url):
            self._authorization = self._answer(challenge)
            answer = send() if self._authorization else answer
        if not answer.ok and method != "HEAD":  # oras asks so whether a blob is there
            raise BadPlugin(self._describe(answer))
        return answer

    def _choose_scheme(self) -> None:
        """As with Docker, a registry on this machine need not have TLS."""
        if self.prefix == "https" and _is_loopback(self._container.registry):
            try:
                self.session.get(f"https://{self._container.registry}/v2/", allow_redirects=False)
            except NoTls:
                self.prefix, self._transport.allows_http = "http", True

    def _is_own(self, url: str) -> bool:
        own = f"{self.prefix}://{self._container.registry}/"
        return not self.session.should_strip_auth(own, url)

    def _answer(self, challenge: str) -> str:
        """The Authorization header, or empty if there is none to give."""
        self._login = login = find_login(self._reference)
        if challenge.lower().startswith("basic"):
            return f"Basic {get_basic_auth(login.username, login.password)}" if login else ""
        asked = parse_auth_header(challenge)
        if not asked.realm:
            return ""
        if self._actions != "pull" or not asked.scope:
            asked.scope = f"repository:{self._container.api_prefix}:{self._actions}"
        try:
            if login and login.identity_token:
                form = {"service": asked.service, "scope": asked.scope, "client_id": "dispatcher"}
                form |= {"grant_type": "refresh_token", "refresh_token": login.identity_token}
                granted = self.session.post(asked.realm, data=form, allow_redirects=False)
                token = granted.json().get("access_token") if granted.ok else None
            else:
                tokens = TokenAuth()  # type: ignore[no-untyped-call]
                tokens.session, tokens.prefix, tokens._tls_verify = self.session, self.prefix, True
                if login:
                    tokens.set_basic_auth(login.username, login.password)
                token = tokens.request_token(asked)
        except AttributeError:
            raise BadPlugin("the registry's token service gave no JSON object") from None
        return f"Bearer {token}" if token else ""

    def _describe(self, answer: Response) -> str:
        status = f"the registry answered HTTP {answer.status_code}"
        if answer.status_code == 404:
            return f"{status}; check the name, and the tag or digest"
        if answer.status_code in _REFUSALS and self._login:
            return f"{status}; check the name, and the credentials from {config_file()}"
        if answer.status_code in _REFUSALS:
            return (
                f"{status}, and {config_file()} has no credentials for it; run `docker login "
                f"{self._reference.registry}`, or set the chart's plugins.pullSecret"
            )
        with suppress(ValueError, LookupError, TypeError):
            return f"{status} ({printable(str(answer.json()['errors'][0]['message']), 200)})"
        return status


def _container_for(reference: OciReference) -> Container:
    registry, repository = reference.registry, reference.repository
    if registry in DOCKER_HUB:
        registry = oras.defaults.registry.default_v2_registry["host"]
        repository = repository if "/" in repository else f"library/{repository}"
    version = f"@{reference.digest}" if reference.digest else f":{reference.tag}"
    container = Container(f"{repository.rpartition('/')[2]}{version}", registry)
    container.namespace = repository.rpartition("/")[0]  # it would take one with a dot for a host
    return container


def _is_loopback(registry: str) -> bool:
    try:
        host = urlsplit(f"//{registry}").hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
