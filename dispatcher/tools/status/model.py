"""A live model of the fleet, for `status` and the dashboard.

A job's view is computed when its Workload changes. Changes are numbered, so that a reader can ask
for only those that it has not seen. A job's place is no part of its view: it counts as changed
only when the job itself joins the queue, leaves it, or gets another record.
"""

from collections import deque
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import chain, islice

import anyio
from anyio.abc import TaskGroup

from dispatcher.fleet.queue_sources import QueueSources
from dispatcher.fleet.reader import FleetReader, WatchedWorker
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.records import may_be_starting
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.telemetry.text import listed
from dispatcher.tools.status.cordons import DRAIN_EVENTS, announced_to, drain_note
from dispatcher.tools.status.fences import VisibleFences
from dispatcher.tools.status.heartbeats import (
    DispatcherState,
    DispatcherStatus,
    Heartbeats,
    read_heartbeats,
)
from dispatcher.tools.status.held_jobs import HeldJobs
from dispatcher.tools.status.job_status import JobState
from dispatcher.tools.status.jobs import JobDetails, JobView, details_of, view_of
from dispatcher.tools.status.logs_command import LogsCommands
from dispatcher.tools.status.queues import Capacity, capacity_of
from dispatcher.tools.status.start_time import StartTimes
from dispatcher.tools.status.unqueued_jobs import UnqueuedJobs
from dispatcher.tools.status.visible_queue import (
    QueuedWorkload,
    Seen,
    VisibleQueue,
    trimmed,
    why_not_counted,
)
from dispatcher.tools.status.workers import WorkerHealth, WorkerView, health_of, views_of

QUEUE_KINDS = (api.LOCAL_QUEUES, api.CLUSTER_QUEUES)
REMEMBERED_CHANGES = 10_000
POLL_SECONDS = 5.0
_REFRESH_SECONDS = 1


