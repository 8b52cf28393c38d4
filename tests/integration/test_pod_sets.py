"""A kind that nothing queues behaves as a Job does.

With a real Kueue, each test that takes `kind` also runs on a Job, to show that it does.
"""

import pytest
import pytest_asyncio

from dispatcher import AbsentOperator, FieldValue, ManagedBy, with_adapters, with_retain_finished
from dispatcher.controllers.workload import late_creates, operators
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import annotations_of, labels_of, true_condition, uid_of
from dispatcher.kube.resources import JOBS, PRIORITY_CLASSES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new, resource_of
from dispatcher_adapters import BatchJob
from tests.support import outcomes, own_kinds
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.manifests import priority_class
from tests.support.outcomes import check_saying, event_on, rejection_of
from tests.support.own_kinds import SIMULATIONS, SWEEPS, Simulation, in_phase, phase_of, report
from tests.support.queues import edit_queue
from tests.support.waiting import eventually

SUSPEND = FieldValue(("spec", "suspend"), True)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def _crds(sandbox):
    clusters = sandbox.manager, sandbox.workers["worker1"]
    await all_of(own_kinds.install(each, SIMULATIONS, SWEEPS) for each in clusters)
    await sandbox.manager.start_controllers()  # so that a job's Workload goes with it


@pytest.fixture
async def make_fleet(_crds, make_fleet):
    """`fleet, worker = await make_fleet(cpu=…)`"""
    fleets = []

    async def make(cpu="8", **options):
        fleets.append(fleet := await make_fleet(Worker("worker1", cpu=cpu), **options))
        return fleet, fleet.workers["worker1"]

    yield make
    for fleet in fleets:
        await own_kinds.delete_all(fleet, SIMULATIONS, SWEEPS)


@pytest.fixture(params=[SIMULATIONS, JOBS], ids=lambda resource: resource.kind)
def kind(request):
    if request.param == JOBS:
        request.getfixturevalue("real_kueue")
    return request.param


def adapters(**members):
    return with_adapters(BatchJob(), Simulation(**members))


async def submit(fleet, kind=SIMULATIONS, **options):
    return await fleet.manager.client.create(
        kind, own_kinds.manifest(fleet.manager, kind, **options)
    )


async def edit(fleet, job, labels=None, **spec):
    patch = {"metadata": {"labels": labels or {}}, "spec": spec}
    return await fleet.manager.client.patch(resource_of(job), ObjectKey.of(job), patch)


async def workload_with(fleet, job, **spec):
    __tracebackhide__ = True
    return await workload_that(fleet, job, lambda w: spec.items() <= w.spec.items())


async def workload_that(fleet, job, satisfies):
    """Unlike `workload_of`, this follows a Workload that is replaced under another name."""
    __tracebackhide__ = True

    async def found():
        workloads = map(Workload, await fleet.manager.list(api.WORKLOADS))
        return [w for w in workloads if labels_of(w.json).get(api.JOB_UID) == uid_of(job)]

    [workload] = await eventually(found, lambda each: len(each) == 1 and satisfies(each[0]))
    return workload


def pods_in(workload):
    return workload.spec["podSets"][0]["count"]


async def runs(fleet, job, attempt=0):
    """Returns the copy, once the manager shows that it runs."""
    __tracebackhide__ = True
    kind, [worker] = resource_of(job), fleet.workers.values()
    await workload_that(
        fleet, job, lambda w: w.attempt >= attempt and w.is_admitted and not w.eviction
    )
    if kind == JOBS:
        await outcomes.running_on(fleet, job, attempt)
    else:
        await worker.wait_for(kind, job, lambda copy: not copy["spec"].get("suspend"))
        await report(worker, job, "Running")
        await fleet.manager.wait_for(kind, job, in_phase("Running"))
    return await worker.find(kind, job)


async def stops(fleet, job, cause):
    """Waits until it has no copy and no quota, after an eviction for that cause."""
    __tracebackhide__ = True
    kind, [worker] = resource_of(job), fleet.workers.values()
    workload = await workload_that(fleet, job, lambda w: w.eviction and not w.has_quota)
    assert workload.eviction["reason"] == cause
    await worker.wait_until_gone(kind, job)
    await worker.wait_until_gone(api.WORKLOADS, workload.json)
    status = (await fleet.manager.find(kind, job))["status"]
    assert not status.get("active") if kind == JOBS else status == {"phase": "Waiting"}


