"""The usual life of a Job."""

import pytest

from dispatcher import with_adapters, with_placement, with_retain_finished
from dispatcher.kube.meta import labels_of, true_condition, uid_of
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import (
    check_of,
    check_saying,
    claim_of,
    cluster_becomes,
    completes,
    emptied,
    rejection_of,
    running_on,
    start_running,
)
from tests.support.waiting import eventually


async def test_a_job_runs_on_one_worker_and_completes_on_the_manager(fleet):
    async with dispatching(fleet, with_retain_finished(0)):
        job, site = await start_running(fleet, pods=2)

        workload = await fleet.manager.workload_of(job, "Admitted")
        assert check_of(fleet, workload).message == f'The workload was admitted on "{site.name}"'
        assert claim_of(workload).cluster == site.name
        assert not Workload(workload).nominations
        copy = await site.find(JOBS, job)
        assert "managedBy" not in copy["spec"]
        assert labels_of(copy)[api.ORIGIN] == "multikueue"
        assert Stamp.on(copy) == Stamp(site.name, uid_of(job), uid_of(workload), "0")
        assert await fleet.manager.list(PODS) == []
        await emptied(*(other for other in fleet.workers.values() if other is not site))

        done = await completes(fleet, site, job)

        assert done["status"]["succeeded"] == 2
        finished = await fleet.manager.workload_of(job, "Finished")
        assert true_condition(finished, "Finished")["reason"] == "Succeeded"
        await emptied(site)


async def test_a_failure_on_the_worker_reaches_the_manager(fleet):
    async with dispatching(fleet, with_retain_finished(0)):
        job = await fleet.submit(seconds=0, exit_code=1)

        failed = await fleet.manager.wait_for(JOBS, job, "Failed")

        assert failed["status"]["failed"] == 1
        finished = await fleet.manager.workload_of(job, "Finished")
        assert true_condition(finished, "Finished")["reason"] == "Failed"
        await emptied(*fleet.workers.values())


@pytest.mark.parametrize("size", [2, 5])
async def test_a_start_costs_two_worker_requests_and_three_workload_writes(make_fleet, size):
    fleet = await make_fleet(*(Worker(f"worker{n + 1}") for n in range(size)))
    async with dispatching(fleet, with_adapters(BatchJob()), with_placement(spill_after="5m")):
        for worker in fleet.workers.values():
            await cluster_becomes(fleet, worker, "Active")
            await eventually(lambda link=worker.link: link.open_watches, lambda count: count == 8)
        for site in fleet.sites:
            site.link.requests.clear()

        await start_running(fleet)

        def made_to(site):
            # A write refused because Kueue wrote first is repeated, and changes nothing.
            return [r for r in site.link.requests if not r.is_watch and r.status != 409]

        on_workers = [
            r for site in fleet.workers.values() for r in site.link.requests if not r.is_watch
        ]
        assert [(r.method, r.path.rsplit("/", 1)[1]) for r in on_workers] == [
            ("POST", "workloads"),
            ("POST", "jobs"),
        ]
        to_workload = [r for r in made_to(fleet.manager) if "/workloads/" in r.path]
        assert [(r.method, r.query.get("fieldManager")) for r in to_workload] == [
            ("PATCH", "kueue-admission"),
            ("PATCH", "multicluster-dispatcher"),
            ("PATCH", "kueue-admission"),
        ]


async def test_deleting_a_running_job_removes_its_copy_and_its_pods(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)

        await fleet.manager.client.delete(JOBS, job)

        await emptied(site)


