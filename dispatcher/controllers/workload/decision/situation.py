"""All that a decision may know."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.remote import Remote
from dispatcher.kube.meta import is_terminating
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Check, CheckState, Workload

SETTLING_POLL_SECONDS = 0.5  # no event tells a Workload that the fleet has settled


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
class Proposal:
    """What placement wants for this attempt, and its account of why."""

    clusters: tuple[str, ...]
    account: str
    preemptors: tuple[str, ...] = ()
    """Nominees that could preempt, best first. Empty while another may yet have room."""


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
    unlisted_kinds: Collection[Resource] = ()
    """A job of one of these may exist although we do not see it."""
    remotes: Mapping[str, Remote] = field(default_factory=dict)
    """The workers that hold something, and all that the Workload names."""
    fleet_is_settled: bool = True
    """False while some worker has neither answered nor failed since we began to connect."""
    candidates: Collection[str] = ()
    """The clusters of the check's MultiKueueConfig."""
    excluded: Mapping[str, str] = field(default_factory=dict)
    """Candidates that are closed to this job for now, and why."""
    namespace_refusal: str | None = None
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

    def lost_at(self, remote: Remote) -> float:
        """When the worker is given up for lost: never, if it answers or the job would wait."""
        # A misspelt annotation counts as Wait, which is the side that runs nothing twice.
        waits = self.job is not None and self.job.on_worker_lost != "Retry"
        if remote.unreachable_since is None or waits:
            return math.inf
        return remote.unreachable_since + self.policy.worker_lost_timeout

    def is_lost(self, remote: Remote) -> bool:
        return self.now >= self.lost_at(remote)
