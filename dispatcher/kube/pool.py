"""A pool of authenticated connections to one server, over kubernetes-asyncio's transport."""

import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import anyio
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from dispatcher.kube.credentials import Credentials, Endpoint
from dispatcher.kube.errors import BadCredentials, Unreachable

USER_AGENT = "multicluster-dispatcher"
_UNLIMITED = 0


class Pool:
    """Unbounded: its user limits requests, so that waiting for a turn eats no deadline."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._transport: RESTClientObject | None = None
        self._retired: RESTClientObject | None = None
        self._certificate = b""
        self._closed = False

    async def send(
        self,
        credentials: Credentials,
        method: str,
        path: str,
        *,
        query: Mapping[str, str],
        timeout: float | None,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> aiohttp.ClientResponse:
        """The response, unread and unchecked. `timeout` runs until its last byte."""
        headers = {
            "Accept": accept,
            "Content-Type": content_type,
            "User-Agent": USER_AGENT,
        }
        if credentials.token:
            headers["Authorization"] = f"Bearer {credentials.token}"
        transport = await self._transport_for(credentials)
        response: aiohttp.ClientResponse = await transport.request(
            method,
            self._endpoint.server + path,
            query_params=dict(query),
            headers=headers,
            body=body,
            _preload_content=False,  # or bodies, Secrets among them, reach the library's log
            _request_timeout=aiohttp.ClientTimeout(total=timeout),
        )
        return response

    async def close(self) -> None:
        self._closed = True
        await _close(self._retired)
        await _close(self._transport)

    async def _transport_for(self, credentials: Credentials) -> RESTClientObject:
        if not self._closed and (
            not self._transport or credentials.certificate != self._certificate
        ):
            # A certificate is loaded once, so a rotated one needs a new transport. The last one
            # stays open for the requests that it still carries.
            fresh, oldest = _new_transport(self._endpoint, credentials), self._retired
            self._transport, self._retired = fresh, self._transport
            self._certificate = credentials.certificate
            await _close(oldest)
        if self._closed or not self._transport:
            raise Unreachable(f"the connection to {self._endpoint.server} was closed")
        return self._transport


@contextmanager
def network_errors(server: str) -> Iterator[None]:
    """Turns aiohttp's errors into `Unreachable`. Their own text may hold a proxy's password."""
    try:
        yield
    except TimeoutError:
        raise Unreachable(f"{server} did not answer in time") from None
    except aiohttp.ClientConnectorCertificateError:
        raise Unreachable(
            f"the certificate of {server} cannot be verified; "
            "check certificate-authority-data and tls-server-name"
        ) from None
    except aiohttp.ClientConnectorError as error:
        raise Unreachable(f"cannot connect to {server}: {error.strerror}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise Unreachable(f"the connection to {server} broke ({type(error).__name__})") from None
    except ValueError:
        raise Unreachable(f"the host, TLS server name or proxy of {server} is not valid") from None


async def _close(transport: RESTClientObject | None) -> None:
    if transport:
        with anyio.CancelScope(shield=True):
            await transport.close()


def _new_transport(endpoint: Endpoint, credentials: Credentials) -> RESTClientObject:
    configuration = Configuration(host=endpoint.server)
    configuration.trust_env = False  # .netrc and proxy look-ups cost two thread hops a request
    configuration.proxy = endpoint.proxy or None
    configuration.tls_server_name = endpoint.tls_server_name or None
    configuration.verify_ssl = endpoint.verify_tls
    configuration.disable_strict_ssl_verification = True  # many clusters' CAs fail it; Go's passes
    if b"ENCRYPTED" in credentials.key:  # OpenSSL would ask the terminal for the password
        raise BadCredentials("the client key is encrypted")
    try:
        # Python's ssl takes keys from files alone. These exist, privately, while it reads them.
        with tempfile.TemporaryDirectory() as folder:
            configuration.ssl_ca_cert = _as_file(Path(folder, "ca"), endpoint.ca)
            configuration.cert_file = _as_file(Path(folder, "certificate"), credentials.certificate)
            configuration.key_file = _as_file(Path(folder, "key"), credentials.key)
            return RESTClientObject(configuration, maxsize=_UNLIMITED)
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
