"""Does an adapter fit its kind's CRD? The start, `doctor` and `adapters check` all ask here.

A fault makes jobs of the kind fail, hang or run where they should not. A warning is about a part of
the adapter that has no effect.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.crd_checks import hold, paths, statuses
from dispatcher.kube.crd import CrdVersion, UnservedVersion
from dispatcher.telemetry.findings import Finding, FindingStatus, fault, listed


def check_crd(
    adapter: JobAdapter, crd: CrdVersion | UnservedVersion, *, on_worker: bool = False
) -> list[Finding]:
    """Needs no job. On a worker, nothing is held and the dispatcher writes no status."""
    if isinstance(crd, UnservedVersion):
        return named("kind", [_unserved(adapter, crd)])
    findings = named("kind", _kind(adapter, crd, on_worker=on_worker))
    if not on_worker:
        findings += named("hold", hold.check(adapter, crd.schema))
    findings += named("paths", paths.check(adapter, crd.schema, on_worker=on_worker))
    if not on_worker:
        findings += named("status-schema", statuses.check(adapter, crd.schema))
    return findings


def named(check: str, findings: Iterable[Finding]) -> list[Finding]:
    return [replace(each, check=check) for each in dict.fromkeys(findings)]


def _unserved(adapter: JobAdapter, crd: UnservedVersion) -> Finding:
    others = f"Write the adapter for {listed(crd.served)}, or install" if crd.served else "Install"
    return fault(
        f"the CRD does not serve version {adapter.resource.version}", f"{others} a CRD that does"
    )


def _kind(adapter: JobAdapter, crd: CrdVersion, *, on_worker: bool) -> Iterator[Finding]:
    if adapter.resource.plural not in ("", crd.resource.plural):
        yield fault(
            f"the plural is not {adapter.resource.plural}",
            f"Make it {crd.resource.plural} in the adapter",
        )
    if not crd.is_namespaced:
        yield fault(
            "the kind is cluster-scoped, and a job must be in the namespace of its queue",
            "Make the CRD's scope Namespaced",
        )
    if crd.has_status_subresource or on_worker or not adapter.reports_status:
        return
    if isinstance(adapter, PodSetsAdapter):
        message = "it has no status subresource, so the status is written to the job itself"
        yield Finding(FindingStatus.OK, message)
    else:
        yield fault(
            "it has no status subresource, so no status can come back",
            "Add one to the CRD, or let the dispatcher queue the kind, as docs/adapters.md says",
        )
