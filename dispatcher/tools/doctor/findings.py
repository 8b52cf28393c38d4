"""What the doctor has to say."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from dispatcher.app.permissions import OptionalRight
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api
from dispatcher.tools.doctor.facts import Permission
from dispatcher.tools.doctor.reader import permissions_in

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
    """Where the settings came from that the fleet was judged by."""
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
    names = sorted(set(map(str, things)))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


# MERGED: What the rules for the manager and for workers say alike.


def spelled(permissions: Iterable[Permission]) -> str:
    """Such as "get, list jobs.batch and pods; patch jobs.batch/status"."""
    verbs: dict[tuple[str, str], list[str]] = {}
    for each in permissions:
        resource, slash, subresource = each.resource.partition("/")
        what = ".".join(filter(None, (resource, each.group))) + slash + subresource
        what += f" {each.name}" if each.name else ""
        verbs.setdefault((what, each.namespace), []).append(each.verb)
    alike: dict[tuple[str, str], list[str]] = {}
    for (what, namespace), them in verbs.items():
        where = f" in namespace {namespace}" if namespace else ""
        alike.setdefault((", ".join(them), where), []).append(what)
    return "; ".join(f"{do} {' and '.join(what)}{where}" for (do, where), what in alike.items())


def features_of(rights: Iterable[OptionalRight], namespace: str = "") -> dict[Permission, str]:
    return {
        each: right.feature for right in rights for each in permissions_in([right.rule], namespace)
    }


def optional_apart(
    denied: Sequence[Permission], features: Mapping[Permission, str], holder: str, remedy: str
) -> tuple[list[Permission], list[Finding]]:
    """The permissions that are not for one feature alone, and a warning for each feature lost."""
    by_feature: dict[str, list[Permission]] = {}
    for each in denied:
        by_feature.setdefault(features.get(each, ""), []).append(each)
    return by_feature.pop("", []), [
        warning(f"{holder} may not {spelled(lacking)}, which is needed to {feature}", remedy)
        for feature, lacking in by_feature.items()
    ]


def without_kueue(missing: Iterable[Resource]) -> Finding:
    return fault(
        f"it does not serve {listed(each.plural for each in missing)} of {api.GROUP}/{api.VERSION}",
        "Install Kueue v0.19 or later there",
    )
