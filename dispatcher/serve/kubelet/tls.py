"""The endpoint's own certificate, and the authority that its callers' must come from."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import structlog

from dispatcher.kube.client import Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import CONFIG_MAPS, KUBE_SYSTEM, ObjectKey
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import ReloadingTls, TlsFiles

log = structlog.get_logger()

AUTHENTICATION = ObjectKey(KUBE_SYSTEM.name, "extension-apiserver-authentication")
"""The ConfigMap in which an API server publishes its client authority."""

_LIFETIME = timedelta(days=3650)  # it is made again at each start


class ServingTls:
    """Each handshake gets the latest of both. Until an authority is known, no caller is trusted."""

    def __init__(self, files: TlsFiles, address: str) -> None:
        self._files = ReloadingTls(files)
        self._self_signed = b"" if files.certificate else _self_signed(address)
        scope = Scope(AUTHENTICATION.namespace, fields=f"metadata.name={AUTHENTICATION.name}")
        self.informer = None if files.authority else Informer(CONFIG_MAPS, scope)
        """Its owner runs it. There is none if a file holds the authority."""
        self._loaded = self._latest()
        try:
            self._context = _context(*self._loaded)
        except OSError:
            raise ConfigurationError(
                "loading certificates needs a writable temporary folder; mount /tmp or set TMPDIR"
            ) from None

    @property
    def has_authority(self) -> bool:
        return bool(self._latest()[1])

    def server_context(self) -> ssl.SSLContext:
        self._context.sni_callback = self._on_handshake  # called with or without a server name
        return self._context

    def _on_handshake(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> int | None:
        self._files.reload()
        if (latest := self._latest()) != self._loaded:
            try:
                self._context, self._loaded = _context(*latest), latest
            except OSError as error:  # the former authority may be trusted no longer
                log.warning("Cannot load the kubelet endpoint's certificates", error=str(error))
                return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._context
        return None

    def _latest(self) -> tuple[bytes, bytes]:
        """Our certificate with its key, and the callers' authority."""
        files = self._files.current
        own = self._self_signed or b"\n".join((files.certificate or b"", files.key or b""))
        if not self.informer:
            return own, files.authority or b""
        published = (self.informer.cache.get(AUTHENTICATION) or {}).get("data") or {}
        return own, published.get("client-ca-file", "").encode()


def _context(own: bytes, authority: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_OPTIONAL  # scrapers have none
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate by itself
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    for content, load in (own, context.load_cert_chain), (authority, context.load_verify_locations):
        if content:
            with tempfile.NamedTemporaryFile(buffering=0) as file:  # Python reads only files
                file.write(content)
                load(file.name)
    return context


def _self_signed(address: str) -> bytes:
    """A certificate and its key. As with a kubelet's own, most API servers do not verify it."""
    from cryptography import x509  # megabytes, which nothing else needs
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "multicluster-dispatcher")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(address))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