async def succeeds(fleet, job):
    __tracebackhide__ = True
    [worker] = fleet.workers.values()
    if resource_of(job) == JOBS:
        await worker.finish_pods(job)
    else:
        await report(worker, job, "Succeeded")
    workload = await workload_that(fleet, job, lambda w: w.finish)
    assert workload.finish["reason"] == "Succeeded"


def creation_of(kind):
    return lambda request: request.method == "POST" and request.path.endswith(f"/{kind.plural}")


async def test_the_workload_of_a_job_without_quota_follows_its_edits(make_fleet, kind):
    fleet, worker = await make_fleet()
    for site in fleet.sites:
        await site.apply(manifests.local_queue("second", fleet.namespace, fleet.queue))
    await edit_queue(fleet.manager, stopPolicy="Hold")
    async with dispatching(fleet, adapters()):
        job = await submit(fleet, kind, pods=3, labels=await fleet.priority(10))
        first = await workload_with(fleet, job, priority=10, queueName=fleet.queue)
        assert pods_in(first) == 3

        await edit(fleet, job, await fleet.priority(20))
        await workload_with(fleet, job, priority=20)
        await edit(fleet, job, {api.QUEUE_NAME: "second"})
        await workload_with(fleet, job, queueName="second")
        await edit(fleet, job, {api.MAX_EXECUTION_TIME: "600"})
        await workload_with(fleet, job, maximumExecutionTimeSeconds=600)
        job = await edit(fleet, job, parallelism=2)
        last = await workload_that(fleet, job, lambda w: pods_in(w) == 2)
        assert last.uid == first.uid
        assert not last.has_quota

        await fleet.manager.set_queue(stopPolicy="None")
        assert (await runs(fleet, job))["spec"]["parallelism"] == 2
        mirror = Workload(await worker.find(api.WORKLOADS, last.json))
        assert (pods_in(mirror), mirror.spec["priority"]) == (2, 20)


async def test_a_job_that_has_quota_but_fits_no_worker_runs_once_it_is_made_smaller(
    make_fleet, kind
):
    fleet, _ = await make_fleet(cpu="2")
    async with dispatching(fleet, adapters()):
        job = await submit(fleet, kind, pods=3, labels=await fleet.priority(10))
        first = await workload_that(fleet, job, lambda w: w.has_quota)

        await edit(fleet, job, await fleet.priority(20))
        assert (await workload_with(fleet, job, priority=20)).uid == first.uid
        job = await edit(fleet, job, parallelism=2)

        assert (await runs(fleet, job))["spec"]["parallelism"] == 2
        last = await workload_that(fleet, job, lambda w: w.is_admitted)
        assert last.pod_set_assignments[0]["resourceUsage"]["cpu"] == "2"


async def test_a_job_that_has_quota_moves_to_a_queue_that_a_worker_has(make_fleet):
    fleet, _ = await make_fleet()
    await fleet.manager.apply(manifests.local_queue("unknown", fleet.namespace, fleet.queue))
    async with dispatching(fleet, adapters()):
        job = await submit(fleet, labels={api.QUEUE_NAME: "unknown"})
        await workload_that(fleet, job, lambda w: w.has_quota)

        await edit(fleet, job, {api.QUEUE_NAME: fleet.queue})

        await runs(fleet, job)


