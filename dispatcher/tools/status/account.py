"""Reads placement's account back from a check's message, as `placement.scheduling` words it.

The message is prose, and may be clipped or another controller's. What cannot be read is left out.
"""

import re
from dataclasses import dataclass, field

from dispatcher.kueue.messages import ADMITTED_ON
from dispatcher.placement.queue.diagnosis import MAX_LENGTH

_LEAD = re.compile(
    r"(?:^|\. )(Waiting:|Nominated|No eligible cluster:|Ignored:|Scores:|Ruled out:) "
)
_NOMINEE = re.compile(r"([\w.-]+) \((.*?)\)(?:, (?=[\w.-]+ \()|(?: and \d+ more)?$)")
_SCORE = re.compile(r"([\w.-]+) (\d{1,18}) \(([^;()]*)(?:; (.*?))?\)(?:, |$)")
_PLUGIN_SCORE = re.compile(r"([^,]+) (\d{1,18})(?:, |$)")
_REFUSAL = re.compile(r"(.*?) \((\d{1,9}) clusters?(?:: ([^()]*?)(?: and \d+ more)?)?\)(?:; |$)")


@dataclass(frozen=True, slots=True)
class Score:
    worker: str
    total: int
    plugins: dict[str, int]
    """What each added to the total."""
    note: str
    """Why the worker had no room, if it had none."""


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: str
    count: int
    workers: list[str]
    """The first few."""


@dataclass(frozen=True, slots=True)
class Account:
    waiting: str = ""
    """What a plugin makes the job wait for, or how one failed."""
    nominees: dict[str, str] = field(default_factory=dict)
    """The likeliest few, with what each says."""
    has_no_candidate: bool = False
    ignored: str = ""
    scores: list[Score] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)

    @classmethod
    def parse(cls, message: str) -> "Account | None":
        """None if the message is no account."""
        if message.startswith(ADMITTED_ON):  # earlier releases kept the account in a Ready check
            message = message.partition('". ')[2]
        text = message[:MAX_LENGTH]
        before, *parts = _LEAD.split(text.removesuffix("."))
        if before or not parts:
            return None
        sentences = dict(zip(parts[::2], parts[1::2], strict=True))
        stuck = sentences.get("No eligible cluster:", "")
        return cls(
            waiting=sentences.get("Waiting:", ""),
            nominees=dict(_NOMINEE.findall(sentences.get("Nominated", ""))),
            has_no_candidate=bool(stuck),
            ignored=sentences.get("Ignored:", ""),
            scores=[_score(*each) for each in _SCORE.findall(sentences.get("Scores:", ""))],
            refusals=_refusals(stuck or sentences.get("Ruled out:", "")),
        )


def _score(worker: str, total: str, parts: str, note: str) -> Score:
    plugins = {plugin: int(score) for plugin, score in _PLUGIN_SCORE.findall(parts)}
    return Score(worker, int(total), plugins, note)


def _refusals(text: str) -> list[Refusal]:
    refusals, position = [], 0
    while match := _REFUSAL.match(text, position):
        refusals.append(Refusal(match[1], int(match[2]), match[3].split(", ") if match[3] else []))
        position = match.end()
    return refusals
