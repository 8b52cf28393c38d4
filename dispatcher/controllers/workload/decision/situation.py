"""All that a decision may know."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.proposal import Proposal
from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.kube.meta import is_terminating
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Check, CheckState, Workload

SETTLING_POLL_SECONDS = 0.5  # no event tells a Workload that the fleet has settled
_ALTERNATIVE_POLL_SECONDS = 60  # nor that another worker's quota has grown


@dataclass(frozen=True, slots=True)
class Policy:
    origin: str
    controller_names: Collection[str]
    """The values of `managedBy` that leave a job to us."""
    worker_lost_timeout: float
    retain_finished: float = 0
    collects_orphans: bool = True
    """Whether to remove objects whose Workload we did not see go."""
    orchestrates_preemption: bool = False


@dataclass(frozen=True, slots=True)
class ForeignJob:
    """A job that the Workload names, and may not act for."""

    reason: str
    is_controller: bool
    """If so, Kueue deletes one of the job's Workloads, and may keep this one."""


@dataclass(slots=True, kw_only=True)
class Situation:
    key: Key
    now: float
    unix_time: float = 0
    """For comparing with times in objects. All other moments are on the clock of `now`."""
    policy: Policy
    workload: Workload | None
    saw_deletion: bool = False
    siblings: Sequence[Workload] = ()
    """The job's other Workloads, if it is elastic or has replicas."""
    check: Check | None = None
    """The Workload's entry for one of our AdmissionChecks."""
    has_adapter: bool = True
    job: Job | None = None
    """None too if the Workload may not act for the job that it names."""
    foreign_job: ForeignJob | None = None
    unlisted_kinds: Collection[Resource] = ()
    """A job of one of these may exist although we do not see it."""
    remotes: Mapping[str, Remote] = field(default_factory=dict)
    """The workers that hold something, and all that the Workload names."""
    fleet_is_settled: bool = True
    """False while some worker has neither answered nor failed since we began to connect."""
    has_alternative: bool = False
    """Whether a reachable worker could hold the job. Known only while another is overdue."""
    given_up: Mapping[str, float] = field(default_factory=dict)
    """The workers that were lost to the job before, each with the start of that outage."""
    candidates: Collection[str] = ()
    """The clusters of the check's MultiKueueConfig."""
    excluded: Mapping[str, str] = field(default_factory=dict)
    """Candidates that are closed to this job for now, and why."""
    namespace_refusal: str | None = None
    job_refusal: str | None = None
    """Why no worker could ever be given a copy."""
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each pod set, those of the flavors that the manager charged."""
    kueues_tolerations: Sequence[Json] | None = None
    """Those that the manager's Kueue adds as it starts a Pod, if they are known."""
    proposal: Proposal | None = None
    quiet_until: float = -math.inf
    """Before this time, no write is made only to change the check's message."""

    @property
    def may_run(self) -> bool:
        """Whether the manager wants the job to run, or to go on running."""
        workload, check = self.workload, self.check
        if not (workload and workload.has_quota and workload.is_active) or workload.eviction:
            return False
        return check is None or check.state in (CheckState.PENDING, CheckState.READY)

    @property
    def is_pending(self) -> bool:
        return self.may_run and self.check is not None and self.check.state == CheckState.PENDING

    @property
    def other_checks_are_ready(self) -> bool:
        checks = self.workload.checks if self.workload else ()
        return all(each.state == CheckState.READY for each in checks if each != self.check)

    @property
    def is_elastic(self) -> bool:
        return any(each and each.is_elastic for each in (self.workload, *self.siblings))

    @property
    def may_fail_over(self) -> bool:
        """A misspelt annotation counts as Wait, which is the side that runs nothing twice."""
        return self.job is None or self.job.on_worker_lost == "Retry"

    def is_open(self, cluster: str) -> bool:
        return cluster in self.candidates and cluster not in self.excluded

    def is_current(self, obj: Json) -> bool:
        """Whether it was made for this attempt. Stock's objects are adopted as they are."""
        if not self.workload or is_terminating(obj):
            return False
        stamp = Stamp.on(obj)
        return stamp is None or stamp.is_for(self.workload)

    def claimed_by(self, claim: Claim) -> Remote:
        """If its MultiKueueCluster was renamed, what was made for it shows under the new name."""
        named = self.remotes[claim.cluster]
        for remote in () if named.is_reachable else self.remotes.values():
            stamps = map(Stamp.on, remote.objects)
            if remote is not named and any(s and s.cluster == claim.cluster for s in stamps):
                return remote
        return named

    def is_overdue(self, remote: Remote) -> bool:
        return self.now >= self.overdue_at(remote)

    def overdue_at(self, remote: Remote) -> float:
        """When `workerLostTimeout` ends: never, if the worker answers or the job would wait."""
        if not (remote.outage and self.may_fail_over):
            return math.inf
        return remote.outage.silent_since + self.policy.worker_lost_timeout

    def lost_workers(self) -> dict[str, float]:
        """For the next decision's `given_up`."""
        remotes = self.remotes.items()
        return {name: r.outage.since for name, r in remotes if r.outage and self.is_lost(r)}

    def is_lost(self, remote: Remote) -> bool:
        return self.now >= self.lost_at(remote)

    def lost_at(self, remote: Remote) -> float:
        """The earliest time at which the worker may be given up.

        With nowhere else to go, that would only throw the job's work away.
        """
        outage = remote.outage
        # The fleet suspends its verdict now and then, which must not undo a move that has begun.
        if outage and (outage.is_dead or self.given_up.get(remote.cluster) == outage.since):
            return -math.inf
        if self.is_overdue(remote) and not self.has_alternative:
            return self.now + _ALTERNATIVE_POLL_SECONDS
        return self.overdue_at(remote)
