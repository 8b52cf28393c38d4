"""The plugin interface: kube-scheduler's, with clusters for nodes.

A cycle places one job. Cycles run one at a time on one thread, so a plugin needs no lock.
`unreserve`, `pre_bind` and `post_bind` come later, after other jobs' cycles, with the state of the
cycle that made the nomination.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple, TypeAlias

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.placement_record import RefusalCode
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job

MAX_SCORE = 100
_SHORTEST_RETRY = 0.25
FOREVER = 100 * 365 * 24 * 3600.0
"""What a job has waited, in a cycle that asks whether it could ever be placed."""
LONGEST_WAIT = 15 * 60.0  # for a Permit plugin, as in kube-scheduler


class Code(IntEnum):
    SUCCESS = 0
    ERROR = 1
    """The plugin could not do its work. Its `failurePolicy` says what follows."""
    UNSCHEDULABLE = 2
    """Not now. The job is tried again with back-off."""
    UNSCHEDULABLE_AND_UNRESOLVABLE = 3
    """Not until the job, the cluster or its queues are edited."""
    WAIT = 4
    """From `permit`: hold the nomination back."""
    SKIP = 5
    """From `pre_filter` or `pre_score`: leave out this plugin's `filter` or `score`."""


@dataclass(frozen=True, slots=True)
class Status:
    """Wherever a plugin may return one, `None` means success."""

    code: Code = Code.SUCCESS
    reason: str = ""
    timeout: float = 0
    """With `Code.WAIT`, the most seconds to wait. With `Code.UNSCHEDULABLE`, `retry_after`."""
    remedy: str = ""
    """With a refusal: what the job's owner could change. It is shown if no cluster is eligible."""

    @classmethod
    def error(cls, reason: str) -> "Status":
        return cls(Code.ERROR, reason)

    @classmethod
    def unschedulable(cls, reason: str, *, retry_after: float = 0) -> "Status":
        """`retry_after` asks for the next cycle in that many seconds, instead of by back-off."""
        return cls(Code.UNSCHEDULABLE, reason, retry_after)

    @classmethod
    def unresolvable(cls, reason: str, *, remedy: str = "") -> "Status":
        return cls(Code.UNSCHEDULABLE_AND_UNRESOLVABLE, reason, remedy=remedy)

    @classmethod
    def wait(cls, reason: str, timeout: float) -> "Status":
        return cls(Code.WAIT, reason, timeout)

    @classmethod
    def skip(cls) -> "Status":
        return cls(Code.SKIP)


class ClusterRefusal(NamedTuple):
    """Why one cluster is ruled out for a job."""

    cause: RefusalCode
    message: str
    plugin: str = ""
    """Empty if the scheduler itself ruled it out."""
    code: Code = Code.UNSCHEDULABLE_AND_UNRESOLVABLE
    remedy: str = ""
    retry_after: float = 0

    @classmethod
    def by(cls, plugin: str, status: Status) -> "ClusterRefusal":
        is_temporary = status.code is Code.UNSCHEDULABLE
        cause = RefusalCode.UNSCHEDULABLE if is_temporary else RefusalCode.UNRESOLVABLE
        retry_after = status.timeout if is_temporary else 0
        return cls(cause, status.reason, plugin, status.code, status.remedy, retry_after)

    @property
    def delay(self) -> float:
        """`retry_after`, but never so short that a plugin could keep the scheduler busy."""
        return self.retry_after and max(self.retry_after, _SHORTEST_RETRY)

    @property
    def is_temporary(self) -> bool:
        return self.code is Code.UNSCHEDULABLE

    @property
    def reason(self) -> str:
        return f"{self.plugin}: {self.message}" if self.plugin else self.message


class _Hold(NamedTuple):
    deadline: float
    plugin: str
    reason: str


class WaitingJob:
    """Goes ahead once every plugin that holds it has allowed it, unless any plugin rejects it."""

    def __init__(self, job: Job, on_answer: Callable[[ObjectKey], None]) -> None:
        self.job = job
        self._on_answer = on_answer
        self._holds: dict[str, _Hold] = {}
        self._rejection: ClusterRefusal | None = None

    def allow(self, plugin: str) -> None:
        if self._holds.pop(plugin, None):
            self._on_answer(self.job.key)

    def reject(self, plugin: str, reason: str) -> None:
        self._rejection = ClusterRefusal.by(str(plugin), Status.unschedulable(str(reason)))
        self._on_answer(self.job.key)

    def hold(self, plugin: str, reason: str, until: float) -> None:
        self._holds.setdefault(plugin, _Hold(until, plugin, reason))

    @property
    def deadline(self) -> float:
        return min((hold.deadline for hold in self._holds.values()), default=0)

    @property
    def held_for(self) -> str:
        """The plugin and the reason of the hold that ends first. Empty once all have allowed it."""
        first = min(self._holds.values(), default=None)
        return f"{first.plugin}: {first.reason}" if first else ""

    def refusal(self, now: float) -> ClusterRefusal | None:
        """Set if a plugin has rejected the job, or a hold has timed out."""
        first = min(self._holds.values(), default=None)
        if self._rejection or not first or first.deadline > now:
            return self._rejection
        return ClusterRefusal.by(first.plugin, Status.unschedulable(f"{first.reason} (timed out)"))


