"""Logs where an adapter does not fit its kind's CRD on the manager.

None of this stops or delays a start. A CRD can arrive or change at any time, and one kind's fault
must not keep the others from being dispatched.
"""

from collections.abc import Iterable
from dataclasses import replace

import anyio
import structlog

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.crd_checks import check_crd
from dispatcher.kube.client import Client
from dispatcher.kube.crd import CrdVersion, UnservedVersion
from dispatcher.kube.errors import KubeError, NotServed
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.telemetry.findings import FindingStatus

log = structlog.get_logger()

BUILT_IN_PACKAGE = "dispatcher_adapters"

_RETRY = Backoff(first=0.5, longest=30)
_MOST_TRIES = 8


def needs_crd_check(adapter: JobAdapter) -> bool:
    """The built-in adapters are tested with their CRDs, whose schemas take megabytes to read."""
    is_built_in = type(adapter).__module__.partition(".")[0] == BUILT_IN_PACKAGE
    return adapter.resource.may_be_custom and not is_built_in


async def log_crd_findings(client: Client, adapters: Iterable[JobAdapter]) -> None:
    """Returns once each kind has been served and checked."""
    async with anyio.create_task_group() as tasks:
        for adapter in filter(needs_crd_check, adapters):
            tasks.start_soon(_check_once_served, client, adapter)


async def _check_once_served(client: Client, adapter: JobAdapter) -> None:
    failures = 0
    while True:
        try:
            crd = await client.discovery.crd_version(adapter.resource)
        except NotServed:
            pass
        except KubeError as error:
            if (failures := failures + 1) == _MOST_TRIES:
                log.warning("Cannot check an adapter's CRD", adapter=adapter.name, error=str(error))
                return
            await anyio.sleep(_RETRY.delay(failures))
            continue
        else:
            _log_findings(adapter, crd)
            if isinstance(crd, CrdVersion):
                return
        await client.discovery.wait_until_served(replace(adapter.resource, plural=""))


def _log_findings(adapter: JobAdapter, crd: CrdVersion | UnservedVersion) -> None:
    try:
        findings = check_crd(adapter, crd)
    except Exception:  # it runs an adapter's own code, and reads its attributes
        log.exception("Cannot check an adapter's CRD", adapter=adapter.name)
        return
    levels = {FindingStatus.FAULT: log.error, FindingStatus.WARNING: log.warning}
    for each in findings:
        if write := levels.get(each.status):
            event = "An adapter does not fit its CRD"
            write(event, adapter=adapter.name, cause=each.message, remedy=each.remedy)
