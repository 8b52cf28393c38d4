"""Every kind of job, against upstream's CRDs where the checkout has them.

No operator runs for the custom kinds, so the tests report a copy's status as one would.
"""

from contextlib import asynccontextmanager, suppress

import anyio
import pytest
import pytest_asyncio

from dispatcher.kube.errors import Conflict, NotFound
from dispatcher.kube.meta import condition_of, merged, status_of, true_condition, uid_of
from dispatcher.kube.resources import CONFIG_MAPS, EVENTS, JOBS, PODS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import resources
from dispatcher.sandbox.manifests import EXIT_CODE, RUN_SECONDS
from tests.integration.test_fence import fence
from tests.support.dispatching_kinds import admitted, all_gone, deployed, is_running, running_pods
from tests.support.kinds import KINDS, elastic, operate_leader_worker_set, pods_of_leader_worker_set
from tests.support.outcomes import check_saying, event_on, pod_uids
from tests.support.waiting import eventually, held


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def shared_fleet(sandbox, job_kinds, tmp_path_factory):
    async with held(deployed(sandbox, tmp_path_factory.mktemp("webhook"))) as fleet:
        yield fleet


@pytest.fixture
async def fleet(shared_fleet):
    shared_fleet.schedulable.clear()
    yield shared_fleet
    manager = shared_fleet.manager
    kinds = {kind.resource for kind in KINDS.values()} - {PODS}
    for resource in (*kinds, api.WORKLOADS, PODS):
        for obj in await manager.list(resource):
            with suppress(NotFound, Conflict):
                if await manager.client.delete(resource, obj):
                    await manager.client.patch(
                        resource, ObjectKey.of(obj), {"metadata": {"finalizers": []}}
                    )
    await all_gone(shared_fleet.workers.values())
    assert not shared_fleet.schedulable


class Reported:
    """A kind whose operator writes a status, which comes back whole."""

    workloads = 1

    def __init__(self, fleet, kind, objects):
        self.fleet, self.kind, self.objects = fleet, kind, objects
        self.job = objects[0]

    async def starts(self, after=None):
        workloads, self.site = await admitted(
            self.fleet, self.job, count=self.workloads, after=after
        )
        await self.shows_running()
        return min(workloads, key=lambda each: each.replica or 0)

    async def shows_running(self):
        await self.site.workloads_of(self.job, "Admitted")
        await self.comes_back("running")

    async def comes_back(self, state):
        status = status_of(await self.site.report(self.job, self.kind.statuses[state]))
        await self.fleet.manager.wait_for(
            self.kind.resource, self.job, lambda found: status_of(found) == status
        )

    async def restarts(self, workload):
        old = await self.site.find(self.kind.resource, self.job)
        await self.fleet.manager.evict(workload.json)
        await self.starts(after=workload)
        assert uid_of(await self.site.find(self.kind.resource, self.job)) != uid_of(old)

    async def ends(self):
        if "succeeded" not in self.kind.statuses:
            await self.fleet.manager.client.delete(self.kind.resource, self.job)
            return
        await self.comes_back("succeeded")
        await self.is_finished()

    async def is_finished(self):
        [workload] = await self.fleet.manager.workloads_of(self.job, "Finished")
        assert Workload(workload).finish["reason"] == "Succeeded"


class Batch(Reported):
    async def shows_running(self):
        pods = len(await self.site.wait_until_running(self.job))
        await self.fleet.manager.wait_for(
            JOBS, self.job, lambda j: j["status"].get("ready") == pods
        )

    async def ends(self):
        if self.job["spec"]["completions"] > self.job["spec"]["parallelism"]:
            await self.fleet.manager.client.delete(JOBS, self.job)
            return
        await self.site.finish_pods(self.job)
        await self.is_finished()


class BarePods(Reported):
    async def shows_running(self):
        for pod in self.objects:
            await self.fleet.manager.wait_for(PODS, pod, is_running)

    async def restarts(self, workload):
        """Kueue deletes evicted Pods, so it is for their owner to submit new ones."""
        await self.fleet.manager.evict(workload.json)
        await all_gone([self.site])
        pods = self.kind.sample(self.fleet.manager, prefer_upstream=True)
        again = [renamed(pod, "again") for pod in pods]
        self.objects = await self.fleet.manager.create(*again)
        self.job = self.objects[0]
        await self.starts(after=workload)

    async def ends(self):
        for pod in self.objects:
            await end_pod(self.site, pod)
        await self.is_finished()


