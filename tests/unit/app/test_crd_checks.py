"""When a dispatcher reads a kind's CRD, and what it logs."""

from types import SimpleNamespace

import anyio
import pytest
from structlog.testing import capture_logs

from dispatcher.app.crd_checks import log_crd_findings
from dispatcher.kube.crd import UnservedVersion
from dispatcher.kube.errors import NotFound, NotServed, Unreachable
from dispatcher_adapters import BatchJob, JobSet
from tests.unit.jobs.test_crd_checks import declared, version

pytestmark = pytest.mark.looptime


async def logged(adapters, *answers):
    """Each answer must be asked for, and no more."""
    left = list(answers)

    async def crd_version(_):
        if isinstance(answer := left.pop(0), Exception):
            raise answer
        return answer

    discovery = SimpleNamespace(crd_version=crd_version, wait_until_served=lambda _: anyio.sleep(8))
    with capture_logs() as logs:
        await log_crd_findings(SimpleNamespace(discovery=discovery), adapters)
    assert left == []
    return [(each["log_level"], each.get("cause") or each["event"]) for each in logs]


async def test_a_built_in_kind_costs_no_request():
    assert await logged([BatchJob(), JobSet()]) == []


async def test_a_crd_is_checked_once_it_arrives_and_its_schema_is_published():
    adapter = declared(drop=["spec.heat"])
    answers = NotServed(404, "absent"), UnservedVersion(("v2",)), NotFound(404, "soon"), version()

    assert await logged([adapter], *answers) == [
        ("error", "the CRD does not serve version v1"),
        ("warning", "drop names spec.heat, which the CRD lacks"),
    ]


async def test_neither_an_unreadable_schema_nor_a_broken_adapter_ends_the_dispatcher():
    broken = declared()
    broken.suspend = "spec.suspend"

    assert await logged([declared()], *[Unreachable("down")] * 8) == [
        ("warning", "Cannot check an adapter's CRD")
    ]
    assert await logged([broken], version()) == [("error", "Cannot check an adapter's CRD")]
