"""Ray's autoscaler resizes a cluster on its worker, and the manager charges that size.

The tests act for KubeRay and the autoscaler. The stand-in charges as Kueue v0.20 does.
"""

import json
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from dispatcher import with_enabled_adapters
from dispatcher.kube.errors import ApiError, Conflict
from dispatcher.kube.meta import annotations_of, labels_of, uid_of
from dispatcher.kube.resources import PODS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import names
from dispatcher.sandbox.resources import RAY_CLUSTERS, RAY_JOBS, new, resource_of
from tests.support import roles
from tests.support.dispatchers import dispatching
from tests.support.fleet import Site, Worker
from tests.support.kinds import KINDS, elastic, owned_by
from tests.support.waiting import eventually

CLUSTER_FIELDS = {"rayjob": "rayClusterSpec", "rayservice": "rayClusterConfig"}


@pytest.fixture
async def fleet(make_fleet, job_kinds):
    return await make_fleet(Worker("worker1"))


@pytest.fixture
def manager_charges(sandbox):
    if sandbox.has_real_kueue:
        pytest.skip("needs Kueue v0.20 on the manager, which the stand-in plays")


def cluster_in(job):
    field = CLUSTER_FIELDS.get(job["kind"].lower())
    return job["spec"][field] if field else job["spec"]


async def submit(fleet, name):
    [job] = KINDS[name].sample(fleet.manager)
    job["spec"]["managedBy"] = api.MULTIKUEUE
    cluster_in(job)["enableInTreeAutoscaling"] = True
    [group] = cluster_in(job)["workerGroupSpecs"]
    group |= {"groupName": "Small", "replicas": 1, "minReplicas": 0, "maxReplicas": 9}
    [job] = await fleet.manager.create(elastic(job))
    return job


@dataclass
class Run:
    """`cluster` is the RayCluster on the worker: the copy, or the one that KubeRay made for it."""

    manager: Site
    worker: Site
    job: dict
    copy: dict
    cluster: dict

    @classmethod
    async def of(cls, fleet, job):
        worker, kind = fleet.workers["worker1"], resource_of(job)
        await fleet.manager.workloads_of(job, "Admitted")
        copy = cluster = await worker.wait_for(kind, job, is_started)
        status = KINDS[kind.kind.lower()].statuses["running"]
        if kind != RAY_CLUSTERS:
            name = f"ray-{uid_of(copy)[:5]}"
            cluster = new(RAY_CLUSTERS, name, worker.namespace, spec=cluster_in(copy))
            inherited = {"labels": labels_of(copy), "annotations": annotations_of(copy)}
            cluster["metadata"] |= inherited | {"ownerReferences": owned_by(copy)}
            [cluster] = await worker.create(cluster)
            named = {"rayClusterName": name}
            status = status | (named if kind == RAY_JOBS else {"activeServiceStatus": named})
        await worker.report(copy, status)
        return cls(fleet.manager, worker, job, copy, cluster)

    async def autoscale(self, replicas):
        await edit_group(self.worker, self.cluster, replicas=replicas)

    async def is_charged(self, replicas):
        """On both clusters, with the copy handed over and never stopped."""
        __tracebackhide__ = True

        def holds(found):
            return Workload(found).is_admitted and Workload(found).counts["small"] == replicas

        async def only_mirror():
            [workload] = await self.manager.workloads_of(self.job, holds)
            mirrors = await self.worker.list(api.WORKLOADS)
            assert [*map(ObjectKey.of, mirrors)] == [ObjectKey.of(workload)]
            assert holds(mirrors[0])
            return Workload(workload)

        workload = await eventually(only_mirror)
        copy = await self.worker.find(resource_of(self.copy), self.copy)
        assert labels_of(copy)[api.PREBUILT_WORKLOAD] == workload.key.name
        assert (uid_of(copy), workload.attempt) == (uid_of(self.copy), 0)
        assert await self.replicas() == replicas
        return workload

    async def replicas(self):
        cluster = await self.worker.find(RAY_CLUSTERS, self.cluster)
        assert not cluster["spec"].get("suspend")
        return cluster["spec"]["workerGroupSpecs"][0]["replicas"]

    async def add_pods(self, *pod_names):
        template = self.cluster["spec"]["workerGroupSpecs"][0]["template"]
        for name in pod_names:
            pod = new(PODS, name, self.worker.namespace, spec=template["spec"])
            pod["metadata"] |= template["metadata"] | {"ownerReferences": owned_by(self.cluster)}
            await self.worker.create(pod)

    async def ungated_pods(self):
        return sum(not pod["spec"].get("schedulingGates") for pod in await self.worker.list(PODS))

    async def slice_saying(self, words):
        __tracebackhide__ = True

        async def saying():
            found = map(Workload, await self.manager.list(api.WORKLOADS))
            return [each for each in found if not each.finish and words in str(each.status)]

        return (await eventually(saying))[0]


def is_started(copy):
    return not (copy["spec"].get("suspend") or cluster_in(copy).get("suspend"))


async def edit_group(site, cluster, **fields):
    while True:
        edited = deepcopy(await site.find(RAY_CLUSTERS, cluster))
        edited["spec"]["workerGroupSpecs"][0] |= fields
        with suppress(Conflict):
            return await site.client.update(RAY_CLUSTERS, edited)


