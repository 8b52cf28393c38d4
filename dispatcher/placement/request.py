"""What the scheduler is told of a job that awaits a worker, and what it answers."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.placement_record import PlacementRecord, QueueEntry
from dispatcher.kueue.waiting import awaits_victims, could_ever_fit
from dispatcher.kueue.workload import NoQuota
from dispatcher.placement.framework.ranking import Ranking
from dispatcher.placement.job import Job

MAX_NOMINATIONS = 20  # the limit in the Workload's schema

QueueOrder: TypeAlias = tuple[tuple[int, ...], ObjectKey]
"""What the queue is sorted by: priority, the plugins' keys and age, and then the name."""


class MirrorState(Enum):
    ABSENT = auto()
    PENDING = auto()
    """It exists, and the worker has yet to evaluate it."""
    REFUSED = auto()
    """The worker has evaluated it, and given it no quota."""
    BLOCKED = auto()
    """Refused, but the worker would preempt for it if its gate were opened."""
    UNBLOCKED = auto()
    """The worker has just been given its turn to preempt."""
    AWAITS_CHECKS = auto()
    """It has quota, and waits for the worker's own admission checks."""
    ADMITTED = auto()


@dataclass(frozen=True, slots=True)
class Mirror:
    state: MirrorState = MirrorState.ABSENT
    message: str = ""
    reason: str = NoQuota.PENDING
    """Kueue's, for a refusal."""
    awaits_victims: bool = field(init=False, compare=False, repr=False)
    is_under_way: bool = field(init=False, compare=False, repr=False)
    """The worker has found it room, or is making some."""

    def __post_init__(self) -> None:
        """Every cycle asks for these many times."""
        awaits = self.state is MirrorState.REFUSED and awaits_victims(self.message, self.reason)
        object.__setattr__(self, "awaits_victims", awaits)
        object.__setattr__(self, "is_under_way", self.has_quota or self.is_preempting)

    @property
    def has_quota(self) -> bool:
        return self.state in (MirrorState.AWAITS_CHECKS, MirrorState.ADMITTED)

    @property
    def could_ever_fit(self) -> bool | None:
        """According to the worker's Kueue. `None` if it has not said."""
        if self.is_under_way or self.state is MirrorState.BLOCKED:
            return True
        return could_ever_fit(self.message, self.reason) if self.is_refused else None

    @property
    def is_refused(self) -> bool:
        return self.state in (MirrorState.REFUSED, MirrorState.BLOCKED)

    @property
    def is_preempting(self) -> bool:
        return self.state is MirrorState.UNBLOCKED or self.awaits_victims

    @property
    def may_stall(self) -> bool:
        """It is under way, but waits for something that may never come."""
        return self.state is MirrorState.AWAITS_CHECKS or self.awaits_victims


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    job: Job
    clusters: tuple[str, ...]
    """In the order of the configuration."""
    attempt: Hashable = 0
    profile: str | None = None
    """The first one, unless another is named."""
    excluded: Mapping[str, str] = field(default_factory=dict)
    """Clusters that the caller rules out, and why."""
    backing_off: frozenset[str] = frozenset()
    """Those of them that turned the job away, and will be tried again."""
    moved_from: tuple[str, ...] = ()
    """Clusters on which the job was stuck. They are ruled out while another shows room."""
    was_refused: bool = False
    """Whether its Pods were refused there. If so, it waits even for a cluster that is full."""
    queued_at: float | None = None
    """The Unix time from which it has waited for a worker, to the second. By default, now."""
    stored: QueueEntry | None = field(default=None, compare=False)
    """From the Workload's record. It is read only with the first request of an attempt."""
    nominations: Mapping[str, Mirror] = field(default_factory=dict)
    """As the Workload has them stored."""
    grow_only: bool = False
    """Whether a nomination, once made, must stay for the rest of the attempt."""
    trusts_quota: bool = False
    """Whether a worker whose quota looks too small is never asked."""
    keeps_ranking: bool = False
    """Whether its proposals include the ranking, which costs memory for each cluster."""

    def is_same_attempt(self, other: "Request") -> bool:
        return (self.job.uid, self.attempt) == (other.job.uid, other.attempt)

    def differs_only_in_mirrors(self, other: "Request") -> bool:
        return all(
            getattr(self, name) == getattr(other, name)
            for name in ("job", "clusters", "profile", "excluded", "moved_from", "grow_only")
        )


class Prospect(Enum):
    SOMEWHERE = auto()
    """Some worker may take the job, now or later."""
    NOWHERE = auto()
    """No worker can take it, and an event would tell us if that changed."""
    NOWHERE_FOR_NOW = auto()
    """No worker takes it, and only another try would show a change."""


@dataclass(frozen=True, slots=True)
class Proposal:
    key: ObjectKey
    attempt: Hashable
    nominations: tuple[str, ...]
    record: PlacementRecord
    preemptors: tuple[str, ...] = ()
    """Nominees that could preempt, best first. Empty while another may yet have room."""
    prospect: Prospect = Prospect.SOMEWHERE
    is_recheck: bool = False
    """It is for a job that gave its quota back. No cycle has run, so the record is empty."""
    cluster_to_retry: str = ""
    """Of a recheck: the cluster that may now be able to take the job."""
    ranking: Ranking | None = None
    """The latest cycle's, if the request has `keeps_ranking`."""

    @property
    def message(self) -> str:
        if self.cluster_to_retry:
            return f'"{self.cluster_to_retry}" may now be able to take the job'
        return self.record.message
