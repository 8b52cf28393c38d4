"""Spark, Argo, Tekton and Volcano, with upstream's CRDs and samples. The tests act as operators."""

from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
import pytest_asyncio
import yaml

from dispatcher import Resource, with_custom_adapters, with_retain_finished
from dispatcher.jobs.fields import value_at
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import (
    annotations_of,
    labels_of,
    merged,
    status_of,
    true_condition,
    uid_of,
)
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    MUTATING_WEBHOOKS,
    PODS,
    SERVICE_ACCOUNTS,
    ObjectKey,
)
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import crds, manifests
from dispatcher.sandbox.resources import CRDS, new, resource_of
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.kinds import SHARED, owned_by
from tests.support.third_party import STATUSES, shipped
from tests.support.waiting import eventually
from tests.support.webhook import NAME_LABEL, Serving

UPSTREAM = SHARED / "third-party"
TASK_RUNS = Resource("tekton.dev", "v1", "TaskRun", "taskruns")
SPOT = {"pool": "spot"}
POD_SPEC = {"containers": [{"name": "main", "image": "image"}]}

# By file: the size annotation if it gets one, and the Pods, CPUs and memory that each job takes.
SAMPLES = {
    "argo-dag-diamond": ("pods=2,cpu=250m,memory=64Mi", 2, "500m", "128Mi"),
    "argo-hello-world": (None, 1, "0", "0"),
    "spark-pi": (None, 2, "2", "1792Mi"),
    "spark-pi-configmap": (None, 2, "2", "1792Mi"),
    "spark-pi-dynamic-allocation": (None, 6, "6", "5376Mi"),
    "tekton-pipelinerun": (None, 1, "0", "0"),
    "volcano-job": (None, 6, "6", "0"),
    "volcano-mpi": (None, 3, "0", "0"),
}
NODE_SELECTORS = {
    "argo": "spec.nodeSelector",
    "spark": "spec.executor.nodeSelector",
    "tekton": "spec.taskRunTemplate.podTemplate.nodeSelector",
    "volcano": "spec.tasks.*.template.spec.nodeSelector",
}

pytestmark = pytest.mark.skipif(not UPSTREAM.is_dir(), reason=f"needs upstream's files in {SHARED}")


@dataclass(frozen=True)
class Sample:
    file: str
    job: dict

    @property
    def kind(self):
        return self.file.partition("-")[0]

    @property
    def resource(self):
        return resource_of(self.job)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def upstream_crds(sandbox):
    async def install(cluster):
        await crds.install(cluster.client, definitions)
        await cluster.start_controllers()

    definitions = crds.read(UPSTREAM / "crds")
    await all_of(map(install, (sandbox.manager, *map(sandbox.workers.get, ("worker1", "worker2")))))


@pytest.fixture
async def fleet(upstream_crds, make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="16"), Worker("worker2", cpu="16"))
    for site in fleet.workers.values():
        flavor = ObjectKey("", fleet.name)
        await site.client.patch(api.RESOURCE_FLAVORS, flavor, {"spec": {"nodeLabels": SPOT}})
        await site.apply(
            new(SERVICE_ACCOUNTS, "spark-operator-spark", fleet.namespace),
            new(CONFIG_MAPS, "test-configmap", fleet.namespace),
        )
    yield fleet
    for site in fleet.sites:
        for resource in (shipped(kind).resource for kind in STATUSES):
            for job in await site.list(resource):
                await site.client.delete(resource, job)


@asynccontextmanager
async def dispatching_all_kinds(fleet, folder):
    serving = Serving(fleet, folder)
    entries = [{"use": kind} for kind in STATUSES]
    await serving.register(config={"adapters": {"custom": entries}})
    options = with_custom_adapters(*entries), with_retain_finished(0), serving.option
    async with dispatching(fleet, *options):
        await serving.wait_until_called()
        yield


