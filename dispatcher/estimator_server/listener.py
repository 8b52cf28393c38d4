"""The server's certificate, and the authority for its clients. They follow their files."""

import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import structlog
from google.protobuf.message import DecodeError

from dispatcher.estimator.grpc_setup import grpc
from dispatcher.estimator.protocol import (
    REPLICAS,
    SERVICE,
    SETS,
    UNSCHEDULABLE,
    Method,
    Request,
    Response,
)
from dispatcher.estimator_server.service import (
    EstimatorService,
    InvalidArgument,
    RpcError,
    Unimplemented,
)
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import FileWatch
from dispatcher.settings.values import Address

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


# MERGED: Serves the three methods over gRPC, for as long as a block lasts.


MAX_MESSAGE_BYTES = 2**20
_DRAIN_SECONDS = 1
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or two estimators would share a port, and each other's requests
)
_CODES: dict[type[Exception], grpc.StatusCode] = {
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    InvalidArgument: grpc.StatusCode.INVALID_ARGUMENT,
    Unimplemented: grpc.StatusCode.UNIMPLEMENTED,
    NotFound: grpc.StatusCode.NOT_FOUND,
    Forbidden: grpc.StatusCode.PERMISSION_DENIED,
}


@asynccontextmanager
async def serving(
    service: EstimatorService, address: Address, tls: ServerTls | None = None
) -> AsyncIterator[int]:
    """Gives the port, which is any free one if the address has 0."""
    credentials = tls.credentials() if tls else None
    handlers = {
        REPLICAS.name: _handler(REPLICAS, service.replicas),
        SETS.name: _handler(SETS, service.sets),
        UNSCHEDULABLE.name: _handler(UNSCHEDULABLE, service.unschedulable),
    }
    routes = grpc.method_handlers_generic_handler(SERVICE, handlers)
    server = grpc.aio.server(handlers=[routes], options=_OPTIONS)
    target = str(Address(address.host or "::", address.port))  # to gRPC, that is IPv4 too
    try:
        if credentials:
            port = server.add_secure_port(target, credentials)
        else:
            port = server.add_insecure_port(target)
    except RuntimeError:
        raise ConfigurationError(
            f"cannot listen on {address}: {_why_not(address)}. "
            "Change --server-port or --bind-address"
        ) from None
    try:
        await server.start()
        yield port
    finally:
        with anyio.CancelScope(shield=True):
            await server.stop(_DRAIN_SECONDS)


def _handler(
    method: Method[Request, Response], answer: Callable[[Request], Awaitable[Response]]
) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(message: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        try:
            return (await answer(method.request.FromString(message))).SerializeToString()
        except (RpcError, KubeError, DecodeError) as error:
            log.debug("Refused a request", method=method.name, error=str(error))
            await context.abort(_CODES.get(type(error), grpc.StatusCode.UNAVAILABLE), str(error))

    return grpc.unary_unary_rpc_method_handler(handle)


def _why_not(address: Address) -> str:
    """gRPC does not tell."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with socket.socket(family) as probe:
        try:
            probe.bind(address)
        except OSError as error:
            return str(error.strerror)
        except TypeError:
            return "that is no host name"
    return "gRPC refuses the address or the certificate"