class FleetModel:
    def __init__(
        self,
        namespace: str = "",
        adapters: AdapterRegistry | None = None,
        configuration: Configuration | None = None,
    ) -> None:
        """An empty namespace stands for all."""
        self.namespace = namespace
        self.workloads = Informer(api.WORKLOADS, Scope(namespace))
        others = Scope(fields=f"metadata.namespace!={namespace}", trim=trimmed)
        self.other_workloads = Informer(api.WORKLOADS, others)
        """For places and reservations. It runs only if a namespace is given."""
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.fences = VisibleFences(self.clusters)
        self.local_queues = Informer(api.LOCAL_QUEUES, Scope(namespace))
        self.events = Informer(EVENTS, Scope(namespace, fields="regarding.kind=Workload"))
        self.drain_events = Informer(EVENTS, Scope(namespace, fields=DRAIN_EVENTS))
        """It runs only if the user may not list `clusters`."""
        self.worker_queues: Mapping[str, WatchedWorker] = {}
        self.heartbeats = Heartbeats()
        self.logs: LogsCommands | None = None
        self.held = HeldJobs(adapters or AdapterRegistry([]), namespace)
        self.unqueued = UnqueuedJobs(adapters or AdapterRegistry([]), namespace)
        self.undispatched: dict[ObjectKey, Workload] = {}
        """Those that bypass the dispatcher, while `held` does not know their jobs."""
        self.jobs: dict[ObjectKey, JobView] = {}
        """By Workload, even if the dispatcher has yet to make it."""
        self.revision = 0
        self._changes: deque[ObjectKey] = deque(maxlen=REMEMBERED_CHANGES)
        self._checks: dict[ObjectKey, list[str]] = {}
        """Those of each unfinished Workload."""
        self._waiting: dict[ObjectKey, QueuedWorkload] = {}
        self._queue: tuple[Hashable, VisibleQueue] | None = None
        self._queue_sources = QueueSources(
            self.fences.namespaces.cache, self.local_queues.cache, configuration or Configuration()
        )
        self._just_admitted: set[ObjectKey] = set()
        self._unreachable: set[str] = set()
        self._events_of = Index(self.events.cache, _regarded)
        self._drain_events_of = Index(self.drain_events.cache, _regarded)
        self.workloads.cache.changed.connect(self._on_workload)
        self.other_workloads.cache.changed.connect(self._on_other_workload)
        self.clusters.cache.changed.connect(self._on_cluster)
        self.fences.changed.connect(self._on_fence)

    def changed_since(self, revision: int) -> set[ObjectKey] | None:
        """The jobs that were added, changed or removed. None if the revision is unknown."""
        count = self.revision - revision
        if not 0 <= count <= len(self._changes):
            return None
        return set(islice(reversed(self._changes), count))

    def refresh(self) -> None:
        """Computes again the views that can change while their Workloads do not."""
        known = (k for k, each in self.undispatched.items() if self.held.is_held(each) is not None)
        unqueued = (key for key in self.unqueued.jobs if key not in self.workloads.cache)
        listed = (key for key, job in self.jobs.items() if not job.workload)
        for key in {*self._just_admitted, *known, *unqueued, *listed}:
            self._update(key)

    async def details(self, key: ObjectKey) -> JobDetails:
        if key not in self.workloads.cache:
            return JobDetails()
        workload = Workload(self.workloads.cache[key])
        events = self._events_of[workload.uid]
        clusters = None if self.clusters.is_forbidden else self.clusters.cache
        fence, drain = self.fences.view_of(key.namespace), drain_note(workload, events, clusters)
        details = replace(details_of(workload, events), fence=fence, drain=drain)
        start_times = StartTimes(self.heartbeats, clusters, bool(self._why_not_current()))
        details = self.queue().add_to(details, key, start_times)
        return await self.logs.with_kubectl(details, workload) if self.logs else details

    def queue(self) -> VisibleQueue:
        """It is sorted again when it is asked for after a change, and not at each change."""
        basis = self.queue_basis()
        if not self._queue or self._queue[0] != basis:
            seen = self._seen()
            jobs = (j for key, j in self._waiting.items() if seen is Seen.ALL or key in self.jobs)
            self._queue = basis, VisibleQueue(jobs, self.heartbeats.controllers, seen)
        return self._queue[1]

    def queue_basis(self) -> Hashable:
        """What else than the jobs themselves decides which are counted together."""
        return self._seen(), frozenset(self.heartbeats.controllers.items())

    def workers(self) -> list[WorkerView]:
        reporters, reserved = self.heartbeats.reporters(), self.queue().reservations()
        jobs, capacities, cordons = self.jobs.values(), self._capacities(), self._announced()
        return views_of(self.clusters.cache, jobs, capacities, reporters, reserved, cordons)

    def dispatcher(self) -> DispatcherStatus:
        return self.heartbeats.status(set(chain.from_iterable(self._checks.values())))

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
        if self.queue().indexes and (error := self.other_workloads.error):
            notes.append(why_not_counted(error))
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
        is_down = self.dispatcher().state is DispatcherState.DOWN
        return self._why_not_current() or ("the dispatcher is down" if is_down else "")

    def _why_not_current(self) -> str:
        if isinstance(self.heartbeats.error, Unreachable):
            return str(self.heartbeats.error)
        for informer in self.workloads, self.clusters:
            if informer.error and not _is_hidden(informer):
                return str(informer.error)
        return ""

    def _seen(self) -> Seen:
        return Seen.ALL if self.other_workloads.healthy or not self.namespace else Seen.NAMESPACE

    def _announced(self) -> dict[str, Cordon]:
        """By worker, the drains of which events tell."""
        cordons = {}
        for uid in self._drain_events_of if self.clusters.is_forbidden else ():
            events = self._drain_events_of[uid]
            key = ObjectKey.of(events[0])._replace(name=events[0]["regarding"].get("name", ""))
            found = self.workloads.cache.get(key)
            if found and uid_of(found) == uid and (said := announced_to(Workload(found), events)):
                cordons[said.worker] = said.cordon
        return cordons

    def _capacities(self) -> dict[str, Capacity]:
        """Only queues that the manager sends jobs to count, if we know the manager's queues.

        So does a LocalQueue that the worker would get with its first job.
        """
        ours = self.local_queues.cache if self.local_queues.healthy else None
        capacities = {}
        for name, worker in self.worker_queues.items():
            if not _why_unread(worker):
                local, cluster = (worker.informers[kind].cache for kind in QUEUE_KINDS)
                to_send = {
                    key: source.local_queue_for(name)
                    for key, source in self._queue_sources.items()
                    if key not in local and ObjectKey("", source.cluster_queue) in cluster
                }
                capacities[name] = capacity_of({**local, **to_send}, cluster, ours or None)
        return capacities

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        self._update(ObjectKey.of(new or old or {}))

    def _on_other_workload(self, old: Json | None, new: Json | None) -> None:
        key = ObjectKey.of(new or old or {})
        if self._set_waiting(key, new["waiting"] if new else None):
            self._note_change(key)

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        name = ObjectKey.of(new or old or {}).name
        if (health_of(new) is WorkerHealth.INACTIVE) != (name in self._unreachable):
            self._unreachable ^= {name}
            for key in [key for key, job in self.jobs.items() if job.worker == name]:
                self._update(key)

    def _on_fence(self, namespace: str) -> None:
        for key in [key for key, job in self.jobs.items() if job.worker]:
            if key.namespace == namespace:
                self._update(key)

    def _update(self, key: ObjectKey) -> None:
        self._checks.pop(key, None)
        self.undispatched.pop(key, None)
        self._just_admitted.discard(key)
        found = self.workloads.cache.get(key)
        workload = Workload(found) if found else None
        view = self._take(workload) if workload else self._view_without_workload(key)
        has_moved = self._set_waiting(key, QueuedWorkload.of(workload) if workload else None)
        if view == self.jobs.get(key) and not has_moved:
            return
        if view:
            self.jobs[key] = view
        else:
            self.jobs.pop(key, None)
        self._note_change(key)

    def _view_without_workload(self, key: ObjectKey) -> JobView | None:
        is_sure = self.workloads.healthy
        return self.unqueued.view(key, self.heartbeats.status()) if is_sure else None

    def _set_waiting(self, key: ObjectKey, job: QueuedWorkload | None) -> bool:
        """Whether that is a change."""
        if job == self._waiting.get(key):
            return False
        if job:
            self._waiting[key] = job
        else:
            del self._waiting[key]
        self._queue = None
        return True

    def _note_change(self, key: ObjectKey) -> None:
        self.revision += 1
        self._changes.append(key)

    def _take(self, workload: Workload) -> JobView | None:
        """Its view. Notes what else than the Workload that depends on."""
        if workload.was_replaced:
            return None
        key, now, is_held = workload.key, self.heartbeats.now(), self.held.is_held(workload)
        view = view_of(workload, self._unreachable, is_held=is_held, now=now)
        if not workload.finish:
            self._checks[key] = [check.name for check in workload.checks]
        if view.state is JobState.STARTING and may_be_starting(workload, now):
            self._just_admitted.add(key)
        if view.reason == "NotDispatched" and is_held is None:
            self.undispatched[key] = workload
        return self.fences.applied_to(view)


