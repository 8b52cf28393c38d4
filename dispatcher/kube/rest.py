"""kubernetes-asyncio's REST client, set up to reach whatever kubectl reaches.

The library builds the TLS context and sends each request. It has no settings for the aiohttp
session beneath, so we give it one that can use SOCKS and whose sockets notice a dead peer.
"""

import asyncio
import re
import socket
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import aiohttp
import aiohttp_socks
import anyio
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from multidict import CIMultiDict
from yarl import URL

from dispatcher.kube.codec import encode
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import ApiError, BadCredentials, Unreachable, Untrusted
from dispatcher.kube.proxy import PROXY_ERRORS, proxy_for

USER_AGENT = "multicluster-dispatcher"

_UNLIMITED = 0
# A server sends each warning of a webhook as a header, up to 4,096 characters of them in all.
_MAX_HEADERS = 4200
_MAX_HEADER_BYTES = 32 << 10
_BODY_TYPE = "Body-Type"
_MISREAD_BY_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_REDIRECTS = range(300, 400)
_REDIRECTS_AS_GET = (301, 302, 303)
# A peer that acknowledges nothing for 40 s is gone. Not every system has each of these options.
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4, "TCP_USER_TIMEOUT": 40_000}


class HttpRequest(NamedTuple):
    method: str
    path: str
    query: Mapping[str, str]
    timeout: float
    """Until the answer begins. The caller enforces it."""
    body: bytes | None = None
    content_type: str = "application/json"
    accept: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()


