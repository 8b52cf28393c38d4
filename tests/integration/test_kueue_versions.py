"""What Kueue v0.20 brings: reasons for having no quota, effective quotas, and two metrics."""

import secrets

import pytest

from dispatcher import with_placement, with_quota_automation
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.backoff import is_backing_off
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import CRDS
from tests.integration.test_quota_automation import automate, queue_with
from tests.integration.test_worker_answers import set_quota
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.metrics import MetricsEndpoint
from tests.support.outcomes import check_saying, running_on, start_running
from tests.support.queues import edit_queue
from tests.support.waiting import eventually

REASONS = {"UnadmittedWorkloadsObservability": True, "UnadmittedWorkloadsExplicitStatus": True}


def says(reason):
    return lambda found: Workload(found).no_quota_reason == reason


def preferring(site):
    return {names.PREFERRED_CLUSTERS: site.name}


async def test_jobs_are_placed_and_give_quota_back_by_kueues_reasons(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1", cpu="2"))
    [site] = fleet.workers.values()
    for each in fleet.sites:
        await hold(fleet.sandbox.configured_kueue(each.cluster, featureGates=REASONS))
    async with dispatching(fleet):
        running, _ = await start_running(fleet, cpu="2")
        waiting = await fleet.submit(seconds=FOREVER, cpu="2")
        await site.wait_for(
            api.WORKLOADS, await fleet.manager.workload_of(waiting), says("WaitingForQuota")
        )

        large = await fleet.submit(seconds=FOREVER, cpu="3")
        await fleet.manager.workload_of(
            large, lambda w: is_backing_off(Workload(w), fleet.check) and not Workload(w).has_quota
        )
        assert Workload(await fleet.manager.workload_of(waiting)).attempt == 0

        await set_quota(site, cpu="7", memory="32Gi")
        for job in running, waiting, large:
            assert await running_on(fleet, job) is site
        assert Workload(await fleet.manager.workload_of(large)).attempt == 1


async def test_a_mirror_that_awaits_evaluation_does_not_make_its_job_spill(fleet, hold):
    """In a StrictFIFO queue, Kueue evaluates nothing behind a job that does not fit."""
    slow, other = fleet.workers.values()
    await hold(fleet.sandbox.configured_kueue(slow.cluster, featureGates=REASONS))
    await edit_queue(slow, queueingStrategy="StrictFIFO")
    head = await slow.submit(cpu="1000", labels=await fleet.priority(100))
    await slow.workload_of(head, says("ExceedsMaxQuota"))
    async with dispatching(fleet, with_placement(spill_after="5m")):
        job = await fleet.submit(seconds=FOREVER, annotations=preferring(slow))
        workload = await fleet.manager.workload_of(job)
        await slow.wait_for(api.WORKLOADS, workload, says("PendingEvaluation"))
        # This one passes through the same watch and scheduler, after that news.
        await start_running(fleet, annotations=preferring(other))
        assert not await other.find(api.WORKLOADS, workload)

        await slow.set_active(await slow.workload_of(head), False)
        assert await running_on(fleet, job) is slow


async def allow_effective_quotas(site):
    """Adds the field to the CRD, and waits until Kueue's watch no longer drops it."""
    crd = await site.client.get(CRDS, ObjectKey("", str(api.CLUSTER_QUEUES)))
    [version] = crd["spec"]["versions"]
    fields = version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]
    fields["effectiveQuotas"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    await site.client.patch(CRDS, ObjectKey.of(crd), {"spec": {"versions": [version]}})
    await eventually(
        lambda: set_effective_groups(site, []),
        lambda queue: not status_of(queue).get("flavorsReservation"),
    )


async def set_effective_groups(site, groups):
    orchestrator = {"name": secrets.token_hex(4)}  # so that each write is a change
    effective = {"orchestratorRef": orchestrator, "resourceGroups": groups}
    patch, key = {"status": {"effectiveQuotas": effective}}, ObjectKey("", site.queue)
    return await site.client.patch(api.CLUSTER_QUEUES, key, patch, subresource="status")


async def set_effective_cpu(site, cpu):
    queue = manifests.cluster_queue(site.queue, {"cpu": cpu, "memory": "32Gi"})
    await set_effective_groups(site, queue["spec"]["resourceGroups"])


async def test_room_and_summed_quota_follow_effective_quotas(sandbox, make_fleet):
    if sandbox.has_real_kueue:
        pytest.skip("Kueue v0.19 erases the field, and v0.20 needs an orchestrator")
    fleet = await make_fleet(Worker("worker1", cpu="16"), Worker("worker2", cpu="1"))
    lowered, raised = fleet.workers.values()
    await all_of(map(allow_effective_quotas, fleet.workers.values()))
    await set_effective_cpu(lowered, "1")
    await set_effective_cpu(raised, "4")
    await automate(fleet)
    async with dispatching(fleet, with_quota_automation(), with_placement(spill_after="5m")):
        await queue_with(fleet, "5")
        _, site = await start_running(fleet, cpu="3", annotations=preferring(lowered))
        assert site is raised
        assert not [each for each in lowered.link.requests if each.method == "POST"]
        waiting = await fleet.submit(seconds=FOREVER, cpu="2")
        await check_saying(fleet, waiting, "insufficient unused quota")

        await set_effective_cpu(lowered, "2")

        await queue_with(fleet, "6")
        assert await running_on(fleet, waiting) is lowered


async def test_multikueues_metrics_show_a_workers_evictions_and_status(sandbox, make_fleet):
    fleet, metrics = await make_fleet(Worker("worker1")), MetricsEndpoint(sandbox)
    async with dispatching(fleet, metrics.option):
        job, site = await start_running(fleet)
        labels = {"cluster_queue": fleet.queue, "cluster": site.name, "replica_role": "standalone"}
        await metrics.shows(1, "multikueue_cluster_status", active="True", **labels)

        await fleet.manager.evict(await fleet.manager.workload_of(job))
        await running_on(fleet, job, attempt=1)
        # A mirror that is admitted again at once may resume its job without a new attempt.
        await site.set_queue(stopPolicy="Hold")
        await site.evict(await fleet.manager.workload_of(job))
        await fleet.manager.workload_of(job, lambda found: Workload(found).attempt >= 2)
        await site.set_queue(stopPolicy="None")
        await running_on(fleet, job, attempt=2)
        await metrics.shows(1, "multikueue_workloads_evicted_total", reason="Preempted", **labels)

        site.link.cut()
        await metrics.shows(1, "multikueue_cluster_status", active="False", **labels)
        await metrics.shows(0, "multikueue_cluster_status", active="True", **labels)