async def submit(fleet, *files):
    samples = []
    for file in files:
        size = SAMPLES[file][0]
        metadata = {"namespace": fleet.namespace, "labels": {api.QUEUE_NAME: fleet.queue}}
        metadata |= {"annotations": {names.SIZE: size}} if size else {}
        documents = yaml.safe_load_all((UPSTREAM / "samples" / f"{file}.yaml").read_text())
        jobs = [merged(each, {"metadata": metadata}) for each in documents if each]
        samples += [Sample(file, job) for job in await fleet.manager.create(*jobs)]
    return samples


def charge_of(workload):
    assignments = Workload(workload).pod_set_assignments
    usage = Counter()
    for each in assignments:
        usage.update({name: to_milli(n) for name, n in each.get("resourceUsage", {}).items()})
    return sum(each["count"] for each in assignments), usage["cpu"], usage["memory"]


async def started(fleet, sample):
    """The worker and the copy, once its operator would run it."""
    site = await fleet.worker_of(sample.job)
    copy = await site.wait_for(
        sample.resource, sample.job, lambda found: names.NOT_STARTED not in annotations_of(found)
    )
    return site, copy


async def has_status(fleet, sample, status):
    await fleet.manager.wait_for(sample.resource, sample.job, lambda job: status_of(job) == status)


async def run(fleet, sample):
    site, copy = await started(fleet, sample)
    _, pods, cpu, memory = SAMPLES[sample.file]
    workload = await fleet.manager.workload_of(sample.job, "Admitted")
    mirror = await site.find(api.WORKLOADS, workload)
    assert charge_of(workload) == charge_of(mirror) == (pods, to_milli(cpu), to_milli(memory))
    assert not {"managedBy", "status", "suspend"} & copy["spec"].keys()
    assert not any("instanceid" in label for label in labels_of(copy))
    if to_milli(cpu):  # a job that requests nothing gets no flavor
        assert value_at(copy, tuple(NODE_SELECTORS[sample.kind].split("."))) == SPOT
    await site.report(copy, STATUSES[sample.kind].running)
    await has_status(fleet, sample, STATUSES[sample.kind].running)
    await fleet.manager.workload_of(sample.job, "PodsReady")
    return uid_of(copy)


async def evict(fleet, sample):
    await fleet.manager.evict(await fleet.manager.workload_of(sample.job))
    await fleet.manager.workload_of(sample.job, lambda found: not Workload(found).has_quota)
    await has_status(fleet, sample, STATUSES[sample.kind].evicted)
    for site in fleet.workers.values():
        assert not await site.find(sample.resource, sample.job)


async def finish(fleet, sample):
    site, copy = await started(fleet, sample)
    await site.report(copy, STATUSES[sample.kind].succeeded)
    await has_status(fleet, sample, STATUSES[sample.kind].succeeded)
    workload = await fleet.manager.workload_of(sample.job, "Finished")
    assert Workload(workload).condition("Finished")["reason"] == "Succeeded"
    for site in fleet.workers.values():
        await site.wait_until_gone(sample.resource, sample.job)
        await site.wait_until_gone(api.WORKLOADS, workload)
    await fleet.manager.client.delete(sample.resource, sample.job)
    await fleet.manager.wait_until_gone(api.WORKLOADS, workload)


async def test_each_sample_is_charged_dispatched_evicted_and_finished(fleet, tmp_path):
    assert {file.stem for file in (UPSTREAM / "samples").iterdir()} == SAMPLES.keys()

    async with dispatching_all_kinds(fleet, tmp_path):
        samples = await submit(fleet, *SAMPLES)
        first = await all_of(run(fleet, each) for each in samples)

        await fleet.manager.set_queue(stopPolicy="Hold")
        await fleet.manager.wait_for(
            api.CLUSTER_QUEUES,
            new(api.CLUSTER_QUEUES, fleet.queue),
            lambda queue: not true_condition(queue, "Active"),
        )
        await all_of(evict(fleet, each) for each in samples)
        await fleet.manager.set_queue(stopPolicy="None")

        second = await all_of(run(fleet, each) for each in samples)
        assert len({*first, *second}) == 20
        await all_of(finish(fleet, each) for each in samples)


