"""The loop around the decision, with the real scheduler and no cluster."""

from asyncio import sleep
from types import SimpleNamespace

import pytest

from dispatcher.controllers.profiles import Profiles
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher_adapters import BatchJob
from tests.unit.decision import objects as o
from tests.unit.decision import situations as s
from tests.unit.kube.objects import running
from tests.unit.placement.objects import handles

pytestmark = pytest.mark.looptime


class Faulty(BatchJob):
    def copy_of(self, job):
        raise KeyError("template")


async def test_a_job_whose_adapter_fails_leaves_placement_until_that_is_mended():
    def see(workload, adapter):
        situation = s.seen(workload, adapter=adapter, quiet_until=s.NOW + 1)
        observer.observe = lambda *_: situation

    observer = SimpleNamespace(
        routes=SimpleNamespace(of=lambda _: None), claim_templates_in=lambda _: []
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
    scheduler, is_placed = controller._placer._scheduler, []
    async with running(controller.queues[""].run()):
        for stage in (s.RESERVED, Faulty()), (s.NOMINATED, Faulty()), (s.RESERVED, BatchJob()):
            see(*stage)
            controller.enqueue(o.WORKLOAD)
            await sleep(1)
            scheduler.next_decision(s.NOW)
            is_placed.append(scheduler.decision_for(o.WORKLOAD) is not None)

    assert is_placed == [True, False, True]
