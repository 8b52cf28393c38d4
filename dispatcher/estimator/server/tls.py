"""The server's certificate, and the authority for its clients. They follow their files."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import structlog

from dispatcher.estimator.library import grpc
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class ServerTls:
    certificate: Path
    key: Path
    client_ca: Path | None = None
    """If set, a client must show a certificate from this authority."""

    def credentials(self) -> grpc.ServerCredentials:
        files = FileWatch(*filter(None, (self.certificate, self.key, self.client_ca)))
        current = self._load()

        def on_handshake() -> grpc.ServerCertificateConfiguration | None:
            try:
                return self._load() if files.changed() else None
            except ConfigurationError as error:  # perhaps one file of the two is new so far
                log.warning("Cannot load the new certificate; keeping the old", error=str(error))
                return None

        return grpc.dynamic_ssl_server_credentials(
            current,
            on_handshake,  # type: ignore[arg-type]  # the stubs forget None, for "no change"
            require_client_authentication=bool(self.client_ca),
        )

    def _load(self) -> grpc.ServerCertificateConfiguration:
        """gRPC would say only that it cannot listen, so the files are tried out first."""
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate, key = _read(self.certificate), _read(self.key)
        try:
            trial.load_cert_chain(self.certificate, self.key, password=b"")
        except OSError:
            raise ConfigurationError(
                f"{self.certificate} and {self.key} are not a certificate and its unencrypted key, "
                "in PEM. Correct --grpc-auth-cert-file and --grpc-auth-key-file"
            ) from None
        authority = _read(self.client_ca) if self.client_ca else None
        if self.client_ca:
            try:
                trial.load_verify_locations(self.client_ca)
            except OSError:
                raise ConfigurationError(
                    f"{self.client_ca} holds no certificate in PEM. Correct --grpc-client-ca-file"
                ) from None
        return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}") from None
