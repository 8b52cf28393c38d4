"""All that can be told of one job, read once."""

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


async def explain_job(
    client: Client, adapters: AdapterRegistry, namespace: str, reference: str
) -> Explanation:
    found = await find_job(client, (each.resource for each in adapters), namespace, reference)
    adapter = adapters.find(found.job["apiVersion"], found.job["kind"]) if found.job else None
    if found.job and not found.workloads:
        outcome = adapter.outcome(found.job) if adapter else None
        return Explanation([(view_without_workload(found.job, outcome), JobDetails())])
    is_held = (
        not adapter.why_not_held(found.job, {api.MULTIKUEUE}) if adapter and found.job else None
    )
    explanation, losses = Explanation(), {}

    async def listed(kind: Resource, scope: Scope, loss: str) -> list[Json]:
        try:
            return (await client.list(kind, scope)).items
        except (Forbidden, NotFound):
            losses[loss] = kind
            return []

    clusters = await listed(api.MULTIKUEUE_CLUSTERS, EVERYTHING, "the workers' health")
    unreachable = {
        ObjectKey.of(each).name for each in clusters if health_of(each) is WorkerHealth.INACTIVE
    }
    for workload in found.workloads:
        regarding = Scope(namespace, fields=f"regarding.uid={workload.uid}")
        events = await listed(EVENTS, regarding, "events")
        view = view_of(workload, unreachable, is_held=is_held)
        explanation.parts.append((view, details_of(workload, events)))
    if losses:
        kinds_named = " or ".join(map(str, losses.values()))
        explanation.hidden = [f"Not shown: {' and '.join(losses)}. You may not list {kinds_named}."]
    return explanation
