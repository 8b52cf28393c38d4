"""A throwaway authority, and the one loopback certificate that all of a sandbox's servers show."""

import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from dispatcher.sandbox.errors import import_extra
from dispatcher.sandbox.host import LOOPBACK, Host


@dataclass(frozen=True)
class Certificates:
    ca: bytes
    certificate: Path
    key: Path

    @classmethod
    def issue(cls, host: Host) -> Self:
        ca, certificate, key = new_certificate()
        return cls(
            ca,
            host.write("serving.tls/tls.crt", certificate),
            host.write("serving.tls/tls.key", key),
        )

    @cached_property
    def for_clients(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.ca.decode())

    @cached_property
    def for_servers(self) -> ssl.SSLContext:
        return serving_context(self.certificate, self.key)


def new_certificate() -> tuple[bytes, bytes, bytes]:
    """A new authority's certificate, and a certificate and key that it issued, as PEM."""
    authority = import_extra("trustme").CA()
    issued = authority.issue_cert(LOOPBACK)
    return (
        authority.cert_pem.bytes(),
        issued.cert_chain_pems[0].bytes(),
        issued.private_key_pem.bytes(),
    )


def serving_context(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
