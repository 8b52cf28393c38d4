"""What the scheduler remembers of one waiting job. A restart keeps only what its record has."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cache.running import RunningJob
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.interface import ClusterRefusal, Code, CycleState
from dispatcher.placement.job import Job
from dispatcher.placement.quota import Fit, Room
from dispatcher.placement.request import Mirror, MirrorState, QueueOrder, Request

_NOT_CHECKED = Fit(Room.UNKNOWN, "not yet checked")


def backoff(first: float, longest: float, times: int) -> float:
    """Without jitter, so that a simulation can be repeated."""
    return min(first * 2.0 ** min(times - 1, 32), longest)


@dataclass(slots=True, eq=False)
class Nominee:
    mirror: Mirror | None = None
    """`None` until the nomination is stored."""
    deadline: float | None = math.inf
    """Until when we await the worker's answer. `None` once a cycle has seen that time pass."""
    promised: bool = False
    """We saw room there, and count it as the job's."""
    as_running: RunningJob | None = None
    """What it was last promised."""
    fit: Fit = _NOT_CHECKED
    """What our view of its quota says."""
    may_preempt: bool = False
    """By its queue's policy."""
    cycle_state: CycleState | None = None
    """Of the cycle that ran Reserve. `None` for a stored nominee that no cycle has checked."""
    awaits_permit: bool = False
    is_last_resort: bool = False
    """Its quota looks too small, and it is nominated only so that its Kueue can decide."""
    stalls_at: float | None = None
    """Set when its mirror first waits for checks or for a preemption, and never extended."""
    has_stalled: bool = False
    """A cycle has seen that time pass."""
    has_preempted: bool = False
    """Its mirror has been seen preempting. Once that is admitted, it no longer tells."""

    @property
    def is_under_way(self) -> bool:
        return self.mirror is not None and self.mirror.is_under_way and not self.is_stalled

    @property
    def has_room(self) -> bool:
        return self.promised or self.is_under_way

    @property
    def is_stalled(self) -> bool:
        return self.has_stalled and self.mirror is not None and self.mirror.may_stall

    @property
    def is_blocked(self) -> bool:
        return self.mirror is not None and self.mirror.state is MirrorState.BLOCKED

    @property
    def may_have_room(self) -> bool:
        """Without preempting: it holds quota, we saw room there, or its answer is still due."""
        is_preempting = self.mirror is not None and self.mirror.is_preempting
        return not is_preempting and (self.promised or self.deadline is not None)

    def observe(self, mirror: Mirror | None, now: float, timeout: float) -> None:
        """Each step restarts the timeout, so that our own slowness does not add a nominee."""
        before, self.mirror = self.mirror, mirror
        if mirror == before and mirror is not None:
            return
        self.has_preempted |= mirror is not None and mirror.is_preempting
        if mirror and mirror.may_stall:
            if self.stalls_at is None:
                self.stalls_at = now + timeout
            self.deadline = self.stalls_at
        elif mirror is None or mirror.is_under_way:
            self.deadline = math.inf
        elif before is None or _stage(before) != _stage(mirror):
            self.deadline = now if mirror.is_refused else now + timeout


def _stage(mirror: Mirror) -> object:
    return mirror.state, mirror.is_under_way, mirror.could_ever_fit is False


class ClusterBackoff(NamedTuple):
    """Keeps a job away from a cluster, for longer each time."""

    times: int = 0
    until: float = -math.inf
    refusal: ClusterRefusal | None = None

    def repeated(self, now: float, refusal: ClusterRefusal | None = None) -> "ClusterBackoff":
        delay = (refusal and refusal.delay) or backoff(2, 300, self.times + 1)
        return ClusterBackoff(self.times + 1, now + delay, refusal)


NO_BACKOFF = ClusterBackoff()


