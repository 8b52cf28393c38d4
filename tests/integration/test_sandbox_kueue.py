"""What a dispatcher relies on Kueue for. The stand-in and a real Kueue must both pass."""

from datetime import UTC, datetime, timedelta

import pytest

from dispatcher.kube.errors import ApiError
from dispatcher.kube.meta import (
    annotations_of,
    condition_of,
    labels_of,
    status_of,
    true_condition,
    uid_of,
)
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.api import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS
from dispatcher.sandbox import manifests
from dispatcher.sandbox.kueue_standin import names
from dispatcher.sandbox.kueue_standin.pairing import with_metadata
from dispatcher.sandbox.kueue_standin.status import (
    checks_of,
    has,
    requeue_time_of,
    with_condition,
    with_fields,
    with_requeue_time,
)
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from tests.support.fleet import Worker
from tests.support.manifests import workload_for
from tests.support.waiting import eventually


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1", cpu="2"), extra_checks=1)


@pytest.fixture
def worker(fleet):
    return fleet.workers["worker1"]


@pytest.fixture
async def manager(fleet):
    await fleet.manager.activate_check(fleet.check)
    return fleet.manager


def reason_of(obj, kind):
    return (condition_of(obj, kind) or {}).get("reason")


def is_refused_quota(workload):
    return (condition_of(workload, "QuotaReserved") or {}).get("status") == "False"


def is_suspended(job):
    return job["spec"]["suspend"]


def evictions_of(workload):
    entries = status_of(workload).get("schedulingStats", {}).get("evictions", ())
    return {(each["reason"], each["underlyingCause"]): each["count"] for each in entries}


def cpu_in(queue, field):
    flavors = status_of(queue).get(field, ())
    return [r["total"] for flavor in flavors for r in flavor["resources"] if r["name"] == "cpu"]


def moment_of(entry):
    return datetime.fromisoformat(entry["lastTransitionTime"])


def assignment_of(workload):
    [assignment] = workload["status"]["admission"]["podSetAssignments"]
    return assignment


def job_with(site, *, requests=None, **pod):
    """A Job that never ends, with these fields in its Pod's spec."""
    job = site.job(managed_by=None, seconds=FOREVER)
    spec = job["spec"]["template"]["spec"]
    spec |= pod
    if requests is not None:
        spec["containers"][0]["resources"] = {"requests": requests}
    return job


async def add_flavors(site, **specs):
    """The queue gets these in place of its own, each with the same quota. Returns their names."""
    flavors = [new(api.RESOURCE_FLAVORS, f"{site.queue}-{n}", spec=s) for n, s in specs.items()]
    await site.apply(*flavors)
    [group] = (await site.find(CLUSTER_QUEUES, new(CLUSTER_QUEUES, site.queue)))["spec"][
        "resourceGroups"
    ]
    flavor_names = [ObjectKey.of(each).name for each in flavors]
    quotas = [{**group["flavors"][0], "name": name} for name in flavor_names]
    await site.set_queue(resourceGroups=[{**group, "flavors": quotas}])
    await site.wait_for(
        CLUSTER_QUEUES,
        new(CLUSTER_QUEUES, site.queue),
        lambda found: (
            len(cpu_in(found, "flavorsUsage")) == len(specs) and true_condition(found, "Active")
        ),
    )
    return flavor_names


async def reserved_job(fleet):
    job = await fleet.submit()
    return job, await fleet.manager.workload_of(
        job, lambda found: has(found, "QuotaReserved") and len(checks_of(found)) == 2
    )


async def admitted_job(fleet):
    """A Job that runs elsewhere, as a dispatcher leaves it."""
    manager = fleet.manager
    job, workload = await reserved_job(fleet)
    await manager.write_status(workload, lambda w: with_fields(w, nominatedClusterNames=["a"]))
    await manager.write_status(
        workload, lambda w: with_fields(w, nominatedClusterNames=None, clusterName="a")
    )
    for check in (fleet.check, *fleet.extra_checks):
        await manager.set_check(workload, check, "Ready")
    await manager.wait_for(JOBS, job, lambda found: not is_suspended(found))
    return job, workload


async def report_active_pods(manager, job, count):
    patch = {"status": {"active": count, "startTime": "2025-01-01T00:00:00Z" if count else None}}
    await manager.client.patch(JOBS, ObjectKey.of(job), patch, subresource="status")


