"""The gRPC channels to one estimator.

A channel is never closed under a call: gRPC would raise `CancelledError` in the caller's task.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import anyio

from dispatcher.estimator.discovery import Target
from dispatcher.estimator.errors import NoEstimate, NotReached, Unimplemented
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.estimator.protocol import Method, Request, Response
from dispatcher.estimator.tls import Tls
from dispatcher.estimator.tunnel import tunnel_to

_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.service_config_disable_resolution": 1,
    "grpc.use_local_subchannel_pool": 1,  # a new channel owes nothing to an old one's failures
    "grpc.initial_reconnect_backoff_ms": 250,
    "grpc.max_reconnect_backoff_ms": 5_000,
    "grpc.dns_min_time_between_resolutions_ms": 5_000,
    # With keepalive on, the kernel ends a connection whose peer has been silent for this timeout.
    # Go's servers hang up on pings that come within five minutes.
    "grpc.keepalive_time_ms": 360_000,
    "grpc.keepalive_timeout_ms": 20_000,
}
_MOST_DETAIL = 500


class EstimatorConnection:
    def __init__(self, targets: Sequence[Target], tls: Tls | None) -> None:
        self._targets = targets
        self._tls = tls
        self._channels: list[grpc.aio.Channel] = []
        self._failure = ""
        self._first = 0  # the channel to begin with
        self._opened, self._retired = anyio.Event(), anyio.Event()
        self._holds: set[anyio.Event] = set()

    @property
    def is_retired(self) -> bool:
        return self._retired.is_set()

    def retire(self) -> None:
        """Makes `run` return, once nobody holds it."""
        self._retired.set()

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                try:
                    self._channels = [
                        await stack.enter_async_context(_channel(target, self._tls))
                        for target in self._targets
                    ]
                except OSError as error:  # of a tunnel's folder or socket
                    self._failure = str(error)
                    self.retire()
                self._opened.set()
                await self._retired.wait()
            finally:
                self._opened.set()
                self.retire()
                with anyio.CancelScope(shield=True):
                    while self._holds:
                        await next(iter(self._holds)).wait()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps the channels open. Make calls only inside it."""
        self._holds.add(released := anyio.Event())
        try:
            yield
        finally:
            self._holds.remove(released)
            released.set()

    async def call(
        self, method: Method[Request, Response], request: Request, deadline: float
    ) -> Response:
        """Raises `NoEstimate`, or `TimeoutError` at the deadline, which is by anyio's clock."""
        await self._opened.wait()
        count, failures = len(self._channels), []
        for place in [(self._first + step) % count for step in range(count)]:
            call: grpc.aio.UnaryUnaryMultiCallable[Request, Response | None]
            call = self._channels[place].unary_unary(
                method.path, method.request.SerializeToString, method.response.FromString
            )
            try:
                response = await call(request, timeout=deadline - anyio.current_time())
            except grpc.aio.AioRpcError as error:
                code, detail = error.code(), (error.details() or "")[:_MOST_DETAIL]
                if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    kind = Unimplemented if code is grpc.StatusCode.UNIMPLEMENTED else NoEstimate
                    raise kind(f"the estimator answered {code.name}", detail) from None
                self._first = (place + 1) % count
                if code is grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise TimeoutError from None
                failures.append(detail)
            else:
                if response is None:  # how gRPC reports a message that it cannot parse
                    raise NoEstimate("the estimator's answer is malformed")
                return response
        detail = "; ".join(dict.fromkeys(failures)) or self._failure
        raise NotReached("the estimator is unavailable", detail)


@asynccontextmanager
async def _channel(target: Target, tls: Tls | None) -> AsyncIterator[grpc.aio.Channel]:
    address = f"dns:///{target.address}"
    authority = f"{target.name}:{target.address.port}"  # whose name is the one that TLS verifies
    options = [*_OPTIONS.items(), ("grpc.default_authority", authority)]
    async with AsyncExitStack() as stack:
        if tls is None:
            channel = grpc.aio.insecure_channel(address, options)
        elif tls.unverified:
            path = await stack.enter_async_context(tunnel_to(target, tls.unverified))
            channel = grpc.aio.insecure_channel(f"unix:{path}", options)
        else:
            credentials = grpc.ssl_channel_credentials(tls.authorities, tls.key, tls.certificate)
            channel = grpc.aio.secure_channel(address, credentials, options)
        try:
            yield channel
        finally:
            with anyio.CancelScope(shield=True):
                await channel.close()
