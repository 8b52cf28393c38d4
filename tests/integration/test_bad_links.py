"""Jobs behind a load balancer that drops connections in silence, and behind a slow link.

The client's times are scaled down. The slow link and its jobs stand for 2 Mbit/s and 500 KB.
"""

import secrets

from dispatcher import with_worker_lost_timeout
from dispatcher.kube import client, transport, watch
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support.dispatchers import dispatching
from tests.support.outcomes import cluster_becomes, pod_uids, start_running

SCALE = 5
JOB_BYTES = 50_000


async def test_a_result_comes_back_though_every_connection_was_dropped_in_silence(
    fleet, monkeypatch
):
    monkeypatch.setattr(watch, "MAX_GAP_SECONDS", watch.MAX_GAP_SECONDS // SCALE)
    monkeypatch.setattr(transport, "OVERDUE_SECONDS", transport.OVERDUE_SECONDS / SCALE)
    async with dispatching(fleet):
        job, site = await start_running(fleet)

        for each in fleet.sites:
            each.link.drop_silently()
        await site.finish_pods(job)
        later = await fleet.submit()

        await fleet.manager.wait_for(JOBS, job, "Complete")
        await fleet.worker_of(later)
        assert Workload(await fleet.manager.workload_of(job)).attempt == 0


async def test_a_worker_with_large_jobs_comes_back_over_a_slow_link(fleet, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_SECONDS", client.REQUEST_TIMEOUT_SECONDS / SCALE)
    site = fleet.workers["worker1"]
    async with dispatching(fleet, with_worker_lost_timeout("5s")):
        jobs = await fleet.manager.create(*(large_job(fleet, site) for _ in range(10)))
        for job in jobs:
            await site.wait_until_running(job)
        pods = [await pod_uids(site, job) for job in jobs]

        site.link.throttle(SCALE * JOB_BYTES / 2)
        site.link.cut()
        await cluster_becomes(fleet, site, "ClientConnectionFailed")
        await site.link.heal()

        await cluster_becomes(fleet, site, "Active")
        assert [await pod_uids(site, job) for job in jobs] == pods
        await site.finish_pods(jobs[0])
        await fleet.manager.wait_for(JOBS, jobs[0], "Complete")
        assert [Workload(await fleet.manager.workload_of(job)).attempt for job in jobs] == [0] * 10
        assert not await fleet.workers["worker2"].list(JOBS)


def large_job(fleet, site, size=JOB_BYTES):
    """It compresses poorly, and it only prefers that worker, so it could move."""
    annotations = {names.PREFERRED_CLUSTERS: site.name}
    job = fleet.manager.job(cpu="100m", seconds=FOREVER, annotations=annotations)
    [container] = job["spec"]["template"]["spec"]["containers"]
    container["env"] = [{"name": "DATA", "value": secrets.token_urlsafe(size * 3 // 4)}]
    return job