@pytest.mark.usefixtures("manager_charges")
@pytest.mark.parametrize("name", ["raycluster", "rayjob", "rayservice"])
async def test_each_size_is_charged_without_a_restart_and_an_eviction_resets_it(fleet, name):
    async with dispatching(fleet):
        run = await Run.of(fleet, await submit(fleet, name))

        for sizes in [3], [0], [2], [4, 5, 6, 3, 7]:
            for replicas in sizes:
                await run.autoscale(replicas)
            workload = await run.is_charged(sizes[-1])

        job = await fleet.manager.find(resource_of(run.job), run.job)
        assert json.loads(annotations_of(job)[names.RAY_SIZES]) == [{"name": "small", "count": 7}]
        assert annotations_of(job)[names.RAY_REVISION].startswith(uid_of(run.cluster))
        assert cluster_in(job)["workerGroupSpecs"][0]["replicas"] == 1

        await fleet.manager.evict(workload.json)

        copy = await run.worker.wait_for(
            resource_of(job), job, lambda c: uid_of(c) != uid_of(run.copy) and is_started(c)
        )
        assert cluster_in(copy)["workerGroupSpecs"][0]["replicas"] == 1
        [workload] = await fleet.manager.workloads_of(job, "Admitted")
        assert Workload(workload).counts["small"] == 1


@pytest.mark.usefixtures("manager_charges")
@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
async def test_new_pods_wait_for_both_clusters_and_for_a_dispatcher_that_is_away(fleet, name):
    async with dispatching(fleet):
        run = await Run.of(fleet, await submit(fleet, name))
        await run.add_pods("first")
        await eventually(run.ungated_pods)
    await run.autoscale(4)
    await run.add_pods("second", "third")
    await fleet.manager.set_queue(stopPolicy="Hold")
    await run.worker.set_queue(stopPolicy="Hold")

    async with dispatching(fleet):
        await fleet.manager.workloads_of(run.job, count=2)
        assert (await run.replicas(), await run.ungated_pods()) == (4, 1)
        await fleet.manager.set_queue(stopPolicy="None")
        waiting = await run.slice_saying("Waiting to grow")
        await run.autoscale(3)
        await run.worker.wait_for(
            api.WORKLOADS, waiting.json, lambda mirror: Workload(mirror).counts["small"] == 3
        )
        assert await run.ungated_pods() == 1
    await run.worker.set_queue(stopPolicy="None")
    await eventually(run.ungated_pods, lambda count: count == 3)
    # Kueue looks at a child whenever that changes, and here the copy is not handed over yet.
    await edit_group(run.worker, run.cluster, replicas=4)

    async with dispatching(fleet):
        await run.is_charged(4)


@pytest.mark.usefixtures("manager_charges")
async def test_bounds_reach_the_copy_and_an_eviction_while_it_grows_leaves_nothing(fleet):
    async with dispatching(fleet):
        run = await Run.of(fleet, await submit(fleet, "raycluster"))
        await run.autoscale(3)
        await run.is_charged(3)

        await edit_group(fleet.manager, run.job, minReplicas=1, maxReplicas=6)

        def has_bounds(copy):
            [group] = copy["spec"]["workerGroupSpecs"]
            return (group["minReplicas"], group["replicas"], group["maxReplicas"]) == (1, 3, 6)

        await run.worker.wait_for(RAY_CLUSTERS, run.copy, has_bounds)
        await run.worker.set_queue(stopPolicy="Hold")
        await run.autoscale(5)
        await fleet.manager.evict((await run.slice_saying("Waiting to grow")).json)
        await run.worker.wait_until_gone(RAY_CLUSTERS, run.copy)
        await run.worker.set_queue(stopPolicy="None")

        await Run.of(fleet, run.job)
        [mirror] = await eventually(lambda: run.worker.list(api.WORKLOADS), lambda w: len(w) == 1)
        assert (Workload(mirror).counts["small"], await run.replicas()) == (1, 1)


@pytest.mark.usefixtures("manager_charges")
async def test_a_worker_that_may_not_patch_the_copy_runs_it_on_and_the_check_says_so(fleet):
    stock = [
        rule | {"verbs": [verb for verb in rule["verbs"] if verb != "patch"]}
        if rule["apiGroups"] == [RAY_JOBS.group]
        else rule
        for rule in roles.built_in_worker_rules()
    ]
    with patch.object(roles, "worker_rules", return_value=stock):
        async with dispatching(fleet):
            run = await Run.of(fleet, await submit(fleet, "rayjob"))
            await run.autoscale(3)

            waiting = await run.slice_saying("cannot patch resource")

            assert (waiting.has_quota, waiting.counts["small"]) == (True, 3)
    async with dispatching(fleet):
        await run.is_charged(3)


@pytest.mark.usefixtures("manager_charges")
async def test_a_ray_job_is_rejected_if_its_cluster_would_not_be_watched(fleet):
    async with dispatching(fleet, with_enabled_adapters("ray.io/rayjob")):
        await submit(fleet, "rayjob")

        await eventually(
            lambda: fleet.manager.list(api.WORKLOADS),
            lambda found: "resizes a RayCluster, so enable the adapter" in str(found),
        )


@pytest.mark.usefixtures("real_kueue")
async def test_a_manager_with_kueue_v0_19_refuses_each_kind_and_the_cause_is_named(fleet):
    async with dispatching(fleet):
        with pytest.raises(ApiError, match="autoscaling is not supported"):
            await submit(fleet, "raycluster")
        for name in "rayjob", "rayservice":
            job = await submit(fleet, name)

            await fleet.manager.workloads_of(job, lambda w: "takes v0.20" in str(w.get("status")))

        assert not await fleet.workers["worker1"].list(api.WORKLOADS)
