"""What stays on a worker for a while, or for good."""

from dispatcher import with_gc_interval, with_retain_finished
from dispatcher.kube.resources import JOBS, PODS
from dispatcher.kueue.api import WORKLOADS
from tests.support.dispatchers import dispatching
from tests.support.outcomes import completes, emptied, start_running


async def test_a_failed_jobs_pods_stay_until_the_time_is_up_or_the_job_goes(fleet):
    async with dispatching(fleet):
        kept, site = await start_running(fleet)
        await site.finish_pods(kept, exit_code=1)
        await site.workload_of(kept, "Finished")
        workload = await fleet.manager.workload_of(kept, "Finished")
        await fleet.manager.client.delete(WORKLOADS, workload)  # as Kueue's retention policy does

        deleted, other = await start_running(fleet)
        await completes(fleet, other, deleted)
        await fleet.manager.client.delete(JOBS, deleted)
        await other.wait_until_gone(JOBS, deleted)

        assert await site.find(JOBS, kept)
        assert "Failed" in [pod["status"]["phase"] for pod in await site.list(PODS)]

    async with dispatching(fleet, with_retain_finished("1s")):
        await emptied(*fleet.workers.values())


async def test_with_no_gc_interval_only_the_copies_of_jobs_that_were_seen_to_go_are_removed(fleet):
    async with dispatching(fleet):
        orphan, site = await start_running(fleet)
    await fleet.manager.client.delete(JOBS, orphan)
    await emptied(fleet.manager)

    async with dispatching(fleet, with_gc_interval(0)):
        job, other = await start_running(fleet)
        await fleet.manager.client.delete(JOBS, job)
        await other.wait_until_gone(JOBS, job)

        assert await site.running_pods(orphan)
