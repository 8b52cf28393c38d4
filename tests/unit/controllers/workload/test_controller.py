"""The loop around the decision, with the real scheduler and no cluster."""

from asyncio import sleep
from types import SimpleNamespace
from unittest.mock import MagicMock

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


async def test_a_job_whose_adapter_fails_leaves_placement_until_that_is_mended():
    observer = SimpleNamespace(
        routes=SimpleNamespace(of=lambda _: None),
        manager=MagicMock(),
        size_of=lambda _: 0,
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
