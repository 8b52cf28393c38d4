"""The views of a whole fleet, kept in step with informers that `watching` runs.

A job's view is worked out when its Workload changes, and the change is numbered, so that a reader
can ask for only what is new to it.
"""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import islice

import anyio
from anyio.abc import TaskGroup

from dispatcher.fleet.access import Source, Unusable, WorkerAccess
from dispatcher.fleet.outage import WRONG_CLUSTER
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import condition_of, uid_of, version_of
from dispatcher.kube.resources import CLUSTER_PROFILES, EVENTS, SECRETS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.status.jobs import JobDetails, JobView, details_of, view_of
from dispatcher.tools.status.workers import (
    QuotaUsage,
    WorkerHealth,
    WorkerView,
    health_of,
    quota_of,
    views_of,
)

REMEMBERED_CHANGES = 10_000


@dataclass(slots=True)
class QueueInformers:
    """One worker's queues, as its own API server has them."""

    local: Informer = field(default_factory=lambda: Informer(api.LOCAL_QUEUES))
    cluster: Informer = field(default_factory=lambda: Informer(api.CLUSTER_QUEUES))
    obstacle: str = ""
    """Why there is no connection to run the informers on."""

    @property
    def problem(self) -> str:
        if self.local.healthy and self.cluster.healthy:
            return ""
        return self.obstacle or str(self.local.error or self.cluster.error or "no answer yet")


class FleetModel:
    def __init__(self, namespace: str = "") -> None:
        """Jobs are those of one namespace, or of all."""
        self.namespace = namespace
        self.workloads = Informer(api.WORKLOADS, Scope(namespace))
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.local_queues = Informer(api.LOCAL_QUEUES, Scope(namespace))
        self.events = Informer(EVENTS, Scope(namespace, fields="regarding.kind=Workload"))
        self.worker_queues: dict[str, QueueInformers] = {}
        self.silence = ""
        """Why the manager did not answer when it was last asked."""
        self.jobs: dict[ObjectKey, JobView] = {}
        """By Workload."""
        self.revision = 0
        self._changes: deque[ObjectKey] = deque(maxlen=REMEMBERED_CHANGES)
        self._unreachable: set[str] = set()
        self._events_of = Index(self.events.cache, lambda event: [event["regarding"].get("uid")])
        self.workloads.cache.changed.connect(self._on_workload)
        self.clusters.cache.changed.connect(self._on_cluster)

    def changed_since(self, revision: int) -> set[ObjectKey] | None:
        """The jobs that came, changed or went. None if that revision is not remembered."""
        count = self.revision - revision
        if not 0 <= count <= len(self._changes):
            return None
        return set(islice(reversed(self._changes), count))

    def details(self, key: ObjectKey) -> JobDetails:
        workload = self.workloads.cache[key]
        return details_of(Workload(workload), self._events_of[uid_of(workload)])

    def workers(self) -> list[WorkerView]:
        return views_of(self.clusters.cache, self.jobs.values(), self._quotas())

    def hidden(self) -> list[str]:
        """What cannot be shown, and why."""
        jobs = f"jobs in namespace {self.namespace}" if self.namespace else "jobs of all namespaces"
        losses = {
            self.workloads: jobs,
            self.clusters: "the workers' health, labels and capacity",
            self.events: "the events in each job's history",
        }
        notes = [
            f"Not shown: {loss}. You may not list {informer.resource}."
            for informer, loss in losses.items()
            if _is_hidden(informer)
        ]
        workers_by_problem: dict[str, list[str]] = {}
        for name, queues in sorted(self.worker_queues.items()):
            if queues.problem:
                workers_by_problem.setdefault(queues.problem, []).append(name)
        for problem, workers in workers_by_problem.items():
            whose = ", ".join(workers) if len(workers) <= 3 else f"{len(workers)} workers"
            notes.append(
                f"Not shown: the capacity of {whose} ({problem}). "
                "Quota in use there counts only the jobs listed."
            )
        return notes

    def staleness(self) -> str:
        """Why the views may be out of date, if they may."""
        informers = self.workloads, self.clusters
        errors = (str(each.error) for each in informers if each.error and not _is_hidden(each))
        return self.silence or next(errors, "")

    def _quotas(self) -> dict[str, dict[str, QuotaUsage]]:
        feeders = self.local_queues
        fed_by = feeders.cache if feeders.healthy and feeders.cache else None
        return {
            name: quota_of(queues.local.cache, queues.cluster.cache, fed_by)
            for name, queues in self.worker_queues.items()
            if not queues.problem
        }

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        self._update(ObjectKey.of(new or old or {}))

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        name = ObjectKey.of(new or old or {}).name
        if (health_of(new) is WorkerHealth.INACTIVE) != (name in self._unreachable):
            self._unreachable ^= {name}
            for key in [key for key, job in self.jobs.items() if job.worker == name]:
                self._update(key)

    def _update(self, key: ObjectKey) -> None:
        found = self.workloads.cache.get(key)
        view = None
        if found and not Workload(found).was_replaced:
            view = view_of(Workload(found), self._unreachable)
        if view == self.jobs.get(key):
            return
        if view:
            self.jobs[key] = view
        else:
            del self.jobs[key]
        self.revision += 1
        self._changes.append(key)


