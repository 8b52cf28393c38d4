"""The manager's quota follows its workers'."""

from dispatcher import with_quota_automation, with_worker_lost_timeout
from dispatcher.controllers.quota_automation import CONDITION
from dispatcher.kube.meta import condition_of
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_becomes
from tests.support.roles import identity, set_secret
from tests.support.waiting import eventually

CONTROLLER = "tests.example/quota"


async def queue_with(fleet, cpu, *words):
    __tracebackhide__ = True

    def is_so(queue):
        condition = condition_of(queue, CONDITION)
        assert condition
        assert (condition["status"], condition["reason"]) == ("True", "QuotaAutomated")
        assert all(word in condition["message"] for word in words)
        resources = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
        return to_milli(resources[0]["nominalQuota"]) == to_milli(cpu)

    return await eventually(lambda: queue_of(fleet), is_so)


async def queue_of(fleet):
    return await fleet.manager.client.get(api.CLUSTER_QUEUES, ObjectKey("", fleet.queue))


async def set_cpu(site, cpu):
    wanted = manifests.cluster_queue(site.queue, {"cpu": cpu, "memory": "32Gi"})
    await site.set_queue(resourceGroups=wanted["spec"]["resourceGroups"])


async def automate(fleet, metadata=None, **spec):
    patch = {"metadata": metadata or {}, "spec": {"quotaManagement": "Automated", **spec}}
    await fleet.manager.client.patch(api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), patch)


def quota_writes(fleet):
    requests = fleet.manager.link.requests
    return [
        r for r in requests if r.path.endswith(f"/clusterqueues/{fleet.queue}") and r.status == 200
    ]


async def test_the_quota_follows_the_workers_on_our_own_queues_alone(make_fleet):
    selected = Worker("worker2", cpu="2500m", labels={"quota": "counts"})
    fleet = await make_fleet(Worker("worker1", cpu="4"), selected, controller_name=CONTROLLER)
    first, second = fleet.workers.values()
    selector = {"annotations": {names.CLUSTER_SELECTOR: "quota=counts"}}
    await automate(fleet, selector, clusters=[first.name])
    stocks = manifests.cluster_queue(f"{fleet.name}-stock", {"cpu": "7"}, [f"{fleet.name}-stock"])
    check = manifests.admission_check(f"{fleet.name}-stock", api.MULTIKUEUE, config=fleet.name)
    await fleet.manager.apply(check, stocks)

    async with dispatching(fleet, with_quota_automation(), with_worker_lost_timeout("1s")):
        await queue_with(fleet, "6500m")
        await set_cpu(first, "1")
        await queue_with(fleet, "3500m")
        second.link.cut()
        await queue_with(fleet, "1", f"not counted: {second.name}")

        await fleet.manager.set_queue(admissionChecksStrategy=None)
        await eventually(lambda: queue_of(fleet), lambda queue: not condition_of(queue, CONDITION))

    assert len(quota_writes(fleet)) == 3
    assert not [r for r in fleet.manager.link.requests if f"/{fleet.name}-stock" in r.path]


async def test_workers_that_cannot_be_read_lower_no_quota_and_a_config_is_told_if_it_is_off(
    make_fleet,
):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), controller_name=CONTROLLER)
    hidden, silent = fleet.workers.values()
    await automate(fleet)
    await set_secret(fleet, hidden, await identity(hidden, without=["clusterqueues"]))
    silent.link.cut()

    async with dispatching(fleet):
        active = await check_becomes(fleet, "SomeActiveClusters")
        assert "quotaAutomation is off" in active["message"]
    async with dispatching(fleet, with_quota_automation()):
        await queue_with(fleet, "1000", f"cannot be read on: {hidden.name}, {silent.name}")

    assert quota_writes(fleet) == []
