"""A decision in a few sentences, the most important first. The same cause gives the same text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dispatcher.placement.framework.ranking import Candidate, Ranking
from dispatcher.placement.queue.queued_job import Nominee
from dispatcher.placement.quota import Room
from dispatcher.placement.request import MirrorState
from dispatcher.telemetry.text import printable

MAX_LENGTH = 1500
_MAX_REASON = 400
_SHOWN = 3
_SHOWN_REFUSALS = 5

# The second part changes whenever any other job starts or ends on that worker.
_NOISE = re.compile(r"couldn't assign flavors to pod set \S+: |, \S+ more needed")


@dataclass(slots=True)
class Diagnosis:
    """Keeps only text, so that a waiting job holds nothing for each cluster."""

    _failure: str = ""
    _scores: str = ""
    _refusals: str = ""
    _ignored: str = ""
    held_for: str = ""

    def record(self, ranking: Ranking, *, with_scores: bool) -> None:
        self._failure = _clip(ranking.failure)
        self._refusals = _refusals(ranking)
        self._ignored = "; ".join(
            f"{plugin} failed: {_clip(cause)}" for plugin, cause in ranking.ignored.items()
        )
        if with_scores or not self._scores:
            best = [_scored(each, ranking) for each in ranking.candidates[:_SHOWN]]
            self._scores = ", ".join(best) if ranking.scores else ""

    def render(self, nominees: Mapping[str, Nominee]) -> str:
        likeliest = sorted(nominees.items(), key=lambda item: _unlikeliness(item[1]))
        named = [f"{name} ({_reason(each)})" for name, each in likeliest if not each.held]
        is_stuck = not (nominees or self._failure)
        sentences = {
            "Waiting:": self._failure or self.held_for,
            "Nominated": _some(named),
            "No eligible cluster:": (self._refusals or "none is configured") if is_stuck else "",
            "Ignored:": self._ignored,
            "Scores:": self._scores if nominees else "",
            "Ruled out:": "" if is_stuck else self._refusals,
        }
        text = " ".join(f"{lead} {rest.rstrip('.')}." for lead, rest in sentences.items() if rest)
        return printable(text, MAX_LENGTH)


def _unlikeliness(nominee: Nominee) -> tuple[bool, bool]:
    return not nominee.is_under_way, not nominee.promised


def _reason(nominee: Nominee) -> str:
    mirror = nominee.mirror
    if mirror and mirror.state is MirrorState.HOLDS_QUOTA:
        return "has room"
    if mirror and mirror.state is MirrorState.AWAITS_CHECKS:
        return f"has quota, and waits for {_clip(mirror.message)}"
    if mirror and mirror.state is MirrorState.BLOCKED:
        return "needs preemption, and waits for its turn"
    if mirror and mirror.state is MirrorState.UNBLOCKED:
        return "has its turn to preempt"
    if mirror and mirror.state is MirrorState.REFUSED:
        return _clip(_NOISE.sub("", mirror.message[: 4 * _MAX_REASON])) or "refused"
    if nominee.is_last_resort:
        return f"asked, although it seems to have {nominee.outlook}"
    return nominee.outlook or "not yet checked"


def _scored(candidate: Candidate, ranking: Ranking) -> str:
    parts = [f"{plugin} {score}" for plugin, score in ranking.scores_of(candidate).items()]
    room = "" if candidate.fit.room is Room.FREE else f"; {candidate.fit.reason}"
    return f"{candidate.name} {candidate.total} ({', '.join(parts)}{room})"


def _refusals(ranking: Ranking) -> str:
    by_reason: dict[str, list[str]] = {}
    for cluster, status in ranking.refusals.items():
        by_reason.setdefault(status.reason, []).append(cluster)
    commonest = sorted(by_reason.items(), key=lambda item: (-len(item[1]), item[0]))
    parts = [
        f"{_clip(reason)} ({_clusters(len(names))}: {_some(sorted(names))})"
        for reason, names in commonest[:_SHOWN_REFUSALS]
    ]
    if rest := sum(len(names) for _, names in commonest[_SHOWN_REFUSALS:]):
        parts.append(f"other reasons ({_clusters(rest)})")
    return "; ".join(parts)


def _clusters(count: int) -> str:
    return "1 cluster" if count == 1 else f"{count} clusters"


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _SHOWN
    return ", ".join(items[:_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _clip(text: str) -> str:
    """Plugins, workers and users all have a say in this text."""
    return printable(text, _MAX_REASON)
