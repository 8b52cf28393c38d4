"""Replays a trace file under each configuration. The keys of `as_json` are a stable interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dispatcher.app.options import Options
from dispatcher.kube.quantity import from_milli, readable, to_milli
from dispatcher.kube.resources import Json
from dispatcher.placement import Handle
from dispatcher.settings.errors import nearest_word
from dispatcher.tools.simulate.fleet_file import DescribedFleet
from dispatcher.tools.simulate.replay import (
    ReplayResult,
    StartedJob,
    TraceJob,
    UnstartedJob,
    replay,
)
from dispatcher.tools.simulate.simulation import load_profiles
from dispatcher.tools.simulate.trace_file import read_trace
from dispatcher.tools.simulate.waits import Breakdown


@dataclass(frozen=True, slots=True)
class TraceReport:
    breakdown: Breakdown
    result: ReplayResult
    compared: ReplayResult | None = None
    """Under the second configuration."""

    @property
    def results(self) -> list[ReplayResult]:
        return [self.result, *filter(None, [self.compared])]

    def as_json(self) -> Json:
        own = self._result_json(self.result)
        return own | {"compared": self._result_json(self.compared)} if self.compared else own

    def _result_json(self, result: ReplayResult) -> Json:
        groups = self.breakdown
        summary = {
            "jobs": len(result.jobs),
            "neverStarted": len(result.unstarted),
            "scarceResource": groups.resource,
            "overall": groups.overall.as_json(result),
            "weighted": groups.weighted.as_json(result) if groups.weighted else None,
            "bySize": [
                {"from": from_milli(least), "to": from_milli(most), **group.as_json(result)}
                for (least, most), group in groups.by_size.items()
            ],
            "byPriority": [
                {"priority": priority, **group.as_json(result)}
                for priority, group in groups.by_priority.items()
            ],
            "byNamespace": [
                {"namespace": namespace, **group.as_json(result)}
                for namespace, group in groups.by_namespace.items()
            ],
        }
        return {"summary": summary, "jobs": list(map(_job_json, result.jobs))}


def _job_json(outcome: StartedJob | UnstartedJob) -> Json:
    job = outcome.job
    given = {
        "name": job.name,
        "namespace": job.namespace,
        "priority": job.priority,
        "requests": {name: from_milli(job.requests[name]) for name in sorted(job.requests)},
        "submitSeconds": job.submit_seconds,
    }
    if isinstance(outcome, UnstartedJob):
        never = dict.fromkeys(("cluster", "startSeconds", "waitSeconds", "endSeconds"))
        return given | never | {"reason": outcome.reason}
    return given | {
        "cluster": outcome.cluster,
        "startSeconds": round(outcome.start_seconds, 6),
        "waitSeconds": round(outcome.wait_seconds, 6),
        "endSeconds": round(outcome.end_seconds, 6),
        "reason": "",
    }


class TraceSimulation:
    """Reads and checks all input at once, so that no mistake is found after a long replay."""

    def __init__(
        self,
        *,
        trace_file: Path,
        fleet_file: Path,
        options: Options,
        compared: Options | None = None,
        namespace: str | None = None,
        profile: str | None = None,
        note: Callable[[str], None],
    ) -> None:
        """The arguments are as for `Simulation`."""
        namespace = namespace or "default"
        self._profile = profile
        self._note = note
        self._grow_only = options.configuration.mode == "Nominate"
        self._fleet = DescribedFleet(fleet_file, namespace)
        self._jobs = read_trace(trace_file, namespace, self._fleet.quota, note)
        self._profiles = load_profiles([options, *filter(None, [compared])], profile, note)
        _note_likely_mistakes(self._jobs, self._fleet.quota, note)

    @property
    def total(self) -> int:
        """The jobs of all replays."""
        return len(self._jobs) * len(self._profiles)

    def run(self, on_progress: Callable[[int], None] = lambda _: None) -> TraceReport:
        """`on_progress` is told how many of `total` have started, or never will."""
        results = [
            self._replay(handles, number * len(self._jobs), on_progress)
            for number, handles in enumerate(self._profiles)
        ]
        for result in results:
            for note in result.notes:
                self._note(note)
        return TraceReport(Breakdown.of(self._jobs, self._fleet.quota), *results)

    def _replay(
        self, handles: Sequence[Handle], done: int, on_progress: Callable[[int], None]
    ) -> ReplayResult:
        return replay(
            self._jobs,
            self._fleet,
            handles,
            profile=self._profile,
            grow_only=self._grow_only,
            on_progress=lambda started: on_progress(done + started),
        )


def _note_likely_mistakes(
    jobs: Sequence[TraceJob], quota: Mapping[str, int], note: Callable[[str], None]
) -> None:
    for resource in sorted({name for job in jobs for name in job.requests if not quota.get(name)}):
        nearest = nearest_word(resource, filter(quota.get, quota))
        advice = f"did you mean {nearest}?" if nearest else "add some, or remove the column"
        note(f"no worker has quota for {resource}; {advice}")
    memory = max(job.requests.get("memory", 0) for job in jobs)
    if 0 < memory < to_milli("1Mi") and quota.get("memory", 0) >= to_milli("1Gi"):
        note(f"no job asks for more than {readable(memory)} bytes of memory; is Mi or Gi missing?")
    if overlong := sum(job.held_seconds < job.run_seconds for job in jobs):
        note(f"jobs that are ended early, as runSeconds is above limitSeconds: {overlong}")
