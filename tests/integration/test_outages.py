"""Workers that go silent, and come back."""

import anyio
import pytest

from dispatcher import with_placement, with_worker_lost_timeout
from dispatcher.kube import client
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import (
    check_becomes,
    check_saying,
    claim_of,
    cluster_becomes,
    completes,
    emptied,
    pod_uids,
    running_on,
    start_running,
)
from tests.support.roles import restrict_workers
from tests.support.running import ends_undisturbed, start_running_on
from tests.support.waiting import eventually

SOON_LOST = with_worker_lost_timeout("1s")


async def test_a_lost_workers_job_moves_and_its_old_copy_never_displaces_the_new(fleet):
    async with dispatching(fleet, SOON_LOST):
        job, lost = await start_running(fleet)

        lost.link.cut()

        replacement = await running_on(fleet, job, attempt=1)
        assert replacement is not lost
        pods = await pod_uids(replacement, job)

        await lost.link.heal()

        await emptied(lost)
        assert await pod_uids(replacement, job) == pods
        await completes(fleet, replacement, job)


async def test_a_result_that_returns_before_the_replacement_has_started_is_kept(fleet):
    def is_copy(request):
        return request.is_write and request.path.endswith("/jobs")

    async with dispatching(fleet, SOON_LOST):
        job, lost = await start_running(fleet)
        [replacement] = [site for site in fleet.workers.values() if site is not lost]
        replacement.link.fail(429, matching=is_copy)
        lost.link.cut()
        await lost.finish_pods(job)
        await lost.wait_for(JOBS, job, "Complete")
        await eventually(lambda: any(map(is_copy, replacement.link.requests)))

        await lost.link.heal()

        await fleet.manager.wait_for(JOBS, job, "Complete")
        await emptied(replacement)
        assert not any(each.status == 201 for each in filter(is_copy, replacement.link.requests))
        assert claim_of(await fleet.manager.workload_of(job)).cluster == lost.name


async def test_jobs_run_on_when_every_worker_is_cut_off_and_they_return_one_by_one(fleet):
    first, second = fleet.workers.values()
    async with dispatching(fleet, with_worker_lost_timeout("3s")):
        jobs = {site: await start_running_on(fleet, site) for site in (first, second)}
        pods = {site: await pod_uids(site, job) for site, job in jobs.items()}

        for site in jobs:
            site.link.cut()
        await check_saying(fleet, jobs[second], "cannot connect")  # which takes over 3 s

        await first.link.heal()
        await eventually(lambda: first.link.open_watches)
        await second.link.heal()

        for site, job in jobs.items():
            await ends_undisturbed(fleet, site, job, pods[site])


async def test_a_worker_that_answers_keeps_its_job_but_its_proxy_does_not_answer_for_it(fleet):
    async with dispatching(fleet, SOON_LOST):
        job, site = await start_running(fleet)
        pods = await pod_uids(site, job)

        site.link.fail(401)
        site.link.drop_watches()

        await cluster_becomes(fleet, site, "Unauthorized")
        workload = await check_saying(fleet, job, "the link made this up")
        assert Workload(workload).attempt == 0
        assert await pod_uids(site, job) == pods

        await site.link.heal()
        site.link.fail(502)
        await restrict_workers(fleet)  # new credentials are tried at once

        assert await running_on(fleet, job, attempt=1) is not site


