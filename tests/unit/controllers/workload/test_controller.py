"""The loop around the decision, with the real scheduler and no cluster."""

from asyncio import sleep
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest

from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.placer import Profiles
from dispatcher_adapters import BatchJob
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.kube.objects import running
from tests.unit.placement.objects import handles

pytestmark = pytest.mark.looptime


class Faulty(BatchJob):
    def copy_of(self, job):
        raise KeyError("template")


def observer_and_controller():
    observer = SimpleNamespace(
        routes=SimpleNamespace(of=lambda _: None),
        manager=MagicMock(),
        fleet=None,
        late_creates=None,
        size_of=lambda _: 0,
        concerned_by=lambda _: [o.WORKLOAD],
        first_worker_of=lambda _: "",
    )
    controller = WorkloadController(
        observer,
        Profiles(handles()),
        decide,
        dependencies=None,
        grow_only=False,
        estimators=None,
        moved_from=lambda _: (),
    )
    return observer, controller


async def test_a_job_whose_adapter_fails_leaves_placement_until_that_is_mended():
    observer, controller = observer_and_controller()
    scheduler = controller._placer._scheduler

    async def is_placed(workload, adapter):
        observed = s.seen(workload, adapter=adapter, quiet_until=s.NOW + 1)
        observer.observe = lambda *_: observed
        controller.enqueue(o.WORKLOAD)
        await sleep(1)
        scheduler.next_proposal(s.NOW)
        return scheduler.proposal_for(o.WORKLOAD) is not None

    async with running(controller.queues[""].run()):
        assert await is_placed(s.RESERVED, Faulty())
        assert not await is_placed(s.NOMINATED, Faulty())
        assert await is_placed(s.RESERVED, BatchJob())


@pytest.mark.parametrize(
    ("versions", "reconciles"), [(["2"], 1), ([], 1), (["2", "3"], 2), (["3"], 2), ([None], 2)]
)
async def test_a_queued_job_is_reconciled_again_for_any_change_but_the_write_that_says_so(
    versions, reconciles
):
    """The versions are those that the watch reports during the write. None is a deletion."""
    observer, controller = observer_and_controller()
    queueing = s.queueing()
    stored = s.waiting_with(s.RESERVED, queueing)
    workloads = o.with_metadata(s.RESERVED, resourceVersion="1"), stored, stored
    states = [s.seen(each, proposal=queueing, remotes={}) for each in workloads]
    observer.observe = MagicMock(side_effect=states)
    controller._placer = MagicMock()

    async def write_workload(_apply):
        for version in versions:
            new = version and o.with_metadata(stored, resourceVersion=version)
            controller._on_workload(s.RESERVED, new)
        return o.with_metadata(stored, resourceVersion="2")

    observer.manager.write_workload = AsyncMock(side_effect=write_workload)
    controller.enqueue(o.WORKLOAD)
    async with running(controller.queues[""].run()):
        await sleep(1)

    assert observer.observe.call_count == reconciles
    observer.manager.write_workload.assert_awaited_once()
