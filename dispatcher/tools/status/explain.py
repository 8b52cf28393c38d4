"""Reads what `dispatcher explain` shows of one job.

A user who may read one namespace learns all that the job's Workload and events say. Its place
in the queue takes a list of all Workloads, which is made only for a job that waits there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dispatcher.fleet.lookup import FoundJob, find_job
from dispatcher.jobs.adapter import AdapterRegistry, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, Json, ObjectKey, Resource
from dispatcher.kueue import api, messages
from dispatcher.kueue.workload import Workload
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.field_paths import spell_path
from dispatcher.tools.status.cordons import drain_note
from dispatcher.tools.status.fences import VisibleFences
from dispatcher.tools.status.heartbeats import DispatcherStatus, read_heartbeats
from dispatcher.tools.status.held_jobs import is_held
from dispatcher.tools.status.job_status import JobState, job_status_without_workload
from dispatcher.tools.status.jobs import (
    JobDetails,
    JobView,
    details_of,
    view_of,
    view_without_workload,
)
from dispatcher.tools.status.logs_command import LogsCommands
from dispatcher.tools.status.start_time import StartTimes
from dispatcher.tools.status.unqueued_jobs import NOT_QUEUED_EVENTS, UnqueuedJob, kinds_regarded_by
from dispatcher.tools.status.visible_queue import QueuedWorkload, Seen, VisibleQueue, trimmed
from dispatcher.tools.status.workers import WorkerHealth, health_of

_EVENTS_ARE_HIDDEN = f"Not shown: the events in its history. You may not list {EVENTS}."


@dataclass(slots=True)
class Explanation:
    parts: list[tuple[JobView, JobDetails]] = field(default_factory=list)
    """One for each of the job's Workloads."""
    hidden: list[str] = field(default_factory=list)
    """Notes on what the user may not read."""
    dispatcher: DispatcherStatus | None = None
    """None if it does not matter, as for a job that has ended."""


async def explain_job(
    client: Client, adapters: AdapterRegistry, namespace: str, reference: str
) -> Explanation:
    found = await _find(client, adapters, namespace, reference)
    job = found.job
    adapter = adapters.find(job["apiVersion"], job["kind"]) if job else None
    if job and not found.workloads:
        return await _explain_without_workload(client, adapter, job)
    held = is_held(adapter, job) if adapter and job else None
    explanation, logs = Explanation(), LogsCommands(client)
    clusters, heartbeats = await _clusters(client), await read_heartbeats(client)
    inactive, start_times = _inactive(clusters or {}), StartTimes(heartbeats, clusters)
    queue = await _read_queue(client, found.workloads, heartbeats.controllers)
    fences = await VisibleFences.read(client, namespace, (clusters or {}).values())
    for workload in found.workloads:
        events = await _list(
            client, EVENTS, Scope(namespace, fields=f"regarding.uid={workload.uid}")
        )
        if events is None:
            explanation.hidden = [_EVENTS_ARE_HIDDEN]
        details = await logs.with_kubectl(details_of(workload, events or ()), workload)
        details = queue.add_to(details, workload.key, start_times)
        details = replace(details, drain=drain_note(workload, events or (), clusters))
        view = view_of(workload, inactive, is_held=held, now=heartbeats.now())
        if job and isinstance(adapter, PodSetsAdapter):
            view = with_own_pause(view, adapter, job)
        details = replace(details, fence=fences.view_of(namespace))
        explanation.parts.append((fences.applied_to(view), details))
    if checks := {c.name for each in found.workloads if not each.finish for c in each.checks}:
        explanation.dispatcher = heartbeats.status(checks)
    return explanation


