"""The placement record: what placement decided for a Workload, as typed data.

Check messages, events and the tools' output are rendered from it. `records` stores it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice

from pydantic import TypeAdapter, ValidationError

from dispatcher.kube.quantity import readable
from dispatcher.telemetry.text import listed, printable, sentence

MAX_TEXT = 400
"""Of each text from a plugin, a worker or a user."""
SHOWN = 3
"""How many nominees, scores, and clusters of one refusal are named."""
SHOWN_REFUSALS = 5
SHOWN_IN_QUEUE = 8
_MAX_MESSAGE = 1500
_MAX_STORED_BYTES = 16_384  # half of what a condition's message may hold


class NomineeState(StrEnum):
    """The likeliest to start the job come first."""

    ADMITTED = "Admitted"
    AWAITS_CHECKS = "AwaitsChecks"
    """The mirror has quota, and waits for the worker's own admission checks."""
    PREEMPTING = "Preempting"
    """The worker has its turn to preempt, or waits for the preempted jobs to stop."""
    HAS_ROOM = "HasRoom"
    """By our view of its quota. Its Kueue has not answered yet."""
    PENDING = "Pending"
    """Its Kueue has not answered yet, and we cannot tell whether it has room."""
    AWAITS_TURN = "AwaitsPreemptionTurn"
    NO_ROOM = "NoRoom"
    """By our view of its quota. Its Kueue has not answered yet."""
    REFUSED = "Refused"
    """Its Kueue has given the mirror no quota."""


@dataclass(frozen=True, slots=True)
class NomineeStatus:
    cluster: str
    state: NomineeState
    message: str
    """The state in words, such as "has room" or the worker's own refusal."""
    lacking: tuple[str, ...] = ()
    """The resources of which it has too little free, where known."""
    has_preempted: bool = False
    """Whether it has begun to preempt other jobs for this one."""


class RefusalCode(StrEnum):
    UNSCHEDULABLE = "Unschedulable"
    """A plugin's "not now"."""
    UNRESOLVABLE = "Unresolvable"
    """A plugin's "not until something is edited"."""
    PLUGIN_FAILED = "PluginFailed"
    UNREACHABLE = "Unreachable"
    CORDONED = "Cordoned"
    MISCONFIGURED = "Misconfigured"
    """The MultiKueueCluster has a malformed annotation."""
    EXCLUDED = "Excluded"
    """It is closed to the job's namespace, or turned the job away and is in back-off."""
    FLAVOR_MISMATCH = "FlavorMismatch"
    MOVED_FROM = "MovedFrom"
    NEED_MISSING = "NeedMissing"
    """It lacks an object that the job needs, such as a volume."""
    NEED_UNKNOWN = "NeedUnknown"
    """It cannot tell whether it has one, and another worker has room."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """The clusters that were ruled out for one reason."""

    code: RefusalCode
    plugin: str
    """Empty if the scheduler itself ruled them out."""
    message: str
    clusters: tuple[str, ...]
    """The first few, by name."""
    total: int
    remedy: str = ""
    """What the job's owner could change."""

    @property
    def reason(self) -> str:
        return f"{self.plugin}: {self.message}" if self.plugin else self.message

    @property
    def names(self) -> str:
        return _names(self.clusters, self.total)

    def describe(self) -> str:
        return f"{self.reason} ({_clusters(self.total)}: {self.names})"


@dataclass(frozen=True, slots=True)
class ClusterScore:
    cluster: str
    plugins: Mapping[str, int]
    """Weighted."""
    note: str = ""
    """Why the job did not go there, such as that it showed no room."""

    @property
    def total(self) -> int:
        return sum(self.plugins.values())

    def describe(self) -> str:
        parts = ", ".join(f"{plugin} {points}" for plugin, points in self.plugins.items())
        note = f"; {self.note}" if self.note else ""
        return f"{self.cluster} {self.total} ({parts}{note})"


@dataclass(frozen=True, slots=True)
class Reservation:
    """Room that one worker's queue keeps free for a waiting job."""

    cluster: str
    cluster_queue: str
    """Empty if it is hidden."""
    resources: Mapping[str, int]
    """What the job needs there, in thousandths. Empty if the quota is hidden."""
    against_equals: bool = False
    """Whether jobs of the same priority are kept out too, and not only those of a lower one."""
    start_by: int | None = None
    """The Unix time by which the time limits of the jobs that run there leave it room.

    A job that arrives later can still delay it, unless the reservation keeps that job out.
    """

    def describe(self) -> str:
        """Without `start_by`, which a message could not take back once it is out of date."""
        amounts = ", ".join(f"{name} {readable(each)}" for name, each in self.resources.items())
        return f"{self.cluster} ({amounts})" if amounts else self.cluster


@dataclass(frozen=True, slots=True)
class QueueEntry:
    """Of a job that waits on the manager for room.

    Its place is not stored, since that changes whenever a job ahead of it starts.
    """

    order: tuple[int, ...]
    """Entries sort by this, and then by the Workload's namespace and name."""
    turn: int
    """As `Job.turn`."""
    clusters: tuple[str, ...]
    """The first few of those that could hold the job, by name."""
    total: int
    lacking: tuple[str, ...] = ()
    """The resources of which they had too little that was free and not reserved."""
    reservation: Reservation | None = None

    @property
    def names(self) -> str:
        return _names(self.clusters, self.total)

    def describe(self) -> str:
        lacking = f" (no room for {', '.join(self.lacking)})" if self.lacking else ""
        return f"{self.names}{lacking}"