class Deployment(Reported):
    """Each Pod travels alone."""

    async def starts(self, after=None):
        pods = await running_pods(self.fleet.manager, self.job["spec"]["replicas"])
        await self.fleet.manager.wait_for(
            self.kind.resource, self.job, lambda d: status_of(d).get("readyReplicas") == len(pods)
        )
        [workload], self.site = await admitted(self.fleet, pods[0])
        self.pod = pods[0]
        return workload

    async def restarts(self, workload):
        await self.fleet.manager.evict(workload.json)
        for site in (self.fleet.manager, self.site):
            await site.wait_until_gone(PODS, self.pod)
        await self.starts()


class StatefulSet(Reported):
    async def shows_running(self):
        await running_pods(self.site, self.job["spec"]["replicas"])
        await self.fleet.manager.workloads_of(self.job, "PodsReady")


class LeaderWorkerSet(Reported):
    workloads = 2

    async def shows_running(self):
        await running_pods(self.site, 0)
        copy = await self.site.find(self.kind.resource, self.job)
        pods = await operate_leader_worker_set(self.site, copy)
        await running_pods(self.site, len(pods))

    async def restarts(self, workload):
        """Kueue frees the quota by way of the Pods on the manager."""
        manager = self.fleet.manager
        for pod in await operate_leader_worker_set(manager, self.job):
            await manager.workloads_of(pod)
        await manager.workloads_of(self.job, "PodsReady", count=self.workloads)

        async def replace_deleted_pods():
            while True:
                for pod in pods_of_leader_worker_set(self.job):
                    if not await manager.find(PODS, pod):
                        await manager.create(pod)
                await anyio.sleep(0.5)

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(replace_deleted_pods)
            await super().restarts(workload)
            tasks.cancel_scope.cancel()


WAYS = {
    "job": Batch,
    "elastic-job": Batch,
    "pod": BarePods,
    "pod-group": BarePods,
    "deployment": Deployment,
    "statefulset": StatefulSet,
    "leaderworkerset": LeaderWorkerSet,
}
BEYOND_A_REAL_KUEUE = {
    "trainjob": "Kueue needs the Trainer's runtimes",
    "jaxjob": "Kueue v0.19.2 refuses a JAXJob with a prebuilt Workload",
}


async def submit(fleet, name, change=lambda obj: obj, **options):
    kind = KINDS[name]
    objects = await fleet.manager.create(*map(change, kind.sample(fleet.manager, **options)))
    return WAYS.get(name, Reported)(fleet, kind, objects)


def renamed(obj, suffix):
    return merged(obj, {"metadata": {"name": f"{ObjectKey.of(obj).name}-{suffix}"}})


async def end_pod(site, pod, exit_code=0):
    script = {RUN_SECONDS: "0", EXIT_CODE: str(exit_code)}
    await site.client.patch(PODS, ObjectKey.of(pod), {"metadata": {"annotations": script}})


async def edit(fleet, run, **spec):
    return await fleet.manager.client.patch(
        run.kind.resource, ObjectKey.of(run.job), {"spec": spec}
    )


@pytest.mark.parametrize("name", KINDS)
async def test_it_is_dispatched_reported_on_evicted_dispatched_again_and_removed(fleet, name):
    if fleet.sandbox.has_real_kueue and name in BEYOND_A_REAL_KUEUE:
        pytest.skip(BEYOND_A_REAL_KUEUE[name])
    if name == "rayjob":
        for site in fleet.workers.values():
            await site.apply(resources.new(CONFIG_MAPS, "ray-job-code-sample", fleet.namespace))
    run = await submit(fleet, name, prefer_upstream=True)

    workload = await run.starts()
    await run.restarts(workload)
    await run.ends()

    await all_gone(fleet.workers.values(), run.kind.resource)
    events = await fleet.manager.list(EVENTS)
    told = [each["reason"] for each in events if each["regarding"].get("uid") == uid_of(run.job)]
    assert "EditNotApplied" not in told


