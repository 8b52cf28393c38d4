"""A live model of the fleet, for `status` and the dashboard.

A job's view is computed when its Workload changes. Changes are numbered, so that a reader can ask
for only those that it has not seen.
"""

from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from itertools import islice

import anyio

from dispatcher.fleet.reader import FleetReader, WatchedWorker
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError, Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.queues import cluster_queues_behind
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.text import listed
from dispatcher.tools.status.jobs import JobDetails, JobView, details_of, view_of
from dispatcher.tools.status.workers import (
    QuotaUsage,
    WorkerHealth,
    WorkerView,
    health_of,
    quota_of,
    views_of,
)

QUEUE_KINDS = (api.LOCAL_QUEUES, api.CLUSTER_QUEUES)
REMEMBERED_CHANGES = 10_000
_PROBE_SECONDS = 5


class FleetModel:
    def __init__(self, namespace: str = "") -> None:
        """An empty namespace stands for all."""
        self.namespace = namespace
        self.workloads = Informer(api.WORKLOADS, Scope(namespace))
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.local_queues = Informer(api.LOCAL_QUEUES, Scope(namespace))
        self.events = Informer(EVENTS, Scope(namespace, fields="regarding.kind=Workload"))
        self.worker_queues: Mapping[str, WatchedWorker] = {}
        self.probe_error = ""
        """Why the manager did not answer the latest probe."""
        self.jobs: dict[ObjectKey, JobView] = {}
        """By Workload."""
        self.revision = 0
        self._changes: deque[ObjectKey] = deque(maxlen=REMEMBERED_CHANGES)
        self._unreachable: set[str] = set()
        self._events_of = Index(self.events.cache, lambda event: [event["regarding"].get("uid")])
        self.workloads.cache.changed.connect(self._on_workload)
        self.clusters.cache.changed.connect(self._on_cluster)

    def changed_since(self, revision: int) -> set[ObjectKey] | None:
        """The jobs that were added, changed or removed. None if the revision is unknown."""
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
        subjects = {
            self.workloads: jobs,
            self.clusters: "the workers' health, labels and capacity",
            self.events: "the events in each job's history",
        }
        notes = [
            f"Not shown: {subject}. You may not list {informer.resource}."
            for informer, subject in subjects.items()
            if _is_hidden(informer)
        ]
        workers_by_problem: dict[str, list[str]] = {}
        for name, queues in sorted(self.worker_queues.items()):
            if problem := _why_unread(queues):
                workers_by_problem.setdefault(problem, []).append(name)
        for problem, workers in workers_by_problem.items():
            notes.append(
                f"Not shown: the capacity of {listed(workers, 3)} ({problem}). "
                "Quota in use there counts only the jobs listed."
            )
        return notes

    def staleness(self) -> str:
        """Why the model may be out of date. Empty if it is current."""
        informers = self.workloads, self.clusters
        errors = (str(each.error) for each in informers if each.error and not _is_hidden(each))
        return self.probe_error or next(errors, "")

    def _quotas(self) -> dict[str, dict[str, QuotaUsage]]:
        """Only queues that the manager sends jobs to count, if we know the manager's queues."""
        ours = self.local_queues.cache if self.local_queues.healthy else None
        quotas = {}
        for name, worker in self.worker_queues.items():
            if not _why_unread(worker):
                local, cluster = (worker.informers[kind].cache for kind in QUEUE_KINDS)
                quotas[name] = quota_of(cluster_queues_behind(local, cluster, ours or None))
        return quotas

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
    """If access was lost after a list, the listed objects are still shown, as stale."""
    return informer.is_forbidden and not informer.cache


def _why_unread(worker: WatchedWorker) -> str:
    """Empty if the worker's queues are known."""
    informers = worker.informers.values()
    if all(each.healthy for each in informers):
        return ""
    return worker.problem or next((str(i.error) for i in informers if i.error), "no answer yet")


@asynccontextmanager
async def watch_fleet(
    client: Client, configuration: Configuration, namespace: str, *, with_events: bool = False
) -> AsyncIterator[FleetModel]:
    """Yields a filled model, which stays up to date. Raises if the user may see nothing."""
    model = FleetModel(namespace)
    informers = [model.workloads, model.clusters, model.local_queues]
    async with anyio.create_task_group() as tasks:
        for informer in (*informers, model.events) if with_events else informers:
            tasks.start_soon(informer.run, client)
        for informer in informers:
            await informer.wait_until_settled()
        _check_readable(model, client)
        tasks.start_soon(_probe_manager, model, client)
        reader = FleetReader(client, configuration)
        async with reader.watching(model.clusters, QUEUE_KINDS) as workers:
            model.worker_queues = workers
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


async def _probe_manager(model: FleetModel, client: Client) -> None:
    """A dead watch takes minutes to time out, and until then looks like an idle fleet."""
    while True:
        await anyio.sleep(_PROBE_SECONDS)
        try:
            await client.serves(api.WORKLOADS)
        except KubeError as error:
            model.probe_error = str(error) if isinstance(error, Unreachable) else ""
        else:
            model.probe_error = ""
