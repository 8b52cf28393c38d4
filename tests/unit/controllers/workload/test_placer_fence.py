"""What the placer does about a fence that the scheduler has yet to hear of."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from dispatcher.controllers.workload.decision.plan import Plan
from dispatcher.controllers.workload.retries import RetryState
from tests.support.fences import FencedFleet
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.test_placer_event_loop import Slow, placer_with


async def test_a_job_stays_in_the_queue_while_its_fence_is_unknown():
    placer, observed = placer_with(Slow()), s.seen(s.RESERVED)
    placer.track(observed, Plan(awaits_placement=True), RetryState())

    placer.track(replace(observed, fence_unknown="no answer"), Plan(), RetryState())
    assert observed.key in placer.waiting

    placer.track(replace(observed, fence_problem="it is empty"), Plan(), RetryState())
    assert observed.key not in placer.waiting


@pytest.mark.parametrize(("cluster", "calls"), [("oslo", 1), ("ohio", 0)])
async def test_no_pod_template_is_sent_to_an_estimator_outside(cluster, calls):
    placer = placer_with(Slow())
    placer._observer.manager.fences = FencedFleet("region=eu", oslo="eu", ohio="us").fences
    placer._estimators, placer._scheduler = AsyncMock(), Mock()

    await placer._fetch_estimate(SimpleNamespace(cluster=cluster, namespace="team", pod_sets=()))

    assert placer._estimators.sets.await_count == calls
