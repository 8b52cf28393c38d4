"""Placement by real Nodes, through our own estimators."""

from dispatcher import with_estimator
from dispatcher.kube.resources import JOBS
from dispatcher.sandbox.manifests import FOREVER
from tests.support.dispatchers import dispatching
from tests.support.estimators import publish
from tests.support.fleet import Worker
from tests.support.nodes import estimator_of, machines, node
from tests.support.outcomes import check_saying


async def test_a_job_goes_where_its_pod_fits_and_without_estimators_it_does_not(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1", cpu="24"), Worker("worker2", cpu="400"))
    scattered, whole = fleet.workers.values()
    await hold(machines(scattered.cluster, *(node(f"n{n}", {"cpu": "1"}) for n in range(8))))
    await hold(machines(whole.cluster, node("large", {"cpu": "8"})))
    settings = {"service_namespace": fleet.secrets_namespace}
    for name, site in fleet.workers.items():
        await publish(fleet, name, await hold(estimator_of(site.cluster, site.name)), **settings)

    async with dispatching(fleet):
        blind = await fleet.submit(cpu="8", seconds=FOREVER)
        assert await fleet.worker_of(blind) is scattered
        await fleet.manager.client.delete(JOBS, blind)

    async with dispatching(fleet, with_estimator(**settings)):
        fitting = await fleet.submit(cpu="8", seconds=FOREVER)
        assert await fleet.worker_of(fitting) is whole
        await check_saying(fleet, fitting, "its nodes have no room for the pods", scattered.name)

        too_large = await fleet.submit(cpu="9", seconds=FOREVER)
        assert await fleet.worker_of(too_large) is scattered