@pytest.mark.usefixtures("shared")
async def test_upstreams_crds_accept_every_field_of_our_samples(fleet):
    for name in KINDS.keys() - {"trainjob"}:  # a real Kueue would ask for its runtime
        for obj in KINDS[name].sample(fleet.manager):
            kind = KINDS[name].resource
            stored = await fleet.manager.client.create(kind, obj, dry_run=True, strict=True)
            assert stored["kind"] == kind.kind


async def test_a_groups_failed_pod_is_replaced_while_the_others_run_on(fleet):
    run = await submit(fleet, "pod-group")
    workload = await run.starts()
    failing, steady = run.objects
    steady_copy = await run.site.find(PODS, steady)

    await end_pod(run.site, failing, exit_code=1)
    await fleet.manager.wait_for(PODS, failing, lambda pod: pod["status"]["phase"] == "Failed")
    [replacement] = await fleet.manager.create(renamed(run.kind.sample(fleet.manager)[0], "again"))

    await fleet.manager.wait_for(PODS, replacement, is_running)
    assert uid_of(await run.site.find(PODS, steady)) == uid_of(steady_copy)
    run.job, run.objects = steady, [steady, replacement]
    await run.ends()
    assert Workload(await fleet.manager.find(api.WORKLOADS, workload.json)).attempt == 0
    await all_gone(fleet.workers.values())


async def test_the_managers_autoscaler_never_sees_an_unschedulable_pod(fleet):
    waiting = {"spec": {"schedulingGates": [{"name": "tests.example/wait"}]}}
    run = await submit(fleet, "pod", lambda pod: merged(pod, waiting))
    _, site = await admitted(fleet, run.job)

    async def shown_after(status, reason):
        scheduled = {"type": "PodScheduled", "status": status, "reason": reason}
        await site.report(
            run.job, {"phase": "Pending", "reason": reason, "conditions": [scheduled]}
        )
        pod = await fleet.manager.wait_for(
            PODS, run.job, lambda p: p["status"].get("reason") == reason
        )
        return condition_of(pod, "PodScheduled")["reason"]

    assert await shown_after("False", "Unschedulable") == "SchedulingGated"
    assert await shown_after("True", "Scheduled") == "Scheduled"


async def test_an_elastic_job_keeps_its_pods_as_it_shrinks_twice_and_grows_twice(fleet):
    run = await submit(fleet, "elastic-job")
    await run.starts()
    site, copy = run.site, await run.site.find(JOBS, run.job)

    for size in (2, 1, 3, 4):
        before = await pod_uids(site, run.job)
        run.job = await edit(fleet, run, parallelism=size)

        await run.shows_running()
        after = await pod_uids(site, run.job)
        assert after <= before or before <= after
        await site.workloads_of(run.job, lambda w, size=size: Workload(w).counts == {"main": size})

    [workload], _ = await admitted(fleet, run.job)
    assert uid_of(await site.find(JOBS, run.job)) == uid_of(copy)
    await eventually(lambda: site.list(api.WORKLOADS), lambda mirrors: len(mirrors) == 1)
    await run.restarts(workload)


async def test_an_elastic_job_runs_on_at_its_size_while_its_worker_has_no_room_for_more(fleet):
    run = await submit(fleet, "elastic-job")
    await run.starts()
    site, pods = run.site, await pod_uids(run.site, run.job)
    await site.set_queue(stopPolicy="Hold")
    try:
        for size in (4, 5):  # the second slice is replaced before the worker has admitted it
            grown = await edit(fleet, run, parallelism=size)

            def waits(found, size=size):
                workload = Workload(found)
                messages = [check.message for check in workload.checks]
                return workload.counts == {"main": size} and "Waiting to grow" in str(messages)

            await fleet.manager.workloads_of(run.job, waits)
        assert await pod_uids(site, run.job) == pods
    finally:
        await site.set_queue(stopPolicy="None")

    run.job = grown
    await run.starts()
    assert pods < await pod_uids(site, run.job)


@asynccontextmanager
async def outside_a_fence(fleet, run):
    await fence(fleet, "region=mars")
    try:
        await event_on(fleet, run.job, "OutsideFence")
        yield
    finally:
        await fence(fleet, None)


