"""What the webhook refuses, given where a queue leads."""

import pytest
from aiohttp.test_utils import TestClient, TestServer

from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.jobs.conformance.subject import suspended
from dispatcher.kube.meta import merged
from dispatcher.kueue import api, names
from dispatcher.serve.queues import Destination
from dispatcher.serve.webhook import Webhook
from tests.unit.jobs.samples import sample_of

IN_OSLO = {names.CLUSTERS: "oslo"}


class OneDispatchedQueue:
    async def serves(self, namespace):
        return True

    async def destination_of(self, key):
        return Destination(ours=[{}]) if key.name == "fleet" else Destination(local=[{}])


async def refusal(new, old=None, adapters=()):
    operation = "UPDATE" if old else "CREATE"
    request = {"uid": "u", "namespace": "team", "operation": operation}
    review = {"request": request | {"object": new, "oldObject": old}}
    app = Webhook(AdapterRegistry(adapters), OneDispatchedQueue()).app()
    async with TestClient(TestServer(app)) as client:
        response = (await (await client.post("/mutate", json=review)).json())["response"]
    return None if response["allowed"] else response["status"]["message"]


@pytest.mark.parametrize(
    ("version", "kind", "field"),
    [("apps/v1", "Deployment", "template"), ("batch/v1", "CronJob", "jobTemplate")],
)
async def test_an_annotation_that_would_not_reach_the_jobs_is_refused(version, kind, field):
    def parent(own, inner=None, queue="fleet"):
        template = {"metadata": {"labels": {api.QUEUE_NAME: queue}, "annotations": inner}}
        metadata = {"annotations": own}
        return {
            "apiVersion": version,
            "kind": kind,
            "metadata": metadata,
            "spec": {field: template},
        }

    wrong, right = parent(IN_OSLO), parent(IN_OSLO, IN_OSLO)

    assert f"Move it to spec.{field}.metadata.annotations" in await refusal(wrong)
    assert f"did you mean {names.CLUSTERS}?" in await refusal(parent({names.CLUSTER: "oslo"}))
    assert await refusal(parent({names.CLUSTERS: "ohio"}, IN_OSLO), old=right)
    assert await refusal(wrong, old=right)
    assert await refusal(right) is None
    assert await refusal(parent(IN_OSLO, queue="local")) is None
    assert await refusal(parent(IN_OSLO | {"revision": "2"}), old=wrong) is None


@pytest.mark.parametrize("name", ["RayJob", "RayService", "RayCluster"])
async def test_rays_autoscaler_is_refused_in_a_dispatched_queue_unless_the_job_is_elastic(name):
    adapter, job = sample_of(name)
    scaling = {"enableInTreeAutoscaling": True}
    spec = {adapter.cluster_field: scaling} if adapter.cluster_field else scaling

    async def refusal_in(queue, spec, is_elastic="false"):
        metadata = {"labels": {api.QUEUE_NAME: queue}, "annotations": {api.ELASTIC_JOB: is_elastic}}
        changes = {"metadata": metadata, "spec": spec}
        return await refusal(merged(suspended(job, True), changes), adapters=[adapter])

    assert "only an elastic job" in await refusal_in("fleet", spec)
    assert await refusal_in("fleet", spec, is_elastic="true") is None
    assert await refusal_in("local", spec) is None
    assert await refusal_in("fleet", {}) is None
