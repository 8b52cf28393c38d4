"""A worker cluster, as plugins see it from one job's LocalQueue."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.kube.resources import Key
from dispatcher.placement.fit import UNKNOWN_FIT, Fit, Room, fit
from dispatcher.placement.job import Job
from dispatcher.placement.quota import Queue
from dispatcher.placement.taints import Taint

_REMEMBERED_SHAPES = 64


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Cluster:
    """Never changes: while a cluster is the same object, all that it says is the same.

    `None` stands for what we may not read, or have not read yet. That never rules a cluster out.
    """

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    reachable: bool = True
    problem: str = ""
    """Why it takes no new job, such as a cordon. Filters see only reachable clusters with none."""
    kinds: frozenset[str] | None = None
    """The kinds of job that it serves."""
    device_classes: frozenset[str] | None = None
    queue: Queue | None = None
    """The ClusterQueue behind the job's LocalQueue."""
    queue_problem: str = ""
    """Why that LocalQueue admits nothing, if it is missing or inactive."""
    backlog: int = 0
    """How many Workloads wait in that ClusterQueue. If it is hidden, how many of ours do."""
    takes_anyway: frozenset[tuple[Key, str]] = frozenset()
    """By LocalQueue and shape, the jobs that its Kueue accepts although its quota suggests not."""
    _fits: dict[str, Fit] = field(default_factory=dict, init=False, repr=False)

    def fit(self, job: Job) -> Fit:
        """Whether its quota has room for the job."""
        found = self._fits.get(job.shape)
        if found is None:
            if len(self._fits) >= _REMEMBERED_SHAPES:
                self._fits.clear()
            found = self._fits[job.shape] = fit(job, self.queue) if self.queue else UNKNOWN_FIT
        is_wrong = found.room is Room.NEVER and (job.queue_key, job.shape) in self.takes_anyway
        return UNKNOWN_FIT if is_wrong else found
