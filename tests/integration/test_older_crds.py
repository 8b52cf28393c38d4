"""A field that the manager's CRD has and a worker's lacks never vanishes in silence."""

from contextlib import asynccontextmanager, suppress
from copy import deepcopy

import pytest

from dispatcher.kube.errors import ApiError, Conflict
from dispatcher.kube.resources import ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.resources import CRDS, TRAIN_JOBS, new, resource_of
from tests.support.dispatchers import dispatching
from tests.support.kinds import KINDS
from tests.support.outcomes import check_saying, event_on
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("shared", "job_kinds")

RUNTIMES = Resource(
    TRAIN_JOBS.group, TRAIN_JOBS.version, "ClusterTrainingRuntime", "clustertrainingruntimes"
)
GRACE = "terminationGracePeriodSeconds"  # Trainer v2.3 adds it to a patch's pod spec
_JOB_SET = ("trainingRuntimeSpec", "template", "spec")
_POD = ("template", "spec", "template", "spec")
PATCHED_POD = ("spec", "runtimePatches", 0, *_JOB_SET, "replicatedJobs", 0, *_POD)


def nested(path, value):
    for step in reversed(path):
        value = {step: value}
    return value


@asynccontextmanager
async def crd_with(site, job, path, field, *, has_it=True):
    """Until the block ends, the site's CRD has or lacks that number, which the job sets."""
    kind = resource_of(job)

    async def edit(schema):
        while True:
            crd = await site.client.get(CRDS, ObjectKey("", str(kind)))
            parent = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
            for step in path:
                parent = parent["items"] if step == 0 else parent["properties"][step]
            before = parent["properties"].pop(field, None)
            parent["properties"] |= {field: schema} if schema else {}
            with suppress(Conflict):
                if before != schema:
                    await site.client.update(CRDS, crd)
                return before

    async def is_known():
        try:
            return bool(await site.client.create(kind, job, dry_run=True, strict=True))
        except ApiError as error:
            if field not in str(error):
                raise
            return False

    original = await edit({"type": "integer"} if has_it else None)
    try:
        await eventually(is_known, lambda known: known == has_it)
        yield
    finally:
        await edit(original)


def sample(fleet, name):
    [job] = KINDS[name].sample(fleet.manager)
    job["spec"]["managedBy"] = api.MULTIKUEUE
    return job


async def add_runtime(fleet):
    """A real Kueue takes the pods from it. One that was built for Trainer v2.2 drops `GRACE`."""
    if RUNTIMES not in fleet.manager.cluster.custom_job_kinds:
        pytest.skip("Kueue needs the Trainer's runtimes among JOB_CRDS")
    pods = nested(_POD, {"containers": [{"name": "node", "image": "runtime"}]})
    step = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    pods["template"]["metadata"] = {"labels": step}
    template = {"spec": {"replicatedJobs": [{"name": "node", **pods}]}}
    spec = {"mlPolicy": {"numNodes": 1}, "template": template}
    for site in fleet.sites:
        await site.apply(new(RUNTIMES, "torch-distributed", spec=spec))


async def test_a_train_job_goes_only_to_a_worker_whose_trainer_has_all_its_fields(fleet):
    if fleet.sandbox.has_real_kueue:
        await add_runtime(fleet)
    older, newer = fleet.workers.values()
    plain = sample(fleet, "trainjob")
    job = deepcopy(plain)
    group = {"name": "node", **nested(_POD, {GRACE: 600})}
    patch = {"manager": "acme.example/owner", **nested(_JOB_SET, {"replicatedJobs": [group]})}
    job["spec"]["runtimePatches"] = [patch]
    job["metadata"]["name"] = "patched"
    await newer.set_queue(stopPolicy="Hold")

    async with (
        crd_with(fleet.manager, job, PATCHED_POD, GRACE),
        crd_with(newer, job, PATCHED_POD, GRACE),
        crd_with(older, job, PATCHED_POD, GRACE, has_it=False),
        dispatching(fleet),
    ):
        plain, job = await fleet.manager.create(plain, job)

        assert await fleet.worker_of(plain) is older
        await check_saying(fleet, job, GRACE, "Trainer version")
        assert not await older.find(TRAIN_JOBS, job)

        await newer.set_queue(stopPolicy="None")

        assert await fleet.worker_of(job) is newer
        copy = await newer.wait_for(TRAIN_JOBS, job, lambda found: not found["spec"]["suspend"])
        assert patch in copy["spec"]["runtimePatches"]


async def test_another_kind_runs_and_an_event_names_what_its_worker_dropped(fleet):
    job = sample(fleet, "jobset")
    job["spec"]["novelty"] = 1

    async with crd_with(fleet.manager, job, ("spec",), "novelty"), dispatching(fleet):
        [job] = await fleet.manager.create(job)

        assert (await event_on(fleet, job, "FieldsDropped")).endswith(": spec.novelty")
        await fleet.manager.workload_of(job, "Admitted")
