"""The gRPC channels to one estimator, and the calls over them.

A channel is never closed during a call, because gRPC would raise `CancelledError` in the caller.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import anyio
from google.protobuf.json_format import ParseError

from dispatcher.estimator import protocol
from dispatcher.estimator.discovery import Target
from dispatcher.estimator.errors import NoEstimate, NotReached
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.estimator.protocol import Method, Request, Response
from dispatcher.estimator.tunnel import unverified_tunnel
from dispatcher.placement.job import PodSet
from dispatcher.settings.files import Tls

_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.service_config_disable_resolution": 1,
    "grpc.use_local_subchannel_pool": 1,  # or a new channel inherits an old one's back-off
    "grpc.initial_reconnect_backoff_ms": 250,
    "grpc.max_reconnect_backoff_ms": 5_000,
    "grpc.dns_min_time_between_resolutions_ms": 5_000,
    # With keepalive on, the kernel ends a connection whose peer has been silent for this timeout.
    # Go's servers hang up on pings that come within five minutes.
    "grpc.keepalive_time_ms": 360_000,
    "grpc.keepalive_timeout_ms": 20_000,
}
_MAX_DETAIL_CHARACTERS = 500
_TOO_OLD = "the estimator is too old: Karmada's must be 1.16 or later"


class EstimatorConnection:
    def __init__(self, targets: Sequence[Target], tls: Tls | None, *, skips_verify: bool) -> None:
        self._targets = targets
        self._tls = tls
        self._skips_verify = skips_verify
        self._channels: list[grpc.aio.Channel] = []
        self._failure = ""
        self._first = 0  # the channel to begin with
        self._opened, self._retired = anyio.Event(), anyio.Event()
        self._users: set[anyio.Event] = set()

    @property
    def is_retired(self) -> bool:
        return self._retired.is_set()

    def retire(self) -> None:
        """Makes `run` return, once no call is under way."""
        self._retired.set()

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            try:
                try:
                    self._channels = [
                        await stack.enter_async_context(self._channel(target))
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
                    while self._users:
                        await next(iter(self._users)).wait()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the channels open. Make calls only inside it."""
        self._users.add(released := anyio.Event())
        try:
            yield
        finally:
            self._users.remove(released)
            released.set()

    async def replicas(self, cluster: str, namespace: str, pod_set: PodSet, deadline: float) -> int:
        with _encoding_pod_template():
            request = protocol.replicas_request(cluster, namespace, pod_set)
        return _known((await self._call(protocol.REPLICAS, request, deadline)).replicas)

    async def sets(
        self, cluster: str, namespace: str, pod_sets: Sequence[PodSet], deadline: float
    ) -> int:
        pod_sets = [each for each in pod_sets if each.count > 0]
        if not pod_sets:
            return protocol.MAX_COUNT
        with _encoding_pod_template():
            request = protocol.sets_request(cluster, namespace, pod_sets)
        return _known((await self._call(protocol.SETS, request, deadline)).sets)

    async def _call(
        self, method: Method[Request, Response], request: Request, deadline: float
    ) -> Response:
        """Raises `NoEstimate`, or `TimeoutError` at the deadline, which is by anyio's clock."""
        await self._opened.wait()
        count, failures = len(self._channels), []
        for index in [(self._first + step) % count for step in range(count)]:
            call: grpc.aio.UnaryUnaryMultiCallable[Request, Response | None]
            call = self._channels[index].unary_unary(
                method.path, method.request.SerializeToString, method.response.FromString
            )
            try:
                response = await call(request, timeout=deadline - anyio.current_time())
            except grpc.aio.AioRpcError as error:
                code, detail = error.code(), (error.details() or "")[:_MAX_DETAIL_CHARACTERS]
                if code is grpc.StatusCode.UNIMPLEMENTED and method is protocol.SETS:
                    raise NoEstimate(_TOO_OLD, detail) from None
                if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    raise NoEstimate(f"the estimator answered {code.name}", detail) from None
                self._first = (index + 1) % count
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
    async def _channel(self, target: Target) -> AsyncIterator[grpc.aio.Channel]:
        tls, address = self._tls, f"dns:///{target.address}"
        authority = f"{target.name}:{target.address.port}"  # TLS verifies this name
        options = [*_OPTIONS.items(), ("grpc.default_authority", authority)]
        async with AsyncExitStack() as stack:
            if tls is None:
                channel = grpc.aio.insecure_channel(address, options)
            elif self._skips_verify:
                path = await stack.enter_async_context(unverified_tunnel(target, tls.context))
                channel = grpc.aio.insecure_channel(f"unix:{path}", options)
            else:
                credentials = grpc.ssl_channel_credentials(tls.authority, tls.key, tls.certificate)
                channel = grpc.aio.secure_channel(address, credentials, options)
            try:
                yield channel
            finally:
                with anyio.CancelScope(shield=True):
                    await channel.close()


@contextmanager
def _encoding_pod_template() -> Iterator[None]:
    try:
        yield
    except (ParseError, TypeError, ValueError) as error:
        raise NoEstimate("the job's pod template is invalid", str(error)) from None


def _known(count: int) -> int:
    """In Karmada, a negative count means that it is unknown."""
    if count < 0:
        raise NoEstimate("the estimator does not know")
    return count
