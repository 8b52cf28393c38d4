"""Drives the dispatcher's own scheduler. Time stands still, and a worker with room admits."""

from collections.abc import Sequence
from dataclasses import replace

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement import Handle, Proposal, Ranking, Request, Room, Scheduler
from dispatcher.tools.simulate.results import ClusterResult, SimulatedOutcome, SimulatedPlacement

NOW = 0.0


class Trial:
    """A run with one configuration. Give its `scheduler` the fleet, then `submit` the jobs."""

    def __init__(self, handles: Sequence[Handle]) -> None:
        self.placements: dict[ObjectKey, SimulatedPlacement] = {}
        self._requests: dict[ObjectKey, Request] = {}
        self._held: dict[ObjectKey, Ranking] = {}
        """The first ranking of each job that Permit or PreBind has held back."""
        self.scheduler = Scheduler(handles)

    def submit(self, request: Request) -> None:
        """This may place earlier jobs too, such as those that a Permit plugin held for it."""
        request = replace(request, trusts_quota=True, keeps_ranking=True)
        self._requests[request.job.key] = request
        self.scheduler.submit(request, NOW)
        while proposal := self.scheduler.next_proposal(NOW):
            self._follow(proposal)

    def _follow(self, proposal: Proposal) -> None:
        request = self._requests[proposal.key]
        job, ranking = request.job, self._ranking_behind(proposal)
        eligible = [each for each in ranking.candidates if each.name not in ranking.refusals]
        nominees = [each for each in eligible if each.name in proposal.nominations]
        chosen = next((each for each in nominees if each.fit.room is not Room.FULL), None)
        if chosen and not self._bind(request, chosen.name):
            self._held[job.key] = ranking
            self._follow(self.scheduler.proposal_for(job.key) or proposal)
            return
        if chosen:
            has_room, reason = chosen.fit.room is Room.FREE, ""
            outcome = SimulatedOutcome.PLACED if has_room else SimulatedOutcome.UNCONFIRMED
        elif ranking.failure or not eligible:
            outcome = SimulatedOutcome.UNPLACEABLE
            reason = ranking.failure or "no cluster is eligible"
        elif nominees:
            outcome, reason = SimulatedOutcome.WAITING, "no nominee has room"
        else:
            self._held[job.key] = ranking
            outcome = SimulatedOutcome.WAITING
            reason = proposal.record.held_for or "no cluster is nominated"
        scored = [
            ClusterResult(each.name, each.fit.room, each.fit.reason, ranking.scores_of(each))
            for each in eligible
        ]
        refused = [
            ClusterResult(name, None, ranking.refusals[name].reason)
            for name in request.clusters
            if name in ranking.refusals
        ]
        self.placements[job.key] = SimulatedPlacement(
            outcome,
            reason=reason,
            cluster=chosen.name if chosen else None,
            nominated=proposal.nominations,
            clusters=(*scored, *refused),
            ignored=dict(ranking.ignored),
        )

    def _ranking_behind(self, proposal: Proposal) -> Ranking:
        latest = proposal.ranking or Ranking(failure=proposal.record.failure)
        if earlier := self._held.pop(proposal.key, None):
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
