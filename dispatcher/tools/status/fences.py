"""What is shown of a namespace's fence, and of a job that runs outside it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from dispatcher.fleet.fences import Fences
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import NAMESPACES, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.fence import HOW_TO_MOVE, runs_outside
from dispatcher.telemetry.text import listed
from dispatcher.tools.status.job_status import JobState
from dispatcher.tools.status.jobs import FenceView, JobView

_SHOWN = 8


class VisibleFences:
    """As much of the fences as the user may read."""

    def __init__(self, clusters: Informer) -> None:
        """The cache of `clusters` must still be empty."""
        self.namespaces = Informer(NAMESPACES, Scope(metadata_only=True))
        self._clusters = clusters.cache
        self._fences = Fences(self.namespaces, clusters)
        self.changed = self._fences.changed

    @classmethod
    async def read(
        cls, client: Client, namespace: str, clusters: Iterable[Json]
    ) -> "VisibleFences":
        visible = cls(informer := Informer(api.MULTIKUEUE_CLUSTERS))
        for cluster in clusters:
            informer.cache.record(cluster)
        await visible.fetch(client, namespace)
        return visible

    async def fetch(self, client: Client, namespace: str) -> None:
        """A namespace's users may often get their Namespace, but never list or watch it."""
        try:
            found = await client.find(NAMESPACES, ObjectKey("", namespace))
        except KubeError:
            return  # a job's own messages and events name the fence too
        if found:
            self.namespaces.cache.record(found)

    def views(self) -> list[FenceView]:
        return list(filter(None, map(self.view_of, sorted(self._fences.by_namespace))))

    def view_of(self, namespace: str) -> FenceView | None:
        if not (fence := self._fences.by_namespace.get(namespace)):
            return None
        known = sorted(key.name for key in self._clusters)
        outside = self._fences.outside(namespace, known)
        inside = [name for name in known if name not in outside] if known else None
        message = fence.problem or _describe(fence.text, inside)
        return FenceView(namespace, fence.text, inside, fence.problem or "", message)

    def applied_to(self, job: JobView) -> JobView:
        """Says so if the job runs outside its fence."""
        if not (job.worker and job.state in (JobState.STARTING, JobState.RUNNING)):
            return job
        why = self._fences.outside(job.namespace, (job.worker,)).get(job.worker)
        if not (why and ObjectKey("", job.worker) in self._clusters):
            return job
        message, reason = f"{runs_outside(job.worker, why)}.", "OutsideFence"
        if job.reason != "Running":
            message, reason = f"{job.message} {message}", job.reason
        patch = f"kubectl patch {api.WORKLOADS} {job.workload} -n {job.namespace} --type=merge"
        return replace(
            job,
            reason=reason,
            message=message,
            advice=f"{job.advice} {HOW_TO_MOVE}:".strip(),
            command=f"""{patch} -p '{{"spec":{{"active":false}}}}'""",
            warning=True,
        )


def _describe(selector: str, inside: Collection[str] | None) -> str:
    if inside is None:
        return selector
    return f"{selector} ({listed(inside, _SHOWN) or 'no worker matches'})"
