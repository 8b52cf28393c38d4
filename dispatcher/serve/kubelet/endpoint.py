"""Serves a kubelet's paths: checks the caller, finds the Pod, and opens its stream."""

import logging
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial

import anyio
import structlog
from aiohttp import web

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.outage import CLUSTER_DELETED, WRONG_CLUSTER
from dispatcher.fleet.pod_lookup import NoRemotePod, NotKnownYet, PodLocation, PodLookup
from dispatcher.kube.errors import BadCredentials, KubeError, Unreachable
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.streams import (
    PodConnection,
    PodStream,
    StreamRequest,
    Subresource,
    tune_for_stream,
)
from dispatcher.kueue.node_names import node_name
from dispatcher.listener import listening
from dispatcher.serve.kubelet.authorization import Authorizer, Caller
from dispatcher.serve.kubelet.limits import Pacer, StreamQuota
from dispatcher.serve.kubelet.protocol import PATHS, translate
from dispatcher.serve.kubelet.refusal import Cause, Refusal, cannot_open, cannot_read_pod
from dispatcher.serve.kubelet.relay import relay_log, relay_upgraded
from dispatcher.serve.kubelet.tls import ServingTls
from dispatcher.settings.values import Address
from dispatcher.telemetry.logs import traceback
from dispatcher.telemetry.metrics import Metrics

log = structlog.get_logger()

REQUEST_SECONDS = 10.0  # from the handshake, which may take 60 s, until the request has come
SILENT_WORKER_SECONDS = 40.0  # as long as TCP gives a peer, where no proxy hides its death
CHECK_WORKERS_SECONDS = 5.0
_MAX_URL_BYTES = 1 << 20  # as for an API server; a command is part of the URL
# aiohttp would log a malformed request, from anyone, with a part of its URL.
_SILENT = logging.Logger("kubelet", logging.CRITICAL)

# Scrapers call every Node. They get what a kubelet without Pods would say, and need no rights.
_EMPTY_ANSWERS = {
    "/healthz": ("ok", "text/plain"),
    "/metrics{rest:(/.*)?}": ("", "text/plain; version=0.0.4"),
    "/stats/summary": ('{"node":{},"pods":[]}', "application/json"),
    "/pods": ('{"kind":"PodList","apiVersion":"v1","items":[]}', "application/json"),
}


