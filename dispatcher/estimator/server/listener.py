"""Serves the three methods over gRPC, for as long as a block lasts."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import structlog
from google.protobuf.message import DecodeError

from dispatcher.estimator.library import grpc
from dispatcher.estimator.protocol import (
    REPLICAS,
    SERVICE,
    SETS,
    UNSCHEDULABLE,
    Method,
    Request,
    Response,
)
from dispatcher.estimator.server.errors import InvalidArgument, Refusal, Unimplemented
from dispatcher.estimator.server.service import Service
from dispatcher.estimator.server.tls import ServerTls
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.settings.errors import ConfigurationError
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
    service: Service, address: Address, tls: ServerTls | None = None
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
        except (Refusal, KubeError, DecodeError) as error:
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
