"""A kind whose operator makes its own Workloads. The tests perform its six duties."""

import pytest
import pytest_asyncio

from dispatcher import (
    ManagedByAdapter,
    Outcome,
    with_adapters,
    with_config,
    with_custom_adapters,
    with_retain_finished,
)
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import labels_of, status_of
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import pairing, status
from dispatcher.sandbox.resources import new
from dispatcher_adapters import BatchJob
from tests.support import outcomes, own_kinds
from tests.support.dispatchers import dispatching, write_file
from tests.support.own_kinds import ENCODINGS, in_phase, phase_of, report

KIND = f"{ENCODINGS.kind}.{ENCODINGS.version}.{ENCODINGS.group}"
ENTRY = {
    "name": KIND,
    "nativeManager": "own.tests.example/operator",
    "activeWhen": {"field": "status.phase", "values": ["Running"]},
    "statusWithoutCopy": {"status.phase": "Suspended"},
    "succeededWhen": {"field": "status.phase", "values": ["Succeeded"]},
    "failedWhen": {"field": "status.phase", "values": ["Failed"]},
}
STOCKS_FILE = f"""
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
multiKueue:
  externalFrameworks: [{{name: {KIND}}}]
"""


class Encoding(ManagedByAdapter):
    name = "own.tests.example/encoding"
    resource = ENCODINGS

    def status_without_copy(self, job):
        return {"phase": "Suspended"} if phase_of(job) == "Running" else status_of(job)

    def outcome(self, job):
        return Outcome(succeeded=True) if phase_of(job) == "Succeeded" else None


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def _crd(sandbox):
    clusters = sandbox.manager, sandbox.workers["worker1"], sandbox.workers["worker2"]
    await all_of(own_kinds.install(each, ENCODINGS) for each in clusters)
    await sandbox.add_external_framework(KIND)


@pytest.fixture
async def fleet(_crd, fleet):
    yield fleet
    await own_kinds.delete_all(fleet, ENCODINGS)


async def submit(fleet):
    manager = fleet.manager
    [job] = await manager.create(own_kinds.manifest(manager, ENCODINGS))
    pod_set = {"name": "main", "count": 1, "template": job["spec"]["template"]}
    spec = {"queueName": fleet.queue, "podSets": [pod_set]}
    await manager.create(
        pairing.adopted(new(api.WORKLOADS, "own", fleet.namespace, spec=spec), job)
    )
    return job


async def start(fleet, job, attempt):
    """Returns the worker."""
    await fleet.manager.workload_of(
        job, lambda w: Workload(w).attempt == attempt and Workload(w).cluster_name
    )
    site = await fleet.worker_of(job)
    copy = await site.wait_for(ENCODINGS, job)
    assert "managedBy" not in copy["spec"]
    assert not status_of(copy)
    key = ObjectKey(fleet.namespace, labels_of(copy)[api.PREBUILT_WORKLOAD])
    await site.client.patch(api.WORKLOADS, key, pairing.adopted({"metadata": {}}, copy))
    await site.workload_of(copy, "Admitted")
    await report(site, job, "Running")
    await fleet.manager.wait_for(ENCODINGS, job, in_phase("Running"))
    return site


@pytest.mark.parametrize("adapter", ["Python", "declarative", "stock's entry"])
async def test_it_is_dispatched_evicted_and_dispatched_again(fleet, adapter):
    manager = fleet.manager
    option = {
        "Python": with_adapters(Encoding()),
        "declarative": with_custom_adapters(ENTRY),
        "stock's entry": with_config(write_file(fleet, STOCKS_FILE)),
    }[adapter]
    async with dispatching(fleet, with_retain_finished(0), option):
        job = await submit(fleet)
        site = await start(fleet, job, attempt=0)

        workload = await manager.evict(await manager.workload_of(job))
        await site.wait_until_gone(ENCODINGS, job)
        await manager.wait_for(ENCODINGS, job, lambda found: phase_of(found) != "Running")
        await manager.write_status(workload, lambda w: status.released(w, Workload(w).eviction))
        site = await start(fleet, job, attempt=1)
        await report(site, job, "Succeeded")
        if adapter == "stock's entry":  # the others tell the outcome, and may have removed it
            await site.write_status(workload, lambda w: status.finished(w, "Succeeded", ""))

        await manager.wait_for(ENCODINGS, job, in_phase("Succeeded"))
        await manager.workload_of(job, "Finished")
        await site.wait_until_gone(ENCODINGS, job)
        await outcomes.emptied(*fleet.workers.values())


async def test_an_adapter_that_raises_affects_only_its_own_jobs(fleet):
    class Faulty(Encoding):
        def outcome(self, job):
            raise RuntimeError("a slip")

    async with dispatching(fleet, with_adapters(BatchJob(), Faulty())):
        await outcomes.check_saying(fleet, await submit(fleet), "a slip")
        job, site = await outcomes.start_running(fleet)
        await outcomes.completes(fleet, site, job)

    assert [await site.list(ENCODINGS) for site in fleet.workers.values()] == [[], []]