async def test_outside_a_fence_an_elastic_job_does_not_grow_but_then_shrinks(fleet):
    run = await submit(fleet, "elastic-job")
    await run.starts()
    site, pods = run.site, await pod_uids(run.site, run.job)

    async with outside_a_fence(fleet, run):
        await edit(fleet, run, parallelism=5)
        await fleet.manager.workloads_of(run.job, lambda w: "Waiting to grow" in str(w["status"]))
        await edit(fleet, run, parallelism=1)

        await eventually(lambda: pod_uids(site, run.job), lambda left: len(left) == 1)
        assert await pod_uids(site, run.job) < pods
        [mirror] = map(Workload, await site.list(api.WORKLOADS))
        assert (mirror.counts, mirror.is_admitted, mirror.finish) == ({"main": 1}, True, None)

    run.job = await edit(fleet, run, parallelism=2)
    await run.starts()


async def test_outside_a_fence_a_leader_worker_set_shrinks(fleet):
    run = await submit(fleet, "leaderworkerset")
    _, site = await admitted(fleet, run.job, count=2)

    async with outside_a_fence(fleet, run):
        await edit(fleet, run, replicas=1)

        await site.wait_for(run.kind.resource, run.job, lambda copy: copy["spec"]["replicas"] == 1)


async def test_an_elastic_ray_cluster_is_resized_in_place(fleet):
    run = await submit(fleet, "raycluster", elastic)
    await run.starts()
    copy = await run.site.find(resources.RAY_CLUSTERS, run.job)

    for replicas in (3, 2):
        job = await fleet.manager.find(resources.RAY_CLUSTERS, run.job)
        [group] = job["spec"]["workerGroupSpecs"]
        await edit(fleet, run, workerGroupSpecs=[{**group, "replicas": replicas}])

        resized = await run.site.wait_for(
            resources.RAY_CLUSTERS,
            copy,
            lambda found, n=replicas: found["spec"]["workerGroupSpecs"][0]["replicas"] == n,
        )
        assert uid_of(resized) == uid_of(copy)
        await admitted(fleet, run.job)


async def test_a_ray_services_configuration_reaches_its_running_copy(fleet):
    run = await submit(fleet, "rayservice")
    await run.starts()
    copy = await run.site.find(resources.RAY_SERVICES, run.job)

    await edit(fleet, run, serveConfigV2="applications: []")

    edited = await run.site.wait_for(
        resources.RAY_SERVICES, copy, lambda c: c["spec"]["serveConfigV2"] == "applications: []"
    )
    assert uid_of(edited) == uid_of(copy)


async def test_a_leader_worker_set_with_a_long_name_is_scaled_on_its_one_worker(fleet):
    run = await submit(fleet, "leaderworkerset", lambda obj: renamed(obj, "x" * 25))
    workloads, site = await admitted(fleet, run.job, count=2)
    copy = await site.find(run.kind.resource, run.job)
    assert len(workloads[0].key.name) > 63

    for replicas in (3, 1):
        await edit(fleet, run, replicas=replicas)

        assert (await admitted(fleet, run.job, count=replicas))[1] is site
        await eventually(lambda: site.list(api.WORKLOADS), lambda w, n=replicas: len(w) == n)
        scaled = await site.wait_for(
            run.kind.resource, copy, lambda found, n=replicas: found["spec"]["replicas"] == n
        )
        assert uid_of(scaled) == uid_of(copy)


@pytest.mark.parametrize("name", ["leaderworkerset", "rayjob"])
async def test_a_copy_goes_with_its_job_though_its_mirror_has_vanished(fleet, name):
    run = await submit(fleet, name)
    await run.starts()

    run.site.link.cut()
    for mirror in await run.site.list(api.WORKLOADS):
        await run.site.client.delete(api.WORKLOADS, mirror)
    await fleet.manager.client.delete(run.kind.resource, run.job)
    await run.site.link.heal()

    await all_gone(fleet.workers.values(), run.kind.resource)


async def test_deleting_a_running_job_set_does_not_wait_for_garbage_collection(fleet):
    run = await submit(fleet, "jobset")
    await run.starts()

    await fleet.manager.client.delete(run.kind.resource, run.job)

    await all_gone(fleet.workers.values(), run.kind.resource)


