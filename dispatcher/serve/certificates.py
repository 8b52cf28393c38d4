"""A serving certificate that follows its files, as cert-manager or the kubelet replace them."""

import ssl
from pathlib import Path

import structlog

from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch

log = structlog.get_logger()


class ServingCertificate:
    def __init__(self, folder: Path | None) -> None:
        if not folder:
            raise ConfigurationError("the webhook needs a certificate; set webhook.certDir")
        self._files = folder / "tls.crt", folder / "tls.key"
        self._watch = FileWatch(*self._files)
        try:
            self._current = self._load()
        except OSError as error:
            raise ConfigurationError(
                f"cannot load tls.crt and tls.key from {folder}: {error.strerror}. "
                "Put the webhook's certificate there, or change webhook.certDir"
            ) from None
        self.context = self._current
        self.context.sni_callback = self._on_handshake  # called with or without a server name

    def _on_handshake(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _: str | None, __: object
    ) -> None:
        if self._watch.changed():
            try:
                self._current = self._load()
            except OSError as error:  # perhaps one file of the two is new so far
                log.warning("Cannot load the new certificate; keeping the old", error=str(error))
        connection.context = self._current

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password=b"")
        return context