async def test_a_job_is_created_suspended_then_runs_and_finishes_its_workload(worker):
    job = await worker.submit("train", pods=2, seconds=FOREVER)
    assert is_suspended(job)

    workload = await worker.workload_of(job, "Admitted")
    assert workload["metadata"]["name"].startswith("job-train-")
    assert workload["metadata"]["finalizers"] == [api.IN_USE_FINALIZER]
    [assignment] = workload["status"]["admission"]["podSetAssignments"]
    assert assignment["resourceUsage"] == {"cpu": "2", "memory": "200Mi"}
    assert assignment["flavors"]["cpu"] == worker.queue

    await worker.finish_pods(job)
    workload = await worker.workload_of(job, lambda w: not w["metadata"].get("finalizers"))
    assert true_condition(workload, "Finished")["reason"] == "Succeeded"


async def test_a_failed_job_frees_its_quota_for_the_highest_priority(fleet, worker):
    await worker.set_queue(preemption={"withinClusterQueue": "Never"})
    first = await worker.submit(cpu="2", seconds=FOREVER)
    await worker.workload_of(first, "Admitted")
    low = await worker.submit(cpu="2", seconds=FOREVER)
    waiting = await worker.workload_of(low, is_refused_quota)
    assert reason_of(waiting, "QuotaReserved") == "Pending"
    assert "insufficient unused quota for cpu" in condition_of(waiting, "QuotaReserved")["message"]
    high = await worker.submit(cpu="2", seconds=FOREVER, labels=await fleet.priority(10))

    queues = [(CLUSTER_QUEUES, ""), (LOCAL_QUEUES, worker.namespace)]
    for resource, namespace in queues:
        queue = await worker.wait_for(
            resource,
            new(resource, worker.queue, namespace),
            lambda found: status_of(found).get("pendingWorkloads") == 2,
        )
        assert cpu_in(queue, "flavorsReservation") == cpu_in(queue, "flavorsUsage") == ["2"]
        assert queue["status"]["admittedWorkloads"] == 1

    await worker.finish_pods(first, exit_code=1)
    await worker.workload_of(high, "Admitted")
    assert reason_of(await worker.workload_of(first), "Finished") == "Failed"
    assert is_refused_quota(await worker.workload_of(low))


async def test_a_higher_priority_preempts_a_lower(fleet, worker):
    low = await worker.submit(cpu="2", seconds=FOREVER)
    await worker.wait_until_running(low)
    high = await worker.submit(cpu="2", seconds=FOREVER, labels=await fleet.priority(10))

    await worker.workload_of(high, "Admitted")
    victim = await worker.workload_of(low)
    assert true_condition(victim, "Evicted")["reason"] == "Preempted"
    assert evictions_of(victim) == {("Preempted", ""): 1}
    assert "admission" not in victim["status"]
    assert is_suspended(await worker.find(JOBS, low))


async def test_a_queue_is_inactive_until_its_checks_are_active(fleet):
    manager, queue = fleet.manager, new(CLUSTER_QUEUES, fleet.queue)
    await manager.wait_for(
        CLUSTER_QUEUES, queue, lambda found: reason_of(found, "Active") == "AdmissionCheckInactive"
    )
    job = await fleet.submit()
    assert reason_of(await manager.workload_of(job, is_refused_quota), "QuotaReserved") == (
        "Inadmissible"
    )

    await manager.activate_check(fleet.check)
    await manager.workload_of(job, "QuotaReserved")
    queue = await manager.wait_for(
        CLUSTER_QUEUES, queue, lambda found: cpu_in(found, "flavorsReservation") == ["1"]
    )
    assert true_condition(queue, "Active")
    assert cpu_in(queue, "flavorsUsage") == ["0"]


async def test_admission_waits_for_every_check_and_a_foreign_job_gets_no_pods(fleet, manager):
    half_ready, half_ready_workload = await reserved_job(fleet)
    assert {check["state"] for check in checks_of(half_ready_workload)} == {"Pending"}
    await manager.set_check(half_ready_workload, fleet.check, "Ready")

    await admitted_job(fleet)

    assert not has(await manager.workload_of(half_ready), "Admitted")
    assert is_suspended(await manager.find(JOBS, half_ready))
    assert await manager.list(PODS) == []


