"""One queue for the fleet: priority, reservations, backfill, tiers and restarts."""

import time

import pytest

from dispatcher import with_leader_election, with_placement
from dispatcher.controllers.workload import retries
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import status_of, unix_time, version_of
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.placement_record import NomineeState
from dispatcher.kueue.records import placement_of, queue_entry_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, completes, running_on, start_running
from tests.support.queues import add_provisioning, awaiting_check, edit_queue
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _prompt_records(monkeypatch):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)


@pytest.fixture
def without_preemption(make_fleet):
    """`await without_preemption(2, 1)` is a fleet whose workers have that much cpu."""

    async def make(*cpus):
        fleet = await make_fleet(*(Worker(f"worker{n + 1}", str(c)) for n, c in enumerate(cpus)))
        never = {"withinClusterQueue": "Never"}
        await all_of(edit_queue(site, preemption=never) for site in fleet.workers.values())
        return fleet

    return make


def only(site):
    return {names.CLUSTERS: site.name}


async def submit(fleet, name=None, *, deadline=None, **options):
    job = fleet.manager.job(name, seconds=FOREVER, **options)
    job["spec"]["activeDeadlineSeconds"] = deadline
    return await fleet.manager.client.create(JOBS, job)


async def entry_of(fleet, job, satisfies=bool):
    """The job's entry in the queue, once it has one that `satisfies`."""
    __tracebackhide__ = True

    def is_queued(found):
        return (entry := queue_entry_of(Workload(found))) and satisfies(entry)

    return queue_entry_of(Workload(await fleet.manager.workload_of(job, is_queued)))


async def enqueue(fleet, name=None, **options):
    job = await submit(fleet, name, **options)
    await entry_of(fleet, job)
    return job


async def by_place(fleet, jobs):
    async def place(job):
        entry = await entry_of(fleet, job)
        return entry.order, ObjectKey.of(await fleet.manager.workload_of(job))

    places = [await place(job) for job in jobs]
    return [jobs[places.index(each)] for each in sorted(places)]


async def names_on(site):
    """Of all the jobs that have been sent there, and have not ended."""
    copies = await site.list(JOBS)
    return {ObjectKey.of(each).name for each in copies if not status_of(each).get("succeeded")}


async def end(fleet, site, job):
    """Returns once the worker shows the room."""
    await completes(fleet, site, job)
    await fleet.manager.workload_of(job, "Finished")


async def test_room_that_a_waiting_job_needs_goes_to_no_lower_priority_and_the_rest_is_used(
    without_preemption,
):
    fleet = await without_preemption(2, 1)
    large, small = fleet.workers.values()
    async with dispatching(fleet):
        started = (start_running(fleet, annotations=only(s)) for s in (large, large, small))
        (one, _), (two, _), (three, _) = [await each for each in started]
        low = [await enqueue(fleet, f"low{n}") for n in range(3)]
        urgent = await submit(fleet, "urgent", cpu="2", labels=await fleet.priority(1000))
        entry = await entry_of(fleet, urgent, lambda entry: entry.reservation)
        first, _, last = await by_place(fleet, low)

        await end(fleet, large, one)
        await end(fleet, small, three)
        assert await running_on(fleet, first) is small
        await end(fleet, large, two)

        assert await running_on(fleet, urgent) is large
        assert await names_on(large) == {"urgent"}
        assert (entry.reservation.cluster, entry.reservation.start_by) == (large.name, None)

        promoted = ObjectKey.of(await fleet.manager.workload_of(last))
        await fleet.manager.client.patch(api.WORKLOADS, promoted, {"spec": {"priority": 10}})
        await eventually(lambda: by_place(fleet, low[1:]), lambda jobs: jobs[0] is last)
        await end(fleet, small, first)
        assert await running_on(fleet, last) is small


