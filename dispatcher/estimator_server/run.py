"""The composition root of `dispatcher estimator`."""

from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

import anyio
import structlog
from anyio import to_thread
from anyio.abc import TaskStatus

from dispatcher.estimator_server.listener import serving
from dispatcher.estimator_server.service import EstimatorService
from dispatcher.estimator_server.watcher import NodeWatcher
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import BadCredentials, Unauthorized
from dispatcher.kube.informer import Informer
from dispatcher.listener import listening
from dispatcher.serve.monitoring import probes_app
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import TlsFiles
from dispatcher.settings.values import Address

log = structlog.get_logger()

REREAD_SECONDS = 5.0


async def follow_kubeconfig(
    find: Callable[[], RestConfig], serve: Callable[[RestConfig], Coroutine[Any, Any, None]]
) -> None:
    """Restarts `serve` whenever the worker's credentials or its authority change."""
    rest_config = find()
    while True:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(serve, rest_config)
            rest_config = await _next_rest_config(find, rest_config)
            log.info("The kubeconfig has changed; reading the worker again")
            tasks.cancel_scope.cancel()


async def _next_rest_config(find: Callable[[], RestConfig], current: RestConfig) -> RestConfig:
    """Ignores a change of server, as by `kubectl config use-context`: it is another cluster."""
    while True:
        await anyio.sleep(REREAD_SECONDS)
        with suppress(BadCredentials):  # it may be half written, and the old one may still work
            found = await to_thread.run_sync(find, abandon_on_cancel=True)  # it may be a pipe
            if found != current and found.server == current.server:
                return found


async def run_estimator(
    cluster: str,
    rest_config: RestConfig,
    address: Address,
    *,
    tls: TlsFiles | None = None,
    probes: Address | None = None,
    task_status: TaskStatus[int] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Listens at once. Reports its port through `task_status` once it can give estimates."""
    watcher = NodeWatcher()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(rest_config))
        if probes:
            app = probes_app(lambda: not watcher.unready_reason, of="worker")
            remedy = 'Change --health-probe-bind-address, or set it to "0"'
            await stack.enter_async_context(listening(app, probes, remedy=remedy))
        service = EstimatorService(cluster, watcher, client)
        port = await stack.enter_async_context(serving(service, address, tls))
        tasks = await stack.enter_async_context(anyio.create_task_group())
        tasks.start_soon(watcher.run, client)
        for informer in watcher.informers:
            await _first_sync(informer, client.server)
        log.info("Ready", cluster=cluster, port=port, tls=bool(tls), nodes=len(watcher.snapshot))
        task_status.started(port)


async def _first_sync(informer: Informer, server: str) -> None:
    """Waits for a worker that does not answer. Raises if it answers and refuses."""
    while not informer.healthy:
        if informer.is_forbidden:
            raise ConfigurationError(
                f"the estimator's identity on {server} may not list and watch {informer.resource}. "
                "Grant both, for nodes and pods, in a ClusterRole"
            )
        if isinstance(informer.error, BadCredentials | Unauthorized):
            raise ConfigurationError(
                f"cannot sign in to {server}: {informer.error}. Check the kubeconfig's credentials"
            )
        await informer.health_changed.next()