class KubeletEndpoint:
    def __init__(
        self,
        lookup: PodLookup,
        fleet: Fleet,
        authorizer: Authorizer,
        quota: StreamQuota,
        metrics: Metrics,
        *,
        origin: str,
    ) -> None:
        self._lookup = lookup
        self._fleet = fleet
        self._authorizer = authorizer
        self._quota = quota
        self._metrics = metrics
        self._origin = origin
        self._pacer = Pacer()
        self._clusters: dict[anyio.CancelScope, str] = {}
        """The worker of each open stream."""
        metrics.add_streams(PATHS, (cause.label for cause in Cause))

    def listening(self, address: Address, tls: ServingTls) -> AbstractAsyncContextManager[int]:
        app = web.Application()
        for subresource, path in PATHS.items():
            for method in ("GET",) if subresource == "log" else ("GET", "POST"):
                app.router.add_route(method, path, partial(self._serve, subresource))
        for path, answer in _EMPTY_ANSWERS.items():
            app.router.add_get(path, partial(_answer_scraper, *answer))
        app.on_shutdown.append(self._end_all_streams)
        return listening(
            app,
            address,
            remedy="Change remotePods.bindAddress",
            tls=tls.server_context(),
            handler_cancellation=True,
            keepalive_timeout=REQUEST_SECONDS,
            max_line_size=_MAX_URL_BYTES,
            auto_decompress=False,
            logger=_SILENT,
        )

    async def end_streams_of_lost_workers(self) -> None:
        while True:
            await anyio.sleep(CHECK_WORKERS_SECONDS)
            lost = set(filter(self._is_lost, set(self._clusters.values())))
            for stream, cluster in self._clusters.items():
                if cluster in lost:
                    stream.cancel()

    def _is_lost(self, cluster: str) -> bool:
        if not (outage := self._fleet.outage(cluster, None)):
            return False
        is_silent = outage.silent_since + SILENT_WORKER_SECONDS <= anyio.current_time()
        return is_silent or outage.is_dead or outage.reason in (CLUSTER_DELETED, WRONG_CLUSTER)

    async def _end_all_streams(self, _app: web.Application) -> None:
        for stream in self._clusters:
            stream.cancel()

    async def _serve(self, subresource: Subresource, request: web.Request) -> web.Response:
        try:
            await self._stream(subresource, request)
        except Refusal as refusal:
            self._metrics.count_refused_stream(refusal.cause.label)
            if subresource == "log":
                response = web.Response(status=refusal.cause.status, text=str(refusal))
            else:
                response = web.json_response(refusal.as_status(), status=refusal.cause.status)
            response.force_close()
            return response
        except Exception:
            log.error("Relaying a stream failed", **traceback())
        if request.transport:  # the answer has begun, and cannot be finished
            request.transport.abort()
        return web.Response()

    async def _stream(self, subresource: Subresource, request: web.Request) -> None:
        caller = Caller.on(request.get_extra_info("ssl_object"))
        key = ObjectKey(request.match_info["namespace"], request.match_info["pod"])
        container = request.match_info.get("container", "")
        audit = log.bind(
            caller=caller.user, subresource=subresource, pod=str(key), container=container
        )
        try:
            location = await self._locate(caller, subresource, key)
            query = request.rel_url.raw_query_string
            wanted = translate(subresource, container, query, request.headers)
            with self._quota.reserved(key.namespace):
                async with AsyncExitStack() as stack:
                    stream = await self._open(stack, location, wanted, container)
                    audit.info(
                        "Opened a stream", cluster=location.cluster, remotePod=location.key.name
                    )
                    await self._relay(subresource, request, stream, location.cluster)
        except Refusal as refusal:
            # Not a worker's own words, in which an admission policy may quote the command.
            if isinstance(refusal.__cause__, Unreachable | BadCredentials):
                audit = audit.bind(error=str(refusal.__cause__))
            audit.info("Refused a stream", reason=refusal.cause.label)
            raise

    async def _locate(
        self, caller: Caller, subresource: Subresource, key: ObjectKey
    ) -> PodLocation:
        """A caller without the right learns nothing, not even whether there is such a Pod."""
        try:
            location = self._lookup.find(key)
        except NoRemotePod as error:
            await self._authorizer.require(caller, subresource, node="")
            cause = Cause.UNAVAILABLE if isinstance(error, NotKnownYet) else Cause.NO_POD
            raise Refusal(cause, str(error)) from None
        node = node_name(self._origin, location.cluster)
        await self._authorizer.require(caller, subresource, node)
        return location

    async def _open(
        self, stack: AsyncExitStack, location: PodLocation, wanted: StreamRequest, container: str
    ) -> PodStream:
        cluster = location.cluster
        await self._pacer.pause_before_opening()
        try:
            if not (worker := self._fleet.workers.get(cluster)):
                raise Unreachable(f"there is no connection to {cluster}")
            async with worker.requesting() as client:
                connecting = PodConnection.to(client, location.key, location.uid)
                connection = await stack.enter_async_context(connecting)
        except KubeError as error:
            raise cannot_read_pod(error, cluster, location.key.name) from error
        try:
            return await stack.enter_async_context(connection.open(wanted))
        except KubeError as error:
            raise cannot_open(error, cluster, wanted, connection.pod, container) from error

    async def _relay(
        self, subresource: Subresource, request: web.Request, stream: PodStream, cluster: str
    ) -> None:
        if request.transport:
            tune_for_stream(request.transport)
        relay = relay_log if subresource == "log" else relay_upgraded
        with anyio.CancelScope() as scope, self._metrics.open_stream(subresource):
            self._clusters[scope] = cluster
            try:
                await relay(request, stream, self._pacer)
            finally:
                del self._clusters[scope]


async def _answer_scraper(text: str, content_type: str, _request: web.Request) -> web.Response:
    response = web.Response(body=text.encode(), headers={"Content-Type": content_type})
    response.force_close()
    return response
