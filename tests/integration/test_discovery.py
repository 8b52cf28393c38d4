"""Kinds of job that a cluster lacks, gains, loses or forbids."""

import pytest
from structlog.testing import capture_logs

from dispatcher import ManagedByAdapter, with_adapters, with_kubeconfig
from dispatcher.kube import discovery
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS, ObjectKey, Resource
from dispatcher.kueue import api, names
from dispatcher.sandbox.resources import CRDS, new
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching, kubeconfig_file
from tests.support.manifests import workload_for
from tests.support.outcomes import cluster_becomes, start_running
from tests.support.roles import identity, set_secret
from tests.support.waiting import eventually

PLURAL = "cacti"  # which nobody could guess


class Cactus(ManagedByAdapter):
    name = "cactus"

    def __init__(self, fleet):
        self.resource = Resource(f"{fleet.name}.example", "v1", "Cactus", "")
        self.plurals = {self.resource: PLURAL}  # for the roles alone

    def status_without_copy(self, job):
        return job.get("status", {})

    @property
    def crd(self):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}},
        }
        spec = {
            "group": self.resource.group,
            "scope": "Namespaced",
            "names": {"kind": "Cactus", "plural": PLURAL},
            "versions": [version],
        }
        return new(CRDS, f"{PLURAL}.{self.resource.group}", spec=spec)

    async def install(self, site):
        await site.apply(self.crd)
        await eventually(lambda: site.client.serves(self.resource))

    async def submit(self, site, annotations):
        """Creates one, and its Workload as an operator would."""
        cactus = new(self.resource, "saguaro", site.namespace, spec={"managedBy": api.MULTIKUEUE})
        cactus["metadata"]["annotations"] = annotations
        cactus = await site.client.create(self.resource, cactus)
        workload = workload_for(site.job(), "saguaro")
        owner = {key: cactus[key] for key in ("apiVersion", "kind")}
        owner |= {"name": "saguaro", "uid": uid_of(cactus), "controller": True}
        workload["metadata"]["ownerReferences"] = [owner]
        await site.client.create(api.WORKLOADS, workload)
        return cactus


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(discovery, "POLL_SECONDS", 0.3)


def kinds_in(logs, words):
    return [entry["kinds"] for entry in logs if words in entry["event"]]


async def test_a_kind_is_used_where_and_while_it_is_served(fleet):
    lacking, serving = fleet.workers.values()
    adapter, prefer_lacking = Cactus(fleet), {names.PREFERRED_CLUSTERS: lacking.name}
    listed = [str(adapter.resource)]
    with capture_logs() as logs:
        async with dispatching(fleet, with_adapters(BatchJob(), adapter), plurals=adapter.plurals):
            assert (await start_running(fleet, annotations=prefer_lacking))[1] is lacking
            assert kinds_in(logs, "Skipping") == [listed]
            asked = [r for site in fleet.sites for r in site.link.requests if not r.is_discovery]
            assert adapter.resource.group not in repr(asked)

            await adapter.install(fleet.manager)
            await adapter.install(serving)
            cactus = await adapter.submit(fleet.manager, prefer_lacking)

            await serving.wait_for(adapter.resource, cactus)
            status = {"status": {"height": 3}}
            await serving.client.patch(
                adapter.resource, ObjectKey.of(cactus), status, subresource="status"
            )
            await fleet.manager.wait_for(adapter.resource, cactus, lambda c: c.get("status"))
            assert kinds_in(logs, "now serves") == [listed]

            await fleet.manager.client.delete(CRDS, await fleet.manager.find(CRDS, adapter.crd))

            await eventually(lambda: kinds_in(logs, "Skipping") == [listed, listed])
    assert not [entry for entry in logs if "Cannot watch" in entry["event"]]


async def test_a_forbidden_kind_rules_a_worker_out_and_is_not_confused_with_an_absent_one(fleet):
    strict, other = fleet.workers.values()
    absent = Cactus(fleet)
    await set_secret(fleet, strict, await identity(strict, without=("jobs",)))
    with capture_logs() as logs:
        async with dispatching(fleet, with_adapters(BatchJob(), absent), plurals=absent.plurals):
            await cluster_becomes(fleet, strict, "Active")

            _, site = await start_running(
                fleet, annotations={names.PREFERRED_CLUSTERS: strict.name}
            )

            await eventually(lambda: sum(r.status == 403 for r in strict.link.requests) >= 3)
    assert site is other
    assert kinds_in(logs, "A worker forbids") == [[str(JOBS)]]


async def test_an_adapter_narrows_what_is_watched_and_what_must_be_granted(fleet):
    class Narrow(BatchJob):
        selector = api.QUEUE_NAME
        reports_status = False

    role = await identity(fleet.manager, without=("jobs/status",))
    async with dispatching(
        fleet, with_kubeconfig(kubeconfig_file(fleet, role)), with_adapters(Narrow())
    ):
        reads = [r for r in fleet.manager.link.requests if r.path == JOBS.path()]

    assert [r.query["labelSelector"] for r in reads] == [api.QUEUE_NAME, api.QUEUE_NAME]


async def test_a_kind_that_cannot_be_listed_stops_no_start_and_loses_no_result(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
    await site.finish_pods(job)
    await site.wait_for(JOBS, job, "Complete")
    workload = await fleet.manager.workload_of(job)
    await fleet.manager.client.patch(
        api.WORKLOADS, ObjectKey.of(workload), {"metadata": {"finalizers": []}}
    )
    await fleet.manager.client.delete(api.WORKLOADS, workload)
    link = fleet.manager.link
    link.fail(500, matching=lambda request: request.path == JOBS.path())

    async with dispatching(fleet):
        await eventually(lambda: sum(r.status == 500 for r in link.requests) >= 4)
        assert await site.find(JOBS, job)

        await link.heal()

        await fleet.manager.wait_for(JOBS, job, "Complete")