async def test_a_job_waits_for_its_priority_class_and_the_label_comes_first(make_fleet, kind):
    fleet, _ = await make_fleet()
    await edit_queue(fleet.manager, stopPolicy="Hold")
    name = f"{fleet.name}-late"

    async def with_pod_class(**options):
        job = own_kinds.manifest(fleet.manager, kind, **options)
        job["spec"]["template"]["spec"]["priorityClassName"] = name
        return await fleet.manager.client.create(kind, job)

    async with dispatching(fleet, adapters()):
        plain = await with_pod_class()
        labelled = await with_pod_class(labels={api.PRIORITY_CLASS: name})
        for job, missing in (plain, "PriorityClass"), (labelled, "WorkloadPriorityClass"):
            if kind != JOBS:  # Kueue only logs it
                assert f" {missing} {name} does not" in await event_on(fleet, job, "NotQueued")
        assert await fleet.manager.list(api.WORKLOADS) == []

        await fleet.manager.apply(new(PRIORITY_CLASSES, name, value=7))
        reference = {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": name}
        await workload_with(fleet, plain, priority=7, priorityClassRef=reference)
        await fleet.manager.apply(priority_class(name, 9))
        reference = {"group": api.GROUP, "kind": "WorkloadPriorityClass", "name": name}
        await workload_with(fleet, labelled, priority=9, priorityClassRef=reference)


async def test_on_the_manager_it_is_preempted_by_a_job_and_preempts_one(make_fleet, kind):
    fleet, _ = await make_fleet(manager_cpu="1")
    async with dispatching(fleet, adapters()):
        low = await submit(fleet, kind)
        await runs(fleet, low)

        middle = await submit(fleet, JOBS, labels=await fleet.priority(10))
        await stops(fleet, low, "Preempted")
        await runs(fleet, middle)
        high = await submit(fleet, kind, labels=await fleet.priority(20))
        await stops(fleet, middle, "Preempted")
        await runs(fleet, high)

        await fleet.manager.client.delete(JOBS, middle)
        await succeeds(fleet, high)
        await runs(fleet, low, attempt=1)


async def test_on_a_worker_it_is_preempted_by_a_job_and_preempts_one(make_fleet, kind):
    fleet, worker = await make_fleet(cpu="1")
    async with dispatching(fleet, adapters()):
        low = await submit(fleet, kind)
        await runs(fleet, low)

        local = await worker.submit(seconds=manifests.FOREVER, labels=await fleet.priority(10))
        await worker.workload_of(local, "Admitted")
        assert await worker.find(kind, low) is None or kind == JOBS  # Kueue suspends a Job
        high = await submit(fleet, kind, labels=await fleet.priority(20))
        await runs(fleet, high)
        await worker.workload_of(local, "Preempted")

        await worker.client.delete(JOBS, local)
        await succeeds(fleet, high)
        await runs(fleet, low, attempt=1)


async def test_it_stops_and_starts_with_its_workload_and_its_queue(make_fleet, kind):
    fleet, worker = await make_fleet()
    manager = fleet.manager
    async with dispatching(fleet, adapters()):
        job = await submit(fleet, kind)
        await runs(fleet, job)
        workload = await manager.workload_of(job)

        await manager.set_active(workload, False)
        await stops(fleet, job, "Deactivated")
        await manager.set_active(workload, True)
        await runs(fleet, job, attempt=1)

        await manager.set_queue(stopPolicy="HoldAndDrain")
        await stops(fleet, job, "ClusterQueueStopped")
        await manager.set_queue(stopPolicy="None")
        copy = await runs(fleet, job, attempt=2)

        await manager.client.delete(api.WORKLOADS, workload)
        await workload_that(fleet, job, lambda w: w.uid != uid_of(workload))
        assert uid_of(await runs(fleet, job)) != uid_of(copy)

        await manager.client.delete(kind, job)
        await worker.wait_until_gone(kind, job)
        await outcomes.emptied(manager, worker)


@pytest.mark.usefixtures("real_kueue")
async def test_it_is_deactivated_after_its_maximum_execution_time(make_fleet, kind):
    fleet, worker = await make_fleet()
    creates = creation_of(kind)
    worker.link.delay(1.5, matching=creates)  # so that the worker's count ends first
    async with dispatching(fleet, adapters()):
        job = await submit(fleet, kind, labels={api.MAX_EXECUTION_TIME: "6"})

        workload = await workload_that(fleet, job, lambda w: w.eviction and not w.has_quota)

        assert workload.eviction["reason"] == "DeactivatedDueToMaximumExecutionTimeExceeded"
        await worker.wait_until_gone(kind, job)
    assert sum(map(creates, worker.link.requests)) == 1


async def test_a_running_job_is_resized_only_at_its_next_dispatch(make_fleet):
    fleet, worker = await make_fleet()
    forwarded = ("spec", "parallelism"), ("spec", "backoffLimit")
    async with dispatching(fleet, adapters(forwarded_fields=forwarded)):
        job = await submit(fleet)
        await runs(fleet, job)
        await edit(fleet, job, backoffLimit=4)
        copy = await worker.wait_for(SIMULATIONS, job, lambda c: c["spec"]["backoffLimit"] == 4)

        await edit(fleet, job, parallelism=3)

        assert "size" in await event_on(fleet, job, "EditNotApplied")
        assert await worker.find(SIMULATIONS, job) == copy
        workload = await workload_that(fleet, job, lambda w: w.is_admitted and pods_in(w) == 1)
        await fleet.manager.evict(workload.json)
        await workload_that(fleet, job, lambda w: w.is_admitted and pods_in(w) == 3)
        assert (await runs(fleet, job))["spec"]["parallelism"] == 3


async def test_a_job_that_cannot_be_sized_says_so_and_holds_up_no_other(make_fleet):
    def pod_sets(job):
        if "faulty" in labels_of(job):
            raise RuntimeError("a slip")
        return []

    fleet, _ = await make_fleet()
    async with dispatching(fleet, adapters(pod_sets=pod_sets)):
        faulty, job = await submit(fleet, labels={"faulty": ""}), await submit(fleet)
        assert "a slip" in await event_on(fleet, faulty, "NotQueued")
        assert names.SIZE in await event_on(fleet, job, "NotQueued")

        size = {"metadata": {"annotations": {names.SIZE: "pods=3,cpu=500m"}}}
        await fleet.manager.client.patch(SIMULATIONS, ObjectKey.of(job), size)

        await runs(fleet, job)
        [workload] = map(Workload, await fleet.manager.list(api.WORKLOADS))
        assert workload.pod_set_assignments[0]["resourceUsage"] == {"cpu": "1500m"}


async def test_the_copy_runs_on_the_nodes_of_its_workers_flavor(make_fleet, kind):
    fleet, worker = await make_fleet()
    spot, own = ({"key": key, "operator": "Exists"} for key in ("spot", "own"))
    spec = {"nodeLabels": {"pool": "spot"}, "tolerations": [spot]}
    await worker.apply(new(api.RESOURCE_FLAVORS, fleet.queue, spec=spec))
    job = own_kinds.manifest(fleet.manager, kind)
    job["spec"]["template"]["spec"] |= {"nodeSelector": {"disk": "ssd"}, "tolerations": [own]}
    async with dispatching(fleet, adapters()):
        [job] = await fleet.manager.create(job)

        template = (await runs(fleet, job))["spec"]["template"]

    assert template["spec"]["nodeSelector"] == {"disk": "ssd", "pool": "spot"}
    assert template["spec"]["tolerations"] == [own, spot]
    assert labels_of(template).items() >= {api.POD_SET: "main", api.MIRRORS_POD: "true"}.items()
    assert api.QUEUE_NAME not in labels_of(template)


async def test_kueues_wait_for_ready_pods_evicts_only_a_job_that_has_none(make_fleet, hold):
    fleet, worker = await make_fleet()

    def impatient(site):
        return fleet.sandbox.configured_kueue(site.cluster, waitForPodsReady={"timeout": "1s"})

    async with dispatching(fleet, adapters()):
        job = await submit(fleet)
        copy = await runs(fleet, job)
        workload = await fleet.manager.workload_of(job, "PodsReady")
        await worker.wait_for(api.WORKLOADS, workload, "PodsReady")

        # Each of these is admitted after the job, so its time is up later.
        await hold(impatient(fleet.manager))
        unready = await submit(fleet)
        evicted = await workload_that(fleet, unready, lambda w: w.eviction and not w.has_quota)
        assert evicted.eviction["reason"] == "PodsReadyTimeout"
        await hold(impatient(worker))
        gated = worker.job(managed_by=None)
        gated["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "tests.example/gate"}]
        await worker.workload_of(*await worker.create(gated), "Evicted")

        for site in fleet.sites:
            assert Workload(await site.find(api.WORKLOADS, workload)).attempt == 0
        assert await worker.find(SIMULATIONS, job) == copy


@pytest.mark.parametrize("suspend", [None, SUSPEND], ids=["without suspend", "with suspend"])
async def test_a_restart_at_any_stage_starts_one_copy_for_each_attempt(
    make_fleet, monkeypatch, suspend
):
    monkeypatch.setattr(late_creates, "LATE_CREATE_SECONDS", 0.5)
    fleet, worker = await make_fleet()
    options = adapters(suspend=suspend), with_retain_finished(0)

    async def run_until(site, method, plural):
        """That request is the first that fails, and the dispatcher stops then."""
        seen = len(site.link.requests)
        site.link.fail(503, matching=lambda r: r.method == method and f"/{plural}" in r.path)
        async with dispatching(fleet, *options):
            await eventually(lambda: any(r.status == 503 for r in site.link.requests[seen:]))
        await site.link.heal()

    job = await submit(fleet)
    await run_until(worker, "POST", "workloads")
    await run_until(worker, "POST", "simulations")
    if suspend:
        await run_until(worker, "PATCH", "simulations")
        assert SUSPEND.is_in(await worker.find(SIMULATIONS, job))
    async with dispatching(fleet, *options):
        first = await runs(fleet, job)
    await fleet.manager.evict(await fleet.manager.workload_of(job))
    await run_until(worker, "DELETE", "simulations")
    await run_until(worker, "DELETE", "workloads")
    async with dispatching(fleet, *options):
        second = await runs(fleet, job, attempt=1)
    await report(worker, job, "Failed")

    async with dispatching(fleet, *options):
        finished = await fleet.manager.workload_of(job, "Finished")
        await worker.wait_until_gone(SIMULATIONS, job)
        await outcomes.emptied(worker)

    assert true_condition(finished, "Finished")["reason"] == "Failed"
    assert phase_of(await fleet.manager.find(SIMULATIONS, job)) == "Failed"
    assert uid_of(first) != uid_of(second)
    assert names.NOT_STARTED not in annotations_of(second)
    assert [r.status for r in filter(creation_of(SIMULATIONS), worker.link.requests)].count(
        201
    ) == 2


async def test_a_create_that_lands_late_is_waited_for_and_not_sent_again(make_fleet):
    fleet, worker = await make_fleet()
    worker.link.land_late(1, matching=creation_of(SIMULATIONS), times=1)
    async with dispatching(fleet, adapters()):
        job = await submit(fleet)

        await runs(fleet, job)

    assert sum(map(creation_of(SIMULATIONS), worker.link.requests)) == 1


@pytest.mark.parametrize(
    ("resource", "held_by", "remedy"),
    [
        (SIMULATIONS, ManagedBy(), f"spec.managedBy: {api.MULTIKUEUE}"),
        (SIMULATIONS, SUSPEND, "spec.suspend: true"),
        (SWEEPS, FieldValue(("metadata", "labels", "run"), "no"), 'metadata.labels.run: "no"'),
    ],
    ids=["managedBy", "a field", "a label, and no status subresource"],
)
async def test_a_job_has_a_copy_only_while_it_is_held(make_fleet, resource, held_by, remedy):
    fleet, worker = await make_fleet()
    manager = fleet.manager
    async with dispatching(fleet, adapters(resource=resource, held_by=held_by)):
        await submit(fleet, resource, managed_by=None)
        assert remedy in await rejection_of(fleet)
        assert await worker.list(api.WORKLOADS) == []

        wanted = own_kinds.manifest(manager, resource, managed_by=None)
        [job] = await manager.create(held_by.held(wanted))
        copy = await runs(fleet, job)
        assert held_by.released(copy) == copy

        patch = None
        for step in reversed(held_by.path):
            patch = {step: patch}
        await manager.client.patch(resource, ObjectKey.of(job), patch)

        await workload_that(fleet, job, lambda w: not (w.is_active or w.has_quota))
        await worker.wait_until_gone(resource, job)
        await outcomes.emptied(worker)


@pytest.mark.parametrize("resource", [SIMULATIONS, SWEEPS], ids=lambda resource: resource.kind)
async def test_an_operator_on_the_manager_stops_the_dispatch_of_its_kind(
    make_fleet, monkeypatch, resource
):
    monkeypatch.setattr(operators, "WATCHING_SECONDS", 0)
    monkeypatch.setattr(operators, "_POLL_SECONDS", 0.2)
    fleet, worker = await make_fleet()
    async with dispatching(fleet, adapters(resource=resource, held_by=AbsentOperator())):
        taken = await submit(fleet, resource, managed_by=None)
        await runs(fleet, taken)

        await report(fleet.manager, taken, "Starting")

        await workload_that(fleet, taken, lambda w: not (w.is_active or w.has_quota))
        assert "their-operator wrote its status" in await rejection_of(fleet)
        await worker.wait_until_gone(resource, taken)
        job = await submit(fleet, resource, managed_by=None)
        await check_saying(fleet, job, "their-operator", "an operator seems to run there")
        assert await worker.list(resource) == []

        await fleet.manager.client.delete(resource, taken)
        await runs(fleet, job)
        await fleet.manager.evict(await fleet.manager.workload_of(job))
        await runs(fleet, job, attempt=1)
        await succeeds(fleet, job)