class RestClient:
    """Connections to one server, with one client certificate or none."""

    def __init__(self, rest_config: RestConfig, credentials: Credentials) -> None:
        self._server = rest_config.server
        self._headers = [("User-Agent", USER_AGENT), *rest_config.impersonation]
        self._proxy = proxy = proxy_for(rest_config.server, rest_config.proxy)
        http_proxy = proxy.url if proxy and not proxy.is_socks else None
        self._client = _library_client(rest_config, credentials, http_proxy)
        self._tls = _take_tls_context(self._client.pool_manager)
        self._tls_server_name = rest_config.tls_server_name
        self._client.pool_manager = self._new_session(_refuse_lost_writes)

    def fork(self) -> Self:
        """For a stream: its own connections, small buffers, no redirects, and our TLS context."""
        forked = copy(self)
        forked._client = copy(self._client)
        forked._client.pool_manager = self._new_session(_refuse_redirects, read_bufsize=16 << 10)
        return forked

    async def send(self, request: HttpRequest, credentials: Credentials) -> aiohttp.ClientResponse:
        """The response, unread and unchecked."""
        headers = CIMultiDict([*self._headers, *request.headers])
        headers.extend({"Accept": request.accept, "Content-Type": request.content_type})
        if credentials.token:
            headers["Authorization"] = f"{credentials.scheme} {credentials.token}"
        if request.body is not None:
            headers[_BODY_TYPE] = request.content_type
            headers["Content-Type"] = "application/octet-stream"
        try:
            response = await self._client.request(
                request.method,
                self._server + request.path,
                query_params=dict(request.query),
                headers=headers,  # type: ignore[arg-type]  # impersonation repeats a header
                body=request.body,
                _preload_content=False,
            )
        except PROXY_ERRORS as error:
            assert self._proxy
            raise self._proxy.explain(error, self._server) from None
        return cast(aiohttp.ClientResponse, response)

    def close_idle_connections(self) -> None:
        """aiohttp has no public method for this. It skips the closed connections in its pool."""
        if connector := self._client.pool_manager.connector:
            for idle in connector._conns.values():
                for protocol, _ in idle:
                    protocol.abort()

    async def close(self) -> None:
        await self._client.close()

    def _new_session(
        self, on_redirect: aiohttp.ClientMiddlewareType, **options: Any
    ) -> aiohttp.ClientSession:
        proxy, tls = self._proxy, self._tls
        return aiohttp.ClientSession(
            connector=(
                _SocksConnector(proxy.url, tls, self._tls_server_name)
                if proxy and proxy.is_socks
                else aiohttp.TCPConnector(limit=_UNLIMITED, ssl=tls, socket_factory=_new_socket)
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_headers=_MAX_HEADERS,
            max_field_size=_MAX_HEADER_BYTES,
            middlewares=[_restore_content_type, on_redirect],
            **options,
        )


@contextmanager
def network_errors(server: str) -> Iterator[None]:
    """Turns aiohttp's errors into ours. Their own text may hold a proxy's password."""
    try:
        yield
    except (TimeoutError, aiohttp_socks.ProxyTimeoutError):
        raise Unreachable(f"{server} did not answer in time") from None
    except (aiohttp.ClientConnectorCertificateError, ssl.SSLCertVerificationError):
        raise _untrusted(server) from None
    except aiohttp.TooManyRedirects as error:
        raise ApiError(error.history[-1].status, f"{server} redirects without end") from None
    except aiohttp.ClientConnectorError as error:
        raise Unreachable(f"cannot connect to {server}: {error.strerror}") from None
    except (aiohttp.ClientError, OSError, EOFError) as error:
        if isinstance(error.__cause__, ssl.SSLCertVerificationError):  # as it comes through SOCKS
            raise _untrusted(server) from None
        raise Unreachable(f"the connection to {server} broke ({type(error).__name__})") from None
    except ValueError:
        raise BadCredentials(
            f"the host, TLS server name or proxy of {server} is not valid"
        ) from None


def _untrusted(server: str) -> Untrusted:
    return Untrusted(
        f"the certificate of {server} cannot be verified; "
        "check certificate-authority-data and tls-server-name"
    )


def _library_client(
    rest_config: RestConfig, credentials: Credentials, proxy: URL | None
) -> RESTClientObject:
    if credentials.certificate and not credentials.key:
        raise BadCredentials("the client certificate has no key")
    if b"ENCRYPTED" in credentials.key + credentials.certificate:
        raise BadCredentials("the client key is encrypted")  # OpenSSL would ask for its password
    configuration = Configuration(rest_config.server)
    configuration.verify_ssl = rest_config.verify_tls
    configuration.disable_strict_ssl_verification = True  # many clusters' CAs fail it; Go's passes
    configuration.tls_server_name = rest_config.tls_server_name or None
    configuration.proxy = str(proxy) if proxy else None
    try:
        # The library takes certificates as paths. These exist, privately, while it reads them.
        with tempfile.TemporaryDirectory() as folder:
            configuration.ssl_ca_cert = _as_file(Path(folder, "ca"), rest_config.ca)
            configuration.cert_file = _as_file(Path(folder, "certificate"), credentials.certificate)
            configuration.key_file = _as_file(Path(folder, "key"), credentials.key)
            return RESTClientObject(configuration)
    except ssl.SSLError:
        raise BadCredentials(
            "the certificate authority, client certificate or key is not valid PEM, "
            "or the key does not match the certificate"
        ) from None
    except OSError:
        raise BadCredentials(
            "loading certificates needs a writable temporary folder; mount /tmp or set TMPDIR"
        ) from None


def _as_file(path: Path, content: bytes) -> str | None:
    if not content:
        return None
    path.write_bytes(content)
    return str(path)


def _take_tls_context(unused: aiohttp.ClientSession) -> ssl.SSLContext:
    """The library keeps its context nowhere but in its session, which has no connection yet."""
    context = cast(ssl.SSLContext, cast(aiohttp.TCPConnector, unused.connector)._ssl)
    unused.detach()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate by itself
    return context


def encode_body(body: object) -> bytes:
    """JSON that is valid YAML too, because a server reads an apply as YAML."""
    encoded = encode(body)
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _MISREAD_BY_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()).encode()


