"""What a simulation finds. The keys and values of `as_json` are a stable interface."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.kube.quantity import from_milli
from dispatcher.kube.resources import Json
from dispatcher.placement import Job, Room


class SimulatedOutcome(StrEnum):
    PLACED = "Placed"
    UNCONFIRMED = "Unconfirmed"
    """It goes first to a cluster whose room is unknown."""
    WAITING = "Waiting"
    UNPLACEABLE = "Unplaceable"
    NOT_DISPATCHED = "NotDispatched"
    """It never reaches placement."""
    NOT_SIZED = "NotSized"
    """Its manifest does not tell which pods it has, so it is left out."""


@dataclass(frozen=True, slots=True)
class ClusterResult:
    """What placement made of one cluster."""

    name: str
    room: Room | None
    """None if it is ruled out."""
    reason: str
    scores: Mapping[str, int] = field(default_factory=dict)
    """By plugin, weighted."""

    @property
    def score(self) -> int | None:
        return None if self.room is None else sum(self.scores.values())


@dataclass(frozen=True, slots=True)
class SimulatedPlacement:
    outcome: SimulatedOutcome
    reason: str = ""
    cluster: str | None = None
    nominated: tuple[str, ...] = ()
    clusters: tuple[ClusterResult, ...] = ()
    """The best first."""
    ignored: Mapping[str, str] = field(default_factory=dict)
    """Plugins that failed and were left out, and how they failed."""
    reserved_on: str | None = None
    """The cluster that keeps room free for it."""

    def verdict_on(self, result: ClusterResult) -> str:
        if result.room is None:
            return "Refused"
        if result.name == self.cluster:
            return "Chosen"
        return "Nominated" if result.name in self.nominated else "Eligible"

    def as_json(self) -> Json:
        return {
            "outcome": self.outcome.value,
            "cluster": self.cluster,
            "reason": self.reason,
            "reservedOn": self.reserved_on,
            "clusters": [
                {
                    "name": each.name,
                    "verdict": self.verdict_on(each),
                    "room": None if each.room is None else each.room.name.title(),
                    "reason": each.reason,
                    "score": each.score,
                    "scores": dict(each.scores),
                }
                for each in self.clusters
            ],
            "ignoredPlugins": dict(self.ignored),
        }


@dataclass(frozen=True, slots=True)
class JobResult:
    job: Job
    placement: SimulatedPlacement
    compared: SimulatedPlacement | None = None
    """Under the second configuration."""

    @property
    def requests(self) -> dict[str, str]:
        amounts = {} if self.job.problem else self.job.requests
        return {name: from_milli(amounts[name]) for name in sorted(amounts)}

    @property
    def differs(self) -> bool:
        """Scores alone make no difference."""
        placements = filter(None, (self.placement, self.compared))
        return len({(p.outcome, p.cluster, frozenset(p.nominated)) for p in placements}) > 1

    def as_json(self) -> Json:
        job = self.job
        own = {
            "namespace": job.namespace,
            "name": job.name,
            "queue": job.queue,
            "priority": job.priority,
            "requests": self.requests,
            "placement": self.placement.as_json(),
        }
        if self.compared:
            own |= {"compared": self.compared.as_json(), "differs": self.differs}
        return own
