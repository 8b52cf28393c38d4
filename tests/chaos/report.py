"""What a run found."""

from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.judge import Verdict
from tests.chaos.script import Kind


@dataclass(frozen=True)
class Report:
    jobs: int
    verdict: Verdict
    faults: Counter[Kind]
    leaked: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    mishaps: list[str] = field(default_factory=list)
    """Dispatchers that ended unasked, and whatever cut the run short."""

    @property
    def problems(self):
        """The run has passed if there are none."""
        return [
            *self.mishaps,
            *(f"{job} was lost: {why}" for job, why in self.verdict.lost.items()),
            *(f"{job} ran twice: {how}" for job, how in self.verdict.run_twice.items()),
            *(f"{job} lost its work: {how}" for job, how in self.verdict.thrown_away.items()),
            *(f"leaked: {each}" for each in self.leaked),
            *(f"the watcher may have missed events: {each}" for each in self.gaps),
            *(f"this fault never happened: {kind}" for kind in Kind if not self.faults[kind]),
        ]

    def table(self):
        results = {
            "jobs": self.jobs,
            "redispatched": len(self.verdict.redispatched),
            "lost": len(self.verdict.lost),
            "run twice": len(self.verdict.run_twice),
            "run twice after a long partition": len(self.verdict.excused),
            "work thrown away": len(self.verdict.thrown_away),
            "objects leaked": len(self.leaked),
            "gaps in the watcher's record": len(self.gaps),
        }
        sections = {"Faults": {kind: self.faults[kind] for kind in Kind}, "Results": results}
        return "\n".join(
            "\n".join([title, *(f"  {name:<40}{count:>6}" for name, count in rows.items())])
            for title, rows in sections.items()
        )
