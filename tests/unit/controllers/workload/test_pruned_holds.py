"""A rejection follows the CRD as it changes, and a flood of them shares one read."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import anyio
import pytest

from dispatcher.controllers.workload.decision.plan import SetCheck
from dispatcher.controllers.workload.pruned_holds import PrunedHolds
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kueue.workload import CheckState
from dispatcher_adapters import BatchJob, JobSet
from tests.support.bakes import TEXT
from tests.unit.jobs.test_crd_checks import version

pytestmark = pytest.mark.looptime

UNHELD = SetCheck(CheckState.REJECTED, "Set spec.managedBy", is_unheld=True)


def holds_reading(read):
    holds = PrunedHolds(SimpleNamespace(discovery=SimpleNamespace(crd_version=read)))

    async def message(adapter, step=UNHELD):
        observed = SimpleNamespace(job=SimpleNamespace(adapter=adapter))
        [explained] = await holds.explained(observed, (step,))
        return explained.message

    return message


async def test_the_field_is_named_only_once_the_crd_has_it():
    read = AsyncMock(side_effect=[version(), Unreachable("down"), version(spec__managedBy=TEXT)])
    message = holds_reading(read)

    [before] = set(await all_of(message(JobSet()) for _ in range(50)))
    await anyio.sleep(11)
    unread = await message(JobSet())
    await anyio.sleep(11)

    assert "its CRD lacks the field" in before
    assert unread == before
    assert await message(JobSet()) == UNHELD.message


async def test_a_schema_that_never_comes_does_not_keep_a_job_from_being_rejected():
    assert await holds_reading(lambda _: anyio.sleep_forever())(JobSet()) == UNHELD.message


async def test_other_rejections_and_kubernetes_own_kinds_cost_no_read():
    read = AsyncMock()
    message = holds_reading(read)

    assert await message(BatchJob()) == UNHELD.message
    assert await message(JobSet(), SetCheck(CheckState.REJECTED, "Other")) == "Other"
    read.assert_not_called()
