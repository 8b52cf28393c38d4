"""The manager cluster: one client, and the caches that all controllers share."""

from collections.abc import Iterable
from functools import partial

import anyio
import structlog

from dispatcher.fleet.access import CLUSTER_PROFILES
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import condition_of, new_condition, status_of, with_entry
from dispatcher.kube.resources import NAMESPACES, SECRETS, Json, Key, Resource
from dispatcher.kueue import api
from dispatcher.kueue.status import clip
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

CLAIM_TEMPLATES = Resource(
    "resource.k8s.io", "v1", "ResourceClaimTemplate", "resourceclaimtemplates"
)


class Manager:
    def __init__(
        self, client: Client, configuration: Configuration, job_kinds: Iterable[Resource]
    ) -> None:
        own_namespace = Scope(configuration.namespace)
        self.client = client
        self.workloads = Informer(api.WORKLOADS, keep_managed_fields=True)
        self.checks = Informer(api.ADMISSION_CHECKS)
        self.configs = Informer(api.MULTIKUEUE_CONFIGS)
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.secrets = Informer(SECRETS, own_namespace)
        self.profiles = Informer(CLUSTER_PROFILES, own_namespace)
        self.namespaces = Informer(NAMESPACES)
        self.claim_templates = Informer(CLAIM_TEMPLATES)
        self.jobs = {kind: Informer(kind) for kind in job_kinds}
        self.required = [self.workloads, self.checks, self.configs, self.clusters, self.secrets]
        """Without these, nothing can be decided."""
        if configuration.cluster_profile.access_providers:
            self.required.append(self.profiles)
        if configuration.namespace_selector.as_json():
            self.required.append(self.namespaces)
        if configuration.placement.dra:
            self.required.append(self.claim_templates)
        self._informers = dict.fromkeys([*self.required, *self.jobs.values(), self.namespaces])

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for informer in self._informers:
                informer.health_changed.connect(partial(self._log_health, informer))
                tasks.start_soon(informer.run, self.client)

    async def wait_until_synced(self) -> None:
        """A job kind may be absent, and namespaces hidden: only the jobs concerned then wait."""
        for informer in self.required:
            await informer.wait_until_healthy()
        for informer in self._informers:
            await informer.wait_until_settled()

    async def set_active(
        self, informer: Informer, obj: Json, active: bool, reason: str, message: str
    ) -> None:
        """Writes the condition `Active`, if it has changed."""
        condition = new_condition(obj, "Active", active, reason, clip(message))
        if condition == condition_of(obj, "Active"):
            return
        status = status_of(obj)
        status = {
            **status,
            "conditions": with_entry(status.get("conditions"), condition, key="type"),
        }
        informer.cache.record(await self.client.replace_status(informer.resource, obj, status))
        emit = log.info if active else log.warning
        state = "active" if active else "inactive"
        emit(
            f"{informer.resource.kind} is {state}",
            name=Key.of(obj).name,
            reason=reason,
            message=message,
        )

    def _log_health(self, informer: Informer) -> None:
        is_optional = informer is self.namespaces and informer not in self.required
        if informer.error and not is_optional:
            resource, error = str(informer.resource), str(informer.error)
            log.warning("Cannot watch the manager; will retry", resource=resource, error=error)
