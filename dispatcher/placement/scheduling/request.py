"""What the scheduler is told of a job that awaits a worker, and what it answers."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from dispatcher.kube.resources import Key
from dispatcher.placement.job import Job

MAX_NOMINATIONS = 20  # the limit in the Workload's schema


class MirrorState(Enum):
    ABSENT = auto()
    PENDING = auto()
    """It exists, and the worker has said nothing of it."""
    REFUSED = auto()
    """QuotaReserved is False."""
    BLOCKED = auto()
    """Refused, but the worker would preempt for it if its gate were opened."""
    UNBLOCKED = auto()
    """The worker has just been given its turn to preempt."""
    HOLDS_QUOTA = auto()


@dataclass(frozen=True, slots=True)
class Mirror:
    state: MirrorState = MirrorState.ABSENT
    message: str = ""

    @property
    def is_refused(self) -> bool:
        return self.state in (MirrorState.REFUSED, MirrorState.BLOCKED)

    @property
    def is_preempting(self) -> bool:
        return self.state is MirrorState.UNBLOCKED or "Pending the preemption" in self.message

    @property
    def is_under_way(self) -> bool:
        """The worker has found it room, or is making some."""
        return self.state is MirrorState.HOLDS_QUOTA or self.is_preempting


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
    moved_from: tuple[str, ...] = ()
    """Clusters on which the job was stuck. They are ruled out while another shows room."""
    nominations: Mapping[str, Mirror] = field(default_factory=dict)
    """As the Workload has them stored."""
    grow_only: bool = False
    """Whether a nomination, once made, must stay for the rest of the attempt."""

    def is_same_attempt(self, other: "Request") -> bool:
        return (self.job.uid, self.attempt) == (other.job.uid, other.attempt)

    def asks_the_same(self, other: "Request") -> bool:
        """Whether at most the nominations differ."""
        return all(
            getattr(self, name) == getattr(other, name)
            for name in ("job", "clusters", "profile", "excluded", "moved_from", "grow_only")
        )


@dataclass(frozen=True, slots=True)
class Decision:
    key: Key
    attempt: Hashable
    nominations: tuple[str, ...]
    account: str
    """Why, for people."""
    preemptors: tuple[str, ...] = ()
    """Nominees that could preempt, best first. Empty while another may yet have room."""
