"""Drives the dispatcher's own scheduler. Time stands still, and a worker with room admits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement import (
    CycleState,
    Decision,
    Handle,
    Job,
    Ranking,
    Request,
    Room,
    Scheduler,
)
from dispatcher.tools.simulate.results import ClusterResult, SimulatedOutcome, SimulatedPlacement

NOW = 0.0


class Trial:
    """One configuration's turn. Tell its `scheduler` of the fleet, and then `submit` the jobs."""

    def __init__(self, handles: Sequence[Handle]) -> None:
        self.placements: dict[ObjectKey, SimulatedPlacement] = {}
        self._requests: dict[ObjectKey, Request] = {}
        self._rankings: dict[ObjectKey, Ranking] = {}
        self._held: dict[ObjectKey, Ranking] = {}
        self.scheduler = Scheduler([_Witness(handle, self._rankings) for handle in handles])

    def submit(self, request: Request) -> None:
        """It may settle earlier jobs too, such as those that a Permit plugin held back for it."""
        request = self._requests[request.job.key] = replace(request, trusts_quota=True)
        self.scheduler.submit(request, NOW)
        while decision := self.scheduler.next_decision(NOW):
            self._follow(decision)

    def _follow(self, decision: Decision) -> None:
        request = self._requests[decision.key]
        job, ranking = request.job, self._ranking_behind(decision)
        eligible = [each for each in ranking.candidates if each.name not in ranking.refusals]
        nominees = [each for each in eligible if each.name in decision.nominations]
        chosen = next((each for each in nominees if each.fit.room is not Room.FULL), None)
        if chosen:
            if not self._bind(request, chosen.name):
                self._held[job.key] = ranking
                self._follow(self.scheduler.decision_for(job.key) or decision)
                return
            outcome = (
                SimulatedOutcome.PLACED
                if chosen.fit.room is Room.FREE
                else SimulatedOutcome.UNCONFIRMED
            )
            reason = ""
        elif ranking.failure or not eligible:
            outcome, reason = (
                SimulatedOutcome.UNPLACEABLE,
                ranking.failure or "no cluster is eligible",
            )
        elif nominees:
            outcome, reason = SimulatedOutcome.WAITING, "no nominee has room"
        else:
            self._held[job.key] = ranking
            outcome, reason = SimulatedOutcome.WAITING, _cause_in(decision)
        self.placements[job.key] = SimulatedPlacement(
            outcome,
            reason=reason,
            cluster=chosen.name if chosen else None,
            nominated=decision.nominations,
            clusters=(
                *(
                    ClusterResult(
                        each.name, each.fit.room, each.fit.reason, ranking.scores_of(each)
                    )
                    for each in eligible
                ),
                *(
                    ClusterResult(name, None, ranking.refusals[name].reason)
                    for name in request.clusters
                    if name in ranking.refusals
                ),
            ),
            ignored=dict(ranking.ignored),
        )

    def _ranking_behind(self, decision: Decision) -> Ranking:
        latest = self._rankings.get(decision.key) or Ranking(failure=_cause_in(decision))
        if earlier := self._held.pop(decision.key, None):
            # The later ranking counts the job's own reservation against it.
            return replace(earlier, refusals=latest.refusals, failure=latest.failure)
        return latest

    def _bind(self, request: Request, cluster: str) -> bool:
        """False if PreBind refuses, which in Nominate mode does not run."""
        job = request.job
        if not request.grow_only and self.scheduler.pre_bind(request, cluster, NOW):
            return False
        self.scheduler.bound(job.key, cluster, job.annotations, NOW)
        self.scheduler.snapshot.assume(job, cluster)  # no worker's status will ever show it
        return True


class _Witness(Handle):
    """Another handle's profile and plugins. It keeps the rankings, which a `Decision` omits."""

    def __init__(self, handle: Handle, rankings: dict[ObjectKey, Ranking]) -> None:
        vars(self).update(vars(handle))
        self._rankings = rankings

    def rank(
        self,
        state: CycleState,
        job: Job,
        clusters: Iterable[str] | None = None,
        excluded: Mapping[str, str] | None = None,
    ) -> Ranking:
        ranking = self._rankings[job.key] = super().rank(state, job, clusters, excluded)
        return ranking


def _cause_in(decision: Decision) -> str:
    """The first part of its account. The standings tell the rest."""
    return decision.account.removeprefix("Waiting: ").partition(". Scores: ")[0].removesuffix(".")
