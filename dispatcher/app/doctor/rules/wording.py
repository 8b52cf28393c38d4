"""What the rules for the manager and for workers say alike."""

from collections.abc import Iterable, Mapping, Sequence

from dispatcher.app.doctor.facts import Permission
from dispatcher.app.doctor.findings import Finding, fault, listed, warning
from dispatcher.app.doctor.questions import permissions_in
from dispatcher.app.permissions import OptionalRight
from dispatcher.kube.resources import Resource
from dispatcher.kueue import api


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