async def _restore_content_type(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """A body's real type is hidden from the library, which would encode any JSON by itself.

    It escapes all but ASCII, so a ConfigMap that fits in etcd could be too large for a request.
    """
    if content_type := request.headers.pop(_BODY_TYPE, None):
        request.headers["Content-Type"] = content_type
    return await send(request)


async def _refuse_lost_writes(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would follow with a GET, and a sign-in page would pass for the write's result."""
    response = await send(request)
    if response.status in _REDIRECTS_AS_GET and request.method != "GET":
        response.close()
        raise ApiError(response.status, f"a write was redirected with HTTP {response.status}")
    return response


async def _refuse_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    response = await send(request)
    if response.status in _REDIRECTS:
        response.close()
        raise ApiError(response.status, f"the request was redirected with HTTP {response.status}")
    return response


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, *_ = address
    opened = socket.socket(family, kind, protocol)
    keep_alive(opened)
    return opened


def keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


class _SocksConnector(aiohttp_socks.ProxyConnector):
    """Starts TLS itself, because aiohttp-socks would ignore `tls-server-name`."""

    def __init__(self, proxy: URL, tls: ssl.SSLContext, server_name: str) -> None:
        super().__init__(
            proxy.host or "",
            proxy.port or 0,
            username=proxy.user,
            password=proxy.password,
            rdns=True,
            limit=_UNLIMITED,
            ssl=tls,
        )
        self._server_name = server_name

    async def _connect_via_proxy(
        self, host: str, port: int, ssl: ssl.SSLContext | None = None, timeout: float | None = None
    ) -> Any:
        tunnel, protocol = await super()._connect_via_proxy(host, port, None, timeout)
        try:
            keep_alive(tunnel.get_extra_info("socket"))
            if not ssl:
                return tunnel, protocol
            encrypted = await asyncio.get_running_loop().start_tls(
                tunnel, protocol, ssl, server_hostname=self._server_name or host
            )
            if not encrypted:
                raise ConnectionResetError
        except BaseException:
            tunnel.abort()
            raise
        protocol.connection_made(encrypted)
        return encrypted, protocol


class Pool:
    """Authenticated connections to one server. The caller limits requests and keeps deadlines."""

    def __init__(self, rest_config: RestConfig, parent: "Pool | None" = None) -> None:
        """With a `parent`, its clients are forks of that one's."""
        self._rest_config = rest_config
        self._parent = parent
        self._client: RestClient | None = None
        self._retired: RestClient | None = None
        self._certificate = b""
        self._closed = False

    async def send(self, request: HttpRequest, credentials: Credentials) -> aiohttp.ClientResponse:
        client = await self._client_for(credentials)
        try:
            return await client.send(request, credentials)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # A session that closes cancels what waits for DNS, which would end the caller's loop.
            raise self._closed_error() from None

    def close_idle_connections(self) -> None:
        if self._client:
            self._client.close_idle_connections()

    async def close(self) -> None:
        self._closed = True
        await _close(self._retired)
        await _close(self._client)

    async def _client_for(self, credentials: Credentials) -> RestClient:
        if not self._closed and (not self._client or credentials.certificate != self._certificate):
            # A certificate is loaded once, so a rotated one needs a new client. The last one
            # stays open for the requests that it still carries.
            fresh, oldest = await self._new_client(credentials), self._retired
            self._client, self._retired = fresh, self._client
            self._certificate = credentials.certificate
            await _close(oldest)
        if self._closed or not self._client:
            raise self._closed_error()
        return self._client

    async def _new_client(self, credentials: Credentials) -> RestClient:
        if self._parent:
            return (await self._parent._client_for(credentials)).fork()
        return RestClient(self._rest_config, credentials)

    def _closed_error(self) -> Unreachable:
        return Unreachable(f"the connection to {self._rest_config.server} was closed")


async def _close(client: RestClient | None) -> None:
    if client:
        with anyio.CancelScope(shield=True):
            await client.close()
