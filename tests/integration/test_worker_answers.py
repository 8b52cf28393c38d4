"""Jobs that a worker's quota misleads about, or that no worker can take."""

import pytest

from dispatcher import with_mode, with_placement
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api, names
from dispatcher.kueue.records import placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, emptied, running_on, start_running
from tests.support.queues import add_provisioning, awaiting_check, edit_queue
from tests.support.roles import restrict_workers

A100, H100 = {"example.com/gpu": "a100"}, {"example.com/gpu": "h100"}


async def set_quota(site, **quota):
    groups = manifests.cluster_queue(site.queue, quota)["spec"]["resourceGroups"]
    await edit_queue(site, resourceGroups=groups)


async def set_flavors(site, **labels_by_name):
    """In this order, each with room for the tests' jobs."""
    [group] = manifests.cluster_queue("", {"cpu": "8", "memory": "8Gi"})["spec"]["resourceGroups"]
    flavors = []
    for name, labels in labels_by_name.items():
        flavor = f"{site.queue}-{name}"
        await site.apply(new(api.RESOURCE_FLAVORS, flavor, spec={"nodeLabels": labels}))
        flavors.append({**group["flavors"][0], "name": flavor})
    await edit_queue(site, resourceGroups=[{**group, "flavors": flavors}])


async def gave_quota_back(fleet, job):
    def is_out(found):
        return Workload(found).eviction and not Workload(found).has_quota

    return Workload(await fleet.manager.workload_of(job, is_out))


def preferring(site):
    return {names.PREFERRED_CLUSTERS: site.name}


@pytest.mark.parametrize("mode", ["Mirror", "Nominate"])
async def test_a_job_goes_to_the_first_worker_whose_own_check_turns_ready(fleet, request, mode):
    if mode == "Nominate":
        request.getfixturevalue("real_kueue")
        await fleet.restart_kueue(multikueue=True, dispatcher_name=f"{names.PREFIX}/dispatcher")
    sold_out, other = fleet.workers.values()
    check = await add_provisioning(fleet)
    async with dispatching(fleet, with_mode(mode), with_placement(spill_after="1s")):
        job = await fleet.submit(seconds=FOREVER, annotations=preferring(sold_out))
        workload = await check_saying(fleet, job, f"waits for admission check {check}")
        await awaiting_check(other, workload)
        await awaiting_check(sold_out, workload)

        await other.set_check(workload, check, "Ready")

        assert await running_on(fleet, job) is other
        await emptied(sold_out)


async def test_a_job_leaves_a_worker_whose_check_answers_retry(fleet):
    sold_out, other = fleet.workers.values()
    check = await add_provisioning(fleet)
    async with dispatching(fleet, with_placement(spill_after="5m")):
        job = await fleet.submit(seconds=FOREVER, annotations=preferring(sold_out))
        workload = await awaiting_check(sold_out, await fleet.manager.workload_of(job))

        await sold_out.set_check(workload, check, "Retry", message="sold out")

        await awaiting_check(other, workload)
        await check_saying(fleet, job, f"{check} answered Retry", "sold out")
        await other.set_check(workload, check, "Ready")
        assert await running_on(fleet, job) is other
        await emptied(sold_out)


async def test_a_worker_whose_quota_only_seems_unfit_is_asked_when_the_others_are_full(
    make_fleet, hold
):
    fleet = await make_fleet(Worker("worker1", cpu="1"), Worker("worker2"))
    small, lenient = fleet.workers.values()
    ignoring = {"quotaCheckStrategy": "IgnoreUndeclared"}
    await hold(fleet.sandbox.configured_kueue(lenient.cluster, resources=ignoring))
    await set_quota(lenient, cpu="8")
    async with dispatching(fleet):
        assert (await start_running(fleet))[1] is small
        assert not [each for each in lenient.link.requests if each.method == "POST"]

        assert (await start_running(fleet))[1] is lenient


async def test_a_job_larger_than_any_worker_gives_its_quota_back_until_one_could_hold_it(
    make_fleet,
):
    workers = Worker("worker1", cpu="4"), Worker("worker2", cpu="4")
    fleet = await make_fleet(*workers, manager_cpu="7")
    first, second = fleet.workers.values()
    async with dispatching(fleet):
        large = await fleet.submit(cpu="5", seconds=FOREVER)
        await fleet.manager.workload_of(large, "QuotaReserved")
        small, site = await start_running(fleet, cpu="3")

        assert (await gave_quota_back(fleet, large)).attempt == 1
        await check_saying(fleet, large, "given its quota back", "too little cpu quota")
        await site.finish_pods(small)
        larger = await fleet.submit(cpu="6", seconds=FOREVER)
        await gave_quota_back(fleet, larger)

        await set_quota(first, cpu="5", memory="1Gi")

        assert await running_on(fleet, large, attempt=1) is first
        await first.finish_pods(large)

    async with dispatching(fleet):
        await fleet.manager.wait_for(JOBS, large, "Complete")
        await set_quota(second, cpu="6", memory="1Gi")

        assert await running_on(fleet, larger, attempt=1) is second
        assert Workload(await fleet.manager.workload_of(larger)).attempt == 1


async def test_a_job_runs_only_on_a_flavor_that_agrees_with_the_managers(fleet):
    wrong, both = fleet.workers.values()
    await set_flavors(fleet.manager, a100=A100 | {"example.com/only-here": "true"})
    await set_flavors(wrong, h100=H100)
    await set_flavors(both, h100=H100, a100=A100)

    async def runs_on_a100():
        job, site = await start_running(fleet, annotations=preferring(wrong))
        [pod] = await site.running_pods(job)
        assert (site, pod["spec"]["nodeSelector"]) == (both, A100)
        return job

    async with dispatching(fleet):
        workload = Workload(await fleet.manager.workload_of(await runs_on_a100()))
        assert "no flavor with example.com/gpu=a100" in placement_of(workload).message

    await restrict_workers(fleet, without=("resourceflavors",))
    async with dispatching(fleet):
        await runs_on_a100()