@dataclass(slots=True, eq=False)
class QueuedJob:
    request: Request
    since: float = 0
    """When it began to wait for a worker."""
    turn: int = 0
    order: QueueOrder = ((), ObjectKey("", ""))
    reserve_after: float = math.inf
    """Its profile's."""
    uses_queue: bool = True
    """Whether its strategy has it wait on the manager."""
    lacking: tuple[str, ...] = ()
    """The resources for which it found no room in its last cycle."""
    has_queued: bool = False
    """Whether it has had to wait for room, and has yet to get it."""
    nominees: dict[str, Nominee] = field(default_factory=dict)
    """The oldest first."""
    kept: dict[str, None] = field(default_factory=dict)
    """With `grow_only`, each cluster that was ever nominated, in order."""
    admission_backoffs: dict[str, ClusterBackoff] = field(default_factory=dict)
    """Clusters that showed room, and did not admit the job."""
    plugin_backoffs: dict[str, ClusterBackoff] = field(default_factory=dict)
    """Clusters that Reserve, Permit or PreBind refused."""
    binding: str | None = None
    """The nominee that has passed PreBind."""
    ranked: tuple[str, ...] = ()
    """The nominees as the last cycle ranked them."""

    @property
    def job(self) -> Job:
        return self.request.job

    @property
    def key(self) -> ObjectKey:
        return self.request.job.key

    @property
    def age(self) -> tuple[float, int]:
        """Less for a job that has waited longer."""
        return self.since, self.turn

    @property
    def has_quota_on(self) -> str | None:
        mirrors = ((name, each.mirror) for name, each in self.nominees.items())
        return next((name for name, each in mirrors if each and each.has_quota), None)

    @property
    def preempting_on(self) -> str | None:
        mirrors = ((name, each.mirror) for name, each in self.nominees.items())
        return next((name for name, each in mirrors if each and each.is_preempting), None)

    @property
    def is_under_way(self) -> bool:
        return any(nominee.is_under_way for nominee in self.nominees.values())

    @property
    def awaits_answer(self) -> bool:
        return any(nominee.deadline is not None for nominee in self.nominees.values())

    @property
    def counted(self) -> dict[str, Nominee]:
        """The nominees that count towards a strategy's limit."""
        return {c: n for c, n in self.nominees.items() if not (n.is_last_resort or n.is_stalled)}

    @property
    def has_room(self) -> bool:
        """Whether, as far as we know, it will be admitted where it is."""
        return any(each.has_room for each in self.nominees.values())

    def keeps_room(self, now: float) -> bool:
        """Whether it still `has_room` once a cycle has given up on the overdue nominees."""
        return any(
            (each.is_under_way or each.promised)
            and each.deadline is not None
            and each.deadline > now
            for each in self.nominees.values()
        )

    @property
    def turned_down_by(self) -> set[str]:
        return self.admission_backoffs.keys() | {
            name
            for name, each in self.nominees.items()
            if each.is_stalled or (each.mirror and each.mirror.is_refused and not each.promised)
        }

    @property
    def is_blocked(self) -> bool:
        return any(nominee.is_blocked for nominee in self.nominees.values())

    def may_reserve_on(self, cluster: Cluster) -> bool:
        """Only if it could ever fit there, and does not hold quota there already."""
        nominee = self.nominees.get(cluster.name)
        mirror = nominee.mirror if nominee else None
        if mirror and mirror.has_quota:
            return False
        if cluster.fit(self.job).room is Room.UNKNOWN:
            return bool(mirror and mirror.could_ever_fit)
        return cluster.fit(self.job).room is not Room.NEVER

    def preemptors(self) -> tuple[str, ...]:
        """Empty until a cycle has seen every refusal, so that other workers are tried first."""
        nominees = self.nominees
        if any(each.may_have_room for each in nominees.values()):
            return ()
        return tuple(name for name in self.ranked if name in nominees and nominees[name].is_blocked)

    def admission_backoff(self, cluster: str) -> ClusterBackoff:
        return self.admission_backoffs.get(cluster, NO_BACKOFF)

    def is_backing_off(self, cluster: str, now: float) -> bool:
        """Whether the room that the cluster shows is ignored, as it lately proved false."""
        return self.admission_backoff(cluster).until > now

    def plugin_refusals(self, now: float) -> dict[str, ClusterRefusal]:
        """Those that are still in back-off. The code says that no earlier retry could help."""
        return {
            name: each.refusal._replace(code=Code.UNSCHEDULABLE_AND_UNRESOLVABLE)
            for name, each in self.plugin_backoffs.items()
            if each.refusal and each.until > now
        }

    def nominations(self) -> tuple[str, ...]:
        published = {
            name: None for name, nominee in self.nominees.items() if not nominee.awaits_permit
        }
        return tuple(self.kept | published)
