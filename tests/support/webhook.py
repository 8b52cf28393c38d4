"""The dispatcher's webhook, registered for one test."""

import base64
import ssl

import aiohttp

from dispatcher import PodSetsAdapter, with_webhook
from dispatcher.app.permissions import KindInfo
from dispatcher.kube.resources import DEPLOYMENTS, JOBS, PODS, Resource
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.credentials import new_certificate
from dispatcher.sandbox.resources import resource_of
from tests.support import chart
from tests.support.waiting import eventually

CRON_JOBS = Resource("batch", "v1", "CronJob", "cronjobs")
NAME_LABEL = "kubernetes.io/metadata.name"


def webhook_rules(adapters, *, remote_pods=False):
    """By webhook, the rules that those adapters call for. The chart must render the same."""

    def rule(resource, operations):
        return {
            "operations": operations,
            "apiGroups": [resource.group],
            "apiVersions": [resource.version],
            "resources": [resource.plural],
        }

    kinds = list(map(KindInfo.of, adapters))
    editable = [kind for kind in kinds if isinstance(kind.adapter, PodSetsAdapter)]
    optional = {
        "edits": [rule(kind.resource, ["UPDATE"]) for kind in editable],
        "gated-pods": [rule(PODS, ["CREATE"])] if remote_pods else [],
    }
    return {
        "jobs": [rule(kind.resource, kind.webhook_operations) for kind in kinds],
        "queue-changes": [
            rule(kind.resource, ["UPDATE"])
            for kind in kinds
            if "UPDATE" not in kind.webhook_operations and kind not in editable
        ],
        "workloads": [rule(WORKLOADS, ["CREATE", "UPDATE"])],
        "deployments": [rule(DEPLOYMENTS, ["CREATE", "UPDATE"])],
        "cronjobs": [rule(CRON_JOBS, ["CREATE", "UPDATE"])],
    } | {name: rules for name, rules in optional.items() if rules}


def _registration(**values):
    return chart.the(chart.render(webhook=chart.NO_KEYS, **values), "MutatingWebhookConfiguration")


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

    async def register(self, **values):
        """The chart's registration, by URL, and for this test's namespace alone."""
        registration = _registration(**values)
        for webhook in registration["webhooks"]:
            authority = base64.b64encode(self.ca).decode()
            webhook["clientConfig"] = {"url": self.url, "caBundle": authority}
            webhook["namespaceSelector"]["matchLabels"] = {NAME_LABEL: self.fleet.namespace}
        await self.fleet.manager.apply(registration)

    async def unregister(self):
        registration = _registration()
        resource, manager = resource_of(registration), self.fleet.manager
        await manager.client.delete(resource, await manager.find(resource, registration))

    async def wait_until_called(self):
        """The API server starts calling a new webhook a moment after it is registered."""
        manager = self.fleet.manager

        async def is_called():
            job = await manager.client.create(JOBS, manager.job(managed_by=None), dry_run=True)
            return "managedBy" in job["spec"]

        await eventually(is_called)

    async def post(self, body):
        tls = ssl.create_default_context(cadata=self.ca.decode())
        async with (
            aiohttp.ClientSession() as http,
            http.post(self.url, data=body, ssl=tls) as answer,
        ):
            return answer.status