def _is_hidden(informer: Informer) -> bool:
    """What was listed before the refusal is still shown, as stale."""
    return informer.is_forbidden and not informer.cache


# MERGED: Runs a model's informers, on the manager and on the workers whose credentials may be read.


WAIT_FOR_WORKERS_SECONDS = 3
_PULSE_SECONDS = 5


@asynccontextmanager
async def watch_fleet(
    client: Client, configuration: Configuration, namespace: str, *, with_events: bool = False
) -> AsyncIterator[FleetModel]:
    """A model that is filled, and live until the block ends. Raises if it could show nothing."""
    model = FleetModel(namespace)
    links = _WorkerLinks(model, configuration)
    informers = [model.workloads, model.clusters, model.local_queues, *links.informers]
    async with anyio.create_task_group() as tasks:
        for informer in (*informers, model.events) if with_events else informers:
            tasks.start_soon(informer.run, client)
        for informer in informers:
            await informer.wait_until_settled()
        _check_readable(model, client)
        links.follow(tasks)
        tasks.start_soon(_take_pulse, model, client)
        with anyio.move_on_after(WAIT_FOR_WORKERS_SECONDS):
            await links.wait_until_settled()
        yield model
        tasks.cancel_scope.cancel()


def _check_readable(model: FleetModel, client: Client) -> None:
    workloads = model.workloads
    if workloads.is_absent:
        raise ConfigurationError(
            f"{client.server} does not serve {api.WORKLOADS} {api.VERSION}. "
            "Check that the kubeconfig leads to the manager, with Kueue v0.19 or later"
        )
    shows_something = workloads.is_forbidden and (workloads.cache or model.clusters.cache)
    if workloads.error and not shows_something:
        raise workloads.error


async def _take_pulse(model: FleetModel, client: Client) -> None:
    """A watch that has gone silent looks like a quiet fleet, for minutes."""
    while True:
        await anyio.sleep(_PULSE_SECONDS)
        try:
            await client.serves(api.WORKLOADS)
        except KubeError as error:
            model.silence = str(error) if isinstance(error, Unreachable) else ""
        else:
            model.silence = ""


class _WorkerLinks:
    """A connection to each worker, made anew when its credentials change."""

    def __init__(self, model: FleetModel, configuration: Configuration) -> None:
        self._model = model
        self._namespace = configuration.namespace
        secrets = Informer(SECRETS, Scope(self._namespace))
        profiles = Informer(CLUSTER_PROFILES, Scope(self._namespace))
        self._access = WorkerAccess(configuration, secrets.cache, profiles.cache)
        self._informers = {"Secret": secrets}
        if configuration.cluster_profile.access_providers:
            self._informers["ClusterProfile"] = profiles
        self._links: dict[str, tuple[object, anyio.CancelScope]] = {}

    @property
    def informers(self) -> list[Informer]:
        return list(self._informers.values())

    def follow(self, tasks: TaskGroup) -> None:
        for informer in (self._model.clusters, *self.informers):
            informer.cache.changed.connect(lambda *_: self._relink(tasks))
        self._relink(tasks)

    async def wait_until_settled(self) -> None:
        for queues in list(self._model.worker_queues.values()):
            if not queues.obstacle:
                await queues.local.wait_until_settled()
                await queues.cluster.wait_until_settled()

    def _relink(self, tasks: TaskGroup) -> None:
        clusters = {key.name: each for key, each in self._model.clusters.cache.items()}
        for name, (identity, scope) in list(self._links.items()):
            if name not in clusters or identity != self._identity(clusters[name]):
                scope.cancel()
                del self._links[name], self._model.worker_queues[name]
        for name in clusters.keys() - self._links.keys():
            scope = anyio.CancelScope()
            self._links[name] = self._identity(clusters[name]), scope
            self._model.worker_queues[name] = self._connect(clusters[name], scope, tasks)

    def _identity(self, cluster: Json) -> object:
        source = Source.of(cluster)
        informer = self._informers.get(source.kind)
        holder = (
            informer.cache.get(ObjectKey(self._namespace, source.location)) if informer else None
        )
        return source, version_of(holder) if holder else None, _leads_elsewhere(cluster)

    def _connect(self, cluster: Json, scope: anyio.CancelScope, tasks: TaskGroup) -> QueueInformers:
        if _leads_elsewhere(cluster):
            return QueueInformers(obstacle="its kubeconfig leads to another cluster")
        source = Source.of(cluster)
        try:
            rest_config = self._access.rest_config(source)
        except Unusable as error:
            informer = self._informers.get(source.kind)
            if informer and informer.is_forbidden:
                refusal = f"you may not list {informer.resource} in {self._namespace}"
                return QueueInformers(obstacle=refusal)
            return QueueInformers(obstacle=str((informer and informer.error) or error))
        queues = QueueInformers()

        async def read() -> None:
            with scope:
                async with Client(rest_config) as client, anyio.create_task_group() as informers:
                    informers.start_soon(queues.local.run, client)
                    informers.start_soon(queues.cluster.run, client)

        tasks.start_soon(read)
        return queues


def _leads_elsewhere(cluster: Json) -> bool:
    return (condition_of(cluster, "Active") or {}).get("reason") == WRONG_CLUSTER
