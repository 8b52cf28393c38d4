"""A worker's controllers see a new namespace and its LocalQueue a moment after we do."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock

import pytest

from dispatcher.controllers.workload.decision.plan import Create
from dispatcher.controllers.workload.placement_request import request_from
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.controllers.workload.worker_executor import WorkerExecutor, WorkerRefused
from dispatcher.kube.errors import Forbidden, KubeError
from dispatcher.kube.resources import PODS, ObjectKey
from dispatcher.kueue.api import LOCAL_QUEUES
from dispatcher.placement import MirrorState
from dispatcher_adapters import Pod
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

QUEUE = ObjectKey("team", "queue")
NO_QUEUE = "LocalQueue queue doesn't exist"


def misconfigured(message, *, there=(), sources=()):
    """What placement is told of such a mirror."""
    mirror = o.with_condition(s.mirror_on("a"), "QuotaReserved", False, "Misconfigured", message)
    observer, queues = MagicMock(), SimpleNamespace(healthy=True, cache=there)
    observer.fleet.workers = {"a": SimpleNamespace(capacity={LOCAL_QUEUES: queues})}
    observer.manager.queue_sources = sources
    observed = s.seen(s.NOMINATED, s.on("a", mirror))
    return request_from(observer, observed, RetryState(), False).nominations["a"]


def test_a_local_queue_that_kueue_has_yet_to_see_is_no_refusal():
    assert misconfigured(NO_QUEUE, there=[QUEUE]).state is MirrorState.PENDING
    assert misconfigured(NO_QUEUE, sources=[QUEUE]).state is MirrorState.PENDING
    assert misconfigured(NO_QUEUE).could_ever_fit is False
    assert misconfigured("resources validation failed", there=[QUEUE]).could_ever_fit is False


def test_nor_is_a_namespace_a_lasting_one():
    message = 'workload namespace "team" does not exist: Namespace "team" not found'

    assert misconfigured(message).could_ever_fit is None


async def test_a_pod_is_tried_again_until_the_default_account_is_overdue():
    refusal = 'pods "train" is forbidden: error looking up service account team/default: '
    error = Forbidden(403, refusal + 'serviceaccount "default" not found')
    worker, dependencies = MagicMock(), MagicMock()
    worker.requesting = lambda: nullcontext(SimpleNamespace(create=AsyncMock(side_effect=error)))
    dependencies.sent_ahead = lambda *_: nullcontext()
    fleet, observed = MagicMock(workers={"a": worker}), s.seen(s.CLAIMED, adapter=Pod())
    shared = fleet, MagicMock(), dependencies, MagicMock()
    executor = WorkerExecutor(*shared, observed, RetryState(), "a")
    create = Create("a", PODS, s.copy_on("a"))

    for _ in range(5):
        with pytest.raises(KubeError) as raised:
            await executor.perform(create)
        assert type(raised.value) is KubeError, "a Forbidden would be reported as a fault"
    with pytest.raises(WorkerRefused, match="service account"):
        await executor.perform(create)
