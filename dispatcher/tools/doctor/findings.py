"""What the doctor reports, and the findings that the manager and the workers have in common."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dispatcher.app.permissions import Permission, Permissions, spelled
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api
from dispatcher.telemetry.findings import Finding, FindingStatus, fault, listed, warning


@dataclass(frozen=True, slots=True)
class DoctorReport:
    settings: str
    """The source of the settings that the fleet was checked against."""
    findings: Sequence[Finding]

    @property
    def has_faults(self) -> bool:
        return any(each.status is FindingStatus.FAULT for each in self.findings)

    def as_json(self) -> Json:
        return {"settings": self.settings, "findings": [each.as_json() for each in self.findings]}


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
