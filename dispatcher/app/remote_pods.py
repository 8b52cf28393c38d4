"""Wires up `remotePods`. With that off, it removes what an earlier run left on the manager."""

import anyio
import structlog

from dispatcher.app.permissions import Grant, permissions_of
from dispatcher.app.preflight import denied
from dispatcher.controllers.monitoring.events import Reason
from dispatcher.controllers.monitoring.monitor import Reporter
from dispatcher.controllers.pods.binding import BindingController, BoundPodDeleter
from dispatcher.controllers.pods.foreign_pods import ForeignPodController
from dispatcher.controllers.pods.nodes import NodeController
from dispatcher.controllers.pods.stand_ins import StandInController
from dispatcher.controllers.workload.observer import Observer
from dispatcher.fleet.pod_lookup import PodLookup
from dispatcher.fleet.virtual_nodes import VirtualNodes
from dispatcher.kube.errors import KubeError
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.resources import NODES
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

_RETRY = Backoff(first=1, longest=60)


class RemotePods:
    def __init__(self, configuration: Configuration, observer: Observer) -> None:
        self._configuration = configuration
        self._observer = observer
        self._enabled = configuration.remote_pods.enabled
        self._nodes = VirtualNodes(observer.manager, configuration)
        self.lookup = PodLookup(self._nodes, observer.fleet) if self._enabled else None

    async def keep_warm(self) -> None:
        """On every replica."""
        if self._enabled:
            await self._nodes.run()

    async def lead(self, reporter: Reporter) -> None:
        """One term as leader."""
        if self._enabled:
            await self._control(self._nodes, reporter)
        elif await self._finds_nodes():
            await self._remove_nodes(reporter)

    async def _control(self, nodes: VirtualNodes, reporter: Reporter) -> None:
        observer, settings = self._observer, self._configuration.remote_pods
        node_controller = NodeController(observer.manager.client, nodes, observer.fleet, settings)
        stand_ins = StandInController(nodes, observer, enabled=self._enabled)
        stand_ins.refused.connect(lambda job, why: reporter.warn(job, Reason.POD_NOT_SHOWN, why))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(node_controller.run)
            tasks.start_soon(stand_ins.run)
            tasks.start_soon(ForeignPodController(nodes).run)
            tasks.start_soon(BoundPodDeleter(observer.manager.client, nodes).run)
            if self._enabled:
                tasks.start_soon(BindingController(observer, nodes, node_controller).run)

    async def _finds_nodes(self) -> bool:
        """The role mostly forbids this. Asking first keeps a refusal out of the audit log."""
        client, scope = self._observer.manager.client, self._nodes.nodes.scope
        needed, failures = list(permissions_of([Grant(NODES, ("list", "delete"))])), 0
        while True:
            try:
                is_allowed = not await denied(client, needed)
                return is_allowed and bool((await client.list(NODES, scope)).items)
            except KubeError:
                await anyio.sleep(_RETRY.delay(failures := failures + 1))

    async def _remove_nodes(self, reporter: Reporter) -> None:
        log.info("remotePods is off; each virtual Node goes once no dispatched Pod is bound to it")
        nodes = VirtualNodes(self._observer.manager, self._configuration)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(nodes.run)
            tasks.start_soon(self._control, nodes, reporter)
            await nodes.nodes.wait_until_healthy()
            while nodes.pods:
                await nodes.forgotten.next()
            tasks.cancel_scope.cancel()