async def test_a_job_whose_workload_is_deleted_is_dispatched_again(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        first, copy = await fleet.manager.workload_of(job), await site.find(JOBS, job)

        await fleet.manager.client.delete(api.WORKLOADS, first)

        await fleet.manager.workload_of(job, lambda found: uid_of(found) != uid_of(first))
        site = await running_on(fleet, job)
        assert uid_of(await site.find(JOBS, job)) != uid_of(copy)
        await completes(fleet, site, job)


async def test_a_job_without_managed_by_is_rejected_with_the_remedy(fleet):
    async with dispatching(fleet):
        job = await fleet.submit(managed_by=None)

        await fleet.manager.workload_of(job, lambda found: not Workload(found).is_active)

        assert "spec.managedBy: kueue.x-k8s.io/multikueue" in await rejection_of(fleet)
        assert not any(r.is_write for site in fleet.workers.values() for r in site.link.requests)
        assert await fleet.manager.list(PODS) == []


async def test_no_mirror_is_made_before_other_checks_pass(make_fleet):
    fleet = await make_fleet(Worker("worker1"), extra_checks=1)
    [site], [other_check] = fleet.workers.values(), fleet.extra_checks
    async with dispatching(fleet):
        held = await fleet.submit(seconds=FOREVER)
        workload = await fleet.manager.workload_of(held, "QuotaReserved")
        later = await fleet.submit(seconds=FOREVER)
        await fleet.manager.set_check(
            await fleet.manager.workload_of(later, "QuotaReserved"), other_check, "Ready"
        )
        await running_on(fleet, later)

        assert await site.find(api.WORKLOADS, workload) is None

        await fleet.manager.set_check(workload, other_check, "Ready")
        await running_on(fleet, held)


async def test_a_change_of_priority_reaches_the_mirror_without_recreating_it(fleet):
    low, high = await fleet.priority(10), await fleet.priority(20)
    async with dispatching(fleet):
        job, site = await start_running(fleet, labels=low)
        mirror = await site.workload_of(job)
        reference = {**mirror["spec"]["priorityClassRef"], "name": next(iter(high.values()))}

        await fleet.manager.client.patch(JOBS, ObjectKey.of(job), {"metadata": {"labels": high}})
        patch = {"spec": {"priority": 20, "priorityClassRef": reference}}
        await fleet.manager.client.patch(api.WORKLOADS, ObjectKey.of(mirror), patch)

        changed = await site.wait_for(
            api.WORKLOADS, mirror, lambda found: found["spec"]["priority"] == 20
        )
        assert uid_of(changed) == uid_of(mirror)
        assert changed["spec"]["priorityClassRef"] == reference


async def test_an_adapter_can_forward_edits_to_the_running_copy(fleet):
    class ForwardsDeadline(BatchJob):
        def edits_to_forward(self, job, copy):
            wanted = job["spec"].get("activeDeadlineSeconds")
            is_behind = wanted != copy["spec"].get("activeDeadlineSeconds")
            return {"spec": {"activeDeadlineSeconds": wanted}} if is_behind else None

    async with dispatching(fleet, with_adapters(ForwardsDeadline())):
        job, site = await start_running(fleet)

        await fleet.manager.client.patch(
            JOBS, ObjectKey.of(job), {"spec": {"activeDeadlineSeconds": 900}}
        )

        await site.wait_for(
            JOBS, job, lambda copy: copy["spec"].get("activeDeadlineSeconds") == 900
        )


async def test_a_waiting_job_says_why_and_starts_when_there_is_room(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="2"))
    async with dispatching(fleet):
        first, site = await start_running(fleet, cpu="2")
        second = await fleet.submit(cpu="2", seconds=FOREVER)
        await check_saying(fleet, second, site.name, "cpu")

        await completes(fleet, site, first)

        assert await running_on(fleet, second) is site


async def test_all_at_once_leaves_a_mirror_on_the_winner_alone(make_fleet):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), Worker("worker3"))
    async with dispatching(fleet, with_placement(strategy="AllAtOnce")):
        _, winner = await start_running(fleet)

        losers = [site for site in fleet.workers.values() if site is not winner]
        await eventually(
            lambda: all(any(r.method == "POST" for r in s.link.requests) for s in losers)
        )
        await emptied(*losers)
        assert not any(
            r.path.endswith("/jobs") and r.is_write for s in losers for r in s.link.requests
        )