async def test_retry_evicts_and_quota_stays_until_the_job_is_inactive(fleet, manager):
    job, workload = await admitted_job(fleet)
    await report_active_pods(manager, job, 1)

    await manager.set_check(workload, fleet.check, "Retry")

    await manager.wait_for(JOBS, job, lambda j: is_suspended(j) and "startTime" not in j["status"])
    evicted = await manager.workload_of(job, "Evicted")
    assert reason_of(evicted, "Evicted") == "AdmissionCheck"
    assert "clusterName" not in evicted["status"]
    assert has(evicted, "QuotaReserved")
    assert evictions_of(evicted) == {("AdmissionCheck", ""): 1}
    retries = {each["name"]: each.get("retryCount") for each in checks_of(evicted, "Pending")}
    assert retries == {fleet.check: 1, fleet.extra_checks[0]: None}

    await report_active_pods(manager, job, 0)
    again = await manager.workload_of(job, lambda found: not has(found, "Evicted"))
    assert has(again, "QuotaReserved")
    assert not has(again, "Admitted")


async def test_a_retry_with_a_delay_keeps_the_quota_until_the_delay_is_over(fleet, manager):
    job, workload = await reserved_job(fleet)
    written = await manager.set_check(workload, fleet.check, "Retry", requeueAfterSeconds=3)
    [check] = checks_of(written, "Retry")

    delayed = await manager.workload_of(job, requeue_time_of)
    assert requeue_time_of(delayed) == moment_of(check) + timedelta(seconds=3)
    assert has(delayed, "QuotaReserved")
    assert not has(delayed, "Evicted")

    again = await manager.workload_of(job, lambda w: evictions_of(w) and not has(w, "Evicted"))
    [reset] = (each for each in checks_of(again) if each["name"] == fleet.check)
    assert moment_of(reset) >= moment_of(check) + timedelta(seconds=2)  # in whole seconds
    assert not requeue_time_of(again)


async def test_an_evicted_workload_waits_without_quota_until_its_requeue_time(fleet, manager):
    job, workload = await reserved_job(fleet)

    def evict_for_an_hour(newest):
        evicted = with_condition(newest, "Evicted", True, "AdmissionCheck", "")
        return with_requeue_time(evicted, datetime.now(UTC) + timedelta(hours=1))

    await manager.write_status(workload, evict_for_an_hour)
    await manager.workload_of(job, is_refused_quota)
    await reserved_job(fleet)  # by now the scheduler has passed it over
    assert not has(await manager.workload_of(job), "QuotaReserved")

    await manager.write_status(workload, lambda w: with_requeue_time(w, datetime.now(UTC)))
    await manager.workload_of(job, "QuotaReserved")


async def test_what_another_manager_applied_survives_eviction(fleet, manager):
    job, workload = await reserved_job(fleet)
    foreign = new(WORKLOADS, workload["metadata"]["name"], fleet.namespace, status={})
    foreign = with_condition(foreign, "tests.example/Noted", True, "Noted", "")
    foreign = with_fields(foreign, nominatedClusterNames=["a"])
    await manager.client.apply(WORKLOADS, foreign, manager="another", subresource="status")

    await manager.set_check(workload, fleet.check, "Retry")

    again = await manager.workload_of(job, lambda w: evictions_of(w) and not has(w, "Evicted"))
    assert has(again, "tests.example/Noted")
    assert again["status"]["nominatedClusterNames"] == ["a"]


async def test_rejection_deactivates(fleet, manager):
    job, workload = await reserved_job(fleet)

    await manager.set_check(workload, fleet.check, "Rejected")

    rejected = await manager.workload_of(job, is_refused_quota)
    assert rejected["spec"]["active"] is False
    assert reason_of(rejected, "Evicted") == "DeactivatedDueToAdmissionCheck"
    assert evictions_of(rejected) == {("Deactivated", "AdmissionCheck"): 1}
    assert not condition_of(rejected, "DeactivationTarget")


async def test_deactivation_evicts_and_reactivation_requeues(worker):
    job = await worker.submit(seconds=FOREVER)
    workload = await worker.workload_of(job, "Admitted")

    await worker.set_active(workload, False)
    assert reason_of(await worker.workload_of(job, is_refused_quota), "Evicted") == "Deactivated"
    assert is_suspended(await worker.find(JOBS, job))

    await worker.set_active(workload, True)
    assert reason_of(await worker.workload_of(job, "Admitted"), "Requeued") == "Reactivated"


