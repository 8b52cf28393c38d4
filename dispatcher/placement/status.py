"""What a plugin answers, with kube-scheduler's codes."""

from dataclasses import dataclass
from enum import IntEnum

MAX_SCORE = 100


class Code(IntEnum):
    SUCCESS = 0
    ERROR = 1
    """The plugin could not do its work. Its `failurePolicy` says what follows."""
    UNSCHEDULABLE = 2
    """Not now. The job is tried again with back-off."""
    UNSCHEDULABLE_AND_UNRESOLVABLE = 3
    """Not until the job, the cluster or its queues are edited."""
    WAIT = 4
    """From `permit`: hold the nomination back."""
    SKIP = 5
    """From `pre_filter` or `pre_score`: leave out this plugin's `filter` or `score`."""


@dataclass(frozen=True, slots=True)
class Status:
    """Wherever a plugin may return one, `None` means success."""

    code: Code = Code.SUCCESS
    reason: str = ""
    timeout: float = 0
    """With `Code.WAIT`: the most seconds to wait."""

    @classmethod
    def error(cls, reason: str) -> "Status":
        return cls(Code.ERROR, reason)

    @classmethod
    def unschedulable(cls, reason: str) -> "Status":
        return cls(Code.UNSCHEDULABLE, reason)

    @classmethod
    def unresolvable(cls, reason: str) -> "Status":
        return cls(Code.UNSCHEDULABLE_AND_UNRESOLVABLE, reason)

    @classmethod
    def wait(cls, reason: str, timeout: float) -> "Status":
        return cls(Code.WAIT, reason, timeout)

    @classmethod
    def skip(cls) -> "Status":
        return cls(Code.SKIP)
