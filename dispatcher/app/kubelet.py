"""Wires up the kubelet endpoint. Every replica serves it, so a new leader's answers at once."""

from contextlib import AbstractAsyncContextManager

import anyio
import structlog
from anyio.abc import TaskStatus

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.pod_lookup import PodLookup
from dispatcher.kube.client import Client
from dispatcher.serve.kubelet.authorization import Authorizer
from dispatcher.serve.kubelet.endpoint import KubeletEndpoint
from dispatcher.serve.kubelet.limits import StreamQuota
from dispatcher.serve.kubelet.tls import AUTHENTICATION, ServingTls
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.metrics import Metrics

log = structlog.get_logger()


class KubeletServer:
    def __init__(
        self,
        configuration: Configuration,
        client: Client,
        lookup: PodLookup,
        fleet: Fleet,
        metrics: Metrics,
    ) -> None:
        settings = configuration.remote_pods
        if not (settings.bind_address and settings.node_address):
            raise ConfigurationError(
                "remotePods needs the IP address at which the manager's API server reaches this "
                "replica. Give it with --advertise-address, or set remotePods.advertiseAddress"
            )
        self._client = client
        self._tls = ServingTls(settings.tls_files, settings.node_address)
        self._address = settings.bind_address
        quota = StreamQuota(settings.max_streams, settings.max_streams_per_namespace)
        self._endpoint = KubeletEndpoint(
            lookup, fleet, Authorizer(client), quota, metrics, origin=configuration.effective_origin
        )

    def listening(self) -> AbstractAsyncContextManager[int]:
        return self._endpoint.listening(self._address, self._tls)

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        async with anyio.create_task_group() as tasks:
            if informer := self._tls.informer:
                tasks.start_soon(informer.run, self._client)
                await informer.wait_until_settled()
            if not self._tls.has_authority:
                log.warning(
                    "The manager publishes no client authority, so the kubelet endpoint refuses "
                    "its API server; set remotePods.clientCaFile",
                    configMap=str(AUTHENTICATION),
                )
            task_status.started()
            await self._endpoint.end_streams_of_lost_workers()