async def test_an_evicted_job_runs_again_in_new_pods(worker):
    job = await worker.submit(seconds=FOREVER)
    [first] = await worker.wait_until_running(job)

    await worker.evict(await worker.workload_of(job))

    await eventually(
        lambda: worker.running_pods(job), lambda p: p and uid_of(p[0]) != uid_of(first)
    )
    assert evictions_of(await worker.workload_of(job, "Admitted")) == {("Preempted", ""): 1}


async def test_a_draining_queue_evicts_and_admits_again_once_restarted(worker):
    job = await worker.submit(seconds=FOREVER)
    await worker.workload_of(job, "Admitted")

    await worker.set_queue(stopPolicy="HoldAndDrain")
    drained = await worker.workload_of(job, is_refused_quota)
    assert reason_of(drained, "Evicted") == "ClusterQueueStopped"

    await worker.set_queue(stopPolicy="None")
    await worker.workload_of(job, "Admitted")


async def test_a_job_that_loses_its_workload_gets_another_once_inactive(fleet, manager):
    job, workload = await admitted_job(fleet)
    await report_active_pods(manager, job, 1)
    await reserved_job(fleet)  # by now Kueue has seen the report

    await manager.client.delete(WORKLOADS, workload)

    await manager.wait_for(JOBS, job, is_suspended)
    await manager.wait_until_gone(WORKLOADS, workload)
    await reserved_job(fleet)  # and by now it would have made another
    assert await manager.find(WORKLOADS, workload) is None
    await report_active_pods(manager, job, 0)
    assert uid_of(await manager.workload_of(job)) != uid_of(workload)


async def test_deleting_a_job_deletes_its_workload(worker):
    job = await worker.submit(seconds=FOREVER)
    workload = await worker.workload_of(job, "Admitted")

    await worker.client.delete(JOBS, job)

    await worker.wait_until_gone(WORKLOADS, workload)


@pytest.mark.parametrize("where", ["labels", "annotations"])
async def test_a_job_adopts_its_prebuilt_workload(worker, where):
    job = worker.job(managed_by=None, seconds=FOREVER, **{where: {api.PREBUILT_WORKLOAD: "mirror"}})
    mirror = await worker.client.create(WORKLOADS, workload_for(job, "mirror"))
    await worker.wait_for(WORKLOADS, mirror, "Admitted")

    job = await worker.client.create(JOBS, job)

    await worker.wait_for(JOBS, job, lambda found: not is_suspended(found))
    [adopted] = await worker.list(WORKLOADS)
    assert uid_of(adopted) == uid_of(mirror)
    assert labels_of(adopted)[api.JOB_UID] == uid_of(job)
    assert [owner["uid"] for owner in adopted["metadata"]["ownerReferences"]] == [uid_of(job)]


async def test_a_job_without_its_prebuilt_workload_stays_suspended(worker):
    stranded = await worker.submit(labels={api.PREBUILT_WORKLOAD: "absent"})

    ordinary = await worker.workload_of(await worker.submit(), "Admitted")

    assert [uid_of(each) for each in await worker.list(WORKLOADS)] == [uid_of(ordinary)]
    assert is_suspended(await worker.find(JOBS, stranded))


async def test_a_prebuilt_workload_that_differs_is_out_of_sync(worker):
    mirror = await worker.client.create(WORKLOADS, workload_for(worker.job(pods=1), "mirror"))

    job = await worker.submit(pods=2, labels={api.PREBUILT_WORKLOAD: "mirror"})

    finished = await worker.wait_for(WORKLOADS, mirror, "Finished")
    assert reason_of(finished, "Finished") == "OutOfSync"
    assert is_suspended(await worker.find(JOBS, job))


async def test_an_ownerless_workload_with_a_job_uid_is_finished(worker):
    mirror = workload_for(worker.job(cpu="100"), "mirror")
    mirror["metadata"]["labels"] = {api.JOB_UID: "elsewhere"}

    await worker.client.create(WORKLOADS, mirror)

    finished = await worker.wait_for(WORKLOADS, mirror, "Finished")
    assert reason_of(finished, "Finished") == "OwnerNotFound"