async def test_a_job_that_needs_a_whole_worker_starts_although_small_ones_keep_coming(
    without_preemption,
):
    fleet = await without_preemption(2, 2)
    sites = list(fleet.workers.values())

    async def running_jobs(site):
        return [each for each in await site.list(JOBS) if status_of(each).get("active")]

    async def reservation():
        entry = await entry_of(fleet, whole)
        return entry.reservation if entry.reservation and entry.reservation.against_equals else None

    async def end_one_on(site):
        """Another small job is waiting by then."""
        await enqueue(fleet)
        job, *_ = await running_jobs(site)
        await end(fleet, site, job)

    async def is_full(site):
        return len(await running_jobs(site)) == 2

    async def admitted_on(site):
        mirrors = map(Workload, await site.list(api.WORKLOADS))
        return sum(each.has_quota and not each.finish for each in mirrors)

    async def is_refilled_or_reserved():
        return await is_full(sites[0]) or await reservation()

    async with dispatching(fleet, with_placement(reserve_after="5s")):
        await all_of(start_running(fleet, annotations=only(site)) for site in sites * 2)
        whole = await enqueue(fleet, "whole", cpu="2")
        queued_at = Workload(await fleet.manager.workload_of(whole)).reserved_at
        while not (reserved := await reservation()):
            sites.reverse()
            await end_one_on(sites[0])
            await eventually(is_refilled_or_reserved)
        assert time.time() >= queued_at + 5
        draining, other = sorted(sites, key=lambda site: site.name != reserved.cluster)

        await enqueue(fleet)  # by then, a job that was placed just before the reservation is there
        if await admitted_on(draining) == 2:
            await eventually(lambda: is_full(draining))
            await end_one_on(draining)
        await end_one_on(other)
        await eventually(lambda: is_full(other))
        await end_one_on(draining)

        assert await running_on(fleet, whole) is draining


async def test_only_a_job_that_will_be_gone_in_time_uses_reserved_room(without_preemption):
    fleet = await without_preemption(2)
    [site] = fleet.workers.values()
    async with dispatching(fleet):
        resident = await submit(fleet, "resident", deadline=600)
        await running_on(fleet, resident)
        urgent = await submit(fleet, "urgent", cpu="2", labels=await fleet.priority(1000))
        entry = await entry_of(fleet, urgent, lambda e: e.reservation and e.reservation.start_by)
        await enqueue(fleet, "endless")
        long = await enqueue(fleet, "long", deadline=3600)

        short = await submit(fleet, "short", labels={f"{api.GROUP}/max-exec-time-seconds": "60"})
        await running_on(fleet, short)
        await end(fleet, site, short)
        shortening = {"spec": {"activeDeadlineSeconds": 60}}
        await fleet.manager.client.patch(JOBS, ObjectKey.of(long), shortening)
        await running_on(fleet, long)
        started = unix_time(status_of(await site.find(JOBS, resident))["startTime"])
        await end(fleet, site, long)
        await end(fleet, site, resident)

        assert await running_on(fleet, urgent) is site
    gone_by = started + 600 + 30  # with the grace period
    assert gone_by < entry.reservation.start_by < gone_by + 30


def with_tiers(after):
    tiers = [{"selector": "site=home"}, {"selector": "site=cloud", "after": after}]
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "Tiers"}]}},
        "pluginConfig": [{"name": "Tiers", "args": {"tiers": tiers}}],
    }
    return with_placement(profiles=[profile])


@pytest.fixture
async def tiered(make_fleet):
    home = Worker("worker1", cpu="1", labels={"site": "home"})
    return await make_fleet(home, Worker("worker2", labels={"site": "cloud"}))


async def test_a_later_tier_takes_at_once_only_what_the_first_never_could(tiered):
    home, cloud = tiered.workers.values()
    async with dispatching(tiered, with_tiers("1h")):
        assert (await start_running(tiered))[1] is home
        waiting = await enqueue(tiered)
        await check_saying(tiered, waiting, "its tier opens once the job has waited 1h")

        assert (await start_running(tiered, "large", cpu="2"))[1] is cloud
        assert (await start_running(tiered, "bound", annotations=only(cloud)))[1] is cloud
        assert await names_on(cloud) == {"large", "bound"}


