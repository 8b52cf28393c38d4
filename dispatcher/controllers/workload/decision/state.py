"""The observed state: all that a decision may know about a Workload, its job and its workers."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.fleet.outage import Outage
from dispatcher.jobs.adapter import JobAdapter, Outcome
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.meta import annotations_of, is_terminating, uid_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kueue import names
from dispatcher.kueue.api import OUT_OF_SYNC, SLICE_REPLACED
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Check, CheckState, Shape, Workload
from dispatcher.placement import Proposal

SETTLING_POLL_SECONDS = 0.5  # no event tells a Workload that the fleet has settled
_ALTERNATIVE_POLL_SECONDS = 60  # nor that another worker's quota has grown

# Reasons for which a worker finishes a mirror although its job did not end.
_NOT_AN_END = ("FailedToStart", OUT_OF_SYNC, "OwnerNotFound", SLICE_REPLACED)


@dataclass(slots=True)
class ManagerJob:
    """The job on the manager: one object or the Pods of a group, with their adapter."""

    adapter: JobAdapter
    members: tuple[Json, ...]
    shape: Shape = Shape.SINGLE
    has_lost_hold: bool = False
    """Whether the manager's operator may run it, for a kind whose hold can be taken off."""

    @property
    def json(self) -> Json:
        """The first member, whose metadata stand for the whole job."""
        return self.members[0]

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.json)

    @property
    def outcome(self) -> Outcome | None:
        """Kueue alone says when a group is over, since a failed member may yet be replaced."""
        return None if self.shape is Shape.POD_GROUP else self.adapter.outcome(self.json)

    @property
    def runnable(self) -> list[Json]:
        """The members that a worker should run."""
        return [m for m in self.members if not (is_terminating(m) or self.adapter.outcome(m))]

    @property
    def runs_at_most_once(self) -> bool:
        return any(map(self.adapter.runs_at_most_once, self.members))

    @property
    def starts_at_once(self) -> bool:
        """Whether a copy runs as soon as it exists."""
        return isinstance(self.adapter, PodSetsAdapter) and not self.adapter.suspend

    @property
    def on_worker_lost(self) -> str:
        """A kind that Kubernetes runs at most once waits, unless the job says otherwise."""
        default = "Wait" if self.runs_at_most_once else "Retry"
        values = (annotations_of(m).get(names.ON_WORKER_LOST, default) for m in self.members)
        return next((value for value in values if value != "Retry"), "Retry")

    def why_not_held(self, controller_names: Collection[str]) -> str | None:
        for member in self.runnable:
            if refusal := self.adapter.why_not_held(member, controller_names):
                return f"{self.adapter.resource.kind} {ObjectKey.of(member).name}: {refusal}"
        return None


def was_made_for(obj: Json, member: Json) -> bool:
    """Whether a mirror or a copy was made for this object (by UID), in any attempt."""
    stamp = Stamp.on(obj)
    return stamp is None or stamp.job_uid == uid_of(member)


class Copy(NamedTuple):
    resource: Resource
    json: Json


@dataclass(slots=True)
class Remote:
    """Our objects on one worker; as last seen, if it is unreachable."""

    cluster: str
    mirror: Workload | None = None
    copies: tuple[Copy, ...] = ()
    outage: Outage | None = None
    former_mirror: Workload | None = None
    """That of an elastic job's earlier slice, while the copy still runs on its quota."""
    is_leaving: bool = False
    """Whether its MultiKueueCluster was deleted."""
    scale_target: Json | None = None
    """What the copy's autoscaler resizes, if it has one."""
    scale_target_outage: Outage | None = None
    """Why that cannot be seen. The job keeps running regardless."""
    has_unrecorded_failure: bool = False
    """Whether the job has failed, and its Pods here may tell why, but the Pods record does not."""

    flavors: Mapping[ObjectKey, Json] = field(default_factory=dict)
    has_default_queue: bool = False
    """Whether the job's namespace has a LocalQueue there that takes all Pods."""
    late_create_until: float | None = None
    """Until when an unanswered create may yet start a copy here, if none is seen."""

    @property
    def is_reachable(self) -> bool:
        return self.outage is None

    @property
    def objects(self) -> list[Json]:
        return [each.json for each in (self.mirror, *self.copies) if each]

    @property
    def shows_a_copy(self) -> bool:
        """A copy adopts its mirror before it starts, and either cache may show that first."""
        return bool(self.copies or (self.mirror and self.mirror.is_owned))

    @property
    def may_hide_a_copy(self) -> bool:
        """No copy adopts the mirror of a Workload that we made, so only its admission tells."""
        mirror = self.mirror
        return bool(mirror and mirror.pod_sets_digest and (mirror.is_admitted or mirror.eviction))

    @property
    def end(self) -> Json | None:
        """The mirror's Finished condition, if that means that the job has ended."""
        finish = self.mirror.finish if self.mirror else None
        return finish if finish and finish["reason"] not in _NOT_AN_END else None

    def pairs(self, job: ManagerJob) -> list[tuple[Json, Json]]:
        """Each member that has a copy here, with that copy."""
        if not self.copies:
            return []
        copies = {
            ObjectKey.of(c.json): c.json for c in self.copies if c.resource == job.adapter.resource
        }
        found = ((member, copies.get(ObjectKey.of(member))) for member in job.members)
        return [(member, copy) for member, copy in found if copy and was_made_for(copy, member)]

    def lacks(self, job: ManagerJob) -> list[Json]:
        """The members that should have a copy here, and have none."""
        copied = {ObjectKey.of(member) for member, _ in self.pairs(job)}
        return [member for member in job.runnable if ObjectKey.of(member) not in copied]

    def has_result_of(self, job: ManagerJob) -> bool:
        pairs = self.pairs(job)
        if job.shape is Shape.POD_GROUP:  # the member that the mirror names may have been replaced
            return bool(self.end and pairs)
        if any(job.adapter.outcome(copy) for _, copy in pairs):
            return True
        return bool(self.mirror and self.end and was_made_for(self.mirror.json, job.json))


