"""The manager cluster: one client, and the caches that all controllers share."""

from collections.abc import Iterable
from functools import partial

import anyio
import structlog

from dispatcher.fleet.fences import Fences
from dispatcher.fleet.queue_sources import QueueSources
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.dependencies import Dependency, DependencyRules, may_be_sent
from dispatcher.jobs.needs import NeedRules
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import NotFound
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import condition_of, new_condition, status_of, uid_of, with_entry
from dispatcher.kube.resources import (
    CLUSTER_PROFILES,
    KUBE_SYSTEM,
    NAMESPACES,
    PRIORITY_CLASSES,
    RESOURCE_CLAIM_TEMPLATES,
    SECRETS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.kueue.names import OUTAGE
from dispatcher.kueue.queues import LocalQueue
from dispatcher.kueue.status import KUEUE_FIELD_MANAGER, StatusApply, clip
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

_UNPACKED_BYTES = 1 << 20  # of each kind that users can create; about 250 Workloads


class ManagerCluster:
    def __init__(
        self,
        client: Client,
        configuration: Configuration,
        adapters: Iterable[JobAdapter],
        *,
        watches_dependencies: bool = False,
    ) -> None:
        own_namespace = Scope(configuration.namespace)
        bounded = partial(Informer, unpacked_bytes=_UNPACKED_BYTES)
        self.client = client
        self.workloads = bounded(api.WORKLOADS, fields_managed_by=KUEUE_FIELD_MANAGER)
        self.checks = Informer(api.ADMISSION_CHECKS)
        self.configs = Informer(api.MULTIKUEUE_CONFIGS)
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.secrets = Informer(SECRETS, own_namespace)
        self.profiles = Informer(CLUSTER_PROFILES, own_namespace)
        self.namespaces = bounded(NAMESPACES)
        self.fences = Fences(self.namespaces, self.clusters)
        self.flavors = Informer(api.RESOURCE_FLAVORS)
        self.claim_templates = bounded(RESOURCE_CLAIM_TEMPLATES)
        self._claim_templates = Index(
            self.claim_templates.cache, lambda template: [ObjectKey.of(template).namespace]
        )
        self.cluster_queues = Informer(api.CLUSTER_QUEUES)
        self.local_queues = bounded(api.LOCAL_QUEUES)
        self.local_queues_to = Index(
            self.local_queues.cache, lambda queue: [LocalQueue.from_json(queue).cluster_queue]
        )
        self.queue_sources = QueueSources(
            self.namespaces.cache, self.local_queues.cache, configuration
        )
        self.automates_quota = configuration.quota_automation and configuration.mode == "Mirror"
        adapters = list(adapters)
        self.priority_classes = Informer(PRIORITY_CLASSES)
        self.workload_classes = Informer(api.WORKLOAD_PRIORITY_CLASSES)
        self.jobs = {
            each.resource: bounded(
                each.resource,
                Scope(labels=each.selector),
                may_be_absent=True,
                keeps_status_managers=isinstance(each, PodSetsAdapter),
            )
            for each in adapters
        }
        self.dependency_rules = DependencyRules(configuration, self.namespaces.cache)
        self.need_rules = NeedRules(configuration, self.dependency_rules, self._cannot_send)
        dependency_kinds = self.dependency_rules.kinds if watches_dependencies else ()
        self.dependencies = {
            kind: bounded(kind, Scope(metadata_only=True)) for kind in dependency_kinds
        }
        self.required = [
            self.workloads,
            self.checks,
            self.configs,
            self.clusters,
            self.secrets,
            self.namespaces,
        ]
        """Without these, nothing can be decided."""
        if configuration.cluster_profile.access_providers:
            self.required.append(self.profiles)
        if configuration.placement.dra:
            self.required.append(self.claim_templates)
        makes_workloads = any(isinstance(each, PodSetsAdapter) for each in adapters)
        if self.automates_quota or makes_workloads:
            self.required += [self.cluster_queues, self.local_queues]
        elif configuration.sends_namespaces:
            self.required.append(self.local_queues)
        if makes_workloads:
            self.required += [self.priority_classes, self.workload_classes]
        optional = {self.flavors, *self.dependencies.values()}
        if configuration.mode == "Mirror":
            optional.add(self.cluster_queues)  # for a metric
        self._optional = optional - {*self.required}
        """A role may forbid these, which affects only the jobs that need them."""
        self._skipped: set[Resource] = set()
        self.unlisted = set(self.jobs)
        """The job kinds that have never been listed. Their empty caches prove nothing."""

    @property
    def uid(self) -> str | None:
        """The cluster's identity: the UID of `kube-system`. None until it has been seen."""
        namespace = self.namespaces.cache.get(KUBE_SYSTEM)
        return uid_of(namespace) if namespace else None

    @property
    def informers(self) -> list[Informer]:
        """Those that run."""
        return [*self.required, *self.jobs.values(), *self._optional]

    @property
    def expected_watches(self) -> list[Informer]:
        """All that run, but for job kinds that are not served and optional rights not granted."""
        return [
            *self.required,
            *(each for each in self.jobs.values() if not each.is_absent),
            *(each for each in self._optional if not each.is_forbidden),
        ]

    def claim_templates_in(self, namespace: str) -> list[Json]:
        return self._claim_templates[namespace]

    def _cannot_send(self, dependency: Dependency) -> bool:
        """False unless the cache shows that."""
        informer = self.dependencies.get(dependency.kind)
        if not (informer and informer.healthy):
            return False
        source = informer.cache.get(dependency.key)
        return source is None or not may_be_sent(source)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for informer in self.informers:
                informer.health_changed.connect(partial(self._on_health, informer))
                tasks.start_soon(informer.run, self.client)

    async def wait_until_synced(self) -> None:
        """A job kind that cannot be listed holds up only its own jobs."""
        for informer in self.required:
            await informer.wait_until_healthy()
        for informer in (*self.jobs.values(), self.flavors):
            await informer.wait_until_settled()

    async def write_workload(self, apply: StatusApply) -> Json:
        written = await self.client.apply(
            api.WORKLOADS, apply.body, manager=apply.manager, subresource="status"
        )
        self.workloads.cache.record(written)
        return written

    async def set_active(
        self,
        informer: Informer,
        obj: Json,
        active: bool,
        reason: str,
        message: str,
        *,
        outage: Json | None = None,
    ) -> Json | None:
        """Writes `Active` and the outage's condition if either changed, and returns the object."""
        condition = new_condition(obj, "Active", active, reason, clip(message))
        if (condition, outage) == (condition_of(obj, "Active"), condition_of(obj, OUTAGE)):
            return None
        status = status_of(obj)
        conditions = with_entry(status.get("conditions"), condition, key="type")
        conditions = [each for each in conditions if each["type"] != OUTAGE]
        status = {**status, "conditions": [*conditions, outage] if outage else conditions}
        try:
            written = await self.client.replace_status(informer.resource, obj, status)
        except NotFound:  # it was deleted, and our cache has yet to hear
            return None
        informer.cache.record(written)
        emit = log.info if active else log.warning
        state = "active" if active else "inactive"
        emit(
            f"{informer.resource.kind} is {state}",
            name=ObjectKey.of(obj).name,
            reason=reason,
            message=message,
        )
        return written

    def _on_health(self, informer: Informer) -> None:
        if informer.is_synced:
            self.unlisted.discard(informer.resource)
        is_job_kind = self.jobs.get(informer.resource) is informer
        if is_job_kind:
            self._log_skipped_kinds()
        if not informer.error or (informer in self._optional and informer.is_forbidden):
            return
        about = {"resource": str(informer.resource), "error": str(informer.error)}
        if is_job_kind and informer.is_forbidden:
            log.warning(
                "The manager forbids a job kind; grant it, or leave it out of adapters.enabled",
                **about,
            )
        elif not (is_job_kind and informer.is_absent):
            log.warning("Cannot watch the manager; will retry", **about)

    def _log_skipped_kinds(self) -> None:
        if not all(informer.settled for informer in self.jobs.values()):
            return
        absent = {kind for kind, informer in self.jobs.items() if informer.is_absent}
        arrived = {kind for kind in self._skipped if self.jobs[kind].healthy}
        if newly := absent - self._skipped:
            log.info(
                "Skipping job kinds until the manager serves them", kinds=sorted(map(str, newly))
            )
        if arrived:
            log.info("The manager now serves more job kinds", kinds=sorted(map(str, arrived)))
        self._skipped = (self._skipped | absent) - arrived
