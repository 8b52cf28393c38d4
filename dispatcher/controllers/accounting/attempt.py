"""One run of a Workload on one worker, and how it is read from the Workload and its mirror."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from dispatcher.kube.meta import is_terminating
from dispatcher.kube.pods import ON_EVERY_NODE, amounts_of, pod_requests
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import BadClaim, Claim, was_moved_in
from dispatcher.kueue.workload import Owner, Workload, transition_time

Amounts: TypeAlias = Mapping[str, int]
"""In thousandths of each resource's unit."""

NOTHING: Amounts = MappingProxyType({})
_BY_A_CHECK = "AdmissionCheck"
_JOB_IS_GONE = "OwnerNotFound"


class EndCause(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETED = "Deleted"
    RESIZED = "Resized"
    """An elastic job has grown, and goes on in its next Workload."""
    EVICTED = "Evicted"
    """On the manager."""
    EVICTED_BY_WORKER = "EvictedByWorker"
    MOVED = "Moved"
    DRAINED = "Drained"
    """Evicted by the check from a cordoned worker, for no other known cause."""
    WORKER_LOST = "WorkerLost"


class Ending(NamedTuple):
    cause: EndCause
    reason: str = ""
    """Of Kueue's condition Finished or Evicted, such as Preempted."""

    def explained_by(
        self, on_worker: "Ending | None", *, is_unreachable: bool, is_cordoned: bool
    ) -> "Ending":
        """Trouble on a worker, and a drain, reach the manager as an eviction by the check.

        A job that finished just before any eviction keeps its result.
        """
        if self.cause is not EndCause.EVICTED:
            return self
        if self.reason in (_BY_A_CHECK, ""):
            if on_worker or is_unreachable:
                return on_worker or Ending(EndCause.WORKER_LOST)
            return Ending(EndCause.DRAINED) if is_cordoned and self.reason else self
        has_result = on_worker and on_worker.cause is not EndCause.EVICTED_BY_WORKER
        return on_worker if on_worker and has_result else self


class Assignment(NamedTuple):
    """Kueue lets a Workload's `clusterName` be set once between evictions."""

    workload_uid: str
    number: int
    """How often the Workload had been evicted before."""
    cluster: str

    @classmethod
    def of(cls, workload: Workload) -> "Assignment | None":
        """After an eviction, or an end before the commit, only the claim names the worker."""
        with suppress(BadClaim):  # the decision reports it
            if workload.is_claimed and (claim := Claim.on(workload)):
                is_over = workload.finish or claim.attempt != workload.attempt
                if workload.cluster_name or is_over:
                    return cls(workload.uid, claim.attempt, sys.intern(claim.cluster))
        # An elastic job's next Workload inherits the name before it has quota.
        if workload.has_quota and (cluster := workload.cluster_name):
            number = workload.attempt - bool(workload.eviction and workload.attempt)
            return cls(workload.uid, number, sys.intern(cluster))
        return None

    def has_mirror(self, mirror: Workload) -> bool:
        """MultiKueue's own mirrors do not say what they were made for."""
        stamp, ours = Stamp.on(mirror.json), (self.workload_uid, str(self.number))
        return not stamp or (stamp.workload_uid, stamp.attempt) == ours

    def ending_on(self, workload: Workload | None) -> Ending | None:
        """None while the manager wants the job to run there."""
        if not workload or workload.uid != self.workload_uid:
            return Ending(EndCause.DELETED)
        if workload.attempt != self.number or workload.eviction:
            reason = workload.eviction["reason"] if workload.eviction else ""
            is_moved = was_moved_in(workload, self.number)
            return Ending(EndCause.MOVED) if is_moved else Ending(EndCause.EVICTED, reason)
        if workload.was_replaced:
            return Ending(EndCause.RESIZED)
        if workload.finish:
            reason = workload.finish["reason"]
            known = {"Succeeded": EndCause.SUCCEEDED, _JOB_IS_GONE: EndCause.DELETED}
            return Ending(known.get(reason, EndCause.FAILED), reason)
        return Ending(EndCause.DELETED) if is_terminating(workload.json) else None


@dataclass(slots=True, eq=False)
class Attempt:
    """It copies the fields of its log line, since an eviction or a deletion erases them."""

    assignment: Assignment
    cluster: str
    """The assignment's, unless its MultiKueueCluster was renamed."""
    workload: ObjectKey
    job_kind: str
    job_name: str
    cluster_queue: str
    not_before: float
    """When the worker was chosen, at the earliest."""
    requests: Amounts = field(default_factory=lambda: NOTHING)
    """At the start."""
    held: Amounts = field(default_factory=lambda: NOTHING)
    counts: tuple[int, ...] | None = None
    """The Pods of each pod set that `held` is for. None while it holds no quota."""
    start: float | None = None
    changed_at: float = 0
    """When `held` last changed. Once the attempt is over, that is its end."""
    max_skew: float | None = None
    """The most that the worker's clock can be behind: the age of its admission on a live watch."""
    has_seen_mirror: bool = False
    ending_on_worker: Ending | None = None
    ending: Ending | None = None
    is_released: bool = False
    """Whether the manager has given up waiting for the worker to stop the job."""
    noticed_at: float = 0
    """When a leader could first have known that it is over."""

    @classmethod
    def of(cls, workload: Workload, assignment: Assignment) -> "Attempt":
        job = workload.owner or Owner("", "", "", "")
        chosen = workload.condition(names.CLAIMED if workload.is_claimed else "QuotaReserved")
        return cls(
            assignment,
            assignment.cluster,
            workload.key,
            sys.intern(job.kind),
            job.name,
            sys.intern(workload.cluster_queue),
            not_before=transition_time(chosen) if chosen else 0,
        )

    def as_log_fields(self) -> Json:
        assert self.ending
        assert self.start is not None
        return {
            "id": f"{self.assignment.workload_uid}/{self.assignment.number + 1}",
            "namespace": self.workload.namespace,
            "kind": self.job_kind,
            "job": self.job_name,
            "workload": self.workload.name,
            "clusterQueue": self.cluster_queue,
            "cluster": self.cluster,
            "requests": {resource: milli / 1000 for resource, milli in self.requests.items()},
            "start": _precise_timestamp(self.start),
            "end": _precise_timestamp(self.changed_at),
            "cause": self.ending.cause.value,
            "reason": self.ending.reason,
        }


def ending_on_worker(mirror: Workload) -> Ending | None:
    reason = mirror.finish["reason"] if mirror.finish else ""
    if reason in (EndCause.SUCCEEDED, EndCause.FAILED):
        return Ending(EndCause(reason), reason)
    return (
        Ending(EndCause.EVICTED_BY_WORKER, mirror.eviction["reason"]) if mirror.eviction else None
    )


def requests_of(workload: Workload, counts: Mapping[str, int]) -> Amounts:
    """Of that many Pods of each pod set.

    The admission's own figures are after Kueue's transformations, which may replace GPUs with
    credits or leave them out. They only add what a Pod's spec cannot tell.
    """
    total: Counter[str] = Counter()
    assignments = {each["name"]: each for each in workload.pod_set_assignments}
    for pod_set in workload.spec.get("podSets") or ():
        name, spec = pod_set["name"], (pod_set.get("template") or {}).get("spec") or {}
        implied = _implied_requests(spec, assignments.get(name, {}), pod_set["count"])
        for resource, milli in (implied | pod_requests(spec)).items():
            total[resource] += milli * counts[name]
    return _shared(tuple(total.items()))


def _implied_requests(spec: Json, assignment: Json, count: int) -> dict[str, int]:
    """Of one Pod: the defaults of a LimitRange, and the devices that it claims."""
    admitted = assignment.get("count", count)
    charged = amounts_of(assignment.get("resourceUsage")) if admitted else {}
    return {
        resource: milli // admitted
        for resource, milli in charged.items()
        if resource != "pods" and (resource in ON_EVERY_NODE or spec.get("resourceClaims"))
    }


@lru_cache(maxsize=1024)  # most jobs are of a few sizes
def _shared(amounts: tuple[tuple[str, int], ...]) -> Amounts:
    return MappingProxyType({resource: milli for resource, milli in amounts if milli > 0})


def _precise_timestamp(moment: float) -> str:
    text = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")
