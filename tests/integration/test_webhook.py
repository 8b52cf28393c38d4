"""The admission webhook, called by a real API server."""

import base64
import ssl

import aiohttp
import pytest
from structlog.testing import capture_logs

from dispatcher import with_webhook
from dispatcher.kube.errors import ApiError
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.sandbox.certificates import new_certificate
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching, run_command
from tests.support.outcomes import completes, running_on
from tests.support.roles import documents
from tests.support.waiting import eventually


class Serving:
    """An address and a certificate for the webhook."""

    def __init__(self, fleet, folder):
        self.fleet = fleet
        self.folder = folder
        self.address = f"127.0.0.1:{fleet.sandbox.reserve_port()}"
        self.url = f"https://{self.address}/mutate"
        self.option = with_webhook(self.address, folder)
        self.renew()

    def renew(self):
        self.ca, certificate, key = new_certificate()
        (self.folder / "tls.crt").write_bytes(certificate)
        (self.folder / "tls.key").write_bytes(key)

    async def register(self):
        """The shipped registration, by URL, and for this test's namespace alone."""
        [registration] = documents("webhook.yaml")
        [webhook] = registration["webhooks"]
        webhook["clientConfig"] = {"url": self.url, "caBundle": base64.b64encode(self.ca).decode()}
        webhook["namespaceSelector"]["matchLabels"] = {
            "kubernetes.io/metadata.name": self.fleet.namespace
        }
        await self.fleet.manager.apply(registration)

    async def post(self, body):
        tls = ssl.create_default_context(cadata=self.ca.decode())
        async with (
            aiohttp.ClientSession() as http,
            http.post(self.url, data=body, ssl=tls) as answer,
        ):
            return answer.status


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
