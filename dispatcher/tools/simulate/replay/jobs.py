"""A job of a trace, and what became of it. Times are seconds on the trace's own clock."""

from collections.abc import Mapping
from dataclasses import dataclass

from dispatcher.tools.simulate.manifests import DEFAULT_QUEUE


@dataclass(frozen=True, slots=True, kw_only=True)
class TraceJob:
    name: str
    submit_seconds: float
    run_seconds: float
    requests: Mapping[str, int]
    """Of the whole job, in thousandths of each resource's unit."""
    namespace: str = "default"
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    limit_seconds: float | None = None

    @property
    def held_seconds(self) -> float:
        """How long it holds its quota: a job is ended at its limit."""
        if self.limit_seconds is None:
            return self.run_seconds
        return min(self.run_seconds, self.limit_seconds)


@dataclass(frozen=True, slots=True)
class StartedJob:
    job: TraceJob
    cluster: str
    start_seconds: float

    @property
    def wait_seconds(self) -> float:
        return self.start_seconds - self.job.submit_seconds

    @property
    def end_seconds(self) -> float:
        return self.start_seconds + self.job.held_seconds


@dataclass(frozen=True, slots=True)
class UnstartedJob:
    """It would wait for ever."""

    job: TraceJob
    reason: str


@dataclass(frozen=True, slots=True)
class ReplayResult:
    jobs: tuple[StartedJob | UnstartedJob, ...]
    """In the order of the trace."""
    worker_requests: int
    """To start the jobs and to remove their other mirrors."""
    notes: tuple[str, ...] = ()
    """What the fleet or the plugins do that the replay left out."""

    @property
    def started(self) -> list[StartedJob]:
        return [each for each in self.jobs if isinstance(each, StartedJob)]

    @property
    def unstarted(self) -> list[UnstartedJob]:
        return [each for each in self.jobs if isinstance(each, UnstartedJob)]
