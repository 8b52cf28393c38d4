"""Whether a worker can take this sort of job at all."""

from collections.abc import Sequence

from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job
from dispatcher.placement.plugin import CycleState, Plugin
from dispatcher.placement.status import Status

_DEVICE_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


class KindServed(Plugin):
    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        if job.kind and cluster.kinds is not None and job.kind not in cluster.kinds:
            return Status.unresolvable(f"does not serve {job.kind}")
        return None


class QueueActive(Plugin):
    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        return Status.unresolvable(cluster.queue_problem) if cluster.queue_problem else None


class DeviceClasses(Plugin):
    """The worker has each DRA class that the job's claims or extended resources name."""

    def pre_filter(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return None if self._needed(job) else Status.skip()

    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        if cluster.device_classes is None:
            return None
        missing = self._needed(job) - cluster.device_classes
        return Status.unresolvable(f"no DeviceClass {min(missing)}") if missing else None

    def _needed(self, job: Job) -> frozenset[str]:
        return job.device_classes | {
            resource.removeprefix(_DEVICE_CLASS_RESOURCE)
            for resource in job.requests
            if resource.startswith(_DEVICE_CLASS_RESOURCE)
        }
