"""Evictions on either side, and mirrors and copies that break or vanish."""

from structlog.testing import capture_logs

from dispatcher import with_retain_finished, with_worker_lost_timeout
from dispatcher.controllers.workload.decision import copies
from dispatcher.kube.errors import ApiError
from dispatcher.kube.meta import true_condition, uid_of
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import status
from dispatcher.sandbox.manifests import FOREVER, RUN_SECONDS
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.manifests import denying_job_updates
from tests.support.outcomes import (
    check_saying,
    claim_of,
    completes,
    emptied,
    event_on,
    running_on,
    start_running,
)
from tests.support.waiting import eventually


async def test_an_eviction_on_the_manager_stops_the_copy_and_frees_the_quota(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        workload = await fleet.manager.workload_of(job)

        await fleet.manager.set_active(workload, False)

        await emptied(site)
        await fleet.manager.workload_of(
            job, lambda w: not (Workload(w).has_quota or claim_of(w).stands)
        )
        assert not (await fleet.manager.find(JOBS, job))["status"].get("active")

        await fleet.manager.set_active(workload, True)
        await completes(fleet, await running_on(fleet, job, attempt=1), job)


async def test_a_job_preempted_on_the_manager_makes_way_and_runs_later(make_fleet):
    fleet = await make_fleet(Worker("worker1"), manager_cpu="1")
    urgent_labels = await fleet.priority(100)
    async with dispatching(fleet):
        job, site = await start_running(fleet)

        urgent, _ = await start_running(fleet, labels=urgent_labels)

        await site.wait_until_gone(JOBS, job)
        await completes(fleet, site, urgent)
        await completes(fleet, await running_on(fleet, job, attempt=1), job)


async def test_a_job_preempted_on_its_worker_is_dispatched_again(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="1"), Worker("worker2", cpu="1"))
    urgent_labels = await fleet.priority(100)
    async with dispatching(fleet):
        job, first = await start_running(fleet)

        await first.submit(seconds=FOREVER, labels=urgent_labels)

        second = await running_on(fleet, job, attempt=1)
        assert second is not first
        assert await first.find(JOBS, job) is None
        await completes(fleet, second, job)


async def test_a_job_whose_copy_is_deleted_on_the_worker_is_dispatched_again(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)

        await site.client.delete(JOBS, await site.find(JOBS, job))

        await completes(fleet, await running_on(fleet, job, attempt=1), job)


