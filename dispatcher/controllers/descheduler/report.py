"""What the descheduler has to say about a stuck job."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.controllers.descheduler.stuck import StuckJob


class Verdict(StrEnum):
    MOVED = "Moved a stuck job"
    WOULD_MOVE = "Would move a stuck job"
    STAYS = "A stuck job stays"


@dataclass(frozen=True, slots=True)
class Report:
    stuck: StuckJob
    verdict: Verdict
    detail: str
    """The cluster that has room, or why the job stays."""

    @property
    def gist(self) -> Hashable:
        """What makes it news. The time, the count and the scheduler's words keep changing."""
        return self.stuck.attempt, self.detail if self.verdict is Verdict.STAYS else self.verdict

    @property
    def message(self) -> str:
        """The scheduler's words come last, as they may be long enough to be clipped."""
        stuck = self.stuck
        seconds = round(stuck.situation.unix_time - stuck.since)
        time = f"{seconds // 60} min" if seconds >= 120 else f"{seconds} s"
        pods = "1 Pod has" if stuck.count == 1 else f"{stuck.count} Pods have"
        plight = f'on "{stuck.cluster}", {pods} been unschedulable for {time}'
        sentence = {
            Verdict.MOVED: f'Dispatching again: {plight}, and "{self.detail}" has room',
            Verdict.WOULD_MOVE: f'Would be moved: {plight}, and "{self.detail}" has room',
            Verdict.STAYS: f"Not moved: {plight}, but {self.detail}",
        }[self.verdict]
        return f"{sentence}. The scheduler says: {stuck.cause}" if stuck.cause else sentence
