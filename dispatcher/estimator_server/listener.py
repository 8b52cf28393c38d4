"""Serves the protocol over gRPC, with TLS that follows its files."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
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
from dispatcher.settings.files import ReloadingTls, TlsFiles
from dispatcher.settings.values import Address

log = structlog.get_logger()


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
    service: EstimatorService, address: Address, tls: TlsFiles | None = None
) -> AsyncIterator[int]:
    """Gives the port, which is any free one if the address has 0.

    If `tls` has an authority, each client must show a certificate from it.
    """
    credentials = _credentials(tls) if tls else None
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
            f"cannot listen on {address}: {_bind_error(address)}. "
            "Change --server-port or --bind-address"
        ) from None
    try:
        await server.start()
        yield port
    finally:
        with anyio.CancelScope(shield=True):
            await server.stop(_DRAIN_SECONDS)


def _credentials(files: TlsFiles) -> grpc.ServerCredentials:
    tls = ReloadingTls(files)

    def current() -> grpc.ServerCertificateConfiguration:
        pem = tls.current
        pair = pem.key or b"", pem.certificate or b""  # a server's files have both
        return grpc.ssl_server_certificate_configuration([pair], pem.authority)

    def on_handshake() -> grpc.ServerCertificateConfiguration | None:
        return current() if tls.reload() else None

    return grpc.dynamic_ssl_server_credentials(
        current(),
        on_handshake,  # type: ignore[arg-type]  # the stubs omit None, which means no change
        require_client_authentication=bool(files.authority),
    )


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


def _bind_error(address: Address) -> str:
    """gRPC does not say why it cannot listen, so this tries to bind."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with socket.socket(family) as probe:
        try:
            probe.bind(address)
        except OSError as error:
            return str(error.strerror)
        except TypeError:
            return "that is no host name"
    return "gRPC refuses the address or the certificate"
