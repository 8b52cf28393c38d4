"""The admission webhook, called by a real API server."""

import pytest
from structlog.testing import capture_logs

from dispatcher.kube.errors import ApiError
from dispatcher.kube.resources import JOBS, Key
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching, run_command
from tests.support.outcomes import completes, running_on
from tests.support.waiting import eventually
from tests.support.webhook import Serving


@pytest.fixture
async def serving(fleet, tmp_path):
    return Serving(fleet, tmp_path)


async def defaulted_job(fleet, **options):
    """The API server starts calling a new webhook a moment after it is registered."""
    return await eventually(
        lambda: fleet.submit(managed_by=None, **options), lambda job: "managedBy" in job["spec"]
    )


async def test_a_job_for_a_dispatched_queue_gets_managed_by_and_runs_on_a_worker(fleet, serving):
    await serving.register()
    async with dispatching(fleet, serving.option):
        job = await defaulted_job(fleet, seconds=manifests.FOREVER)

        assert job["spec"]["managedBy"] == api.MULTIKUEUE
        await completes(fleet, await running_on(fleet, job), job)


async def test_other_jobs_pass_unchanged(fleet, serving):
    local = f"{fleet.name}-local"
    await fleet.manager.apply(
        new(api.RESOURCE_FLAVORS, local),
        manifests.cluster_queue(local, {"cpu": "1", "memory": "1Gi"}),
        manifests.local_queue(local, fleet.namespace, local),
    )
    await serving.register()
    async with dispatching(fleet, serving.option):
        await defaulted_job(fleet)

        for queue in (local, "no-such-queue"):
            job = await fleet.submit(managed_by=None, labels={api.QUEUE_NAME: queue})
            assert "managedBy" not in job["spec"]
        foreign = await fleet.submit(managed_by="acme.example/other")
        assert foreign["spec"]["managedBy"] == "acme.example/other"


async def test_webhook_only_defaults_jobs_and_writes_nothing_and_its_absence_blocks_them(
    fleet, serving
):
    await serving.register()
    webhook = {"bindAddress": serving.address, "certDir": str(serving.folder)}
    async with run_command(fleet, "--webhook-only", webhook=webhook) as command:
        await command.says("Ready")

        await defaulted_job(fleet)

    writes = {r.path.rsplit("/", 1)[1] for r in fleet.manager.link.requests if r.is_write}
    assert writes == {"selfsubjectaccessreviews"}
    assert not any(site.link.requests for site in fleet.workers.values())
    with pytest.raises(ApiError, match="failed calling webhook"):
        await fleet.manager.client.create(JOBS, fleet.manager.job(managed_by=None))


async def test_a_new_certificate_is_served_without_a_restart(fleet, serving):
    async with dispatching(fleet, serving.option):
        assert await serving.post(b"not a review") == 400

        serving.renew()

        assert await serving.post(b"[]") == 400


async def test_a_start_warns_only_if_the_webhook_is_not_registered(fleet, serving):
    async def warnings_at_start():
        with capture_logs() as logs:
            async with dispatching(fleet):
                return [entry for entry in logs if "webhook is not registered" in entry["event"]]

    assert len(await warnings_at_start()) == 1
    await serving.register()
    assert await warnings_at_start() == []


async def test_a_check_for_only_some_flavors_is_refused_rather_than_strand_a_job(fleet, serving):
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        queue = await fleet.manager.client.get(api.CLUSTER_QUEUES, Key("", fleet.queue))
        [group] = queue["spec"]["resourceGroups"]
        group["flavors"].append({**group["flavors"][0], "name": "local"})
        rule = {"name": fleet.check, "onFlavors": [group["flavors"][0]["name"]]}
        await fleet.manager.set_queue(
            resourceGroups=[group], admissionChecksStrategy={"admissionChecks": [rule]}
        )

        async def refusal():
            try:
                await fleet.submit(managed_by=None)
            except ApiError as error:
                return str(error)

        assert "Remove onFlavors" in await eventually(refusal)
