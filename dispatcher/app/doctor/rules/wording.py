"""What the rules for the manager and for workers say alike."""

from collections.abc import Iterable

from dispatcher.app.doctor.facts import Permission
from dispatcher.app.doctor.findings import Finding, fault, listed
from dispatcher.kube.resources import Resource
from dispatcher.kueue import api


def spelled(permissions: Iterable[Permission]) -> str:
    """Such as "get, list jobs.batch and pods; patch jobs.batch/status"."""
    verbs: dict[tuple[str, str], list[str]] = {}
    for each in permissions:
        resource, slash, subresource = each.resource.partition("/")
        what = ".".join(filter(None, (resource, each.group))) + slash + subresource
        verbs.setdefault((what, each.namespace), []).append(each.verb)
    alike: dict[tuple[str, str], list[str]] = {}
    for (what, namespace), them in verbs.items():
        where = f" in namespace {namespace}" if namespace else ""
        alike.setdefault((", ".join(them), where), []).append(what)
    return "; ".join(f"{do} {' and '.join(what)}{where}" for (do, where), what in alike.items())


def without_kueue(missing: Iterable[Resource]) -> Finding:
    return fault(
        f"it does not serve {listed(each.plural for each in missing)} of {api.GROUP}/{api.VERSION}",
        "Install Kueue v0.19 or later there",
    )