async def test_a_ray_job_whose_copy_is_deleted_gives_up_its_quota_and_runs_again(fleet):
    run = await submit(fleet, "rayjob")
    workload = await run.starts()

    await run.site.client.delete(run.kind.resource, await run.site.find(run.kind.resource, run.job))

    await run.starts(after=workload)


async def test_a_job_set_with_no_time_to_live_after_finishing_keeps_its_copy(fleet):
    no_time = {"spec": {"ttlSecondsAfterFinished": 0}}
    run = await submit(fleet, "jobset", lambda obj: merged(obj, no_time))
    await run.starts()

    copy = await run.site.find(run.kind.resource, run.job)

    assert "ttlSecondsAfterFinished" not in copy["spec"]


async def test_replacing_a_stateful_sets_template_does_not_lose_the_gate(fleet):
    run = await submit(fleet, "statefulset")
    patch = {
        "metadata": {"labels": {api.QUEUE_NAME: "local"}},
        "spec": {"template": {"spec": {"schedulingGates": None}}},
    }

    edited = await fleet.manager.client.patch(run.kind.resource, ObjectKey.of(run.job), patch)

    assert edited["spec"]["template"] == run.job["spec"]["template"]


async def test_a_stateful_sets_pods_follow_the_workers_and_its_template_rolls_out(fleet):
    run = await submit(fleet, "statefulset")
    await run.starts()
    manager, site = fleet.manager, run.site
    pod = (await site.list(PODS))[1]

    for is_ready in False, True:
        ready = {"type": "Ready", "status": str(is_ready)}
        await site.report(pod, {"phase": "Running", "conditions": [ready]})

        await manager.wait_for(
            PODS, pod, lambda found, wanted=is_ready: bool(true_condition(found, "Ready")) == wanted
        )

    [container] = run.job["spec"]["template"]["spec"]["containers"]
    await edit(fleet, run, template={"spec": {"containers": [container | {"image": "newer"}]}})

    async def images():
        return [pod["spec"]["containers"][0]["image"] for pod in await running_pods(site, 3)]

    await eventually(images, lambda found: found == ["newer"] * 3)
    [workload] = await manager.workloads_of(run.job, "PodsReady")
    assert Workload(workload).attempt == 0


async def test_a_job_set_with_a_child_done_gives_up_its_quota_each_time_it_is_evicted(fleet):
    run = await submit(fleet, "jobset")
    workload = await run.starts()
    running = run.kind.statuses["running"]
    done = {"name": "driver", **dict.fromkeys(("active", "ready", "failed", "suspended"), 0)}
    groups = [*running["replicatedJobsStatus"], done | {"succeeded": 1}]
    await run.site.report(run.job, running | {"replicatedJobsStatus": groups})
    await fleet.manager.workloads_of(run.job, lambda found: "reclaimablePods" in found["status"])

    for _ in range(2):
        await fleet.manager.evict(workload.json)

        [workload], run.site = await admitted(fleet, run.job, after=workload)
        await run.site.workloads_of(run.job, "Admitted")
        await run.site.report(run.job, running)
        await fleet.manager.wait_for(
            run.kind.resource, run.job, lambda j: j["status"]["replicatedJobsStatus"][0]["active"]
        )

    await run.ends()


async def test_a_ray_job_for_an_existing_cluster_is_left_to_the_managers_operator(fleet):
    existing = {"spec": {"clusterSelector": {"ray.io/cluster": "shared"}, "rayClusterSpec": None}}

    run = await submit(fleet, "rayjob", lambda obj: merged(obj, existing))

    assert "managedBy" not in run.job["spec"]


async def test_an_edit_that_cannot_reach_the_copy_is_reported_on_the_job(fleet):
    run = await submit(fleet, "rayjob")
    await run.starts()

    await edit(fleet, run, entrypoint="python other.py", activeDeadlineSeconds=86400)

    await run.site.wait_for(
        run.kind.resource, run.job, lambda copy: copy["spec"].get("activeDeadlineSeconds") == 86400
    )
    assert "spec.entrypoint" in await event_on(fleet, run.job, "EditNotApplied")


@pytest.mark.usefixtures("real_kueue")
async def test_a_jax_jobs_owner_is_told_what_to_do(fleet):
    run = await submit(fleet, "jaxjob")

    await check_saying(fleet, run.job, "Use a TrainJob instead")
