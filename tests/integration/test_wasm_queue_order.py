"""The SDK's example `deadline` changes who goes first in a real dispatch."""

import pytest

from dispatcher import with_placement
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.records import placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support import guests
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, completes, running_on, start_running
from tests.support.waiting import eventually

DEADLINE = "example.com/deadline-seconds"


@pytest.fixture
def by_deadline():
    args = {"guestPath": str(guests.example("rust", "deadline"))}
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "Deadline"}]}},
        "pluginConfig": [{"name": "Deadline", "args": args}],
    }
    return with_placement(profiles=[profile])


async def submit_and_wait(fleet, name, **options):
    """The Job, once the dispatcher has said why it waits."""
    job = await fleet.submit(name, seconds=FOREVER, **options)
    await fleet.manager.workload_of(job, lambda found: placement_of(Workload(found)))
    return job


async def heads_the_queue(fleet, site, job):
    """Waits until the job has the only mirror that waits on the worker."""

    async def waiting():
        mirrors = await site.list(api.WORKLOADS)
        return [ObjectKey.of(each) for each in mirrors if "admission" not in each.get("status", {})]

    key = ObjectKey.of(await fleet.manager.workload_of(job))
    await eventually(waiting, lambda found: found == [key])


@pytest.mark.parametrize(("is_enabled", "winner"), [(False, "early"), (True, "urgent")])
async def test_a_near_deadline_overtakes_an_earlier_job(
    by_deadline, make_fleet, is_enabled, winner
):
    fleet = await make_fleet(Worker("worker1", cpu="1"))
    async with dispatching(fleet, *[by_deadline] * is_enabled):
        running, site = await start_running(fleet)
        jobs = {
            "early": await submit_and_wait(fleet, "early"),
            "urgent": await submit_and_wait(fleet, "urgent", annotations={DEADLINE: "600"}),
        }
        first = jobs.pop(winner)
        [second] = jobs.values()
        await heads_the_queue(fleet, site, first)

        await completes(fleet, site, running)
        await running_on(fleet, first)

        assert not Workload(await fleet.manager.workload_of(second)).cluster_name


async def test_a_job_that_cannot_be_ordered_is_told_why_and_holds_up_no_other(by_deadline, fleet):
    async with dispatching(fleet, by_deadline):
        unreadable = await fleet.submit(annotations={DEADLINE: "soon"})
        await check_saying(fleet, unreadable, "Deadline failed", "a whole number of seconds")

        await start_running(fleet)

        assert not Workload(await fleet.manager.workload_of(unreadable)).cluster_name