@dataclass(frozen=True)
class PlacementRecord:
    nominees: tuple[NomineeStatus, ...] = ()
    """The likeliest first."""
    scores: tuple[ClusterScore, ...] = ()
    """Of the cycle that chose the nominees: theirs and the best few, the likeliest first."""
    refusals: tuple[Refusal, ...] = ()
    """The commonest few."""
    other_refusals: int = 0
    """How many more clusters were ruled out."""
    failure: str = ""
    """Why the cycle could not finish: a plugin failed, or the job or its profile is invalid."""
    held_for: str = ""
    """Why a Permit plugin holds a nomination back."""
    ignored: Mapping[str, str] = field(default_factory=dict)
    """Plugins that failed and were left out, and how they failed."""
    queued: QueueEntry | None = None
    """Set while no worker has room for the job. Only the head of the queue has nominees then."""

    @classmethod
    def from_json(cls, text: str) -> "PlacementRecord | None":
        """None if it is malformed. Fields that a later release has added are ignored."""
        try:
            return _JSON.validate_json(text, strict=True)
        except ValidationError:
            return None

    def to_json(self) -> str | None:
        """With the first few entries of each list. None if even that is too large to store."""
        stored = replace(
            self,
            nominees=self.nominees[:SHOWN],
            scores=self.scores[:SHOWN],
            ignored=dict(islice(self.ignored.items(), SHOWN_REFUSALS)),
        )
        encoded = _JSON.dump_json(stored, exclude_defaults=True)
        return encoded.decode() if len(encoded) <= _MAX_STORED_BYTES else None

    @property
    def has_no_candidate(self) -> bool:
        return not (self.nominees or self.failure or self.held_for or self.queued)

    def admitted_on(self, cluster: str) -> "PlacementRecord":
        """The record to store with the claim.

        The cluster's score comes first, and then the highest others, each with why it lost.
        """
        has_preempted = any(n.has_preempted for n in self.nominees if n.cluster == cluster)
        words = "preempted other jobs" if has_preempted else "has room"
        winner = NomineeStatus(cluster, NomineeState.ADMITTED, words, has_preempted=has_preempted)
        losers = {each.cluster: each for each in self.nominees if each.cluster != cluster}
        own = [replace(each, note="") for each in self.scores if each.cluster == cluster]
        others = [
            replace(each, note=each.note or _why_lost(each, losers.get(each.cluster), own))
            for each in sorted(self.scores, key=lambda each: -each.total)
            if each.cluster != cluster
        ]
        nominees = winner, *losers.values()
        return replace(self, nominees=nominees, scores=(*own, *others), queued=None)

    @property
    def remedy(self) -> str:
        """Whole sentences, on what would make a cluster eligible."""
        remedies = dict.fromkeys(each.remedy for each in self.refusals if each.remedy)
        return " ".join(map(sentence, remedies))

    @cached_property
    def message(self) -> str:
        """The record in a few sentences, the most important first."""
        is_stuck, refusals = self.has_no_candidate, self._describe_refusals()
        queued = self.queued
        sentences = {
            "Waiting:": self.failure or self.held_for,
            "Queued for room on": queued.describe() if queued and not self.nominees else "",
            "Nominated": listed((f"{n.cluster} ({n.message})" for n in self.nominees), SHOWN),
            "Room is reserved on": queued.reservation.describe()
            if queued and queued.reservation
            else "",
            "No eligible cluster:": (refusals or "none is configured") if is_stuck else "",
            "": self.remedy if is_stuck else "",
            "Ignored:": "; ".join(f"{name} failed: {why}" for name, why in self.ignored.items()),
            "Scores:": ", ".join(each.describe() for each in self.scores[:SHOWN]),
            "Ruled out:": "" if is_stuck else refusals,
        }
        text = " ".join(sentence(f"{lead} {rest}") for lead, rest in sentences.items() if rest)
        return printable(text, _MAX_MESSAGE)

    def _describe_refusals(self) -> str:
        parts = [each.describe() for each in self.refusals]
        if self.other_refusals:
            parts.append(f"other reasons ({_clusters(self.other_refusals)})")
        return "; ".join(parts)


_JSON = TypeAdapter(PlacementRecord)


def _why_lost(
    score: ClusterScore, nominee: NomineeStatus | None, winners: Sequence[ClusterScore]
) -> str:
    """For a cluster that showed room. Empty if its score says why."""
    if nominee:
        is_silent = nominee.state in (NomineeState.HAS_ROOM, NomineeState.PENDING)
        is_slower = is_silent or nominee.state is NomineeState.ADMITTED
        return "was asked too, and was slower" if is_slower else nominee.message
    return "had not been asked yet" if any(score.total > each.total for each in winners) else ""


def _names(first_few: Sequence[str], total: int) -> str:
    """Such as "a, b, c and 2 more"."""
    shown = first_few[:SHOWN]
    more = f" and {total - len(shown)} more" if total > len(shown) else ""
    return f"{', '.join(shown)}{more}"


def _clusters(count: int) -> str:
    return "1 cluster" if count == 1 else f"{count} clusters"