def is_gated(pod):
    """Kueue's webhook gates each Pod for which it will make a Workload."""
    return "schedulingGates" in pod["spec"]


def child_of(owner, resource, name, metadata, **fields):
    child = new(resource, name, owner["metadata"]["namespace"], **fields)
    kept = {field: metadata.get(field) or {} for field in ("labels", "annotations")}
    return merged(child, {"metadata": {**kept, "ownerReferences": owned_by(owner)}})


async def make_pods(site, kind, copy):
    """With the owners and labels that the kind's operator gives them."""

    async def pod(owner, role, metadata):
        """Kueue refuses it as NotFound until its cache has the owner."""
        wanted = child_of(owner, PODS, f"{kind}-{role}", metadata, spec=POD_SPEC)
        return await eventually(lambda: site.client.create(PODS, wanted))

    spec = copy["spec"]
    match kind:
        case "argo":
            return [await pod(copy, "step", spec["podMetadata"])]
        case "volcano":
            return [await pod(copy, "task", spec["tasks"][0]["template"]["metadata"])]
        case "spark":  # it passes on all of the job's labels but Kueue's
            driver = await pod(copy, "driver", spec["driver"])
            return [driver, await pod(driver, "executor", spec["executor"])]
        case _:
            [task_run] = await site.create(child_of(copy, TASK_RUNS, "task", copy["metadata"]))
            return [await pod(task_run, "task", copy["metadata"])]


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def task_runs(sandbox):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": TASK_RUNS.group,
        "names": {"kind": TASK_RUNS.kind, "plural": TASK_RUNS.plural},
        "scope": "Namespaced",
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    for name in "worker1", "worker2":
        await crds.install(sandbox.workers[name].client, [new(CRDS, str(TASK_RUNS), spec=spec)])


async def add_default_queue(site):
    """The sandbox shows Kueue only the Pods that name a queue, and an install shows it all."""
    kueues = ObjectKey("", "kueue-mutating-webhook-configuration")
    webhooks = (await site.client.get(MUTATING_WEBHOOKS, kueues))["webhooks"]
    [for_pods] = (each for each in webhooks if each["rules"][0]["resources"] == [PODS.plural])
    here = {"matchLabels": {NAME_LABEL: site.namespace}}
    for_all = for_pods | {"matchConditions": [], "namespaceSelector": here}
    await site.apply(
        new(MUTATING_WEBHOOKS, site.namespace, webhooks=[for_all]),
        manifests.local_queue("default", site.namespace, site.queue),
    )
    stray = new(PODS, "stray", site.namespace, spec=POD_SPEC)
    await eventually(lambda: site.client.create(PODS, stray, dry_run=True), is_gated)


@pytest.mark.parametrize("has_default_queue", [False, True])
async def test_a_worker_does_not_charge_the_pods_again(
    real_kueue, task_runs, fleet, tmp_path, has_default_queue
):
    if has_default_queue:
        kinds = (shipped(kind).name for kind in STATUSES)
        await fleet.sandbox.add_external_framework(*kinds, "TaskRun.v1.tekton.dev")
        for site in fleet.workers.values():
            await add_default_queue(site)

    async with dispatching_all_kinds(fleet, tmp_path):
        files = "argo-dag-diamond", "spark-pi", "tekton-pipelinerun", "volcano-job"
        for sample in {each.kind: each for each in await submit(fleet, *files)}.values():
            site, copy = await started(fleet, sample)
            for pod in await make_pods(site, sample.kind, copy):
                assert not is_gated(pod), pod["metadata"]["name"]
                assert labels_of(pod)[api.MIRRORS_POD] == "true"