@dataclass(frozen=True, slots=True)
class Policy:
    """The settings that decisions depend on."""

    origin: str
    controller_names: Collection[str]
    """The values of `managedBy` that leave a job to us."""
    worker_lost_timeout: float
    retain_finished: float = 0
    collects_orphans: bool = True
    """Whether to remove objects whose Workload was deleted while we were not watching."""
    orchestrates_preemption: bool = False


@dataclass(frozen=True, slots=True)
class ForeignJob:
    """A job that the Workload names, and may not act for."""

    reason: str
    is_controller: bool
    """If so, Kueue deletes one of the job's Workloads, and may keep this one."""


@dataclass(frozen=True, slots=True)
class KindPause:
    """The job is not dispatched for now, since the manager may have an operator for its kind."""

    recheck_at: float
    cause: str | None = None
    """None while it is too early to tell."""


@dataclass(slots=True, kw_only=True)
class ObservedState:
    key: ObjectKey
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
    job: ManagerJob | None = None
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
    outside_fence: Mapping[str, str] = field(default_factory=dict)
    """Those of `remotes` that are outside the namespace's fence, and why."""
    fence_problem: str | None = None
    """Why the fence leaves the job no worker."""
    fence_unknown: str | None = None
    """Why the fence cannot be read just now. Nothing is sent then, and nothing is given up."""
    namespace_refusal: str | None = None
    job_refusal: str | None = None
    """Why no worker could ever be given a copy."""
    kind_pause: KindPause | None = None
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each pod set, those of the flavors that the manager charged."""
    kueues_tolerations: Sequence[Json] | None = None
    """Those that the manager's Kueue adds as it starts a Pod, if they are known."""
    proposal: Proposal | None = None
    """What placement wants for this attempt, and why."""
    is_copy_tested: bool = False
    """Whether the decision before this one has shown that the adapter can copy the job."""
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
        return any(each and each.shape is Shape.ELASTIC for each in (self.workload, *self.siblings))

    @property
    def may_fail_over(self) -> bool:
        """A misspelt annotation counts as Wait, since that cannot run the job twice."""
        return self.job is None or self.job.on_worker_lost == "Retry"

    def is_open(self, cluster: str) -> bool:
        return cluster in self.candidates and cluster not in self.excluded

    def is_fenced_off(self, cluster: str) -> bool:
        """Whether nothing more of the job may be sent to that one of `remotes`."""
        return cluster in self.outside_fence or self.fence_unknown is not None

    def is_current(self, obj: Json) -> bool:
        """Whether it was made for this attempt. MultiKueue's objects are adopted as they are."""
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

        It is never given up while the job has nowhere else to go, which would only lose its work.
        """
        outage = remote.outage
        # An outage's timer may be reset briefly, which must not undo a failover that has begun.
        if outage and (outage.is_dead or self.given_up.get(remote.cluster) == outage.since):
            return -math.inf
        if self.is_overdue(remote) and not self.has_alternative:
            return self.now + _ALTERNATIVE_POLL_SECONDS
        return self.overdue_at(remote)
