"""A kubeconfig's `auth-provider: oidc`: an ID token, which is renewed at its issuer.

kubernetes-asyncio's renewal is not used: it sends the refresh token to an issuer whose certificate
it has not verified, and fails for a client that has no secret.
"""

import base64
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import aiohttp_socks
import anyio
import orjson
import structlog
from pydantic import AliasGenerator, Base64Bytes, BaseModel, ConfigDict

from dispatcher.kube import kubeconfig_file
from dispatcher.kube.credentials import Credentials, read_file
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig_file import Entry, given, malformed_as
from dispatcher.kube.proxy import PROXY_ERRORS, proxy_for
from dispatcher.kube.resources import Json

log = structlog.get_logger()

_RENEW_BEFORE_SECONDS = 10
_ISSUER_SECONDS = 30


class _OidcConfig(BaseModel):
    """The provider's `config`."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(lambda name: name.replace("_", "-")),
        coerce_numbers_to_str=True,
    )

    idp_issuer_url: str
    client_id: str
    client_secret: str = ""
    id_token: str = ""
    refresh_token: str = ""
    idp_certificate_authority: str = ""
    idp_certificate_authority_data: Base64Bytes = b""


@dataclass(slots=True)
class OidcToken:
    """Shares its tokens with kubectl through the file, as a refresh token may work only once."""

    user: Entry = field(compare=False)  # it changes with each renewal
    certificate: Credentials
    _config: _OidcConfig = field(init=False, repr=False, compare=False)
    _last_stored: _OidcConfig = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._config = self._last_stored = _config_of(self.user)

    async def fetch(self) -> tuple[Credentials, float]:
        if (stored := self._read_stored()) != self._last_stored:
            self._config = self._last_stored = stored
        if _seconds_left(self._config.id_token) <= 0:
            await self._renew()
        token = self._config.id_token
        return replace(self.certificate, token=token), _seconds_left(token)

    def _read_stored(self) -> _OidcConfig:
        if (file := self.user.file) and file.is_file():  # a pipe can be read only once
            with suppress(BadCredentials):  # it may be half written
                for user in kubeconfig_file.entries(kubeconfig_file.read(file), "user", file):
                    if user.name == self.user.name:
                        return _config_of(user)
        return self._last_stored

    async def _renew(self) -> None:
        if not self._config.refresh_token:
            raise BadCredentials(
                "the OIDC id-token is missing or has expired, and there is no refresh-token; "
                "sign in again"
            )
        with anyio.CancelScope(shield=True):  # the issuer may have spent the old refresh token
            answer = await _ask_issuer(self._config)
        refresh_token = answer.get("refresh_token") or self._config.refresh_token
        self._config = self._config.model_copy(
            update={"id_token": answer["id_token"], "refresh_token": refresh_token}
        )
        try:
            self._store({"id-token": answer["id_token"], "refresh-token": refresh_token})
        except BadCredentials as error:
            log.warning("The renewed OIDC tokens are not saved", cause=str(error))

    def _store(self, tokens: Json) -> None:
        if (file := self.user.file) and file.is_file():
            with kubeconfig_file.editing(file) as document, malformed_as("auth-provider"):
                for each in document["users"]:
                    if str(each.get("name")) == self.user.name:
                        each["user"]["auth-provider"]["config"].update(tokens)


def _config_of(user: Entry) -> _OidcConfig:
    with malformed_as("auth-provider"):
        provider = user.settings["auth-provider"]
        if provider["name"] != "oidc":
            raise BadCredentials(
                "as with kubectl, the only auth-provider is oidc; "
                "use your cloud's credential plugin, with exec"
            )
        config = _OidcConfig.model_validate(given(provider["config"]))
    if config.idp_certificate_authority:
        config.idp_certificate_authority = str(Path(user.folder, config.idp_certificate_authority))
    return config


def _seconds_left(token: str) -> float:
    if not token:
        return 0
    try:
        _, claims, _ = token.split(".")
        expiry = float(orjson.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (ValueError, KeyError, TypeError):
        raise BadCredentials("the OIDC id-token is not a JWT with an expiry") from None
    return expiry - _RENEW_BEFORE_SECONDS - time.time()


async def _ask_issuer(config: _OidcConfig) -> Json:
    """Every failure is `BadCredentials`, since it says nothing of the cluster."""
    issuer = config.idp_issuer_url.rstrip("/")
    grant = {"grant_type": "refresh_token", "refresh_token": config.refresh_token}
    secret = {"client_secret": config.client_secret} if config.client_secret else {}
    basic = f"{quote_plus(config.client_id)}:{quote_plus(config.client_secret)}".encode()
    tls = _tls_context(config)
    try:
        description = await _request("GET", f"{issuer}/.well-known/openid-configuration", tls)
        url = description["token_endpoint"]
        try:
            headers = {"Authorization": f"Basic {base64.b64encode(basic).decode()}"}
            answer = await _request("POST", url, tls, data=grant, headers=headers)
        except aiohttp.ClientResponseError:  # RFC 6749 lets an issuer want the client in the form
            form = {**grant, "client_id": config.client_id, **secret}
            answer = await _request("POST", url, tls, data=form)
        _seconds_left(answer["id_token"])
        return dict(answer)
    except aiohttp.ClientResponseError as error:
        cause = f"it answered HTTP {error.status}; sign in again"
    except ssl.SSLError:
        cause = "its certificate cannot be verified; check idp-certificate-authority"
    except (ValueError, KeyError, TypeError, AttributeError):
        cause = "it gave no id_token"
    except (aiohttp.ClientError, OSError, *PROXY_ERRORS) as error:
        cause = f"the request failed ({type(error).__name__})"
    raise BadCredentials(f"cannot renew the OIDC id-token at {issuer}: {cause}")


def _tls_context(config: _OidcConfig) -> ssl.SSLContext:
    ca = config.idp_certificate_authority_data
    if config.idp_certificate_authority:
        ca = read_file(Path(config.idp_certificate_authority))
    try:
        context = ssl.create_default_context(cadata=ca.decode("ascii", "ignore") or None)
    except ssl.SSLError:
        raise BadCredentials("the idp-certificate-authority is not valid PEM") from None
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN  # as lenient as Go, and no more
    return context


async def _request(method: str, url: str, tls: ssl.SSLContext, **options: Any) -> Any:
    proxy, connector = proxy_for(url), None
    if proxy and proxy.is_socks:
        connector = aiohttp_socks.ProxyConnector.from_url(str(proxy.url.with_scheme("socks5")))
    elif proxy:
        options["proxy"] = proxy.url
    timeout = aiohttp.ClientTimeout(total=_ISSUER_SECONDS)
    async with (
        aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
        session.request(method, url, ssl=tls, **options) as response,
    ):
        response.raise_for_status()
        return await response.json(content_type=None)
