"""Drives the dispatcher's own scheduler. Time stands still, and a worker with room admits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dispatcher.kube.meta import timestamp
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.placement_record import SHOWN
from dispatcher.placement import Handle, Job, Proposal, Ranking, Request, Room, Scheduler
from dispatcher.settings.values import format_duration
from dispatcher.telemetry.text import listed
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
        job = replace(request.job, created=timestamp(len(self._requests)))  # or names break ties
        request = replace(request, job=job, trusts_quota=True, keeps_ranking=True)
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
        elif ranking.failure or not (eligible or _delays_in(ranking)):
            outcome = SimulatedOutcome.UNPLACEABLE
            reason = ranking.failure or "no cluster is eligible"
        else:
            if proposal.record.held_for:
                self._held[job.key] = ranking
            outcome = SimulatedOutcome.WAITING
            reason = "; ".join(self._waits_for(job, proposal, ranking)) or "no cluster is nominated"
        queued = proposal.record.queued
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
            reserved_on=queued.reservation.cluster if queued and queued.reservation else None,
        )

    def _waits_for(self, job: Job, proposal: Proposal, ranking: Ranking) -> Iterator[str]:
        record = proposal.record
        if record.held_for:
            yield record.held_for
        elif record.queued:
            yield f"queued for room on {record.queued.describe()}"
            if reservation := record.queued.reservation:
                yield f"room is reserved for it on {reservation.describe()}"
        elif proposal.nominations:
            yield "no nominee has room"
        if holders := self._holders_ahead_of(job, ranking):
            yield f"free room is reserved for {listed(holders, SHOWN)}"
        for delay, names in sorted(_delays_in(ranking).items()):
            yield f"{listed(names, SHOWN)} may take it in {format_duration(delay)}"

    def _holders_ahead_of(self, job: Job, ranking: Ranking) -> list[ObjectKey]:
        """The jobs with a reservation where this one would otherwise have room."""
        full = (each.name for each in ranking.candidates if each.fit.room is Room.FULL)
        views = self.scheduler.snapshot.clusters(job, full)
        withheld = {each.name for each in views if each.fit(job).room is Room.FREE}
        keys = (key for key, each in self.placements.items() if each.reserved_on in withheld)
        holders = [self._requests[key].job for key in keys if key != job.key] if withheld else []
        return [ObjectKey(each.namespace, each.name) for each in holders]

    def _ranking_behind(self, proposal: Proposal) -> Ranking:
        latest = proposal.ranking or Ranking(failure=proposal.record.failure)
        if earlier := self._held.pop(proposal.key, None):
            # The later ranking counts the job's own promise against it.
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


def _delays_in(ranking: Ranking) -> dict[float, list[str]]:
    """The clusters that a plugin refuses only until the job has waited, such as a later tier's."""
    delays: dict[float, list[str]] = {}
    for name, refusal in ranking.refusals.items():
        if refusal.is_temporary and refusal.delay:
            delays.setdefault(refusal.delay, []).append(name)
    return delays
