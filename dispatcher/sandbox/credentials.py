"""Throwaway authorities, the loopback certificate of all the sandbox's servers, and kubeconfigs."""

import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import yaml

from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.sandbox.host import LOOPBACK, Host, import_extra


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


class ClientAuthority:
    """Issues the certificates by which one cluster knows its clients."""

    def __init__(self) -> None:
        self._authority = import_extra("trustme").CA()
        self.certificate: bytes = self._authority.cert_pem.bytes()

    def issue(self, user: str, group: str = "sandbox") -> bytes:
        """A certificate and its key, in one PEM."""
        issued = self._authority.issue_cert(
            "client.invalid", common_name=user, organization_name=group
        )
        pem: bytes = issued.private_key_and_cert_chain_pem.bytes()
        return pem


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


@dataclass(frozen=True, slots=True)
class ClusterAccess:
    """One identity on one cluster."""

    name: str
    server: str
    ca: bytes = field(repr=False)
    token: str = field(repr=False)

    @property
    def rest_config(self) -> RestConfig:
        return RestConfig(self.server, Credentials(self.token), self.ca)

    @property
    def kubeconfig(self) -> str:
        return kubeconfig_for(self)


def kubeconfig_for(current: ClusterAccess, *others: ClusterAccess) -> str:
    """A kubeconfig that refers to no file, with a context for each."""
    contexts = (current, *others)
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current.name,
        "contexts": [
            {"name": each.name, "context": {"cluster": each.name, "user": each.name}}
            for each in contexts
        ],
        "clusters": [
            {
                "name": each.name,
                "cluster": {
                    "server": each.server,
                    "certificate-authority-data": b64encode(each.ca).decode(),
                },
            }
            for each in contexts
        ],
        "users": [{"name": each.name, "user": {"token": each.token}} for each in contexts],
    }
    return yaml.safe_dump(document, sort_keys=False)
