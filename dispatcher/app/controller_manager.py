"""The composition root: starts the parts of one dispatcher, in order."""

from collections.abc import Callable
from contextlib import AsyncExitStack

import anyio
import structlog
from aiohttp import web

from dispatcher.app.controllers import Controllers
from dispatcher.app.crd_checks import log_crd_findings
from dispatcher.app.kubelet import KubeletServer
from dispatcher.app.options import Options
from dispatcher.app.permissions import manager_grants, webhook_grants
from dispatcher.app.plugins import ProfileLoader
from dispatcher.app.preflight import check_lease_namespace, check_manager, warn_if_no_webhook
from dispatcher.controllers.workload.placer import Profiles
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.exec_plugin import is_at_a_terminal
from dispatcher.kube.kubeconfig import NoContext, NoKubeconfig, find_rest_config
from dispatcher.kube.selectors import Selector
from dispatcher.listener import listening
from dispatcher.serve.monitoring import metrics_app, probes_app
from dispatcher.serve.queues import QueueLookup
from dispatcher.serve.webhook import Webhook
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import ReloadingTls
from dispatcher.settings.values import Address
from dispatcher.telemetry.metrics import Metrics

log = structlog.get_logger()


class ControllerManager:
    """Whatever can raise a `ConfigurationError` runs before the task group, which would wrap it."""

    def __init__(self, options: Options, adapters: AdapterRegistry) -> None:
        self._options = options
        self._configuration = options.configuration
        self._adapters = adapters
        self._metrics = Metrics(elects_leader=self._configuration.leader_election.leader_elect)
        self._is_ready = False
        self._manager: ManagerCluster | None = None

    async def run(self, *, webhook_only: bool, on_ready: Callable[[], None]) -> None:
        configuration, rest_config = self._configuration, self._find_rest_config()
        if webhook_only and not configuration.webhook.bind_address:
            raise ConfigurationError("there is no webhook to serve; set webhook.bindAddress")
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(
                Client(rest_config, on_request=self._metrics.count_manager_request)
            )
            await self._serve_probes_and_metrics(stack)
            queues = await self._serve_webhook(stack, client)
            loader, controllers = ProfileLoader(self._options, self._metrics.plugin_meter), None
            if webhook_only:
                await check_manager(client, configuration, webhook_grants())
            else:
                profiles, adapters = Profiles(await loader.load()), self._adapters
                controllers = Controllers(
                    configuration, rest_config, client, adapters, profiles, self._metrics
                )
                self._manager = controllers.manager
                await check_manager(client, configuration, manager_grants(configuration), adapters)
            kubelet = await self._serve_kubelet(stack, client, controllers)
            if controllers and configuration.leader_election.leader_elect:
                await check_lease_namespace(client, configuration)
            if configuration.mode == "Mirror":
                await warn_if_no_webhook(client)

            tasks = await stack.enter_async_context(anyio.create_task_group())
            if queues:
                tasks.start_soon(queues.run)
            if kubelet:
                await tasks.start(kubelet.run)
            if controllers and configuration.mode == "Mirror":
                tasks.start_soon(log_crd_findings, client, self._adapters)
            if controllers:
                tasks.start_soon(loader.reload_on_change, profiles.replace)
                await tasks.start(controllers.run)
            self._is_ready = True
            log.info(
                "Ready",
                mode="webhook only" if webhook_only else configuration.mode,
                controllerName=configuration.controller_name,
                origin=configuration.effective_origin,
                adapters=[adapter.name for adapter in self._adapters],
            )
            on_ready()

    def _find_rest_config(self) -> RestConfig:
        try:
            path, context = self._options.kubeconfig, self._options.context
            return find_rest_config(path, context, attended=is_at_a_terminal())
        except NoKubeconfig as error:
            raise ConfigurationError(
                f"{error}. Name the manager's kubeconfig with --kubeconfig or KUBECONFIG"
            ) from None
        except NoContext as error:
            choices = ", ".join(error.choices) or "it has none"
            raise ConfigurationError(
                f"{error}. Name one of its contexts with --context: {choices}"
            ) from None
        except BadCredentials as error:
            raise ConfigurationError(str(error)) from None

    async def _serve_probes_and_metrics(self, stack: AsyncExitStack) -> None:
        if address := self._configuration.health.health_probe_bind_address:
            app = probes_app(
                lambda: self._is_ready,
                watches=lambda: self._manager.expected_watches if self._manager else (),
            )
            await _listen(stack, app, address, "health.healthProbeBindAddress")
        if address := self._configuration.metrics.bind_address:
            app = metrics_app(self._metrics.registry)
            await _listen(stack, app, address, "metrics.bindAddress")

    async def _serve_webhook(self, stack: AsyncExitStack, client: Client) -> QueueLookup | None:
        settings = self._configuration.webhook
        if not settings.bind_address:
            return None
        namespaces = Selector.from_json(self._configuration.namespace_selector.as_json())
        queues = QueueLookup(client, self._configuration.controller_name, namespaces)
        remote_pods = self._configuration.remote_pods
        shown = Selector.from_json(remote_pods.namespace_selector.as_json())
        webhook = Webhook(self._adapters, queues, binds_in=shown if remote_pods.enabled else None)
        app, tls = webhook.app(), ReloadingTls(settings.tls_files)
        await _listen(stack, app, settings.bind_address, "webhook.bindAddress", tls)
        return queues

    async def _serve_kubelet(
        self, stack: AsyncExitStack, client: Client, controllers: Controllers | None
    ) -> KubeletServer | None:
        if not (controllers and (lookup := controllers.pod_lookup)):
            return None
        server = KubeletServer(
            self._configuration, client, lookup, controllers.fleet, self._metrics
        )
        await stack.enter_async_context(server.listening())
        return server


async def _listen(
    stack: AsyncExitStack,
    app: web.Application,
    address: Address,
    setting: str,
    tls: ReloadingTls | None = None,
) -> None:
    remedy, context = f'Change {setting}, or set it to "0"', tls.server_context() if tls else None
    await stack.enter_async_context(listening(app, address, remedy=remedy, tls=context))
