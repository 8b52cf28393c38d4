"""The plugin interface: kube-scheduler's, with clusters for nodes.

A cycle places one job. Cycles run one at a time on one thread, so a plugin needs no lock, and must
not block. `unreserve`, `pre_bind` and `post_bind` come later, after other jobs' cycles, with the
state of the cycle that made the nomination.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeAlias

from dispatcher.kube.resources import Json
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job
from dispatcher.placement.permits import WaitingJobs
from dispatcher.placement.snapshot import Snapshot
from dispatcher.placement.status import Status


class Point(StrEnum):
    """The extension points, as a profile spells them."""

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

    def __init__(self, snapshot: Snapshot, waiting: WaitingJobs | None = None) -> None:
        self.snapshot = snapshot
        self.waiting = WaitingJobs() if waiting is None else waiting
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
    """Override the methods that you need. One that raises has answered `Code.ERROR`."""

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
        """The job will not run there after all. This may come without a `reserve` before it."""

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
"""Makes a plugin from a `pluginConfig` entry's name and args. `None` if it is of another sort."""

_METHODS = {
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
