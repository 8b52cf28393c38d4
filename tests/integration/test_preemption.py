"""Orchestrated preemption, on two workers that are full of less urgent jobs."""

import pytest

from dispatcher import with_orchestrated_preemption, with_placement
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.names import PREFERRED_CLUSTERS
from dispatcher.kueue.preemption import GATE
from dispatcher.kueue.records import PreemptionTurn
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, start_running
from tests.support.roles import restrict_workers

AS_V0_19 = {"MultiKueueOrchestratedPreemption": False, "UnadmittedWorkloadsObservability": False}
AS_V0_20 = dict.fromkeys(AS_V0_19, True)


@pytest.fixture
async def full(make_fleet):
    """The fleet, and each worker's own Workload."""
    fleet = await make_fleet(Worker("worker1", cpu="1"), Worker("worker2", cpu="1"))
    jobs = {site: await site.submit(seconds=FOREVER) for site in fleet.workers.values()}
    return fleet, {site: await site.workload_of(job, "Admitted") for site, job in jobs.items()}


async def preempted_on(residents):
    return [
        site
        for site, each in residents.items()
        if Workload(await site.find(WORKLOADS, each)).attempt
    ]


async def submit_urgent(fleet, preferring):
    annotations = {PREFERRED_CLUSTERS: preferring.name}
    labels = await fleet.priority(100)
    return await fleet.submit(seconds=FOREVER, labels=labels, annotations=annotations)


def opens_a_gate(request):
    return "/workloads/" in request.path and request.path.endswith("/status")


async def test_an_urgent_job_on_all_workers_at_once_preempts_on_the_best_alone(full):
    fleet, residents = full
    other, best = fleet.workers.values()
    async with dispatching(fleet, with_placement(strategy="AllAtOnce")):
        urgent = await submit_urgent(fleet, preferring=best)

        assert await fleet.worker_of(urgent) is best
        workload = await fleet.manager.workload_of(urgent)
        await other.wait_until_gone(WORKLOADS, workload)

    assert await preempted_on(residents) == [best]
    assert PreemptionTurn.on(Workload(workload)).cluster == best.name
    assert not any(map(opens_a_gate, other.link.requests))


async def test_a_job_that_needs_no_preemption_still_costs_two_worker_requests(fleet):
    async with dispatching(fleet, with_placement(spill_after="5m")):
        job, site = await start_running(fleet)

        [mirror] = await site.list(WORKLOADS)

    assert mirror["spec"]["preemptionGates"] == [{"name": GATE}]
    requests = [r for each in fleet.workers.values() for r in each.link.requests]
    assert [r.method for r in requests if r.is_write] == ["POST", "POST"]
    assert PreemptionTurn.on(Workload(await fleet.manager.workload_of(job))) is None


async def test_a_turn_outlasts_a_restart_and_an_outage_but_not_the_setting(full):
    fleet, residents = full
    other, best = fleet.workers.values()
    best.link.fail(500, matching=opens_a_gate)
    async with dispatching(fleet):
        urgent = await submit_urgent(fleet, preferring=best)
        workload = await fleet.manager.workload_of(urgent, lambda w: PreemptionTurn.on(Workload(w)))
    best.link.cut()

    async with dispatching(fleet):
        later = await check_saying(
            fleet, urgent, f"Nominated {other.name} (needs preemption, and waits for its turn)."
        )
    assert PreemptionTurn.on(Workload(later)) == PreemptionTurn.on(Workload(workload))
    assert not any(map(opens_a_gate, other.link.requests))

    async with dispatching(fleet, with_orchestrated_preemption(False)):
        assert await fleet.worker_of(urgent) is other
    assert await preempted_on(residents) == [other]


async def test_a_role_that_may_not_open_a_gate_still_lets_one_worker_preempt(full):
    fleet, residents = full
    _, best = fleet.workers.values()
    await restrict_workers(fleet, without=("workloads/status",))
    async with dispatching(fleet, with_placement(strategy="AllAtOnce")):
        assert await fleet.worker_of(await submit_urgent(fleet, preferring=best)) is best

    assert await preempted_on(residents) == [best]
    assert [each.status for each in best.link.requests if opens_a_gate(each)][-1] == 403


async def test_in_a_mixed_fleet_a_worker_that_ignores_gates_is_the_only_one_to_preempt(full, hold):
    fleet, residents = full
    old, new = fleet.workers.values()
    await hold(fleet.sandbox.configured_kueue(old.cluster, featureGates=AS_V0_19))
    await hold(fleet.sandbox.configured_kueue(new.cluster, featureGates=AS_V0_20))
    async with dispatching(fleet, with_placement(strategy="AllAtOnce", spill_after="5m")):
        urgent = await submit_urgent(fleet, preferring=new)
        assert await fleet.worker_of(urgent) is old
        await new.wait_until_gone(WORKLOADS, await fleet.manager.workload_of(urgent))
        assert await preempted_on(residents) == [old]

        assert await fleet.worker_of(await submit_urgent(fleet, preferring=new)) is new