async def test_an_evicted_job_gives_up_its_quota_though_its_copy_has_vanished(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    await site.client.delete(JOBS, await site.find(JOBS, job))
    await fleet.manager.set_active(await fleet.manager.workload_of(job), False)
    await fleet.manager.workload_of(job, "Evicted")

    async with dispatching(fleet):
        await fleet.manager.workload_of(job, lambda found: not Workload(found).has_quota)


async def test_a_mirror_that_is_out_of_sync_is_replaced_and_the_job_is_not_finished(fleet):
    async with dispatching(fleet):
        job, first = await start_running(fleet)
        mirror = await first.workload_of(job)

        with capture_logs() as logs:
            await first.write_status(mirror, lambda w: status.finished(w, "OutOfSync", "Rewritten"))
            second = await running_on(fleet, job, attempt=1)

        assert second is not first
        assert any(e["log_level"] == "warning" and "Rewritten" in e.get("why", "") for e in logs)
        assert not true_condition(await fleet.manager.workload_of(job), "Finished")
        await emptied(first)


async def test_an_eviction_that_the_dispatcher_slept_through_still_replaces_the_copy(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    old = await site.find(JOBS, job)
    await site.write_status(
        await site.workload_of(job), lambda w: status.finished(w, "OutOfSync", "")
    )
    await fleet.manager.evict(await fleet.manager.workload_of(job))
    await fleet.manager.client.patch(
        JOBS, ObjectKey.of(job), {"status": {"active": 0, "ready": 0}}, subresource="status"
    )
    await fleet.manager.workload_of(
        job, lambda w: Workload(w).has_quota and not Workload(w).eviction
    )

    async with dispatching(fleet):
        site = await running_on(fleet, job, attempt=1)

        new = await site.find(JOBS, job)
        assert uid_of(new) != uid_of(old)
        assert Stamp.on(new).attempt == "1"


async def test_a_jobs_counters_do_not_fall_after_a_redispatch(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet, pods=2)
        one_pod = ObjectKey.of((await site.running_pods(job))[0])
        await site.client.patch(PODS, one_pod, {"metadata": {"annotations": {RUN_SECONDS: "0"}}})
        await fleet.manager.wait_for(JOBS, job, lambda found: found["status"].get("succeeded"))

        await fleet.manager.evict(await fleet.manager.workload_of(job))

        site = await running_on(fleet, job, attempt=1)
        again = await fleet.manager.wait_for(
            JOBS, job, lambda found: found["status"].get("active") == 2
        )
        assert again["status"]["succeeded"] == 1
        assert (await completes(fleet, site, job))["status"]["succeeded"] == 2


async def test_an_indexed_job_that_is_partly_done_survives_two_evictions(fleet):
    manifest = fleet.manager.job(seconds=FOREVER, pods=2)
    manifest["spec"]["completionMode"] = "Indexed"
    async with dispatching(fleet):
        job = await fleet.manager.client.create(JOBS, manifest)
        site = await running_on(fleet, job)
        one_pod = ObjectKey.of((await site.running_pods(job))[0])
        await site.client.patch(PODS, one_pod, {"metadata": {"annotations": {RUN_SECONDS: "0"}}})
        await fleet.manager.wait_for(JOBS, job, lambda j: j["status"].get("completedIndexes"))

        for attempt in (1, 2):
            await fleet.manager.evict(await fleet.manager.workload_of(job))
            site = await running_on(fleet, job, attempt)

        assert (await completes(fleet, site, job))["status"]["completedIndexes"] == "0,1"


async def test_a_job_that_finished_just_before_its_eviction_does_not_run_again(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    await site.finish_pods(job)
    await site.wait_for(JOBS, job, "Complete")
    await fleet.manager.evict(await fleet.manager.workload_of(job))
    await fleet.manager.wait_for(JOBS, job, lambda found: found["spec"]["suspend"])
    for worker in fleet.workers.values():
        worker.link.requests.clear()

    async with dispatching(fleet, with_retain_finished(0)):
        done = await fleet.manager.wait_for(JOBS, job, "Complete")

        assert not true_condition(done, "Suspended")
        await fleet.manager.workload_of(job, "Finished")
        await emptied(*fleet.workers.values())
        assert not any(r.method == "POST" for s in fleet.workers.values() for r in s.link.requests)


async def test_a_job_with_no_time_to_live_after_finishing_still_reports_its_result(fleet):
    manifest = fleet.manager.job(seconds=FOREVER)
    manifest["spec"]["ttlSecondsAfterFinished"] = 0
    async with dispatching(fleet):
        job = await fleet.manager.client.create(JOBS, manifest)
        site = await running_on(fleet, job)
    await site.finish_pods(job)
    assert "ttlSecondsAfterFinished" not in (await site.wait_for(JOBS, job, "Complete"))["spec"]
    site.link.requests.clear()

    async with dispatching(fleet, with_retain_finished(0)):
        await fleet.manager.wait_until_gone(JOBS, job)  # as the manager does with a finished one

        await emptied(site)
        assert not any(r.method == "POST" for r in site.link.requests)


async def test_a_copy_whose_mirror_has_gone_is_collected(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    mirror = await site.workload_of(job)
    await site.client.delete(api.WORKLOADS, mirror)
    await fleet.manager.client.delete(JOBS, job)
    await fleet.manager.wait_until_gone(api.WORKLOADS, mirror)
    await site.wait_until_gone(api.WORKLOADS, mirror)

    async with dispatching(fleet):
        await emptied(site)


async def test_an_evicted_jobs_copy_is_removed_though_the_manager_refuses_its_status(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        name = ObjectKey.of(job).name
        fleet.manager.link.fail(422, matching=lambda r: r.path.endswith(f"/jobs/{name}/status"))

        await fleet.manager.set_active(await fleet.manager.workload_of(job), False)

        await emptied(site)
        await event_on(fleet, job, "Fault")


async def test_a_copy_that_its_worker_leaves_suspended_moves_on_and_says_why(fleet, monkeypatch):
    monkeypatch.setattr(copies, "START_TIMEOUT_SECONDS", 4)
    stuck, other = fleet.workers.values()
    await stuck.apply(*denying_job_updates(fleet.namespace, unless="object.spec.suspend == true"))
    probe = await stuck.submit(labels={api.QUEUE_NAME: "none"})

    async def is_denied():
        patch = {"spec": {"suspend": False}}
        try:
            await stuck.client.patch(JOBS, ObjectKey.of(probe), patch)
        except ApiError as error:
            return "ValidatingAdmissionPolicy" in str(error)
        return False

    await eventually(is_denied)
    async with dispatching(fleet):
        job = await fleet.submit(
            seconds=FOREVER, annotations={names.PREFERRED_CLUSTERS: stuck.name}
        )

        assert "left it suspended" in await event_on(fleet, job, "Redispatching")
        await other.wait_until_running(job)
        await stuck.wait_until_gone(JOBS, job)


async def test_a_job_that_runs_at_most_once_starts_again_only_when_its_pods_have_gone(fleet):
    manifest = fleet.manager.job(seconds=FOREVER)
    manifest["spec"]["podReplacementPolicy"] = "Failed"
    async with dispatching(fleet):
        [job] = await fleet.manager.create(manifest)
        site = await running_on(fleet, job)
        [pod] = await site.running_pods(job)
        terminating = {"metadata": {"finalizers": ["tests.example/terminating"]}}
        await site.client.patch(PODS, ObjectKey.of(pod), terminating)

        await fleet.manager.evict(await fleet.manager.workload_of(job))

        workload = await check_saying(fleet, job, "Waiting for the last copy")
        assert claim_of(workload).attempt == 0
        await site.client.patch(PODS, ObjectKey.of(pod), {"metadata": {"finalizers": []}})
        await running_on(fleet, job, attempt=1)


async def test_a_job_whose_workload_went_while_its_worker_was_out_of_sight_runs_again(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    site.link.cut()
    await fleet.manager.client.delete(api.WORKLOADS, await fleet.manager.workload_of(job))
    [other] = (each for each in fleet.workers.values() if each is not site)

    async with dispatching(fleet):
        assert site.name in await event_on(fleet, job, "WorkloadMissing")
        assert (await fleet.manager.find(JOBS, job))["status"]["active"] == 1

    async with dispatching(fleet, with_worker_lost_timeout(1)):
        await other.wait_until_running(job)
        await site.link.heal()
        await emptied(site)