async def test_a_worker_that_is_unreachable_from_the_start_is_lost_in_the_end(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    site.link.cut()

    async with dispatching(fleet, SOON_LOST):
        assert await running_on(fleet, job, attempt=1) is not site


async def test_a_create_that_takes_over_ten_seconds_starts_the_job(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    seconds = 11.1  # aiohttp rounds a deadline up to a whole second
    site.link.delay(seconds, matching=lambda r: r.method == "POST" and r.path.endswith("/jobs"))
    async with dispatching(fleet):
        await start_running(fleet)

    assert sum(request.method == "POST" for request in site.link.requests) == 2


async def test_creates_without_an_answer_send_the_job_elsewhere_and_leave_the_watches_alone(fleet):
    failing, other = fleet.workers.values()
    async with dispatching(fleet):
        await cluster_becomes(fleet, failing, "Active")
        await check_becomes(fleet, "Active")
        failing.link.land_late(3600, matching=lambda r: r.is_write and r.path.endswith("/jobs"))

        job, site = await start_running(fleet, annotations={names.PREFERRED_CLUSTERS: failing.name})

        assert site is other
        await check_saying(fleet, job, "did not create")
    reads = (r for r in failing.link.requests if not (r.is_write or r.is_watch))
    assert sum(request.path.endswith("/workloads") for request in reads) == 1


async def test_a_restart_concludes_nothing_from_a_worker_that_has_yet_to_answer(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    pods = await pod_uids(site, job)
    site.link.hang()

    async with dispatching(fleet, SOON_LOST):
        await start_running(fleet)  # on the other worker, which shows that we are at work
        await site.link.heal()

        assert await pod_uids(site, job) == pods
        await completes(fleet, site, job)
        assert Workload(await fleet.manager.workload_of(job)).attempt == 0


async def test_a_brief_outage_does_not_evict_a_job_that_is_older_than_the_timeout(fleet):
    timeout = 5
    async with dispatching(fleet, with_worker_lost_timeout(timeout)):
        job, site = await start_running(fleet)
        pods = await pod_uids(site, job)
        await anyio.sleep(timeout)  # the job's age is the point

        site.link.cut()
        await cluster_becomes(fleet, site, "ClientConnectionFailed")
        await site.link.heal()
        await cluster_becomes(fleet, site, "Active")

        assert await pod_uids(site, job) == pods
        await completes(fleet, site, job)
        assert Workload(await fleet.manager.workload_of(job)).attempt == 0


async def test_dropped_watches_of_jobs_resume_without_a_list_or_a_change_of_status(
    fleet, monkeypatch
):
    monkeypatch.setattr(client, "REPLAY_SECONDS", 30)  # for a busy machine
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        before = await cluster_becomes(fleet, site, "Active")
        site.link.requests.clear()

        site.link.drop_watches()

        await completes(fleet, site, job)
        reads = [r for r in site.link.requests if r.path in (JOBS.path(), api.WORKLOADS.path())]
        assert reads
        assert all(request.query.get("allowWatchBookmarks") == "true" for request in reads)
        assert await cluster_becomes(fleet, site, "Active") == before


async def test_a_job_that_must_not_run_twice_waits_for_its_worker_but_frees_its_quota(fleet):
    async with dispatching(fleet, SOON_LOST):
        job, site = await start_running(fleet, annotations={names.ON_WORKER_LOST: "Wait"})
        workload = await fleet.manager.workload_of(job)
        site.link.cut()
        await cluster_becomes(fleet, site, "ClientConnectionFailed")

        await fleet.manager.set_active(workload, False)
        await fleet.manager.workload_of(job, lambda found: not Workload(found).has_quota)
        await fleet.manager.set_active(workload, True)

        waiting = await check_saying(fleet, job, site.name, "unreachable")
        assert claim_of(waiting).stands
        await emptied(*(other for other in fleet.workers.values() if other is not site))

        await site.link.heal()
        await running_on(fleet, job, attempt=1)


async def test_a_copy_is_removed_even_if_our_check_has_left_its_evicted_workload(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        workload = await fleet.manager.workload_of(job)
        site.link.cut()
        await fleet.manager.set_active(workload, False)
        await fleet.manager.workload_of(job, lambda found: not Workload(found).has_quota)
        await fleet.manager.set_queue(admissionChecksStrategy=None)
        no_checks = {"status": {"admissionChecks": None}}
        await fleet.manager.client.patch(
            api.WORKLOADS, ObjectKey.of(workload), no_checks, subresource="status"
        )

        await site.link.heal()

        await emptied(site)


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce"])
async def test_a_worker_that_never_answers_costs_the_others_nothing(fleet, strategy):
    hung, healthy = fleet.workers.values()
    hung.link.hang()
    async with dispatching(fleet, with_placement(strategy=strategy, spill_after="5m")):
        jobs = [await fleet.submit(seconds=0) for _ in range(5)]

        for job in jobs:
            await fleet.manager.wait_for(JOBS, job, "Complete")
        assert not any(request.is_write for request in hung.link.requests)
        assert sum(request.method == "POST" for request in healthy.link.requests) == 2 * len(jobs)


async def test_a_request_that_hangs_on_one_worker_does_not_hold_up_the_start_on_another(fleet):
    hung, healthy = fleet.workers.values()
    async with dispatching(fleet, with_placement(strategy="AllAtOnce")):
        await check_becomes(fleet, "Active")
        hung.link.hang()

        _, site = await start_running(fleet)

        assert site is healthy
        [unanswered] = [request for request in hung.link.requests if request.is_write]
        assert unanswered.status is None
        await hung.link.heal()
        await eventually(
            lambda: unanswered.status
        )  # so it was still waiting, well short of its deadline
        await emptied(hung)


async def test_a_create_whose_answer_is_lost_makes_no_second_copy(fleet):
    for site in fleet.workers.values():
        for kind in ("/workloads", "/jobs"):
            site.link.fail(
                500,
                matching=lambda r, kind=kind: r.is_write and r.path.endswith(kind),
                times=1,
                lands=True,
            )
    async with dispatching(fleet):
        job, site = await start_running(fleet)

        await completes(fleet, site, job)
        assert Workload(await fleet.manager.workload_of(job)).attempt == 0


async def test_a_result_is_found_after_the_history_that_held_it_is_compacted(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        copy = await site.find(JOBS, job)
        site.link.hang()
        await site.finish_pods(job)
        assert uid_of(await site.wait_for(JOBS, job, "Complete")) == uid_of(copy)
        await fleet.sandbox.compact_etcd()
        site.link.drop_watches()

        await site.link.heal()

        await fleet.manager.wait_for(JOBS, job, "Complete")
