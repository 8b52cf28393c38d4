"""A pool of authenticated connections to one server."""

import asyncio
import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import anyio

from dispatcher.kube.codec import encode
from dispatcher.kube.credentials import Credentials, Endpoint
from dispatcher.kube.errors import BadCredentials, Unreachable, Untrusted

USER_AGENT = "multicluster-dispatcher"
_UNLIMITED = 0
# A server sends each warning of a webhook as a header, up to 4,096 characters of them in all.
_MAX_HEADERS = 4200
_MAX_HEADER_BYTES = 32 << 10
_MISREAD_BY_YAML = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Pool:
    """Unbounded: its user limits requests, so that waiting for a turn eats no deadline."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._session: aiohttp.ClientSession | None = None
        self._retired: aiohttp.ClientSession | None = None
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
        session = await self._session_for(credentials)
        try:
            return await session.request(
                method,
                self._endpoint.server + path,
                params=query,
                headers=headers,
                data=None if body is None else _encoded(body),
                timeout=aiohttp.ClientTimeout(total=timeout),
                proxy=self._endpoint.proxy or None,
                server_hostname=self._endpoint.tls_server_name or None,
            )
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            # A session that closes cancels what waits for DNS, which would end the caller's loop.
            raise self._closure() from None

    async def close(self) -> None:
        self._closed = True
        await _close(self._retired)
        await _close(self._session)

    async def _session_for(self, credentials: Credentials) -> aiohttp.ClientSession:
        if not self._closed and (not self._session or credentials.certificate != self._certificate):
            # A certificate is loaded once, so a rotated one needs a new session. The last one
            # stays open for the requests that it still carries.
            fresh, oldest = _new_session(self._endpoint, credentials), self._retired
            self._session, self._retired = fresh, self._session
            self._certificate = credentials.certificate
            await _close(oldest)
        if self._closed or not self._session:
            raise self._closure()
        return self._session

    def _closure(self) -> Unreachable:
        return Unreachable(f"the connection to {self._endpoint.server} was closed")


@contextmanager
def network_errors(server: str) -> Iterator[None]:
    """Turns aiohttp's errors into `Unreachable`. Their own text may hold a proxy's password."""
    try:
        yield
    except TimeoutError:
        raise Unreachable(f"{server} did not answer in time") from None
    except aiohttp.ClientConnectorCertificateError:
        raise Untrusted(
            f"the certificate of {server} cannot be verified; "
            "check certificate-authority-data and tls-server-name"
        ) from None
    except aiohttp.ClientConnectorError as error:
        raise Unreachable(f"cannot connect to {server}: {error.strerror}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise Unreachable(f"the connection to {server} broke ({type(error).__name__})") from None
    except ValueError:
        raise Unreachable(f"the host, TLS server name or proxy of {server} is not valid") from None


def _encoded(body: object) -> bytes:
    """JSON that is also YAML, as which a server reads an apply."""
    encoded = encode(body)
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _MISREAD_BY_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()).encode()


async def _close(session: aiohttp.ClientSession | None) -> None:
    if session:
        with anyio.CancelScope(shield=True):
            await session.close()


def _new_session(endpoint: Endpoint, credentials: Credentials) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=_UNLIMITED, ssl=_tls_context(endpoint, credentials))
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_headers=_MAX_HEADERS,
        max_field_size=_MAX_HEADER_BYTES,
    )


def _tls_context(endpoint: Endpoint, credentials: Credentials) -> ssl.SSLContext:
    if b"ENCRYPTED" in credentials.key:  # OpenSSL would ask the terminal for the password
        raise BadCredentials("the client key is encrypted")
    try:
        # Python's ssl takes keys from files alone. These exist, privately, while it reads them.
        with tempfile.TemporaryDirectory() as folder:
            context = ssl.create_default_context(cafile=_as_file(Path(folder, "ca"), endpoint.ca))
            if certificate := _as_file(Path(folder, "certificate"), credentials.certificate):
                context.load_cert_chain(certificate, _as_file(Path(folder, "key"), credentials.key))
    except ssl.SSLError:
        raise BadCredentials(
            "the certificate authority, client certificate or key is not valid PEM, "
            "or the key does not match the certificate"
        ) from None
    except OSError:
        raise BadCredentials(
            "loading certificates needs a writable temporary folder; mount /tmp or set TMPDIR"
        ) from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' CAs fail it; Go's passes
    if not endpoint.verify_tls:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _as_file(path: Path, content: bytes) -> str | None:
    if not content:
        return None
    path.write_bytes(content)
    return str(path)
