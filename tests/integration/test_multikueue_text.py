"""Scripts and alerts written for MultiKueue find its reasons and messages, and ours are kept."""

from dispatcher import with_namespace_selector
from dispatcher.kube.meta import condition_of
from dispatcher.kube.resources import NAMESPACES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.tools.status.jobs import details_of
from tests.support.dispatchers import dispatching
from tests.support.outcomes import (
    check_becomes,
    check_of,
    cluster_becomes,
    event_on,
    running_on,
    start_running,
)
from tests.support.waiting import eventually


async def test_the_active_conditions_read_as_multikueues_and_the_cause_is_beside_them(fleet):
    first, _ = fleet.workers.values()
    client, config = fleet.manager.client, ObjectKey("", fleet.name)

    async def conditions_once(reason):
        await cluster_becomes(fleet, first, reason)
        cluster = await client.get(api.MULTIKUEUE_CLUSTERS, ObjectKey("", first.name))
        return cluster, {each["type"]: each["reason"] for each in cluster["status"]["conditions"]}

    async with dispatching(fleet):
        assert (await check_becomes(fleet, "Active"))["message"] == "The admission check is active"

        first.link.fail(401)
        first.link.drop_watches()
        cluster, reasons = await conditions_once("Unauthorized")
        assert reasons == {"Active": "ClientConnectionFailed", names.OUTAGE: "Unauthorized"}
        assert "the link made this up" in condition_of(cluster, "Active")["message"]

        listed = {"spec": {"clusters": ["ghost", first.name, "phantom"]}}
        await client.patch(api.MULTIKUEUE_CONFIGS, config, listed)
        assert (await check_becomes(fleet, "NoUsableClusters"))["message"] == (
            f"Missing clusters: [ghost phantom], Inactive clusters: [{first.name}]"
        )

        await first.link.heal()
        cluster, reasons = await conditions_once("Active")
        assert reasons == {"Active": "Active"}
        assert condition_of(cluster, "Active")["message"] == "Connected"

        await client.delete(
            api.MULTIKUEUE_CONFIGS, await client.get(api.MULTIKUEUE_CONFIGS, config)
        )
        assert (await check_becomes(fleet, "BadConfig"))["message"] == (
            "Cannot load the AdmissionChecks parameters: "
            f'MultiKueueConfig.kueue.x-k8s.io "{fleet.name}" not found'
        )


async def test_an_admission_reads_as_multikueues_and_keeps_its_scores(fleet):
    async with dispatching(fleet):
        for each in fleet.workers.values():
            await cluster_becomes(fleet, each, "Active")
        job, site = await start_running(fleet)

        workload = await fleet.manager.workload_of(job)
        message = f'The workload was admitted on "{site.name}"'
        assert check_of(fleet, workload).message == message
        assert await event_on(fleet, workload, "MultiKueue") == message
        assert "Scores: " in await event_on(fleet, workload, "Dispatched")
        scored = {each.worker for each in details_of(Workload(workload), []).scores}
        assert scored == {each.name for each in fleet.workers.values()}


async def test_a_check_stays_rejected_until_the_workload_is_reactivated(fleet):
    def is_rejected(times):
        return lambda found: (
            Workload(found).attempt == times
            and not Workload(found).has_quota
            and check_of(fleet, found).state == "Rejected"
        )

    manager = fleet.manager
    async with dispatching(fleet, with_namespace_selector({"matchLabels": {"dispatch": "yes"}})):
        job = await fleet.submit(seconds=FOREVER)
        workload = await manager.workload_of(job, is_rejected(times=1))
        assert "namespaceSelector" in check_of(fleet, workload).message

        await manager.set_active(workload, True)
        workload = await manager.workload_of(job, is_rejected(times=2))
        assert not Workload(workload).is_active

        labelled = {"metadata": {"labels": {"dispatch": "yes"}}}
        await manager.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), labelled)

        async def reactivated():
            """The dispatcher may have yet to hear of the label."""
            await manager.set_active(await manager.workload_of(job), True)
            return Workload(await manager.workload_of(job)).cluster_name

        await eventually(reactivated)
        await running_on(fleet, job, attempt=2)
