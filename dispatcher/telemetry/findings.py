"""What a check found, with its remedy. `doctor`, `adapters check` and the log show these."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.telemetry import text

_MOST_NAMED = 10


class FindingStatus(StrEnum):
    OK = "OK"
    NOT_CHECKED = "NotChecked"
    WARNING = "Warning"
    FAULT = "Fault"


@dataclass(frozen=True, slots=True)
class Finding:
    status: FindingStatus
    message: str = ""
    remedy: str = ""
    check: str = ""
    cluster: str = ""
    """A MultiKueueCluster's name, or empty for the manager."""

    def as_json(self) -> dict[str, str]:
        fields = "cluster", "check", "status", "message", "remedy"
        return {field: str(getattr(self, field)) for field in fields}


def fault(message: str, remedy: str) -> Finding:
    return Finding(FindingStatus.FAULT, message, remedy)


def warning(message: str, remedy: str) -> Finding:
    return Finding(FindingStatus.WARNING, message, remedy)


def listed(things: Iterable[object]) -> str:
    """Sorted, without repeats, and cut short if there are many."""
    return text.listed(sorted(set(map(str, things))), _MOST_NAMED)