async def test_a_later_tier_is_used_once_the_job_has_waited_and_not_before(tiered):
    _, cloud = tiered.workers.values()
    async with dispatching(tiered, with_tiers("3s")):
        await start_running(tiered)
        job, site = await start_running(tiered)

    workload = Workload(await tiered.manager.workload_of(job))
    mirror = await cloud.find(api.WORKLOADS, workload.json)
    assert site is cloud
    assert unix_time(mirror["metadata"]["creationTimestamp"]) >= workload.reserved_at + 3


async def test_a_job_preempts_from_behind_jobs_that_cannot(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="1"), Worker("worker2", cpu="1"))
    held, yielding = fleet.workers.values()
    top, high, middle = [await fleet.priority(each) for each in (1000, 500, 100)]
    async with dispatching(fleet):
        await start_running(fleet, labels=top, annotations=only(held))
        victim, _ = await start_running(fleet)
        await all_of(enqueue(fleet) for _ in range(3))
        await all_of(enqueue(fleet, labels=high, annotations=only(held)) for _ in range(6))

        assert (await start_running(fleet, labels=middle))[1] is yielding
        await entry_of(fleet, victim)


async def test_each_job_of_a_queue_gets_its_turn_to_wait_for_provisioning(without_preemption):
    fleet = await without_preemption(1)
    [site] = fleet.workers.values()
    check = await add_provisioning(fleet)
    async with dispatching(fleet, with_placement(spill_after="100ms")):
        first = await submit(fleet)
        await check_saying(fleet, first, f"waits for admission check {check}")
        queue = await by_place(fleet, [await enqueue(fleet) for _ in range(2)])

        for job in first, *queue:
            mirror = await awaiting_check(site, await fleet.manager.workload_of(job))
            await site.set_check(mirror, check, "Ready")
            await running_on(fleet, job)
            await end(fleet, site, job)


@pytest.mark.parametrize("has_standby", [False, True], ids=["a restart", "a new leader"])
async def test_places_and_reservations_outlast_a_term_without_a_write(
    without_preemption, hold, has_standby
):
    fleet = await without_preemption(2, 1)
    site, spare = fleet.workers.values()
    election = with_leader_election(has_standby, resource_name="lease", retry_period="200ms")

    def is_at_rest(found):
        record = placement_of(Workload(found))
        is_answered = record and [n.state for n in record.nominees] == [NomineeState.REFUSED]
        return is_answered and record.queued.reservation and record.queued.reservation.start_by

    async def versions():
        return [version_of(await fleet.manager.workload_of(job)) for job in (urgent, *low)]

    async with dispatching(fleet, election):
        resident = await submit(fleet, deadline=600, annotations=only(site))
        await running_on(fleet, resident)
        high = await fleet.priority(1000)
        urgent = await enqueue(fleet, "urgent", cpu="2", labels=high, annotations=only(site))
        low = [await enqueue(fleet, name, annotations=only(site)) for name in ("c", "b", "a")]
        await fleet.manager.workload_of(urgent, is_at_rest)
        ahead, before = (await by_place(fleet, low))[:2], await versions()
        if has_standby:
            await hold(dispatching(fleet, election))
        site.link.requests.clear()
    if not has_standby:
        await hold(dispatching(fleet, election))

    await start_running(fleet, annotations=only(spare))  # so every job ahead has had its cycle

    assert await versions() == before
    assert not [each for each in site.link.requests if each.is_write]
    await end(fleet, site, resident)
    await running_on(fleet, urgent)
    await end(fleet, site, urgent)
    await all_of(running_on(fleet, job) for job in ahead)
    assert await names_on(site) == {"c", "b"}