async def test_writes_that_break_kueues_rules_are_refused(fleet, manager):
    _, workload = await reserved_job(fleet)
    admission = workload["status"]["admission"]
    [pod_set] = workload["spec"]["podSets"]

    async def write(**fields):
        await manager.write_status(workload, lambda newest: with_fields(newest, **fields))

    async def refused(naming, attempt):
        with pytest.raises(ApiError, match=naming) as refusal:
            await attempt
        assert refusal.value.is_refusal

    def edit(**spec):
        return manager.client.patch(WORKLOADS, ObjectKey.of(workload), {"spec": spec})

    await refused("clusterName", write(clusterName="a"))
    await refused("nominatedClusterNames", write(nominatedClusterNames=[*"abcdefghijklmnopqrstu"]))
    await write(nominatedClusterNames=["a", "b"])
    await refused("clusterName", write(clusterName="a"))
    await write(clusterName="a", nominatedClusterNames=None)
    await refused("clusterName", write(clusterName="b"))
    await refused("admission", write(admission={**admission, "clusterQueue": "another"}))
    await refused("admission", write(admission=None))
    await refused("podSets", edit(podSets=[{**pod_set, "count": 2}]))
    await refused("queueName", edit(queueName="another"))


async def test_a_workload_that_requests_nothing_has_no_flavor_and_so_no_checks(fleet, manager):
    zero, nothing = (job_with(manager, requests=each) for each in ({"cpu": "0"}, {}))
    await manager.create(zero, nothing)

    unchecked = await manager.workload_of(
        nothing, lambda w: has(w, "Admitted") and not checks_of(w)
    )
    assert not assignment_of(unchecked).get("flavors")
    held = await manager.workload_of(zero, lambda w: has(w, "QuotaReserved") and checks_of(w))
    assert assignment_of(held)["flavors"] == {"cpu": fleet.queue}
    assert not has(held, "Admitted")