def _regarded(event: Json) -> list[str]:
    return [event["regarding"].get("uid")]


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
    client: Client,
    configuration: Configuration,
    namespace: str,
    *,
    adapters: AdapterRegistry | None = None,
    with_events: bool = False,
) -> AsyncIterator[FleetModel]:
    """Yields a filled model, which stays up to date. Raises if the user may see nothing."""
    model = FleetModel(namespace, adapters, configuration)
    model.logs = LogsCommands(client)
    model.heartbeats = await read_heartbeats(client)  # first, for the server's clock
    if isinstance(model.heartbeats.error, Unreachable):
        raise model.heartbeats.error
    informers = [model.workloads, model.clusters, model.local_queues, model.unqueued.events]
    informers += [model.other_workloads if namespace else model.fences.namespaces]
    if namespace:
        await model.fences.fetch(client, namespace)
    async with anyio.create_task_group() as tasks:
        for informer in (*informers, model.events) if with_events else informers:
            tasks.start_soon(informer.run, client)
        for informer in informers:
            await informer.wait_until_settled()
        _check_readable(model, client)
        if model.clusters.is_forbidden:
            tasks.start_soon(model.drain_events.run, client)
            await model.drain_events.wait_until_settled()
        await _refresh(model, client, tasks)
        tasks.start_soon(_keep_refreshing, model, client, tasks)
        tasks.start_soon(_follow_heartbeats, model, client)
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


async def _refresh(model: FleetModel, client: Client, tasks: TaskGroup) -> None:
    await model.held.watch(list(model.undispatched.values()), client, tasks)
    await model.unqueued.watch(client, tasks)
    model.refresh()


async def _keep_refreshing(model: FleetModel, client: Client, tasks: TaskGroup) -> None:
    while True:
        await anyio.sleep(_REFRESH_SECONDS)
        await _refresh(model, client, tasks)


async def _follow_heartbeats(model: FleetModel, client: Client) -> None:
    """This polls: a dead watch takes minutes to time out, and looks like a dead dispatcher.

    So it also notices when the manager stops answering, which the model's watches may not.
    """
    while True:
        await anyio.sleep(POLL_SECONDS)
        model.heartbeats = await read_heartbeats(client)
        if model.namespace:
            await model.fences.fetch(client, model.namespace)
