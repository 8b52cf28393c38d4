"""All that a decision may know."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import annotations_of, is_terminating, status_of, uid_of
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kueue import names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Check, CheckState, Workload

# Reasons for which a worker finishes a mirror although its job did not end.
_NOT_AN_END = ("OutOfSync", "OwnerNotFound", "WorkloadSliceReplaced")


@dataclass(frozen=True, slots=True)
class Policy:
    origin: str
    controller_names: Collection[str]
    """The values of `managedBy` that leave a job to us."""
    worker_lost_timeout: float


@dataclass(frozen=True, slots=True)
class Job:
    """The job on the manager, with the adapter that understands it."""

    json: Json
    adapter: JobAdapter

    @property
    def key(self) -> Key:
        return Key.of(self.json)

    @property
    def status(self) -> Json:
        return status_of(self.json)

    @property
    def has_ended(self) -> bool:
        return self.adapter.outcome(self.json) is not None

    @property
    def on_worker_lost(self) -> str:
        return annotations_of(self.json).get(names.ON_WORKER_LOST, "Retry")

    def with_status(self, status: Json) -> "Job":
        return Job({**self.json, "status": status}, self.adapter)

    def is_source_of(self, obj: Json) -> bool:
        """Whether a mirror or copy was made for this very job, in whichever attempt."""
        stamp = Stamp.on(obj)
        return stamp is None or stamp.job_uid == uid_of(self.json)


@dataclass(frozen=True, slots=True)
class Copy:
    resource: Resource
    json: Json


@dataclass(frozen=True, slots=True)
class Remote:
    """Our objects for this Workload on one worker; as last seen, if it is unreachable."""

    cluster: str
    mirror: Workload | None = None
    copy: Copy | None = None
    unreachable_since: float | None = None

    @property
    def is_reachable(self) -> bool:
        return self.unreachable_since is None

    @property
    def objects(self) -> list[Json]:
        return [each.json for each in (self.mirror, self.copy) if each]

    @property
    def shows_a_copy(self) -> bool:
        """A copy adopts its mirror before it starts, and either cache may be the first to tell."""
        return bool(self.copy or (self.mirror and self.mirror.owner))

    @property
    def end(self) -> Json | None:
        """The mirror's Finished condition, if that means that the job has ended."""
        finish = self.mirror.finish if self.mirror else None
        return finish if finish and finish["reason"] not in _NOT_AN_END else None

    def copy_of(self, job: Job) -> Json | None:
        copy = self.copy
        if copy and (copy.resource, Key.of(copy.json)) == (job.adapter.resource, job.key):
            return copy.json if job.is_source_of(copy.json) else None
        return None

    def has_result_of(self, job: Job) -> bool:
        if (copy := self.copy_of(job)) and job.adapter.outcome(copy):
            return True
        return bool(self.mirror and self.end and job.is_source_of(self.mirror.json))


@dataclass(frozen=True, slots=True)
class Proposal:
    """What placement wants for this attempt, and its account of why."""

    clusters: tuple[str, ...]
    account: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    key: Key
    now: float
    policy: Policy
    workload: Workload | None
    check: Check | None = None
    """The Workload's entry for one of our AdmissionChecks."""
    has_adapter: bool = True
    job: Job | None = None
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

    def is_open(self, cluster: str) -> bool:
        return cluster in self.candidates and cluster not in self.excluded

    def is_current(self, obj: Json, cluster: str) -> bool:
        """Whether it was made for this attempt. Stock's objects are adopted as they are."""
        if not self.workload or is_terminating(obj):
            return False
        return Stamp.on(obj) in (None, Stamp.for_attempt(self.workload, cluster))

    def lost_at(self, remote: Remote) -> float:
        """When the worker is given up for lost: never, if it answers or the job would wait."""
        # A misspelt annotation counts as Wait, which is the side that runs nothing twice.
        waits = self.job is not None and self.job.on_worker_lost != "Retry"
        if remote.unreachable_since is None or waits:
            return math.inf
        return remote.unreachable_since + self.policy.worker_lost_timeout

    def is_lost(self, remote: Remote) -> bool:
        return self.now >= self.lost_at(remote)
