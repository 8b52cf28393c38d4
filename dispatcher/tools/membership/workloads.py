"""The Workloads that have something on a worker, and which of them a drain may move."""

from collections.abc import Collection
from dataclasses import dataclass

from dispatcher.kube.client import Client
from dispatcher.kube.meta import controller_of
from dispatcher.kube.owners import display_kind
from dispatcher.kube.resources import PODS, Json
from dispatcher.kueue import api
from dispatcher.kueue.keys import problem_of_job
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Check, CheckState, Shape, Workload
from dispatcher.placement.relocation import why_opted_out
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
        return [each for each in await self.unfinished(manager) if self._claim_of(each)]

    def includes(self, workload: Workload) -> bool:
        """MultiKueue's jobs have no claim. A nominee has a mirror there, and may start at once."""
        if workload.finish:
            return False
        may_withdraw = self.configuration.mode == "Mirror"
        is_nominated = may_withdraw and self.worker in workload.nominations
        is_placed = workload.has_quota and (is_nominated or workload.cluster_name == self.worker)
        return is_placed or self._claim_of(workload) is not None

    def own_check(self, workload: Workload, our_checks: Collection[str]) -> Check | None:
        """None if another controller dispatched it."""
        claim = self._claim_of(workload)
        is_foreign = claim and claim.origin != self.configuration.effective_origin
        if is_foreign or self.configuration.mode != "Mirror":
            return None
        check = next((each for each in workload.checks if each.name in our_checks), None)
        is_claimed = claim or workload.is_follower
        # MultiKueue's checks have our default name too. But whatever we run has a claim, on its own
        # Workload or on its first replica's.
        return None if check and is_running(workload, check) and not is_claimed else check

    def _claim_of(self, workload: Workload) -> Claim | None:
        try:
            claim = Claim.on(workload)
        except BadClaim:  # the dispatcher reports it, and clusterName still tells where the job is
            return None
        return claim if claim and claim.stands and claim.cluster == self.worker else None


def is_running(workload: Workload, check: Check) -> bool:
    return check.state == CheckState.READY and not workload.eviction


def why_it_stays(workload: Workload, job: Json | None) -> str | None:
    """Why a running Workload of ours must not be evicted, even if it has somewhere to go."""
    if workload.shape is Shape.POD_GROUP:
        return "an eviction deletes the Pods of a group"
    if not job:
        return None
    if job["kind"] == PODS.kind and not controller_of(job):
        return "an eviction deletes a bare Pod for good"
    if problem := problem_of_job(job):
        return f"it could not start again: {problem}"
    return why_opted_out(job)


def title_of(workload: Workload) -> str:
    """The job as its owner knows it."""
    namespace, owner = workload.key.namespace, workload.owner
    if workload.shape is Shape.POD_GROUP or not owner:
        return f"{'pod group' if owner else 'Workload'} {workload.key}"
    replica = f" (replica {workload.replica})" if workload.replica else ""
    return f"{display_kind(owner.api_version, owner.kind)} {namespace}/{owner.name}{replica}"


def summary_of(workloads: list[Workload]) -> str:
    return listed(map(title_of, workloads), _MOST_NAMED)
