"""Follows files that change while the dispatcher runs, TLS certificates among them.

It polls, because a mounted ConfigMap or Secret changes by a swap of symbolic links.
"""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from dispatcher.settings.errors import ConfigurationError

log = structlog.get_logger()


class FileWatch:
    def __init__(self, *files: Path) -> None:
        self._stamps: dict[Path, object] = {}
        self.add(*files)

    def add(self, *files: Path) -> None:
        """Add a file before reading it, so that no edit is missed."""
        self._stamps |= {file: _stamp(file) for file in files}

    def changed(self) -> list[Path]:
        """The files that have changed, come or gone since they were last looked at."""
        changed = [file for file, stamp in list(self._stamps.items()) if _stamp(file) != stamp]
        self.add(*changed)
        return changed


def _stamp(file: Path) -> object:
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@dataclass(frozen=True, slots=True, repr=False)
class Tls:
    """The content of `TlsFiles`: as PEM for gRPC, and as a context for Python's TLS."""

    certificate: bytes | None
    key: bytes | None
    authority: bytes | None
    context: ssl.SSLContext


@dataclass(frozen=True, slots=True)
class TlsFiles:
    """Errors name the settings or flags that the paths came from."""

    certificate: Path | None
    key: Path | None
    authority: Path | None = None
    certificate_setting: str = field(kw_only=True)
    authority_setting: str = field(default="", kw_only=True)

    def load(self, protocol: int = ssl.PROTOCOL_TLS_SERVER) -> Tls:
        """Python's TLS checks the files even for gRPC, which would not say what is wrong."""
        authority = _read(self.authority, self.authority_setting)
        certificate = _read(self.certificate, self.certificate_setting)
        key = _read(self.key, self.certificate_setting)
        context = ssl.SSLContext(protocol)
        try:
            if self.authority:
                context.load_verify_locations(self.authority)
        except OSError:
            raise ConfigurationError(
                f"{self.authority} holds no certificate in PEM form. Check {self.authority_setting}"
            ) from None
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password=b"")
        except OSError:
            raise ConfigurationError(
                f"{self.certificate} and {self.key} must be a certificate and its own key, "
                f"in PEM form and with no password. Check {self.certificate_setting}"
            ) from None
        return Tls(certificate, key, authority, context)


class ReloadingTls:
    """Follows the files as cert-manager or the kubelet replace them. They must load at first."""

    def __init__(self, files: TlsFiles, protocol: int = ssl.PROTOCOL_TLS_SERVER) -> None:
        self._files = files
        self._protocol = protocol
        self._watch = FileWatch(*filter(None, (files.certificate, files.key, files.authority)))
        self.current = files.load(protocol)

    def reload(self) -> bool:
        """Returns whether `current` has changed."""
        if not self._watch.changed():
            return False
        try:
            self.current = self._files.load(self._protocol)
        except ConfigurationError as error:  # perhaps only one file of the pair is new so far
            log.warning("Cannot load the new TLS files; keeping the old", error=str(error))
            return False
        return True

    def server_context(self) -> ssl.SSLContext:
        """For a listener. Each handshake gets the latest certificate."""

        def on_handshake(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
            self.reload()
            connection.context = self.current.context

        self.current.context.sni_callback = on_handshake  # called with or without a server name
        return self.current.context


def _read(file: Path | None, setting: str) -> bytes | None:
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}. Check {setting}") from None
