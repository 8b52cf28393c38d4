"""A job and its copy stay true to each other: in size, in edits and in how they end."""

from dispatcher import with_enabled_adapters
from dispatcher.kube.meta import merged, status_of
from dispatcher.kube.resources import JOBS, STATEFUL_SETS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from dispatcher_adapters import BatchJob, StatefulSet
from tests.support.dispatchers import dispatching
from tests.support.dispatching_kinds import admitted
from tests.support.fleet import Worker
from tests.support.kinds import KINDS, elastic
from tests.support.outcomes import event_on, pod_uids, running_on
from tests.support.roles import grant_on_workers

EARLY, LATE = "2025-01-01T00:00:00Z", "2025-01-01T00:05:00Z"
STOCKS_VERBS = ["get", "list", "watch", "create", "delete"]


def reached(*types):
    since = {"lastTransitionTime": LATE, "reason": "Because"}
    return {"conditions": [{"type": each, "status": "True", **since} for each in types]}


async def test_a_job_admitted_in_part_twice_is_ready_and_follows_its_edits(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="2"), manager_cpu="3")
    manager, site = fleet.manager, fleet.workers["worker1"]
    fewest = {f"{api.GROUP}/job-min-parallelism": "1"}
    wanted = manager.job(pods=4, seconds=FOREVER, annotations=fewest)
    async with dispatching(fleet):
        [job] = await manager.create(merged(wanted, {"spec": {"activeDeadlineSeconds": 450}}))

        await manager.workload_of(job, "PodsReady")

        [mirror] = await site.list(api.WORKLOADS)
        pods = await pod_uids(site, job)
        assert (Workload(mirror).counts, len(pods)) == ({"main": 3}, 2)

        edits = {"activeDeadlineSeconds": 86400, "backoffLimit": 5}
        await manager.client.patch(JOBS, ObjectKey.of(job), {"spec": edits})

        await site.wait_for(JOBS, job, lambda copy: edits.items() <= copy["spec"].items())
        assert await pod_uids(site, job) == pods


async def test_a_grown_elastic_job_moves_to_a_worker_whose_queue_has_another_name(fleet):
    manager, (first, second) = fleet.manager, fleet.workers.values()
    pool = {"spec": {"nodeLabels": {"pool": "managers"}}}
    await manager.client.patch(api.RESOURCE_FLAVORS, ObjectKey("", fleet.name), pool)
    other, local = f"{fleet.name}-other", new(api.LOCAL_QUEUES, fleet.queue, fleet.namespace)
    await second.client.delete(api.LOCAL_QUEUES, await second.find(api.LOCAL_QUEUES, local))
    await second.wait_until_gone(api.LOCAL_QUEUES, local)
    async with dispatching(fleet):
        wanted = merged(elastic(manager.job(seconds=FOREVER)), {"spec": {"completions": 9}})
        [job] = await manager.create(wanted)
        await running_on(fleet, job)
        job = await manager.client.patch(JOBS, ObjectKey.of(job), {"spec": {"parallelism": 2}})
        await manager.wait_for(JOBS, job, lambda found: status_of(found).get("ready") == 2)
        [grown], _ = await admitted(fleet, job)
        await first.set_queue(stopPolicy="Hold")
        await second.apply(
            new(api.RESOURCE_FLAVORS, other),
            manifests.cluster_queue(other, {"cpu": "8", "memory": "8Gi"}, ()),
            manifests.local_queue(fleet.queue, fleet.namespace, other),
        )

        await manager.evict(grown.json)

        await second.wait_for(JOBS, job, lambda copy: status_of(copy).get("ready") == 2)
        copy = await second.find(JOBS, job)
        assert "nodeSelector" not in copy["spec"]["template"]["spec"]


async def test_the_api_server_accepts_every_way_in_which_a_copy_may_end(make_fleet):
    """Most are as Kubernetes 1.30 writes them."""
    manager, adapter = (await make_fleet(Worker("worker1"))).manager, BatchJob()
    started, uncounted = {"startTime": EARLY}, {"uncountedTerminatedPods": {"failed": ["a"]}}
    ends = [
        (False, started | reached("Failed") | {"failed": 1}),
        (False, started | reached("Failed") | {"active": 1, "ready": 1, "terminating": 1}),
        (False, started | reached("Failed") | uncounted | {"completionTime": LATE}),
        (False, reached("FailureTarget", "Failed")),
        (True, started | reached("Complete") | {"completionTime": LATE, "terminating": 1}),
        (True, reached("Complete") | {"succeeded": 3, "completedIndexes": "0-2"}),
        (True, {"startTime": LATE, "completionTime": EARLY} | reached("Complete")),
    ]
    for succeeded, end in ends:
        for suspend in False, True:
            spec = {"suspend": suspend, "completionMode": "Indexed"}
            unqueued = {"metadata": {"labels": None}, "spec": spec}
            [job] = await manager.create(merged(manager.job(pods=2), unqueued))
            for status in started | {"active": 1, "ready": 2}, end:
                copy = merged(job, {"spec": {"suspend": False}}) | {"status": status}
                wanted = adapter.status_from(job, copy)
                job = await manager.client.replace_status(JOBS, job, wanted)

                assert adapter.status_from(job, copy) == status_of(job)

            assert adapter.outcome(job).succeeded == succeeded


async def test_a_role_that_may_neither_list_pods_nor_patch_keeps_a_stateful_set_running(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    only = with_enabled_adapters("statefulset")
    rules = [
        {"apiGroups": [api.GROUP], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": STOCKS_VERBS},
    ]
    [wanted] = KINDS["statefulset"].sample(fleet.manager)
    async with dispatching(fleet, only):
        await grant_on_workers(fleet, rules)
        [job] = await fleet.manager.create(StatefulSet().held(wanted))

        await fleet.manager.workloads_of(job, "PodsReady")
        await fleet.manager.client.patch(
            STATEFUL_SETS, ObjectKey.of(job), {"spec": {"minReadySeconds": 1}}
        )

        await event_on(fleet, job, "EditNotApplied")
        await fleet.manager.client.delete(STATEFUL_SETS, job)
