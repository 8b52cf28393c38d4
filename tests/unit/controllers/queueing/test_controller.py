from asyncio import sleep
from unittest.mock import AsyncMock, MagicMock

import pytest

from dispatcher.controllers.queueing import QueueingController
from dispatcher.fleet.routes import QueueKind, QueueTarget
from dispatcher.kube.cache import Cache
from dispatcher.kube.errors import AlreadyExists
from tests.unit.controllers.queueing.kind import BAKE, Bake, workload_of
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.kube.objects import running

pytestmark = pytest.mark.looptime


async def test_a_job_gets_a_workload_although_no_event_shows_that_the_last_one_went():
    observer, jobs, workloads, refusals = MagicMock(), Cache(), Cache(), []
    observer.routes.target_of.return_value = QueueTarget(QueueKind.OURS)
    manager = observer.manager
    manager.jobs[Bake.resource].cache, manager.workloads.cache = jobs, workloads
    manager.client.create = AsyncMock(side_effect=[AlreadyExists(409, "taken"), workload_of(BAKE)])
    observer.workloads_of = lambda job: list(workloads)
    jobs.record(o.with_metadata(BAKE, resourceVersion="1"))
    controller = QueueingController(Bake(), observer)
    controller.refused.connect(lambda job, why: refusals.append(why))

    async with running(controller.run()):
        await sleep(5)

    assert (list(workloads), refusals) == ([o.WORKLOAD], [])