class WaitingJobs:
    """Plugins iterate over it, or `get` one job. The rest is for the scheduler."""

    def __init__(self, on_answer: Callable[[ObjectKey], None] = lambda _: None) -> None:
        self._on_answer = on_answer
        self._by_uid: dict[str, WaitingJob] = {}

    def __iter__(self) -> Iterator[WaitingJob]:
        return iter(list(self._by_uid.values()))

    def get(self, uid: str) -> WaitingJob | None:
        return self._by_uid.get(uid)

    def hold(self, job: Job, waits: Mapping[str, Status], now: float) -> None:
        waiting = self._by_uid.setdefault(job.uid, WaitingJob(job, self._on_answer))
        for plugin, status in waits.items():
            waiting.hold(plugin, status.reason, until=now + min(status.timeout, LONGEST_WAIT))

    def discard(self, uid: str) -> None:
        self._by_uid.pop(uid, None)


class Point(StrEnum):
    """The extension points, as a profile spells them."""

    QUEUE_SORT = "queueSort"
    PRE_FILTER = "preFilter"
    FILTER = "filter"
    POST_FILTER = "postFilter"
    PRE_SCORE = "preScore"
    SCORE = "score"
    RESERVE = "reserve"
    PERMIT = "permit"
    PRE_BIND = "preBind"
    POST_BIND = "postBind"


class CycleState(dict[str, Any]):
    """Scratch space for one cycle, shared by all plugins: put your plugin's name in your keys."""

    def __init__(
        self, snapshot: Snapshot, waiting: WaitingJobs | None = None, waited: float = 0
    ) -> None:
        self.snapshot = snapshot
        self.waited = waited
        """For how many seconds the job has waited for a worker."""
        self.waiting = WaitingJobs() if waiting is None else waiting
        self.refusals: Mapping[str, ClusterRefusal] = {}
        """The clusters that have been ruled out so far in this cycle."""
        self.given_up: Collection[str] = ()
        """The clusters that the job was moved from, or whose Kueue could never admit it."""
        self.ignored: dict[str, str] = {}
        """Plugins with `failurePolicy: Ignore` that have failed in this cycle, and how."""


@dataclass(frozen=True, slots=True)
class PreFilterResult:
    """Success, with only these clusters left to consider."""

    clusters: Collection[str]


@dataclass(frozen=True, slots=True)
class PostFilterResult:
    """Success: this cluster is put through the filters once more."""

    cluster: str


class Plugin:
    """Override the methods that you need. One that raises has answered `Code.ERROR`.

    Methods run on the event loop, so they must not block or be `async`.
    """

    name: str = ""
    """How profiles and messages call it. The default is the name of its class."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)

    def extension_points(self) -> Collection[Point]:
        """Where it can be enabled: by default, wherever it overrides a method."""
        return {
            point
            for point, methods in _METHODS.items()
            if any(getattr(type(self), each) is not getattr(Plugin, each) for each in methods)
        }

    def queue_sort(self, job: Job) -> int:
        """Among jobs of one priority, the lowest number goes first. It must fit in 64 bits.

        It is asked when the job joins the queue, and again after an edit, a reload or a restart.
        So answer from the job alone, or the job may lose its place.
        """
        return 0

    def pre_filter(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Status | PreFilterResult | None:
        """Prepare for `filter`, skip it, narrow the clusters, or refuse them all."""
        return None

    def filter(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        """Refuse the cluster if the job must not go there."""
        return None

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        """`filter` for each cluster that is still left, in order."""
        return [self.filter(state, job, cluster) for cluster in clusters]

    def post_filter(
        self, state: CycleState, job: Job, refusals: Mapping[str, Status]
    ) -> Status | PostFilterResult | None:
        """Called when no cluster is left, for one plugin after another until one succeeds."""
        return Status.unschedulable("")

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        """Prepare for `score`, or skip it."""
        return None

    def score(self, state: CycleState, job: Job, cluster: Cluster) -> int:
        """Higher is better. After `normalize_score` it must lie between 0 and 100."""
        return 0

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        """`score` for each cluster that passed the filters, in order."""
        return [self.score(state, job, cluster) for cluster in clusters]

    def normalize_score(
        self, state: CycleState, job: Job, scores: Mapping[str, int]
    ) -> Mapping[str, int] | None:
        """New scores for the same clusters, or `None` to keep these."""
        return None

    def reserve(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        """The cluster is about to be nominated. A job may have several nominees at once."""
        return None

    def unreserve(self, state: CycleState, job: Job, cluster: Cluster) -> None:
        """The job will not run there after all. This may come without a `reserve` before it.

        Calls are queued, and made before any later hook. When a term as leader ends, it is called
        for the waiting jobs, for at most 5 s.
        """

    def permit(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        """Allow the nomination, refuse it, or hold it back with `Status.wait`."""
        return None

    def pre_bind(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        """The cluster has admitted the job. This is the last chance to refuse it."""
        return None

    def post_bind(self, state: CycleState, job: Job, cluster: Cluster) -> None:
        """The job has been sent to the cluster."""


class PluginError(Exception):
    """Raised by a plugin or a factory, to fail with just this message."""


PluginFactory: TypeAlias = Callable[[str, Json], Plugin | None]
"""Makes a plugin from a `pluginConfig` entry's name and args. `None` if it is not for them."""

_METHODS = {
    Point.QUEUE_SORT: ("queue_sort",),
    Point.PRE_FILTER: ("pre_filter",),
    Point.FILTER: ("filter", "filter_all"),
    Point.POST_FILTER: ("post_filter",),
    Point.PRE_SCORE: ("pre_score",),
    Point.SCORE: ("score", "score_all"),
    Point.RESERVE: ("reserve", "unreserve"),
    Point.PERMIT: ("permit",),
    Point.PRE_BIND: ("pre_bind",),
    Point.POST_BIND: ("post_bind",),
}
