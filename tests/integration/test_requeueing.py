"""An edit on the manager queues only the waiting Workloads that it concerns."""

import pytest

from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.kube.cache import Cache
from dispatcher.kube.resources import NAMESPACES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import admission_check
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.outcomes import change_cluster, check_saying
from tests.support.waiting import eventually


@pytest.fixture
def queued_by(monkeypatch):
    """For the name of each object that a watch reports, the Workloads that it had queued."""
    by_name, queued = {}, []
    observe, enqueue = Cache.observe, WorkloadController.enqueue

    def observing(cache, obj, **options):
        queued.clear()
        observe(cache, obj, **options)
        by_name.setdefault(ObjectKey.of(obj).name, []).extend(queued)

    def enqueueing(controller, key):
        queued.append(key)
        enqueue(controller, key)

    monkeypatch.setattr(Cache, "observe", observing)
    monkeypatch.setattr(WorkloadController, "enqueue", enqueueing)
    return by_name


async def test_a_waiting_job_is_queued_again_by_its_own_namespace_and_route_alone(fleet, queued_by):
    first, second = fleet.workers.values()

    async def open_to(site, selector):
        annotations = {names.NAMESPACE_SELECTOR: selector}
        await change_cluster(fleet, site, metadata={"annotations": annotations})

    async def label(namespace, **labels):
        patch = {"metadata": {"labels": labels}}
        await fleet.manager.client.patch(NAMESPACES, ObjectKey("", namespace), patch)

    for site in first, second:
        await open_to(site, "tier=gold")
    async with dispatching(fleet):
        job = await fleet.submit()
        await check_saying(fleet, job, "not open to this namespace")

        others = [f"{fleet.name}-{each}" for each in ("namespace", "flavor", "check", "config")]
        await fleet.manager.apply(
            new(NAMESPACES, others[0]),
            new(api.RESOURCE_FLAVORS, others[1]),
            admission_check(others[2], "tests.example/check"),
            new(api.MULTIKUEUE_CONFIGS, others[3], spec={"clusters": [first.name]}),
        )
        await eventually(lambda: queued_by.keys() >= set(others))
        assert [queued_by[name] for name in others] == [[]] * 4

        await label(fleet.namespace, tier="gold")
        await fleet.worker_of(job)

        await label(fleet.namespace, tier="tin")
        later = await fleet.submit()
        await check_saying(fleet, later, "not open to this namespace")
        await open_to(second, "tier=tin")
        assert await fleet.worker_of(later) is second
