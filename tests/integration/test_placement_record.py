"""What the Workload stores of placement and of waiting, beside Kueue's own writes."""

from dispatcher import with_placement
from dispatcher.controllers.workload import retries
from dispatcher.controllers.workload.decision import reporting
from dispatcher.kueue import names
from dispatcher.kueue.placement_record import NomineeState
from dispatcher.kueue.records import Wait, WaitReason, placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_of, completes, running_on, start_running


def states_of(found):
    record = placement_of(Workload(found))
    return [each.state for each in record.nominees] if record else []


async def test_a_job_that_waited_on_a_full_fleet_has_the_scores_that_placed_it(
    make_fleet, monkeypatch
):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1", cpu="1"), Worker("worker2", cpu="1"))
    async with dispatching(fleet, with_placement(spill_after="5m")):
        running = [await start_running(fleet, cpu="1") for _ in fleet.workers]
        job = await fleet.submit(cpu="1", seconds=FOREVER)
        waiting = await fleet.manager.workload_of(
            job, lambda found: states_of(found) == [NomineeState.REFUSED] * 2
        )
        before = placement_of(Workload(waiting))
        assert check_of(fleet, waiting).message == before.message
        assert [each.lacking for each in before.nominees] == [("cpu",)] * 2
        best, last = (each.cluster for each in before.scores)

        [(blocker, site)] = [each for each in running if each[1].name == last]
        await completes(fleet, site, blocker)
        await running_on(fleet, job)
        await completes(fleet, site, job)

        finished = await fleet.manager.workload_of(job, "Finished")
        record = placement_of(Workload(finished))
        assert [(each.cluster, each.note) for each in record.scores] == [
            (last, ""),
            (best, "no room for cpu"),
        ]
        assert all(each.plugins for each in record.scores)
        assert (record.nominees[0].cluster, record.nominees[0].state) == (last, "Admitted")
        assert check_of(fleet, finished).message == f'The workload was admitted on "{last}"'
        assert Workload(finished).condition(names.WAITING) is None


async def test_kueue_can_evict_a_job_that_has_both_records_and_neither_is_then_current(
    fleet, monkeypatch
):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(reporting, "_BRIEF_OUTAGE_SECONDS", 0)
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        site.link.cut()
        found = await fleet.manager.workload_of(job, lambda each: Wait.on(Workload(each)))
        assert Wait.on(Workload(found)) == Wait(WaitReason.WORKER_UNREACHABLE, fleet.check)
        assert states_of(found) == [NomineeState.ADMITTED]

        await fleet.manager.set_active(found, False)

        evicted = Workload(await fleet.manager.workload_of(job, "Evicted"))
        assert evicted.condition(names.WAITING) is None
        assert evicted.condition(names.PLACEMENT)
        assert placement_of(evicted) is None
