"""A worker cluster, as plugins see it from one job's LocalQueue."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.taints import BadTaint, Taint, parse_taints
from dispatcher.kueue import names
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.placement.job import Job
from dispatcher.placement.quota import UNKNOWN_FIT, Fit, Queue, Room

CORDONED = "cordoned for maintenance"


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Cluster:
    """Immutable: a change makes a new object, so results may be cached by identity.

    `None` stands for what we may not read, or have not read yet. That never rules a cluster out.
    """

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    reachable: bool = True
    outage: str = ""
    """Why it is not `reachable`, if more is known than that it does not answer."""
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
    takes_anyway: frozenset[tuple[ObjectKey, str]] = frozenset()
    """The LocalQueues and signatures that its Kueue accepts, although its quota looks too small."""

    def fit(self, job: Job) -> Fit:
        """Whether its quota has room for the job."""
        found = self.queue.fit(job) if self.queue else UNKNOWN_FIT
        is_wrong = found.room is Room.NEVER and (job.queue_key, job.signature) in self.takes_anyway
        return UNKNOWN_FIT if is_wrong else found


def taints_and_problem(
    labels: Mapping[str, str], annotations: Mapping[str, str]
) -> tuple[tuple[Taint, ...], str]:
    """A MultiKueueCluster's taints, and why it takes no new job at all, if it does not.

    No toleration or profile overrides that problem.
    """
    problem = problem_of(AnnotatedKind.CLUSTER, {"labels": labels, "annotations": annotations})
    try:
        taints = parse_taints(annotations.get(names.TAINTS, ""))
    except BadTaint as error:
        return (), problem or f"invalid annotation {names.TAINTS}: {error}"
    is_cordoned = any(each.key == names.CORDONED for each in taints)
    return taints, problem or (CORDONED if is_cordoned else "")