async def test_node_labels_choose_the_flavor_and_its_checks_follow(worker):
    check = f"{worker.queue}-provisioning"
    await worker.apply(manifests.admission_check(check, "tests.example/check"))
    await worker.activate_check(check)
    rule = {"name": check, "onFlavors": [f"{worker.queue}-h100"]}
    a100, h100 = await add_flavors(
        worker, a100={"nodeLabels": {"gpu": "a100"}}, h100={"nodeLabels": {"gpu": "h100"}}
    )
    await worker.set_queue(admissionChecksStrategy={"admissionChecks": [rule]})
    term = {"matchExpressions": [{"key": "gpu", "operator": "NotIn", "values": ["a100", "h100"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    neither, first, second = await worker.create(
        job_with(worker, affinity={"nodeAffinity": required}),
        job_with(worker, nodeSelector={"zone": "a"}),
        job_with(worker, nodeSelector={"gpu": "h100"}),
    )

    refused = await worker.workload_of(neither, is_refused_quota)
    assert "doesn't match node affinity" in condition_of(refused, "QuotaReserved")["message"]
    admitted = await worker.workload_of(first, "Admitted")
    assert (assignment_of(admitted)["flavors"]["cpu"], checks_of(admitted)) == (a100, [])
    held = await worker.workload_of(second, checks_of)
    assert assignment_of(held)["flavors"]["cpu"] == h100
    assert not has(held, "Admitted")


async def test_a_template_has_kueues_additions_while_it_runs_and_may_not_contradict_them(worker):
    toleration = {"key": "spot", "operator": "Exists"}
    await add_flavors(
        worker, spot={"nodeLabels": {"tier": "spot"}, "tolerations": [toleration]}, spare={}
    )
    marked = job_with(worker)
    template = marked["spec"]["template"]
    template |= with_metadata(template, labels={names.CLUSTER_QUEUE: "another"})
    job, _ = await worker.create(job_with(worker), marked)

    workload = await worker.workload_of(job)
    running = (await worker.wait_for(JOBS, job, lambda j: not is_suspended(j)))["spec"]["template"]
    added = dict(labels_of(running).items() - labels_of(job["spec"]["template"]).items())
    queues = dict.fromkeys((names.LOCAL_QUEUE, names.CLUSTER_QUEUE), worker.queue)
    assert added == {names.POD_SET: "main", **queues}
    assert annotations_of(running)[names.WORKLOAD] == ObjectKey.of(workload).name
    assert running["spec"]["nodeSelector"] == {"tier": "spot"}
    assert running["spec"]["tolerations"] == [toleration]
    await worker.set_active(workload, False)
    await worker.wait_for(JOBS, job, lambda j: j["spec"]["template"] == job["spec"]["template"])

    failure = true_condition(await worker.workload_of(marked, "Finished"), "Finished")
    assert failure["reason"] == "FailedToStart"
    assert f"conflict for key={names.CLUSTER_QUEUE}" in failure["message"]
    assert is_suspended(await worker.find(JOBS, marked))


async def test_a_job_is_admitted_in_part_and_is_whole_again_once_stopped(worker):
    annotations = {names.MIN_PARALLELISM: "1"}
    job = await worker.submit(pods=3, seconds=FOREVER, annotations=annotations)

    workload = await worker.workload_of(job, "PodsReady")
    [pod_set] = workload["spec"]["podSets"]
    assert (pod_set["count"], pod_set["minCount"], assignment_of(workload)["count"]) == (3, 1, 2)
    assert len(await worker.running_pods(job)) == 2

    await worker.set_active(workload, False)
    await worker.wait_for(JOBS, job, lambda found: found["spec"]["parallelism"] == 3)
    assert uid_of(await worker.workload_of(job, is_refused_quota)) == uid_of(workload)


async def test_pods_that_succeeded_give_their_quota_back_for_good(worker):
    job = await worker.submit(pods=2, seconds=FOREVER)
    done, _ = await worker.wait_until_running(job)
    waiting = await worker.submit(seconds=FOREVER)

    script = {"metadata": {"annotations": {manifests.RUN_SECONDS: "0"}}}
    await worker.client.patch(PODS, ObjectKey.of(done), script)

    await worker.workload_of(waiting, "Admitted")
    workload = await worker.workload_of(job)
    assert workload["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]
    lowered = {"status": {"reclaimablePods": [{"name": "main", "count": 0}]}}
    with pytest.raises(ApiError, match="cannot be less than 1"):
        await worker.client.patch(WORKLOADS, ObjectKey.of(workload), lowered, subresource="status")


async def test_a_job_whose_pods_are_not_ready_in_time_is_evicted(sandbox, hold, fleet, manager):
    settings = {"timeout": "1h", "recoveryTimeout": "1s"}
    await hold(sandbox.configured_kueue(manager.cluster, waitForPodsReady=settings))
    job, _ = await admitted_job(fleet)

    async def report_ready_pods(count):
        patch = {"status": {"active": count, "ready": count, "startTime": "2025-01-01T00:00:00Z"}}
        await manager.client.patch(JOBS, ObjectKey.of(job), patch, subresource="status")

    await manager.workload_of(job, lambda found: reason_of(found, "PodsReady") == "WaitForStart")
    await report_ready_pods(1)
    assert reason_of(await manager.workload_of(job, "PodsReady"), "PodsReady") == "Started"
    await report_ready_pods(0)

    evicted = await manager.workload_of(job, is_refused_quota)
    assert evictions_of(evicted) == {("PodsReadyTimeout", "WaitForRecovery"): 1}
    assert evicted["status"]["requeueState"]["count"] == 1
    backoff = requeue_time_of(evicted) - moment_of(true_condition(evicted, "Evicted"))
    assert 59 <= backoff.total_seconds() <= 61


async def test_a_kueue_can_be_configured_to_charge_and_wait_otherwise(sandbox, worker):
    rule = {"input": "example.com/gpu", "strategy": "Replace", "outputs": {"cpu": "500m"}}
    resources = {"quotaCheckStrategy": "IgnoreUndeclared", "transformations": [rule]}

    def unready():
        job = job_with(worker, schedulingGates=[{"name": "tests.example/gate"}])
        limits = {"example.com/gpu": "2", "example.com/disk": "1"}
        job["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": limits}
        return job

    async with sandbox.configured_kueue(
        worker.cluster, resources=resources, waitForPodsReady={"timeout": "3s"}
    ):
        [job] = await worker.create(unready())
        admitted = await worker.workload_of(job, "Admitted")
        assert assignment_of(admitted)["resourceUsage"] == {"cpu": "1"}
        evicted = await worker.workload_of(job, "Evicted")
        assert evictions_of(evicted) == {("PodsReadyTimeout", "WaitForStart"): 1}

    [job] = await worker.create(unready())
    refused = await worker.workload_of(job, is_refused_quota)
    assert "unavailable in ClusterQueue" in condition_of(refused, "QuotaReserved")["message"]