def with_own_pause(view: JobView, adapter: PodSetsAdapter, job: Json) -> JobView:
    """Says so if the job's owner set the field that suspends it, which its copy then keeps."""
    suspend = adapter.suspend
    if not (suspend and suspend.is_in(adapter.copy_of(job))):
        return view
    is_forwarded = adapter.forwards_other_edits or any(
        suspend.path[: len(each)] == each for each in adapter.forwarded_fields
    )
    # A job that runs was paused later, by an edit that may not reach its copy.
    if view.reason != "Starting" and not (view.reason == "Running" and is_forwarded):
        return view
    path = spell_path(suspend.path)
    message = f"Its own {path} pauses it on {view.worker}, where it keeps its quota."
    if is_forwarded:
        return replace(view, message=message, advice=f"To let it run, remove {path}.")
    advice = f"Create it again without {path}, since an edit of that does not reach its copy."
    return replace(view, message=message, advice=advice)


async def _find(
    client: Client, adapters: AdapterRegistry, namespace: str, reference: str
) -> FoundJob:
    try:
        return await find_job(client, (each.resource for each in adapters), namespace, reference)
    except ConfigurationError:
        events = await _list(client, EVENTS, Scope(namespace, fields=NOT_QUEUED_EVENTS)) or ()
        kinds = [k for k in kinds_regarded_by(events) if not adapters.find(k.api_version, k.kind)]
        if kinds:
            with suppress(ConfigurationError):
                return await find_job(client, kinds, namespace, reference)
        raise


async def _explain_without_workload(
    client: Client, adapter: JobAdapter | None, job: Json
) -> Explanation:
    if isinstance(adapter, PodSetsAdapter | None):
        fields = f"{NOT_QUEUED_EVENTS},regarding.uid={uid_of(job)}"
        events = await _list(client, EVENTS, Scope(ObjectKey.of(job).namespace, fields=fields))
        if adapter or events:
            unqueued = UnqueuedJob.of(job, adapter)
            dispatcher = (await read_heartbeats(client)).status()
            return Explanation(
                [(unqueued.view(events or (), dispatcher), JobDetails())],
                [_EVENTS_ARE_HIDDEN] if events is None else [],
                dispatcher if unqueued.awaits_workload else None,
            )
    status = job_status_without_workload(job, adapter.outcome(job) if adapter else None)
    if adapter and adapter.is_declarative and status.state is JobState.WAITING:
        message = "Nothing has made a Workload for it yet."
        status = replace(status, message=message, advice=messages.MAY_NEED_POD_SETS)
    return Explanation([(view_without_workload(job, status), JobDetails())])


async def _read_queue(
    client: Client, workloads: Sequence[Workload], controllers: Mapping[str, str]
) -> VisibleQueue:
    """As much of it as the user may list. The job's own records stay as they were first read."""
    own = [job for job in map(QueuedWorkload.of, workloads) if job]
    if not own:
        return VisibleQueue((), controllers)
    namespace, keys = own[0].key.namespace, {each.key for each in workloads}
    for scope, seen in ("", Seen.ALL), (namespace, Seen.NAMESPACE):
        listed = await _list(client, api.WORKLOADS, Scope(scope, trim=trimmed))
        if listed is not None:
            others = (each["waiting"] for each in listed if ObjectKey.of(each) not in keys)
            return VisibleQueue([*own, *filter(None, others)], controllers, seen)
    return VisibleQueue(own, controllers, Seen.JOB)


async def _clusters(client: Client) -> dict[ObjectKey, Json] | None:
    """A user who may not read them misses little: the Workload tells a few seconds later."""
    clusters = await _list(client, api.MULTIKUEUE_CLUSTERS, EVERYTHING)
    return None if clusters is None else {ObjectKey.of(each): each for each in clusters}


def _inactive(clusters: Mapping[ObjectKey, Json]) -> set[str]:
    return {key.name for key, each in clusters.items() if health_of(each) is WorkerHealth.INACTIVE}


async def _list(client: Client, kind: Resource, scope: Scope) -> list[Json] | None:
    """None if the user may not."""
    try:
        return (await client.list(kind, scope)).items
    except (Forbidden, NotFound):
        return None
