"""Why a job has no Workload, if it is the dispatcher that would make one.

The job itself tells some causes. The rest lie in objects that few users may read, so they are taken
from the dispatcher's events. Those also name the kind, for a user who lacks its adapter.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from anyio.abc import TaskGroup

from dispatcher.jobs.adapter import AdapterRegistry, BadJob, shows_activity
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.holds import AbsentOperator
from dispatcher.jobs.queueing import execution_time_of
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.cache import Index
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import is_terminating, labels_of, picked, status_of
from dispatcher.kube.owners import kind_named
from dispatcher.kube.resources import EVENTS, Json, ObjectKey, Resource
from dispatcher.kueue import api, messages, names
from dispatcher.kueue.new_workload import workload_name
from dispatcher.telemetry.text import sentence
from dispatcher.tools.status.heartbeats import DispatcherState, DispatcherStatus
from dispatcher.tools.status.held_jobs import is_held
from dispatcher.tools.status.job_status import JobState, JobStatus, job_status_without_workload
from dispatcher.tools.status.jobs import JobView, view_without_workload

NOT_QUEUED_EVENTS = (
    f"reason={messages.NOT_QUEUED_REASON},reportingController={names.REPORTING_CONTROLLER}"
)
"""A field selector."""
_KEPT_METADATA = ("namespace", "name", "uid", "resourceVersion", "creationTimestamp", "labels")


@dataclass(frozen=True, slots=True)
class UnqueuedJob:
    """What is shown of a job while it has no Workload."""

    identity: Json
    """Its kind and some of its metadata."""
    own_status: JobStatus | None
    """If the job itself tells."""
    awaits_workload: bool
    """Whether it will run nowhere until it has one."""

    @classmethod
    def of(cls, job: Json, adapter: PodSetsAdapter | None) -> "UnqueuedJob":
        """Without the adapter, any status may be that of a job which has run."""
        metadata = picked(job["metadata"], *_KEPT_METADATA)
        identity = picked(job, "apiVersion", "kind") | {"metadata": metadata}
        status, awaits = None, not status_of(job)
        with suppress(Exception):  # the dispatcher's event tells of an adapter that fails
            if adapter:
                status, awaits = _own_status(job, adapter), _awaits_workload(job, adapter)
            elif not labels_of(job).get(api.QUEUE_NAME):
                status = job_status_without_workload(job, None)
        return cls(identity, status, awaits and not is_terminating(job))

    def view(self, events: Iterable[Json], dispatcher: DispatcherStatus) -> JobView:
        """`events` are those of its own that `NOT_QUEUED_EVENTS` selects."""
        status = self.own_status or _reported_status(events, dispatcher)
        return view_without_workload(self.identity, status)


def _awaits_workload(job: Json, adapter: PodSetsAdapter) -> bool:
    is_meant = api.QUEUE_NAME in labels_of(job) or isinstance(adapter.held_by, AbsentOperator)
    return is_meant and is_held(adapter, job) and not adapter.outcome(job)


def _own_status(job: Json, adapter: PodSetsAdapter) -> JobStatus | None:
    outcome = adapter.outcome(job)
    if outcome or not labels_of(job).get(api.QUEUE_NAME):
        return job_status_without_workload(job, outcome)
    if not is_held(adapter, job):
        message = "It is not dispatched, and is left to the manager's own operator."
        advice = "To dispatch it, create it again in a dispatched queue. If it is in one, run:"
        status = JobStatus(JobState.RUNNING, "NotDispatched", message, advice=advice)
        return replace(status, command="dispatcher doctor")
    if shows_activity(adapter, job):
        message = "It is queued once its status shows no activity, and so no copy that may run."
        return JobStatus(JobState.WAITING, "NoWorkload", message)
    try:
        size_of(adapter, job)
        execution_time_of(job)
    except BadJob as error:
        return _not_queued(messages.not_queued(str(error)))
    return None


def _reported_status(events: Iterable[Json], dispatcher: DispatcherStatus) -> JobStatus:
    if dispatcher.state is DispatcherState.DOWN:  # so the cause in an event may have been fixed
        message = "The dispatcher queues jobs of this kind, and it is down."
        advice = "The job is queued once the dispatcher runs again."
        return JobStatus(JobState.WAITING, "NoWorkload", message, advice=advice, warning=True)
    if latest := max(events, key=lambda event: event.get("eventTime") or "", default=None):
        return _not_queued(latest.get("note", ""))
    return JobStatus(
        JobState.WAITING,
        "NoWorkload",
        "The dispatcher has not made a Workload for it yet.",
        advice="If this lasts, check that the dispatcher runs, and has this kind's adapter:",
        command="dispatcher doctor",
    )


def _not_queued(message: str) -> JobStatus:
    advice = "It is queued as soon as that is fixed."
    return JobStatus(JobState.WAITING, "NotQueued", sentence(message), advice=advice, warning=True)


def kinds_regarded_by(events: Iterable[Json]) -> set[Resource]:
    references = (event["regarding"] for event in events)
    return {kind_named(each.get("apiVersion", ""), each.get("kind", "")) for each in references}


class UnqueuedJobs:
    """Watches the jobs of those kinds. Each is known by the key that its Workload would have."""

    def __init__(self, adapters: AdapterRegistry, namespace: str) -> None:
        self.events = Informer(EVENTS, Scope(namespace, fields=NOT_QUEUED_EVENTS))
        self.jobs: dict[ObjectKey, UnqueuedJob] = {}
        """Those that await a Workload, whether or not they have one."""
        self._adapters = adapters
        self._namespace = namespace
        self._events_of = Index(self.events.cache, lambda event: [event["regarding"].get("uid")])
        self._watched: set[tuple[str, str]] = set()

    def view(self, key: ObjectKey, dispatcher: DispatcherStatus) -> JobView | None:
        if not (job := self.jobs.get(key)):
            return None
        kind, events = job.identity, self._events_of[job.identity["metadata"]["uid"]]
        is_known = events or self._adapters.find(kind["apiVersion"], kind["kind"])
        return job.view(events, dispatcher) if is_known else None

    async def watch(self, client: Client, tasks: TaskGroup) -> None:
        """Returns once the jobs of each kind seen so far are known, if the user may read them."""
        known = (each.resource for each in self._adapters if isinstance(each, PodSetsAdapter))
        for kind in (*known, *kinds_regarded_by(self.events.cache.values())):
            adapter = self._adapters.find(kind.api_version, kind.kind)
            is_new = (kind.group, kind.kind) not in self._watched
            if is_new and isinstance(adapter, PodSetsAdapter | None):
                self._watched.add((kind.group, kind.kind))
                informer = Informer(kind, Scope(self._namespace, trim=partial(_trimmed, adapter)))
                informer.cache.changed.connect(self._on_job)
                tasks.start_soon(informer.run, client)
                await informer.wait_until_settled()

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        if old:
            self.jobs.pop(old["workload"], None)
        if new and new["job"].awaits_workload:
            self.jobs[new["workload"]] = new["job"]


def _trimmed(adapter: PodSetsAdapter | None, job: Json) -> Json:
    kept, key = UnqueuedJob.of(job, adapter), ObjectKey.of(job)._replace(name=workload_name(job))
    return {"metadata": kept.identity["metadata"], "job": kept, "workload": key}
