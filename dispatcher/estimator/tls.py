"""The client's TLS files, followed as cert-manager or the kubelet replace them."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from dispatcher.settings.configuration import EstimatorSettings
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Tls:
    authorities: bytes | None = field(repr=False)
    certificate: bytes | None = field(repr=False)
    key: bytes | None = field(repr=False)
    unverified: ssl.SSLContext | None
    """Set if any server is accepted. It holds the client certificate too."""


class TlsFiles:
    def __init__(self, settings: EstimatorSettings) -> None:
        """Raises a `ConfigurationError` if they cannot be used."""
        self._settings = settings
        self._watch = FileWatch(*settings.files)
        self.current = _load(settings) if settings.uses_tls else None

    def reload(self) -> bool:
        """Whether `current` has changed."""
        if not self._watch.changed():
            return False
        try:
            self.current = _load(self._settings)
        except ConfigurationError as error:  # perhaps one file of a pair is new so far
            log.warning("Cannot load the new TLS files; keeping the old", error=str(error))
            return False
        return True


def _load(settings: EstimatorSettings) -> Tls:
    """gRPC would take any bytes, and then fail each call, so Python's TLS tries them first."""
    authorities = _read(settings.ca_file, "caFile")
    certificate, key = _read(settings.cert_file, "certFile"), _read(settings.key_file, "keyFile")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if settings.ca_file:
        try:
            context.load_verify_locations(settings.ca_file)
        except OSError:
            raise ConfigurationError(
                f"estimator.caFile: {settings.ca_file} holds no certificate in PEM form"
            ) from None
    if settings.cert_file:
        try:
            context.load_cert_chain(settings.cert_file, settings.key_file, password=b"")
        except OSError:
            raise ConfigurationError(
                f"estimator.certFile and keyFile: {settings.cert_file} and {settings.key_file} "
                "must be a certificate and its own key, in PEM form and with no password"
            ) from None
    if not settings.insecure_skip_verify:
        return Tls(authorities, certificate, key, unverified=None)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    return Tls(authorities, certificate, key, unverified=context)


def _read(file: Path | None, key: str) -> bytes | None:
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise ConfigurationError(f"estimator.{key}: cannot read {file}: {error.strerror}") from None
