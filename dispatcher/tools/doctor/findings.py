"""What the doctor reports, and the findings that the manager and the workers have in common."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.app.permissions import Permission, Permissions, spelled
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api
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


@dataclass(frozen=True, slots=True)
class DoctorReport:
    settings: str
    """The source of the settings that the fleet was checked against."""
    findings: Sequence[Finding]

    @property
    def has_faults(self) -> bool:
        return any(each.status is FindingStatus.FAULT for each in self.findings)

    def as_json(self) -> Json:
        fields = "cluster", "check", "status", "message", "remedy"
        findings = [
            {field: str(getattr(each, field)) for field in fields} for each in self.findings
        ]
        return {"settings": self.settings, "findings": findings}


def fault(message: str, remedy: str) -> Finding:
    return Finding(FindingStatus.FAULT, message, remedy)


def warning(message: str, remedy: str) -> Finding:
    return Finding(FindingStatus.WARNING, message, remedy)


def listed(things: Iterable[object]) -> str:
    """Sorted, without repeats, and cut short if there are many."""
    return text.listed(sorted(set(map(str, things))), _MOST_NAMED)


def denials(
    denied: Iterable[Permission], needed: Permissions, holder: str, remedy: str
) -> Iterator[Finding]:
    """A fault for the required permissions, and a warning for each optional feature lost."""
    by_feature: dict[str, list[Permission]] = {}
    for each in denied:
        by_feature.setdefault(needed.get(each, ""), []).append(each)
    if required := by_feature.pop("", None):
        yield fault(f"{holder} may not {spelled(required)}", remedy)
    for feature, lacking in by_feature.items():
        yield warning(f"{holder} may not {spelled(lacking)}, which is needed to {feature}", remedy)


def without_kueue(missing: Iterable[Resource]) -> Finding:
    return fault(
        f"it does not serve {listed(each.plural for each in missing)} of {api.GROUP}/{api.VERSION}",
        "Install Kueue v0.19 or later there",
    )
