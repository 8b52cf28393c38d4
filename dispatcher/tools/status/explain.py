"""Reads what `dispatcher explain` shows of one job."""

from dataclasses import dataclass, field

from dispatcher.fleet.lookup import find_job
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.resources import EVENTS, Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.tools.status.jobs import (
    JobDetails,
    JobView,
    details_of,
    view_of,
    view_without_workload,
)
from dispatcher.tools.status.workers import WorkerHealth, health_of


@dataclass(slots=True)
class Explanation:
    parts: list[tuple[JobView, JobDetails]] = field(default_factory=list)
    """One for each of the job's Workloads."""
    hidden: list[str] = field(default_factory=list)
    """Notes on what the user may not read."""


async def explain_job(
    client: Client, adapters: AdapterRegistry, namespace: str, reference: str
) -> Explanation:
    found = await find_job(client, (each.resource for each in adapters), namespace, reference)
    job = found.job
    adapter = adapters.find(job["apiVersion"], job["kind"]) if job else None
    if job and not found.workloads:
        outcome = adapter.outcome(job) if adapter else None
        return Explanation([(view_without_workload(job, outcome), JobDetails())])
    is_held = not adapter.why_not_held(job, {api.MULTIKUEUE}) if adapter and job else None
    explanation = Explanation()
    unread: dict[str, Resource] = {}

    async def try_to_list(kind: Resource, scope: Scope, subject: str) -> list[Json]:
        try:
            return (await client.list(kind, scope)).items
        except (Forbidden, NotFound):
            unread[subject] = kind
            return []

    clusters = await try_to_list(api.MULTIKUEUE_CLUSTERS, EVERYTHING, "the workers' health")
    unreachable = {
        ObjectKey.of(each).name for each in clusters if health_of(each) is WorkerHealth.INACTIVE
    }
    for workload in found.workloads:
        regarding = Scope(namespace, fields=f"regarding.uid={workload.uid}")
        events = await try_to_list(EVENTS, regarding, "events")
        view = view_of(workload, unreachable, is_held=is_held)
        explanation.parts.append((view, details_of(workload, events)))
    if unread:
        kinds = " or ".join(map(str, unread.values()))
        explanation.hidden = [f"Not shown: {' and '.join(unread)}. You may not list {kinds}."]
    return explanation
