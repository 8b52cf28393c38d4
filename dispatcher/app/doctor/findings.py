"""What the doctor has to say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.kube.resources import Json

_MOST_NAMED = 10


class Status(StrEnum):
    OK = "OK"
    NOT_CHECKED = "NotChecked"
    WARNING = "Warning"
    FAULT = "Fault"


@dataclass(frozen=True, slots=True)
class Finding:
    status: Status
    message: str = ""
    remedy: str = ""
    check: str = ""
    cluster: str = ""
    """A MultiKueueCluster's name, or empty for the manager."""


@dataclass(frozen=True, slots=True)
class Report:
    settings: str
    """Where the settings came from that the fleet was judged by."""
    findings: Sequence[Finding]

    @property
    def has_faults(self) -> bool:
        return any(each.status is Status.FAULT for each in self.findings)

    def as_json(self) -> Json:
        fields = "cluster", "check", "status", "message", "remedy"
        findings = [
            {field: str(getattr(each, field)) for field in fields} for each in self.findings
        ]
        return {"settings": self.settings, "findings": findings}


def fault(message: str, remedy: str) -> Finding:
    return Finding(Status.FAULT, message, remedy)


def warning(message: str, remedy: str) -> Finding:
    return Finding(Status.WARNING, message, remedy)


def listed(things: Iterable[object]) -> str:
    names = sorted(set(map(str, things)))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
