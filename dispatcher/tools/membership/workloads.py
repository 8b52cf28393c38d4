"""The Workloads that have something on a worker."""

from dataclasses import dataclass

from dispatcher.fleet.drain_rules import claim_on
from dispatcher.kube.client import Client
from dispatcher.kube.owners import display_kind
from dispatcher.kueue import api
from dispatcher.kueue.workload import Shape, Workload
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.text import listed

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class WorkerWorkloads:
    worker: str
    configuration: Configuration

    async def unfinished(self, manager: Client) -> list[Workload]:
        workloads = map(Workload, (await manager.list(api.WORKLOADS)).items)
        return [each for each in workloads if self.includes(each)]

    async def claimed(self, manager: Client) -> list[Workload]:
        """Those that only a dispatcher can release."""
        return [each for each in await self.unfinished(manager) if claim_on(self.worker, each)]

    def includes(self, workload: Workload) -> bool:
        """MultiKueue's jobs have no claim. A nominee has a mirror there, and may start at once."""
        if workload.finish:
            return False
        may_withdraw = self.configuration.mode == "Mirror"
        is_nominated = may_withdraw and self.worker in workload.nominations
        is_placed = workload.has_quota and (is_nominated or workload.cluster_name == self.worker)
        return is_placed or claim_on(self.worker, workload) is not None


def title_of(workload: Workload) -> str:
    """The job as its owner knows it."""
    namespace, owner = workload.key.namespace, workload.owner
    if workload.shape is Shape.POD_GROUP or not owner:
        return f"{'pod group' if owner else 'Workload'} {workload.key}"
    replica = f" (replica {workload.replica})" if workload.replica else ""
    return f"{display_kind(owner.api_version, owner.kind)} {namespace}/{owner.name}{replica}"


def summary_of(workloads: list[Workload]) -> str:
    return listed(map(title_of, workloads), _MOST_NAMED)
